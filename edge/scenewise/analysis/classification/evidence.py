"""The networks' outputs for one track, accumulated as features for the decision model."""

import math
from dataclasses import dataclass, field

from scenewise.analysis.detection.verifier import VerifierOutput
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import Track, measure_displacement
from scenewise.core.box import Box
from scenewise.core.object_classes import ANIMAL, OBJECT_CLASSES, PERSON

DETECTOR_FEATURES = (
    "bias",
    "score",
    "log_score",
    "peak",
    "rival",
    "hits",
    "found",
    "size",
    "tiny",
    "night",
)
VERIFIER_FEATURES = (*DETECTOR_FEATURES, "logit", "overlap")
MOVEMENT_FEATURES = (
    "bias",
    "travel",
    "drift",
    "both",
    "foreground",
    "novelty",
    "activity",
    "sway",
    "age",
)

HISTORY_RETENTION = 0.7  # fraction of the past weight retained at an equal observation
MAX_LOGIT = 6.0  # verifier logits are clamped to this
MAX_RELATIVE_SIZE = 0.25  # of the frame: the largest unit in which movement is measured
ANIMAL_PEAK_SCORE = 0.6  # a detector score above which a track has looked like an animal
SAME_OBJECT_IOU = 0.6  # of the verifier's animal and person boxes


def _create_zeros() -> list[float]:
    return [0.0] * len(OBJECT_CLASSES)


@dataclass(slots=True)
class _WeightedMean:
    """A running mean weighted by visible size, because partial and distant views mislead."""

    values: list[float] = field(default_factory=_create_zeros)
    weight: float = 0.0

    def add(self, values: list[float], weight: float, retention: float = HISTORY_RETENTION) -> None:
        self.weight = weight + self.weight * retention ** min(3 * weight / (self.weight + 1e-9), 1)
        gain = weight / self.weight
        self.values = [
            old + gain * (new - old) for old, new in zip(self.values, values, strict=True)
        ]


@dataclass(slots=True)
class Evidence:
    scores: _WeightedMean = field(default_factory=_WeightedMean)
    peak_scores: list[float] = field(default_factory=_create_zeros)
    hit_rate: float = 0.0  # fraction of recent searches that detected it
    logits: _WeightedMean = field(default_factory=_WeightedMean)
    verifier_call_count: int = 0
    verifier_output: VerifierOutput | None = None  # the latest
    overlaps: list[float] = field(default_factory=_create_zeros)  # IoU of the output's boxes

    def add_search(self, track: Track) -> None:
        """Record the hit or miss of the search for `track` in this frame."""
        if detection := track.detection:
            self.scores.add(
                detection.scores,
                detection.box.longer_side * detection.score / (1 + 3 * detection.is_truncated),
            )
            self.peak_scores = list(map(max, self.peak_scores, detection.scores))
        if self.scores.weight:
            self.hit_rate += (bool(detection) - self.hit_rate) / min(
                track.hits + track.misses + 1 - bool(detection), 4
            )

    def add_verifier_output(self, output: VerifierOutput, box: Box) -> None:
        """Record the verifier's `output` for `box`."""
        logits = [min(max(logit, -MAX_LOGIT), MAX_LOGIT) for logit in output.logits]
        self.logits.add(logits, box.longer_side, HISTORY_RETENTION**2)
        self.verifier_output, self.verifier_call_count = (
            VerifierOutput(logits, output.boxes),
            self.verifier_call_count + 1,
        )
        self.overlaps = [box.iou(output_box) for output_box in output.boxes]

    def clear_verifier_outputs(self) -> None:
        """Discard the mean of the verifier's logits, which were for another rotation."""
        self.logits = _WeightedMean()

    @property
    def has_looked_like_animal(self) -> bool:
        """False if the verifier rules out an animal, or locates it beside a person."""
        if not self.verifier_output:
            return self.peak_scores[ANIMAL] > ANIMAL_PEAK_SCORE
        (logits, boxes, _), mean = self.verifier_output, self.logits.values[ANIMAL]
        is_same_object = (
            logits[ANIMAL] > max(logits[PERSON], 0)
            and boxes[ANIMAL].iou(boxes[PERSON]) > SAME_OBJECT_IOU
        )
        return is_same_object or (
            self.peak_scores[ANIMAL] > ANIMAL_PEAK_SCORE and mean > -MAX_LOGIT / 2
        )

    def extract_detector_features(
        self, object_class: int, track: Track, is_night: bool
    ) -> list[float]:
        """Return DETECTOR_FEATURES for `object_class` of `track`; the last is `is_night`."""
        scores = self.scores.values
        return [
            1.0,
            scores[object_class],
            math.log(scores[object_class] + 0.03) / 3,
            self.peak_scores[object_class],
            max(scores[object_class - 1], scores[object_class - 2]),
            1 - 2 / (2 + track.hits),
            self.hit_rate,
            min(track.box.longer_side, 64) / 64,
            max(1 - track.box.longer_side / 28, 0),
            is_night,
        ]

    def extract_verifier_features(self, object_class: int) -> list[float]:
        """Return the VERIFIER_FEATURES for `object_class` that follow DETECTOR_FEATURES."""
        return [self.logits.values[object_class] / 3, min(self.overlaps[object_class], 0.5) * 2]


def extract_movement_features(
    track: Track, foreground: Foreground, bounds: Box, time: float
) -> list[float]:
    """Return MOVEMENT_FEATURES for `track` at `time` (seconds), in a frame of `bounds`.

    A box can drift over a stationary object, so optical flow and `foreground` count too.
    """
    box = track.box
    size = math.sqrt(box.area)
    # A large object leaves the frame before it travels far relative to its size.
    scale = max(size / (MAX_RELATIVE_SIZE * math.sqrt(bounds.area)), 1)
    displacement = math.sqrt(
        min(scale * measure_displacement(track.origin, track.measured_box or box, bounds), 2)
    )
    drift = math.sqrt(min(scale * math.hypot(*track.drift) / size, 2))
    return [
        1.0,
        displacement,
        drift,
        min(displacement, drift),
        math.sqrt(min(foreground.measure_ratio(box), 0.6)),
        min(foreground.measure_novelty(box), 0.7),
        math.sqrt(min(foreground.measure_activity(box), 0.4)),
        math.log(max(foreground.measure_noise(box.expand(size / 2, size / 2)), 2) / 2),
        min(time - track.created_at, 1.0),
    ]
