"""Parked vehicles, which have no event but are counted per zone."""

from dataclasses import dataclass

import cv2
import numpy as np

from scenewise.analysis.events.trajectory import get_anchor_point
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import REMOVED, STATIC, ClassificationResults, RegionRequest, Track
from scenewise.config.areas import Areas, Point
from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame
from scenewise.core.object_classes import OBJECT_CLASSES, VEHICLE

MIN_SCORE = 0.4  # of a vehicle that was not seen to arrive
SAME_SPOT_IOU = 0.5
UNTRACKED_TIMEOUT_SECONDS = 120.0  # how long a spot without a track is counted
VACANT_SECONDS = 5.0  # the shorter timeout for a spot that looks vacant throughout
MAX_VACANT_CORRELATION = 0.5  # of the spot's pixels with those of the vehicle
MAX_SURROUNDINGS_CHANGE = 12  # median, in brightness levels; more is a change of lighting
SURROUNDINGS_MARGIN = 0.25  # of the box's width and height
GLARE_LEVEL, MAX_GLARE_RATIO = 240, 0.25  # a brightness, and the part of the spot above it
MAX_OCCLUDED_RATIO = 0.3  # of the spot, by another object


class _Template:
    """The brightness of a parked vehicle's box, and of its surroundings."""

    def __init__(self, box: Box, foreground: Foreground) -> None:
        outer_box = box.expand(SURROUNDINGS_MARGIN * box.width, SURROUNDINGS_MARGIN * box.height)
        self._inner, self._outer = foreground.get_cells(box), foreground.get_cells(outer_box)
        self._shape = foreground.image.shape
        self._vehicle = foreground.image[self._inner].copy()
        self._surroundings = self._get_surroundings(foreground.image)

    def is_vacant(self, image: Array) -> bool:
        """Return whether the box has changed in `image`, with no glare or change of lighting."""
        if image.shape != self._shape or not self._surroundings.size:
            return False
        inside = image[self._inner]
        correlation = cv2.matchTemplate(inside, self._vehicle, cv2.TM_CCOEFF_NORMED).item()
        if correlation > MAX_VACANT_CORRELATION or np.mean(inside > GLARE_LEVEL) > MAX_GLARE_RATIO:
            return False
        change = np.median(np.abs(self._get_surroundings(image) - self._surroundings))
        return bool(change <= MAX_SURROUNDINGS_CHANGE)

    def _get_surroundings(self, image: Array) -> Array:
        mask = np.zeros(self._shape, bool)
        mask[self._outer], mask[self._inner] = True, False
        return image[mask].astype(np.float32)


@dataclass(slots=True)
class _Spot:
    track_id: int
    label: str
    box: Box
    anchor: Point
    template: _Template | None  # from the last detection
    untracked_seconds: float = 0.0
    vacant_since: float | None = None  # video time

    def update_vacancy(
        self, tracks: list[Track], foreground: Foreground | None, time: float
    ) -> None:
        """Record since which `time` the spot is vacant in `foreground`, unoccluded by `tracks`."""
        is_occluded = any(
            self.box.fraction_inside(track.box) > MAX_OCCLUDED_RATIO
            for track in tracks
            if track.id != self.track_id and track.in_view and not track.misses
            if track.hits or track.is_guided
        )
        if is_occluded or not (
            self.template and foreground and self.template.is_vacant(foreground.image)
        ):
            self.vacant_since = None
        elif self.vacant_since is None or time < self.vacant_since:
            self.vacant_since = time


class ParkingMonitor:
    """Retains spots after their tracks end, so that glare or a reconnection changes no count."""

    def __init__(self) -> None:
        self._spots: list[_Spot] = []
        self._moving_ids: set[int] = set()

    def update(
        self, tracks: list[Track], results: ClassificationResults, frame: Frame,
        foreground: Foreground | None, elapsed: float,
    ) -> list[RegionRequest]:  # fmt: skip
        """Advance by `elapsed` seconds. Return requests to search the spots that look vacant."""
        live = {track.id: track for track in tracks if track.state is not REMOVED}
        moving = {t.id: t for t in live.values() if t.is_confirmed and t.object_class == VEHICLE}
        spots = []
        for spot in self._spots:
            spot.update_vacancy(tracks, foreground, frame.time)
            if spot_track := live.get(spot.track_id):
                spot.untracked_seconds = 0.0
                has_left = spot_track.is_confirmed or results[spot_track.id].label == "clutter"
            else:
                spot.untracked_seconds += elapsed
                has_left = any(t.origin.iou(spot.box) > SAME_SPOT_IOU for t in moving.values())
                if spot.vacant_since is not None:
                    has_left |= (
                        min(frame.time - spot.vacant_since, spot.untracked_seconds)
                        >= VACANT_SECONDS
                    )
            if not has_left and spot.untracked_seconds <= UNTRACKED_TIMEOUT_SECONDS:
                spots.append(spot)
        for track in live.values():
            if track.state is not STATIC or (result := results[track.id]).object_class != VEHICLE:
                continue
            is_confident = track.id in self._moving_ids or result.score >= MIN_SCORE
            if is_confident and result.label != "clutter":
                label, box = result.label or OBJECT_CLASSES[VEHICLE], track.box
                if not track.detection and (
                    existing := [s for s in spots if s.track_id == track.id]
                ):
                    existing[0].label = label
                    continue
                template = _Template(box, foreground) if foreground else None
                spots = [
                    s for s in spots if s.track_id != track.id and s.box.iou(box) <= SAME_SPOT_IOU
                ]
                spots.append(_Spot(track.id, label, box, get_anchor_point(box, frame), template))
        self._spots, self._moving_ids = spots, set(moving)
        return [
            RegionRequest(spot.track_id)
            for spot in spots
            if spot.vacant_since is not None and spot.track_id in live
        ]

    def count_by_zone(self, areas: Areas) -> dict[str, int]:
        """Return the number of parked vehicles in each zone of `areas`."""
        object_class = OBJECT_CLASSES[VEHICLE]
        spots = [
            spot
            for spot in self._spots
            if not any(
                area.contains(*spot.anchor) and area.accepts_label(spot.label, object_class)
                for area in areas.ignore
            )
        ]
        return {
            zone.name: sum(
                zone.accepts_label(s.label, object_class) and zone.contains(*s.anchor)
                for s in spots
            )
            for zone in areas.zones
        }
