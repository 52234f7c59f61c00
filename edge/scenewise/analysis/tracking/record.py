"""The tracker's mutable record of one object. Other stages receive an immutable `Track`."""

import math
from dataclasses import dataclass

from scenewise.analysis.track import (
    CONFIRMED,
    LOST,
    TENTATIVE,
    Detection,
    SceneDetection,
    Track,
    TrackState,
    Vector,
)
from scenewise.analysis.tracking.kalman import BoxFilter
from scenewise.analysis.tracking.parameters import TrackingParameters
from scenewise.core.box import Box
from scenewise.core.object_classes import PERSON, VEHICLE


@dataclass(slots=True, eq=False)
class TrackRecord:
    """Fields that `Track` also has are documented there."""

    id: int
    parameters: TrackingParameters  # the tracker's
    filter: BoxFilter
    origin: Box
    seen_box: Box  # as of `seen_at`
    stationary_box: Box  # its position since `stationary_since`
    created_at: float
    seen_at: float
    measured_at: float  # by a network or a blob
    stationary_since: float
    state: TrackState = TENTATIVE  # written only by `apply_transition`
    searched_at: float = -math.inf
    moved_at: float = -math.inf
    confirmed_at: float | None = None
    drift: Vector = (0.0, 0.0)
    colours: tuple[float, ...] = ()
    detection: Detection | None = None
    hits: int = 0
    misses: int = 0
    foreground_ratio: float = 0.0
    seen_ratio: float = 0.0  # `foreground_ratio` as of `seen_at`
    is_moving: bool = False
    is_crowded: bool = False
    duplicate_of: int | None = None
    object_class: int = PERSON
    score: float = 0.0
    scene_detection: SceneDetection | None = None
    guided_at: float = -math.inf  # the time of `scene_detection`
    is_guided: bool = False
    is_deferred: bool = False

    @classmethod
    def from_box(
        cls, track_id: int, box: Box, time: float, parameters: TrackingParameters
    ) -> "TrackRecord":
        """Create a TENTATIVE track `track_id` at `box` and `time` (seconds), with `parameters`."""
        box_filter = BoxFilter(box, parameters.filter)
        return cls(track_id, parameters, box_filter, box, box, box, time, time, time, time)

    @property
    def box(self) -> Box:
        return self.filter.box

    @property
    def is_confirmed(self) -> bool:
        return self.state is CONFIRMED or self.state is LOST

    @property
    def has_foreground(self) -> bool:
        """Whether the foreground mask still shows the object."""
        parameters = self.parameters
        return self.foreground_ratio > max(
            parameters.min_foreground_ratio,
            parameters.visible_foreground_fraction * self.seen_ratio,
        )

    @property
    def stationary_seconds(self) -> float:
        """How long the object had been stationary when it was last seen."""
        return self.seen_at - self.stationary_since

    @property
    def is_stopped_vehicle(self) -> bool:
        """A stopped vehicle joins the background, so that its driver becomes foreground."""
        return (
            self.object_class == VEHICLE
            and self.stationary_seconds > self.parameters.settling_seconds
        )

    def translate(self, dx: float, dy: float) -> None:
        """Shift its whole history by `dx` and `dy` pixels, because the camera has turned."""
        self.filter.box, self.origin, self.seen_box, self.stationary_box = (
            box.translate(dx, dy)
            for box in (self.box, self.origin, self.seen_box, self.stationary_box)
        )

    def create_snapshot(self, time: float) -> Track:
        """Return an immutable copy for the frame at `time` (seconds)."""
        parameters = self.parameters
        faded_ratio = parameters.faded_foreground_fraction * self.seen_ratio
        # Positional arguments: this runs several times per track and frame.
        return Track(
            self.id, self.state, self.filter.box, self.origin,
            self.seen_box if self.hits else self.filter.box, self.filter.velocity, self.drift,
            self.detection, self.searched_at == time, self.hits, self.misses, self.created_at,
            self.seen_at, self.searched_at, self.moved_at, self.confirmed_at,
            self.foreground_ratio,
            self.foreground_ratio < faded_ratio - parameters.min_foreground_ratio,
            self.is_moving, self.is_crowded, self.duplicate_of, self.object_class, self.score,
            self.scene_detection, self.is_guided, self.is_deferred,
        )  # fmt: skip
