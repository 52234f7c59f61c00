"""The values that the stages pass to each other. Times are the video's, in seconds."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from scenewise.core.box import Box
from scenewise.core.frame import Array
from scenewise.core.object_classes import PERSON
from scenewise.learning.model.examples import Sample

Vector = tuple[float, float]

MIN_OBJECT_SCORE = 0.35  # the detector's mean score, above which a track is probably an object
MIN_REGION_COVERAGE = 0.9  # fraction of a box inside a region, for the box to count as searched


class Region(NamedTuple):
    """A window of the frame, and the input size at which a detector searches it."""

    window: Box
    width: int
    height: int
    object_side_limits: tuple[float, float]  # of reliably detected objects, in frame pixels

    @property
    def zoom(self) -> float:
        return self.width / self.window.width

    def covers(self, box: Box) -> bool:
        """Return whether an object at `box` would be detected in this region."""
        return (
            box.fraction_inside(self.window) > MIN_REGION_COVERAGE
            and self.object_side_limits[0] <= box.longer_side <= self.object_side_limits[1]
        )


class RegionRequest(NamedTuple):
    """A request to search for a track soon. It stays pending until that search has run."""

    track_id: int


class Detection(Struct):
    box: Box
    scores: list[float]  # for each of OBJECT_CLASSES
    embedding: Array | None = None
    colours: tuple[float, ...] = ()  # mean RGB of the upper and lower half
    foreground_ratio: float = 0.0  # foreground fraction of the box
    is_truncated: bool = False  # by the edge of the region, so the object is probably larger
    score: float = 0.0  # the maximum of `scores`
    object_class: int = PERSON  # the index of that maximum

    def __post_init__(self) -> None:
        self.score = max(self.scores)
        self.object_class = self.scores.index(self.score)


class SceneDetection(NamedTuple):
    """An object that the scene detector has followed for some frames, and the verifier accepted."""

    tracklet_id: int
    object_class: int
    box: Box
    velocity: Vector  # pixels per second
    origin: Box  # where its tracklet began
    start_time: float
    probability: float  # the precision that its class's detector has shown in this scene
    can_start_track: bool  # otherwise it may only continue one


class SceneDetections(NamedTuple):
    """The scene detector's output for one frame."""

    detections: Sequence[SceneDetection] = ()
    covered_boxes: Sequence[Box] = ()  # where it has proved itself enough to replace the networks


NO_SCENE_DETECTIONS = SceneDetections()


class TrackState(Enum):
    TENTATIVE = auto()  # a candidate
    STATIC = auto()  # stationary, such as a parked car or a statue
    CONFIRMED = auto()  # a real object that has moved
    LOST = auto()  # confirmed, but not visible
    REMOVED = auto()  # listed for the last time in this frame


TENTATIVE, STATIC, CONFIRMED, LOST, REMOVED = TrackState


class Track(Struct, frozen=True):
    """One object in one frame. Only the tracker creates these; others key their state by `id`."""

    id: int
    state: TrackState
    box: Box
    origin: Box  # where it was first seen, or last at rest
    measured_box: Box | None = None  # the last detected box, unaffected by optical flow
    velocity: Vector = (0.0, 0.0)  # pixels per second
    drift: Vector = (0.0, 0.0)  # the optical flow of its pixels since `origin`
    detection: Detection | None = None  # in this frame
    was_searched: bool = False  # in this frame, whether or not it was found
    hits: int = 0  # detections; 0 for a motion blob
    misses: int = 0  # searches since the last hit
    created_at: float = 0.0
    seen_at: float = 0.0  # by either network
    searched_at: float = 0.0
    moved_at: float = 0.0  # when its pixels last changed
    confirmed_at: float | None = None  # None again once it has parked
    foreground_ratio: float = 0.0  # foreground fraction of the box
    has_faded: bool = False  # its foreground ratio has dropped since it was last seen
    is_moving: bool = False
    is_crowded: bool = False  # it touches a confirmed object that moves
    duplicate_of: int | None = None  # id of the track that it duplicates or is a part of
    object_class: int = PERSON  # from its latest classification
    score: float = 0.0  # the running mean of its detections' scores
    scene_detection: SceneDetection | None = None  # the latest
    is_guided: bool = False  # that is recent, and sets its box
    is_deferred: bool = False  # the scene detector is about to decide on it

    @property
    def is_confirmed(self) -> bool:
        return self.state is CONFIRMED or self.state is LOST

    @property
    def in_view(self) -> bool:
        return self.state is not LOST and self.state is not REMOVED

    def is_detected_at(self, time: float) -> bool:
        """Return whether the network or the scene detector found it in the frame at `time`."""
        return bool(self.detection) or (self.is_guided and self.seen_at == time)

    @property
    def was_merged(self) -> bool:
        """Whether it was removed because it continues another track."""
        return self.state is REMOVED and self.duplicate_of is not None

    @property
    def speed(self) -> float:
        return compute_relative_speed(self.box, self.velocity)

    def predict_box(self, seconds: float) -> Box:
        """Return the box after `seconds` at constant velocity."""
        return self.box.translate(self.velocity[0] * seconds, self.velocity[1] * seconds)


class Decision(Enum):
    WAIT = auto()
    REAL = auto()  # sufficient to continue a lost track, but not to start an event
    CONFIRM = auto()


class ClassificationResult(Struct, frozen=True):
    """The classification of one track in one frame."""

    object_class: int
    score: float = 0.0  # probability of that class, by appearance
    peak_score: float = 0.0  # the detector's highest score
    movement_probability: float = 0.0  # probability that it has moved
    decision: Decision = Decision.WAIT  # on a track that is not confirmed yet
    box: Box | None = None  # where the verifier has just seen it
    is_rejected: bool = False  # by the verifier or the ensemble: it is no object
    pseudo_label: int | None = (
        None  # an ObjectClass, if the networks are sure enough to train on it
    )
    sample: Sample | None = None  # a training example, taken in this frame
    label: str = ""  # its custom label, or "clutter"
    is_corrected: bool = False  # a lesson has overruled the classifier
    is_pending: bool = False  # too little is visible yet to compare with the lessons


ClassificationResults = dict[int, ClassificationResult]  # by track id, for every track


def compute_relative_speed(box: Box, velocity: Vector) -> float:
    """Return `velocity` (pixels per second) as a speed in sizes of `box` per second."""
    return math.hypot(velocity[0] / (box[2] - box[0]), velocity[1] / (box[3] - box[1]))


def measure_displacement(origin: Box, box: Box, bounds: Box) -> float:
    """Return the movement from `origin` to `box` in object sizes, lateral or in depth.

    Box sides at the frame's `bounds` are ignored.
    """
    width_growth, height_growth = (
        math.log(box.width / origin.width),
        math.log(box.height / origin.height),
    )
    growth = (
        min(abs(width_growth), abs(height_growth))
        if width_growth * height_growth > 0 and sum(box.find_touched_edges(bounds)) < 2
        else 0.0
    )
    size = math.sqrt(min(origin.area, box.area))
    return max(math.hypot(*origin.estimate_shift_to(box, bounds)) / size, 0.7 * growth)
