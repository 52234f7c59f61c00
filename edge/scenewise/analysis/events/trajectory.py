"""The zone entries and line crossings of one track.

A track's position is its anchor point: the bottom centre of its box. Entries and crossings need
`MIN_HITS` detections, because a box can drift during occlusion or jump to a flash for one frame.
"""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

from scenewise.analysis.track import MIN_OBJECT_SCORE, Track
from scenewise.config.areas import DIRECTIONS, Areas, Line, Point, Zone, compute_cross_product
from scenewise.core.box import Box
from scenewise.core.frame import Frame

MIN_HITS = 2  # consecutive detections that confirm an entry or a crossing
FAST_SPEED = 0.8  # box sizes per second; above it, a predicted entry counts as one hit
MIN_EXIT_SPEED = 0.2  # box sizes per second, towards a frame edge that the box touches
ZONE_EXIT_SECONDS = 1.0  # time outside a zone before the object has left it
LINE_CLEARANCE = 0.15  # distance past a line that counts as crossing, in box sizes
EDGE_MARGIN = 0.02  # fraction of the frame; anchor points are clamped this far from its edges
PREDICTION_SECONDS = 0.2  # until the next analysed frame


class Crossing(NamedTuple):
    line: str
    direction: str


def get_anchor_point(box: Box, frame: Frame) -> Point:
    """Return the bottom centre of `box` in fractions of `frame`."""
    visible = box.clip(frame.bounds)
    x, y = visible.centre[0] / frame.width, visible.y1 / frame.height
    return min(max(x, EDGE_MARGIN), 1 - EDGE_MARGIN), min(max(y, EDGE_MARGIN), 1 - EDGE_MARGIN)


@dataclass(slots=True)
class _ZoneState:
    since: float
    last_inside_at: float
    hits: int = 0
    has_entered: bool = False


@dataclass(slots=True)
class _LineState:
    sign: int = 0  # sign of the last confirmed side
    is_through: bool = False  # the path intersected the segment, rather than passing an endpoint
    is_past: bool = False  # the anchor point is now on the other side
    hits: int = 0  # consecutive detections with `is_past`

    def update(self, line: Line, before: Point, after: Point) -> None:
        """Record whether the movement from `before` to `after` intersects `line`."""
        start, end = _get_endpoints(line)
        if (
            _get_sign(compute_cross_product(start, end, before))
            == self.sign
            != _get_sign(compute_cross_product(start, end, after))
        ):
            self.is_through = (
                compute_cross_product(before, after, start)
                * compute_cross_product(before, after, end)
                <= 0
            )


