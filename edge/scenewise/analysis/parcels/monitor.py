"""Raises `left` and `taken` by comparing each parcel zone before and after a person's visit."""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from scenewise.analysis.detection.verifier import Verifier
from scenewise.analysis.events.scene_event import SceneEvent
from scenewise.analysis.parcels.changes import Change, find_changes, find_moving_cells, find_origin
from scenewise.analysis.parcels.parameters import ParcelParameters
from scenewise.analysis.parcels.parcel import Parcel, crop_rgb, is_in_zone, scale_box
from scenewise.analysis.pipeline import FrameResult, Pipeline
from scenewise.config.areas import Areas, Zone
from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame
from scenewise.core.object_classes import OBJECT_CLASSES, PERSON, VEHICLE

EVENT_KIND = "parcel"
MAX_TRAIL_LENGTH = 600  # visitor boxes of one visit
MIN_OVERLAP = 0.5  # fraction of a box inside another, for both to be the same object
_TEXTS = {"left": "A parcel was left at {}", "taken": "A parcel was taken from {}"}


@dataclass
class _Visit:
    before: Frame
    seen_at: float  # when a visitor was last near the zone
    due_at: float = 0.0  # of the next image
    first_crop: Array | None = None  # the earlier of the two images after the visit
    retry_count: int = 0
    visitor_side: float = 0.0  # the longest side of a visitor's box, in pixels
    trail: deque[tuple[int, Box]] = field(default_factory=lambda: deque(maxlen=MAX_TRAIL_LENGTH))

    def find_event_id(self, box: Box) -> int | None:
        """Return the event of the visitor who came nearest to `box`."""
        distances = ((math.dist(b.centre, box.centre), event_id) for event_id, b in self.trail)
        return min(distances, default=(0, None))[1]


class _ZoneView:
    """One zone's window of the frame, its reference frames, and its current visit."""

    def __init__(self, zone: Zone, frame: Frame, parameters: ParcelParameters) -> None:
        outline = np.multiply(zone.points, (frame.width, frame.height))
        (x0, y0), (x1, y1) = outline.min(axis=0).tolist(), outline.max(axis=0).tolist()
        side, top = parameters.side_margin * frame.height, parameters.top_margin * frame.height
        window = Box(*map(round, Box(x0 - side, y0 - top, x1 + side, y1 + side).clip(frame.bounds)))
        zoom = min(1.0, parameters.crop_side / window.longer_side)
        self.zone, self.window, self.bounds = zone, window, frame.bounds
        self.width = max(2, round(window.width * zoom / 2) * 2)
        self.height = max(2, round(window.height * zoom / 2) * 2)
        self.min_cell_count = max(9.0, parameters.min_area * frame.bounds.area * zoom**2)
        self.references: deque[Frame] = deque(maxlen=2)
        self.visit: _Visit | None = None

    def crop(self, frame: Frame) -> Array:
        return crop_rgb(frame, self.window, self.width, self.height)

    def convert_to_pixels(self, cells: Box) -> Box:
        window = self.window
        box = scale_box(cells, window.width / self.width, window.height / self.height)
        return box.translate(window.x0, window.y0)

    def convert_to_fractions(self, cells: Box) -> Box:
        return scale_box(self.convert_to_pixels(cells), 1 / self.bounds.x1, 1 / self.bounds.y1)

    def is_truncated(self, cells: Box) -> bool:
        """Return whether `cells` reaches a side of the window that is inside the frame."""
        crop = (0, 0, self.width, self.height)
        return any(cells[i] == crop[i] and self.window[i] != self.bounds[i] for i in range(4))


