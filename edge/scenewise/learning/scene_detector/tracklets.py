"""Track-before-detect: weak peaks of successive frames add up to one reliable detection."""

import math
from dataclasses import dataclass, field
from itertools import count

from scenewise.core.box import Box, match_greedily
from scenewise.core.frame import Array
from scenewise.core.object_classes import ObjectClass
from scenewise.learning.scene_detector.parameters import TrackletParameters
from scenewise.learning.scene_detector.verifier_reference import VerifierScore

LOGIT_LIMITS = (-1.0, 3.0)  # of one peak's evidence
LOGIT_GAIN = 0.35
STEP_RETENTION = 0.88  # of the recent steps, at each peak
MIN_POSITION_GAIN, MIN_VELOCITY_GAIN = 0.7, 0.25  # of the alpha-beta filter

_ids = count(1)


@dataclass(slots=True, eq=False)
class Tracklet:
    """Linked peaks of one class. Boxes are in frame pixels, and times in seconds."""

    object_class: ObjectClass
    box: Box
    origin: Box
    start_time: float
    time: float  # of the latest peak
    logit: float  # the running mean of the latest peaks
    evidence: float  # the sum of the peaks' limited logits
    id: int = field(default_factory=_ids.__next__)
    velocity: tuple[float, float] = (0.0, 0.0)  # pixels a second
    hit_count: int = 1
    travel: float = 0.0  # the greatest distance from `origin`, in sizes
    recent_shift: tuple[float, float] = (0.0, 0.0)  # its latest steps, summed as vectors
    recent_path_length: float = 0.0  # and summed as lengths
    is_mature: bool = False  # it has had enough evidence and straight travel
    verifier_scores: list[VerifierScore] = field(default_factory=list)
    embeddings: list[Array] = field(default_factory=list)  # from the same calls
    verified_at: float = -math.inf
    accepted_at: float = math.inf  # by the verifier

    @property
    def is_accepted(self) -> bool:
        return self.accepted_at < math.inf

    @property
    def size(self) -> float:
        return math.sqrt(self.box.area)

    @property
    def speed(self) -> float:
        """In sizes a second."""
        return math.hypot(*self.velocity) / self.size

    @property
    def straightness(self) -> float:
        """1 for a straight path, and near 0 for peaks that jump about in foliage."""
        return math.hypot(*self.recent_shift) / max(self.recent_path_length, 1e-9)

    def predict_centre(self, time: float) -> tuple[float, float]:
        """Return its centre at `time`, if its velocity is constant."""
        (x, y), elapsed = self.box.centre, time - self.time
        return x + self.velocity[0] * elapsed, y + self.velocity[1] * elapsed

    def add_peak(self, box: Box, logit: float, time: float) -> None:
        """Continue with the peak at `box`, which had `logit` at `time`."""
        x, y = self.predict_centre(time)
        dx, dy = box.centre[0] - x, box.centre[1] - y
        gain = max(1 / self.hit_count, MIN_VELOCITY_GAIN) / (time - self.time)
        self.velocity = self.velocity[0] + gain * dx, self.velocity[1] + gain * dy
        gain = max(1 / self.hit_count, MIN_POSITION_GAIN)
        self._move_to(Box.from_centre(x + gain * dx, y + gain * dy, box.width, box.height))
        self.logit += LOGIT_GAIN * (logit - self.logit)
        self.time, self.hit_count = time, self.hit_count + 1
        self.evidence += _limit_logit(logit)

    def _move_to(self, box: Box) -> None:
        (x, y), (old_x, old_y), (shift_x, shift_y) = box.centre, self.box.centre, self.recent_shift
        dx, dy, self.box = x - old_x, y - old_y, box
        self.recent_shift = STEP_RETENTION * shift_x + dx, STEP_RETENTION * shift_y + dy
        self.recent_path_length = STEP_RETENTION * self.recent_path_length + math.hypot(dx, dy)
        self.travel = max(self.travel, math.dist(box.centre, self.origin.centre) / self.size)


class TrackletLinker:
    """Links the peaks of `object_class` by gated nearest neighbours."""

    def __init__(self, object_class: ObjectClass, parameters: TrackletParameters) -> None:
        self._object_class, self._parameters = object_class, parameters
        self.tracklets: list[Tracklet] = []

    def update(self, peaks: list[tuple[Box, float]], time: float) -> None:
        """Continue, start and end tracklets with `peaks` (box and logit), found at `time`."""
        parameters = self._parameters
        self.tracklets = [t for t in self.tracklets if time - t.time <= self._get_timeout(t)]
        matches = match_greedily(self._list_candidates([box.centre for box, _ in peaks], time))
        for peak_index, (box, logit) in enumerate(peaks):
            if peak_index in matches:
                tracklet = self.tracklets[matches[peak_index]]
                tracklet.add_peak(box, logit, time)
                tracklet.is_mature |= (
                    tracklet.evidence >= parameters.min_evidence
                    and tracklet.travel > parameters.min_travel
                    and tracklet.straightness > parameters.min_straightness
                )
            elif logit > parameters.start_logit and len(self.tracklets) < parameters.max_count:
                evidence = _limit_logit(logit)
                self.tracklets.append(
                    Tracklet(self._object_class, box, box, time, time, logit, evidence)
                )

    def _get_timeout(self, tracklet: Tracklet) -> float:
        is_established = tracklet.hit_count >= self._parameters.established_hit_count
        return self._parameters.timeouts[is_established]

    def _list_candidates(
        self, centres: list[tuple[float, float]], time: float
    ) -> list[tuple[float, int, int]]:
        """Return cost, peak index and tracklet index. Long and recent tracklets cost less."""
        parameters, candidates = self._parameters, []
        for tracklet_index, tracklet in enumerate(self.tracklets):
            growth = parameters.gate_growth * (time - tracklet.time)
            gate = parameters.gate + growth + parameters.first_gate * (tracklet.hit_count == 1)
            expected, radius = tracklet.predict_centre(time), gate * tracklet.size
            penalty = growth + (tracklet.hit_count <= 2)
            candidates += [
                (distance / radius + penalty, peak_index, tracklet_index)
                for peak_index, centre in enumerate(centres)
                if (distance := math.dist(centre, expected)) < radius
            ]
        return candidates


def _limit_logit(logit: float) -> float:
    return min(max(logit, LOGIT_LIMITS[0]), LOGIT_LIMITS[1])