class Trajectory:
    def __init__(self, track: Track, frame: Frame) -> None:
        self.zones: tuple[str, ...] = ()
        self.needs_detection = False  # a detection would confirm a pending entry or crossing
        # includes the path before confirmation
        self._anchor = get_anchor_point(track.origin, frame)
        # the first detection counts fully, since the track is already confirmed
        self._detection_weight = MIN_HITS
        self._hits_outside_ignored = MIN_HITS
        self._zone_states: dict[str, _ZoneState] = {}
        self._predicted_zones: set[str] = set()
        self._sides: dict[Line, _LineState] = {}
        self._exit_point: Point | None = None  # predicted exit at the left or right frame edge

    @property
    def is_ignored(self) -> bool:
        return self._hits_outside_ignored < MIN_HITS

    def advance(
        self, track: Track, label: str, object_class: str, areas: Areas, frame: Frame
    ) -> tuple[Crossing, ...]:
        """Update with `track` in `frame`, and return its newly confirmed crossings.

        Only those `areas` apply that accept `label` or `object_class`.
        """
        anchor, weight = (
            get_anchor_point(track.box, frame),
            self._detection_weight if track.is_detected_at(frame.time) else 0,
        )
        is_ignored_here = any(
            area.contains(*anchor) and area.accepts_label(label, object_class)
            for area in areas.ignore
        )
        self._hits_outside_ignored = 0 if is_ignored_here else self._hits_outside_ignored + weight
        zones = [
            zone
            for zone in areas.zones
            if not is_ignored_here and zone.accepts_label(label, object_class)
        ]
        self._update_zones(
            areas.zones, {z.name for z in zones if z.contains(*anchor)}, weight, frame.time
        )
        self._predict_zone_entries(zones, track, frame)
        lines = [line for line in areas.lines if line.accepts_label(label, object_class)]
        crossed = self._update_lines(
            lines, anchor, weight, LINE_CLEARANCE * math.sqrt(track.box.area), frame
        )
        self._anchor, self._detection_weight = anchor, 1 if weight else self._detection_weight
        self._update_exit_point(track, frame)

        self.needs_detection = not track.misses and bool(
            (self.is_ignored and not is_ignored_here)
            or self._predicted_zones
            or any(state.hits < MIN_HITS for state in self._zone_states.values())
            or any(side.is_past for side in self._sides.values())
        )
        return crossed

    def rename_areas(self, zones: Mapping[str, str], lines: Sequence[Line]) -> None:
        """Apply `zones`, a map of old to new names, and retain the state of the current `lines`."""
        self._zone_states = {
            zones[name]: state for name, state in self._zone_states.items() if name in zones
        }
        self.zones = tuple(zones[name] for name in self.zones if name in zones)
        sides = {line.points: side for line, side in self._sides.items()}
        self._sides = {line: copy(sides[line.points]) for line in lines if line.points in sides}

    def get_final_crossings(self) -> tuple[Crossing, ...]:
        """Return the crossings that are unconfirmed at the track's end, or on its exit path."""
        crossed = []
        for line, side in self._sides.items():
            is_past = bool(side.hits)
            if self._exit_point:
                side.update(line, self._anchor, self._exit_point)
                is_past |= (
                    _get_sign(compute_cross_product(*_get_endpoints(line), self._exit_point))
                    != side.sign
                )
            if is_past and side.is_through:
                crossed.append(_create_crossing(line, -side.sign))
        return tuple(crossed)

    def _update_exit_point(self, track: Track, frame: Frame) -> None:
        """Predict the exit point, because a box's centre never reaches the frame edge."""
        left, _, right, _ = track.box.find_touched_edges(frame.bounds)
        # A weak detection is often the shadow that remains after the object has left.
        is_weak = track.detection and track.detection.score < MIN_OBJECT_SCORE
        horizontal_speed = track.velocity[0] / math.sqrt(track.box.area)
        if (
            track.misses < 2
            and abs(horizontal_speed) > MIN_EXIT_SPEED
            and (right if horizontal_speed > 0 else left)
        ):
            self._exit_point = (
                1 - EDGE_MARGIN if horizontal_speed > 0 else EDGE_MARGIN,
                self._anchor[1],
            )
        elif track.is_detected_at(frame.time) and not (left or right or is_weak):
            self._exit_point = None

    def _update_zones(
        self, zones: Sequence[Zone], inside: set[str], weight: int, now: float
    ) -> None:
        before, self._zone_states = self._zone_states, {}
        for zone in zones:
            state = before.get(zone.name)
            if zone.name in inside:
                state = self._zone_states[zone.name] = state or _ZoneState(now, now)
                state.last_inside_at = now
                state.hits += weight and weight + (zone.name in self._predicted_zones)
                state.has_entered |= state.hits >= MIN_HITS and now - state.since >= zone.seconds
            elif (
                state and state.hits >= MIN_HITS and now - state.last_inside_at <= ZONE_EXIT_SECONDS
            ):
                self._zone_states[zone.name] = state
        self.zones = tuple(name for name, state in self._zone_states.items() if state.has_entered)

    def _predict_zone_entries(self, zones: Sequence[Zone], track: Track, frame: Frame) -> None:
        """Predict the zones of a fast track, which may be inside one for a single frame."""
        self._predicted_zones = set()
        if zones and track.speed > FAST_SPEED and not track.misses:
            predicted = get_anchor_point(track.predict_box(PREDICTION_SECONDS), frame)
            self._predicted_zones = {
                z.name for z in zones if z.contains(*predicted)
            } - self._zone_states.keys()

    def _update_lines(
        self, lines: Sequence[Line], anchor: Point, weight: int, clearance: float, frame: Frame
    ) -> tuple[Crossing, ...]:
        before, self._sides, crossed = self._sides, {}, []
        for line in lines:
            side = before.get(line) or _LineState(
                _get_sign(compute_cross_product(*_get_endpoints(line), self._anchor))
            )
            self._sides[line] = side
            side.update(line, self._anchor, anchor)
            side.is_past = _compute_signed_distance(line, anchor, frame) * side.sign <= -clearance
            if weight:
                side.hits = side.hits + weight if side.is_past else 0
            if side.hits >= MIN_HITS:
                side.sign, side.hits, side.is_past = -side.sign, 0, False
                if side.is_through:
                    crossed.append(_create_crossing(line, side.sign))
        return tuple(crossed)


def _get_endpoints(line: Line) -> tuple[Point, Point]:
    return line.points[0], line.points[1]


def _get_sign(value: float) -> int:
    return 1 if value > 0 else -1


def _compute_signed_distance(line: Line, anchor: Point, frame: Frame) -> float:
    """Return the distance of `anchor` from `line`, in pixels of `frame`."""
    (x0, y0), (x1, y1) = ends = _get_endpoints(line)
    length = math.hypot((x1 - x0) * frame.width, (y1 - y0) * frame.height)
    return compute_cross_product(*ends, anchor) * frame.width * frame.height / length


def _create_crossing(line: Line, new_sign: int) -> Crossing:
    return Crossing(line.name, DIRECTIONS[new_sign < 0])
