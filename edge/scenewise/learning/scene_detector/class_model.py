"""All that the camera has learned of one class in one lighting."""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from scenewise.core.frame import Array
from scenewise.learning.scene_detector.cascade import Cascade
from scenewise.learning.scene_detector.samples import SampleStore
from scenewise.learning.scene_detector.size_model import SizeModel, fit_size_model
from scenewise.learning.scene_detector.verifier_reference import VerifierReference

TRAINING_CAPACITIES, VALIDATION_CAPACITIES = (3500, 1500), (600, 250)  # negatives, positives
MAX_BOXES, MIN_BOXES = 400, 5  # for the size model
MAX_SIZE_DEVIATION = 0.33  # median log ratio; above it, position does not predict size here
MIN_PRECISION, PROVEN_RECALL = 0.6, 0.6
# A sequential probability ratio test between these rates at which the networks miss an object.
LOW_MISS_RATE, HIGH_MISS_RATE, DECISIVE_LOG_ODDS = 0.12, 0.42, 4.0
OCCUPANCY_SHAPE = (18, 24)


@dataclass
class RunningRate:
    """The mean of the latest outcomes, which begins as if it had seen `count` of `value`."""

    value: float
    count: int = 5
    memory: int = 60

    def add_outcome(self, is_success: bool) -> None:
        """Add one outcome, which counts as 1 if `is_success`."""
        self.count = min(self.count + 1, self.memory)
        self.value += (is_success - self.value) / self.count


@dataclass(eq=False)
class ClassModel:
    training: SampleStore = field(default_factory=lambda: SampleStore(TRAINING_CAPACITIES))
    validation: SampleStore = field(default_factory=lambda: SampleStore(VALIDATION_CAPACITIES))
    # Centre x, centre y, width and height of the networks' boxes, in grid pixels.
    boxes: deque[tuple[float, ...]] = field(default_factory=lambda: deque(maxlen=MAX_BOXES))
    reference: VerifierReference = field(default_factory=VerifierReference)
    live: Cascade | None = None
    previous: Cascade | None = None  # until new windows have shown that `live` is no worse
    # Of the tracklets that the verifier accepted, those that it accepted again later.
    precision: RunningRate = field(default_factory=lambda: RunningRate(0.8))
    # Of the objects that the networks found, those that had a tracklet.
    recall: RunningRate = field(default_factory=lambda: RunningRate(0.0))
    # How often an object was sampled in each part of the frame.
    occupancy: Array = field(default_factory=lambda: np.zeros(OCCUPANCY_SHAPE, np.float32))
    need_log_odds: float = 0.0  # that the networks miss many objects of this class here
    seed_count: int = 0  # objects that the networks or the owner labelled
    new_positive_count: int = 0  # since the last fit began
    fit_count: int = 0  # models that went live
    rollback_count: int = 0
    found_count: int = 0  # confirmed objects that it followed
    exclusive_count: int = (
        0  # those of them that the network detector examined, and never recognised
    )
    _size_model: SizeModel | None = None

    @property
    def size_model(self) -> SizeModel | None:
        """Fitted to the latest boxes; `live` has the one that it was fitted with."""
        if self._size_model is None and len(self.boxes) >= MIN_BOXES:
            self._size_model = fit_size_model(np.array(self.boxes))
        return self._size_model

    def add_box(self, box: tuple[float, ...]) -> None:
        """Add an object's `box`: centre x, centre y, width and height in grid pixels."""
        self.boxes.append(box)
        self._size_model = None

    def record_network_outcome(self, was_missed: bool) -> None:
        """Record whether an object that the cascade followed `was_missed` by the networks.

        Once the cascade is trusted the networks rest, so their misses then prove nothing.
        """
        if not self.is_trusted:
            rates = (HIGH_MISS_RATE, LOW_MISS_RATE)
            high, low = (rate if was_missed else 1 - rate for rate in rates)
            log_odds = self.need_log_odds + math.log(high / low)
            self.need_log_odds = min(max(log_odds, -DECISIVE_LOG_ODDS), 2 * DECISIVE_LOG_ODDS)

    @property
    def is_redundant(self) -> bool:
        """Whether the networks find nearly everything, so that it could only add errors."""
        return self.need_log_odds < -DECISIVE_LOG_ODDS / 2

    @property
    def is_trusted(self) -> bool:
        """Whether its detections may raise alerts. Until then they are only learned from."""
        return (
            self.live is not None
            and self.need_log_odds >= DECISIVE_LOG_ODDS
            and self.live.size_model.log_deviation < MAX_SIZE_DEVIATION
            and self.precision.value > MIN_PRECISION
            and self.reference.is_plausible
        )

    @property
    def is_proven(self) -> bool:
        """Whether it finds so much of what the networks find that they need only audit it."""
        return self.recall.value > PROVEN_RECALL and self.is_trusted