class ParcelMonitor:
    """Follows the zones with `parcels`. It is deterministic, and does not change the pipeline."""

    def __init__(
        self, parcels: tuple[Parcel, ...] = (), parameters: ParcelParameters | None = None
    ) -> None:
        """Start with the stored `parcels`."""
        self.parcels = parcels  # replaced, never modified, so any thread may read it
        self._parameters = parameters or ParcelParameters()
        self._areas: Areas | None = None
        self._zones: list[Zone] = []
        self._views: list[_ZoneView] = []
        self._absent_counts: dict[Parcel, int] = {}
        self._last_present: dict[Parcel, Frame] = {}
        self._time = self._checked_at = -math.inf

    def update(self, pipeline: Pipeline, result: FrameResult) -> list[SceneEvent]:
        """Advance to `result`, the latest of `pipeline`, and return the parcel events."""
        if pipeline.events.areas is not self._areas:
            self._apply_areas(pipeline.events.areas)
        if not self._zones:
            return []
        frame, parameters = result.frame, self._parameters
        is_continuous = 0 <= frame.time - self._time <= parameters.max_gap_seconds
        if not (is_continuous and self._views and self._views[0].bounds == frame.bounds):
            self._views = [_ZoneView(zone, frame, parameters) for zone in self._zones]
            self._last_present, self._checked_at = {}, -math.inf
        self._time = frame.time
        events = [e for view in self._views for e in self._update_view(view, pipeline, result)]
        if self.parcels and frame.time - self._checked_at >= parameters.check_seconds:
            self._checked_at = frame.time
            events += self._check_parcels(frame)
        return events

    def erase_descriptors(self) -> None:
        """Erase the pixels of every parcel. Its removal during a visit is still reported."""
        self.parcels = tuple(parcel.erase_descriptors() for parcel in self.parcels)
        self._absent_counts, self._last_present = {}, {}

    def _apply_areas(self, areas: Areas) -> None:
        zones = [zone for zone in areas.zones if zone.parcels]
        if zones != self._zones or not self._areas or areas.masks != self._areas.masks:
            self._views = []
        self._areas, self._zones = areas, zones
        self.parcels = tuple(parcel for parcel in self.parcels if self._find_zone(parcel.box))

    def _find_zone(self, box: Box) -> Zone | None:
        """Return the first zone that contains `box` (fractions), which reports its events."""
        return next((zone for zone in self._zones if is_in_zone(box, zone)), None)

    def _update_view(
        self, view: _ZoneView, pipeline: Pipeline, result: FrameResult
    ) -> list[SceneEvent]:
        frame, parameters, references = result.frame, self._parameters, view.references
        visitor_sides = [
            track.box.longer_side
            for track in pipeline.tracker.tracks
            if track.is_confirmed
            and track.in_view
            and track.object_class == PERSON
            and track.box.intersection_area(view.window)
        ]
        if visitor_sides and references:
            visit = view.visit = view.visit or _Visit(references[0], frame.time)
            visit.seen_at, visit.due_at = frame.time, frame.time + parameters.settle_seconds
            visit.first_crop, visit.retry_count = None, 0
            visit.visitor_side = max(visit.visitor_side, *visitor_sides)
            visit.trail.extend(
                (observation.event_id, observation.box)
                for observation in result.observations
                if observation.object_class == OBJECT_CLASSES[PERSON]
            )
        elif view.visit:
            if frame.time >= view.visit.due_at:
                return self._compare_visit(view, view.visit, pipeline, frame)
        elif not references or frame.time - references[-1].time >= parameters.reference_seconds:
            references.append(_retain_frame(frame))
        return []

    def _compare_visit(
        self, view: _ZoneView, visit: _Visit, pipeline: Pipeline, frame: Frame
    ) -> list[SceneEvent]:
        """End `visit` and return its events, unless the zone is still moving or occupied."""
        parameters, first_crop, crop = self._parameters, visit.first_crop, view.crop(frame)
        visit.first_crop, visit.due_at = crop, frame.time + parameters.stability_seconds
        if first_crop is None:
            return []
        changes = find_changes(view.crop(visit.before), crop, view.min_cell_count, parameters)
        moving = find_moving_cells(first_crop, crop, parameters)
        stable = [c for c in changes if moving[c.mask].mean() < parameters.max_unstable_fraction]
        inside = [c for c in changes if is_in_zone(view.convert_to_fractions(c.box), view.zone)]
        if visit.retry_count < parameters.max_retry_count and not set(inside) <= set(stable):
            visit.retry_count += 1
            return []
        classes = {
            change: self._classify_box(view.convert_to_pixels(change.box), visit, pipeline, frame)
            for change in inside
        }
        waited_seconds = frame.time - visit.seen_at
        if PERSON in classes.values() and waited_seconds < parameters.max_occupied_seconds:
            visit.due_at = frame.time + parameters.check_seconds
            return []
        view.visit = None
        view.references.clear()
        view.references.append(_retain_frame(frame))
        objects = [change for change in stable if classes.get(change) is None]
        return self._apply_changes(view, visit, objects, pipeline.classifier.verifier, frame)

    def _classify_box(
        self, box: Box, visit: _Visit, pipeline: Pipeline, frame: Frame
    ) -> int | None:
        """Return the class of the person, vehicle or animal at `box`, or None if there is none."""
        classes = [
            track.object_class
            for track in pipeline.tracker.tracks
            if track.is_confirmed and track.in_view and box.fraction_inside(track.box) > MIN_OVERLAP
        ] or _verify_box(box, pipeline.classifier.verifier, frame)
        may_be_vehicle = box.longer_side > self._parameters.min_vehicle_ratio * visit.visitor_side
        return next((item for item in classes if item != VEHICLE or may_be_vehicle), None)

    def _apply_changes(
        self, view: _ZoneView, visit: _Visit, changes: list[Change], verifier: Verifier | None,
        frame: Frame,
    ) -> list[SceneEvent]:  # fmt: skip
        origins = {change: find_origin(change, changes, self._parameters) for change in changes}
        events = []
        for change in sorted(changes, key=lambda change: change.is_added):
            box, origin = view.convert_to_fractions(change.box), origins[change]
            pixels, label = view.convert_to_pixels(change.box), None
            if origin:  # a moved doormat, or a moved parcel
                covered = self._list_parcels_in(view.convert_to_fractions(origin.box))
                if covered and origin is not change:
                    self._remove_parcels(covered[:1])
                    if self._find_zone(box):
                        self.parcels += (Parcel.from_frames(box, visit.before, frame),)
                    else:
                        label, pixels = "taken", view.convert_to_pixels(origin.box)
            elif change in origins.values():
                continue
            elif not change.is_added:
                if covered := [  # whatever hid a parcel may have gone, and left it there
                    parcel
                    for parcel in self._list_parcels_in(box)
                    if not parcel.check_presence(frame, self._parameters)
                ]:
                    self._remove_parcels(covered)
                    label = "taken"
            elif (
                self._find_zone(box) == view.zone
                and not view.is_truncated(change.box)
                and PERSON not in _verify_box(pixels, verifier, visit.before)
            ):
                parcels = (*self.parcels, Parcel.from_frames(box, visit.before, frame))
                self.parcels, label = parcels[-self._parameters.max_parcel_count :], "left"
            if label:
                event_id = visit.find_event_id(pixels)
                events.append(
                    _create_event(label, view.zone, pixels, frame, visit.before, event_id)
                )
        return events

    def _list_parcels_in(self, box: Box) -> list[Parcel]:
        return [parcel for parcel in self.parcels if parcel.box.fraction_inside(box) > MIN_OVERLAP]

    def _remove_parcels(self, removed: list[Parcel]) -> None:
        self.parcels = tuple(parcel for parcel in self.parcels if parcel not in removed)

    def _check_parcels(self, frame: Frame) -> list[SceneEvent]:
        """Return `taken` for parcels that went without a detected visit, as during a restart."""
        events, absent_counts, last_present = [], {}, {}
        for parcel in self.parcels:
            zone, before = self._find_zone(parcel.box), self._last_present.get(parcel)
            view = next(view for view in self._views if view.zone == zone)
            if view.visit or parcel.check_presence(frame, self._parameters) is not False:
                last_present[parcel] = view.references[0] if view.references else frame
                continue
            absent_counts[parcel] = self._absent_counts.get(parcel, 0) + 1
            if absent_counts[parcel] >= self._parameters.min_absent_count:
                self._remove_parcels([parcel])
                pixels = scale_box(parcel.box, frame.width, frame.height)
                events.append(_create_event("taken", view.zone, pixels, frame, before, None))
            elif before:
                last_present[parcel] = before
        self._absent_counts, self._last_present = absent_counts, last_present
        return events


def _verify_box(box: Box, verifier: Verifier | None, frame: Frame) -> list[int]:
    """Return the classes that `verifier` finds at `box` itself, not beside it, likeliest first."""
    if not verifier:
        return []
    logits, boxes, _ = verifier.verify(frame, box)
    return [
        index
        for index in np.argsort(logits)[::-1].tolist()
        if logits[index] > 0 and box.fraction_inside(boxes[index]) > MIN_OVERLAP
    ]


def _retain_frame(frame: Frame) -> Frame:
    """Load the planes of `frame` while its source's buffer is valid, and return it."""
    _ = frame.planes
    return frame


def _create_event(
    label: str, zone: Zone, box: Box, frame: Frame, before: Frame | None, event_id: int | None
) -> SceneEvent:
    text = _TEXTS[label].format(zone.name)
    return SceneEvent(
        EVENT_KIND, zone.name, label, text, box, frame,
        notify=True, frame_before=before, visit=event_id,
    )  # fmt: skip
