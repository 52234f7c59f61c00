"""An event for each confirmed track: one `new`, a few `update`s, one `end`."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple

from scenewise.analysis.events.parking import ParkingMonitor
from scenewise.analysis.events.trajectory import Crossing, Trajectory
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import (
    ClassificationResult,
    ClassificationResults,
    RegionRequest,
    Track,
)
from scenewise.config.areas import Areas, Zone, normalise_name
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from scenewise.core.object_classes import ANIMAL, OBJECT_CLASSES, PERSON

UPDATE_SECONDS = 2.0  # minimum interval between updates of a moving object
STATIONARY_UPDATE_SECONDS = 60.0  # interval between updates of a stationary object
MAX_MOVED_IOU = 0.5  # with the last published box; below it, the object has moved
NO_AREAS = Areas()

Change = Literal["new", "update", "end"]


@dataclass(slots=True)
class ObjectObservation:
    event_id: int
    label: str  # the custom label, or else the object class
    score: float
    box: Box
    object_class: str = ""
    zones: tuple[str, ...] = ()  # that contain it now

    entered_zones: tuple[str, ...] = ()  # all that it has entered, in order


class EventUpdate(NamedTuple):
    type: Change
    observation: ObjectObservation
    time: float
    frame_number: int
    frame_size: tuple[int, int]
    entered: tuple[str, ...] = ()  # zones first entered in this frame
    crossed: tuple[Crossing, ...] = ()  # in this frame

    @property
    def is_urgent(self) -> bool:
        """Whether no later update repeats this one's information, so it must not be dropped."""
        return self.type != "update" or bool(self.entered or self.crossed)


class FrameEvents(NamedTuple):
    observations: list[ObjectObservation]  # the objects with an event that are in view
    updates: list[EventUpdate]
    requests: list[RegionRequest]
    ignored_crossings: tuple[Crossing, ...]  # by objects whose event an ignored area suppresses


class ObjectCounts(NamedTuple):
    labels: dict[str, int]  # open events; a label with none is left out
    zones: dict[str, dict[str, int]]  # the same, for every zone
    kinds: dict[str, int]  # by object class, so that a person with a custom label is counted
    zone_kinds: dict[str, dict[str, int]]
    parked: dict[str, int]  # vehicles, for every zone


@dataclass
class _Event:
    latest: ObjectObservation
    last_update: EventUpdate


class EventManager:
    """Creates events for tracks with one of `labels`, and applies `areas` to them.

    `labels`, `silent_labels` and `areas` may change between frames.
    """

    def __init__(self, labels: Collection[str], areas: Areas = NO_AREAS) -> None:
        self.labels, self._areas = labels, areas
        self.silent_labels: Collection[str] = ()  # labels that start no event
        self._parking, self._should_restart = ParkingMonitor(), False
        self._open_events: dict[int, _Event] = {}  # by track
        self._trajectories: dict[int, Trajectory] = {}
        self._tracks: dict[int, Track] = {}  # the confirmed ones, as last analysed
        # (label, is_custom) by id of each track whose event an ignored area suppresses.
        self._ignored: dict[int, tuple[str, bool]] = {}
        self._ignored_crossings: list[Crossing] = []  # since the last `FrameEvents`
        self._last_event_id, self._time = 0, 0.0

    @property
    def areas(self) -> Areas:
        return self._areas

    @areas.setter
    def areas(self, areas: Areas) -> None:
        """Replace `areas`. An object inside a renamed zone does not enter it again."""
        names = _match_zone_names(self._areas.zones, areas.zones)
        for trajectory in self._trajectories.values():
            trajectory.rename_areas(names, areas.lines)
        for event in self._open_events.values():
            observation = event.latest
            zones = tuple(names[name] for name in observation.zones if name in names)
            entered_zones = tuple(
                dict.fromkeys(names.get(name, name) for name in observation.entered_zones)
            )
            event.latest = replace(observation, zones=zones, entered_zones=entered_zones)
        self._areas = areas

    def restart_events(self) -> None:
        """Discard the open events, which were not published, so that each track starts a new
        one."""
        self._should_restart = True

    @property
    def active_track_ids(self) -> Collection[int]:
        """The tracks that have an event."""
        return self._open_events.keys()

    def update(
        self, tracks: list[Track], results: ClassificationResults, frame: Frame,
        foreground: Foreground | None = None,
    ) -> FrameEvents:  # fmt: skip
        """Advance the events to `frame`, given its `tracks` and their classification `results`.

        `foreground` is used to detect vacant parking spots.
        """
        if self._should_restart:
            self._open_events, self._should_restart = {}, False
        elapsed = max(0.0, frame.time - self._time)
        requests = self._parking.update(tracks, results, frame, foreground, elapsed)
        confirmed = self._tracks = {track.id: track for track in tracks if track.is_confirmed}
        ended = [
            track_id
            for track_id in self._open_events
            if track_id not in confirmed
            or self._is_reclassified_as_person(track_id, results[track_id])
        ]
        updates = [
            self._end_event(track_id, frame, is_track_ended=track_id not in confirmed)
            for track_id in ended
        ]
        self._end_ignored_tracks(self._ignored.keys() - confirmed.keys())
        areas, trajectories, observations = self.areas, {}, []
        has_areas = areas.zones or areas.lines or areas.ignore
        for track in confirmed.values():
            trajectory = None
            if has_areas:
                trajectory = trajectories[track.id] = self._trajectories.get(
                    track.id
                ) or Trajectory(track, frame)
            if not track.in_view:
                continue
            if observation := self._update_event(
                track, results[track.id], trajectory, areas, frame, updates
            ):
                observations.append(observation)
            if trajectory and trajectory.needs_detection:
                requests.append(RegionRequest(track.id))
        self._trajectories, self._time = trajectories, frame.time
        ignored_crossings, self._ignored_crossings = tuple(self._ignored_crossings), []
        return FrameEvents(observations, updates, requests, ignored_crossings)

    def predict_observations(self, frame: Frame) -> list[ObjectObservation]:
        """Extrapolate the objects with an event to `frame`, which is not analysed."""
        elapsed = frame.time - self._time
        return [
            replace(event.latest, box=box)
            for track_id, event in self._open_events.items()
            if (track := self._tracks[track_id]).in_view
            and (box := track.predict_box(elapsed).clip(frame.bounds)).area
        ]

    def end_all(self, frame: Frame) -> list[EventUpdate]:
        """End every open event at `frame`, and return the `end` updates."""
        updates = [
            self._end_event(track_id, frame, is_track_ended=True)
            for track_id in list(self._open_events)
        ]
        self._end_ignored_tracks(set(self._ignored))
        self._trajectories, self._time = {}, math.inf  # the next frame may have any time
        return updates

    @property
    def counts(self) -> ObjectCounts:
        """The object counts, including temporarily occluded objects."""
        present, areas = [event.latest for event in list(self._open_events.values())], self.areas
        inside = {
            z.name: [observation for observation in present if z.name in observation.zones]
            for z in areas.zones
        }
        return ObjectCounts(
            dict(Counter(observation.label for observation in present)),
            {
                zone: dict(Counter(observation.label for observation in observations))
                for zone, observations in inside.items()
            },
            dict(Counter(observation.object_class for observation in present)),
            {
                zone: dict(Counter(observation.object_class for observation in observations))
                for zone, observations in inside.items()
            },
            self.parked_counts,
        )

    @property
    def parked_counts(self) -> dict[str, int]:
        return self._parking.count_by_zone(self._areas)

    def get_suppression_reason(self, track: Track, result: ClassificationResult) -> str:
        """Return why the confirmed `track`, classified as `result`, has no event; else ""."""
        if track.id in self._open_events:
            return ""
        if result.is_pending:
            return "it is still coming into view"
        if result.label == "clutter":
            return "it was taught to be nothing"
        if (trajectory := self._trajectories.get(track.id)) and trajectory.is_ignored:
            return "it is in an ignored area"
        if self._is_silent(label := result.label or OBJECT_CLASSES[result.object_class]):
            return f"{label} is a silent label"
        return f"{OBJECT_CLASSES[result.object_class]} is not among the labels that alert"

    def _update_event(
        self,
        track: Track,
        result: ClassificationResult,
        trajectory: Trajectory | None,
        areas: Areas,
        frame: Frame,
        updates: list[EventUpdate],
    ) -> ObjectObservation | None:
        event = self._open_events.get(track.id)
        self._ignored.pop(track.id, None)
        if event:
            event_id, label, object_class = (
                event.latest.event_id,
                event.latest.label,
                event.latest.object_class,
            )
        elif result.label == "clutter" or result.is_pending:
            return None
        else:
            event_id, object_class = self._last_event_id + 1, OBJECT_CLASSES[result.object_class]
            label = result.label or object_class
        crossed = trajectory.advance(track, label, object_class, areas, frame) if trajectory else ()
        zones = trajectory.zones if trajectory else ()
        if event is None and trajectory and trajectory.is_ignored:
            self._ignored_crossings += self._filter_counted(crossed, label, bool(result.label))
            self._ignored[track.id] = label, bool(result.label)
            return None
        if event is None and not self._should_alert(label, bool(result.label), zones, crossed):
            return None

        entered_zones = event.latest.entered_zones if event else ()
        entered = tuple(name for name in zones if name not in entered_zones) if zones else ()
        box = track.box.clip(frame.bounds)
        observation = ObjectObservation(
            event_id, label, result.score, box, object_class, zones, entered_zones + entered
        )
        if event is None:
            self._last_event_id = event_id
            updates.append(self._create_update("new", observation, frame, entered, crossed))
            self._open_events[track.id] = _Event(observation, updates[-1])
            return observation
        event.latest, published = observation, event.last_update.observation
        elapsed = frame.time - event.last_update.time
        if (
            crossed
            or zones != published.zones
            or elapsed >= STATIONARY_UPDATE_SECONDS
            or (elapsed >= UPDATE_SECONDS and box.iou(published.box) < MAX_MOVED_IOU)
        ):
            event.last_update = self._create_update("update", observation, frame, entered, crossed)
            updates.append(event.last_update)
        return observation

    def _should_alert(
        self, label: str, is_custom: bool, zones: tuple[str, ...], crossed: tuple[Crossing, ...]
    ) -> bool:
        """Return whether `label` alerts globally, or in one of `zones` or `crossed` that lists
        it."""
        if not self._is_silent(label) and (is_custom or label in self.labels):
            return True
        lines = [crossing.line for crossing in crossed]
        return any(
            area.name in zones and area.lists_label(label, "") for area in self.areas.zones
        ) or any(area.name in lines and area.lists_label(label, "") for area in self.areas.lines)

    def _is_silent(self, label: str) -> bool:
        return any(normalise_name(label) == normalise_name(silent) for silent in self.silent_labels)

    def _is_reclassified_as_person(self, track_id: int, result: ClassificationResult) -> bool:
        """Return whether an animal's event must end so that a person's can start."""
        return (
            result.object_class == PERSON
            and self._open_events[track_id].latest.object_class == OBJECT_CLASSES[ANIMAL]
        )

    def _filter_counted(
        self, crossings: tuple[Crossing, ...], label: str, is_custom: bool
    ) -> list[Crossing]:
        """Return the `crossings` that would count for `label` outside an ignored area."""
        return [
            crossing
            for crossing in crossings
            if self._should_alert(label, is_custom, (), (crossing,))
        ]

    def _end_ignored_tracks(self, track_ids: set[int]) -> None:
        for track_id in sorted(track_ids):
            label, is_custom = self._ignored.pop(track_id)
            if trajectory := self._trajectories.get(track_id):
                crossings = trajectory.get_final_crossings()
                self._ignored_crossings += self._filter_counted(crossings, label, is_custom)

    def _end_event(self, track_id: int, frame: Frame, is_track_ended: bool) -> EventUpdate:
        """A track that continues reports its pending crossings itself, in its next event."""
        trajectory = self._trajectories.get(track_id)
        crossed = trajectory.get_final_crossings() if trajectory and is_track_ended else ()
        return self._create_update(
            "end", self._open_events.pop(track_id).latest, frame, (), crossed
        )

    def _create_update(
        self,
        change: Change,
        observation: ObjectObservation,
        frame: Frame,
        entered: tuple[str, ...],
        crossed: tuple[Crossing, ...],
    ) -> EventUpdate:
        size = frame.width, frame.height
        return EventUpdate(change, observation, frame.time, frame.number, size, entered, crossed)


def _match_zone_names(before: Sequence[Zone], after: Sequence[Zone]) -> dict[str, str]:
    """Map the zone names in `before` to those in `after`, matching by vertices and name."""
    predicates: list[Callable[[Zone, Zone], bool]] = [
        lambda old, new: old.points == new.points and old.name == new.name,
        lambda old, new: old.points == new.points,
        lambda old, new: normalise_name(old.name) == normalise_name(new.name),
        lambda old, new: not set(old.points).isdisjoint(new.points),
    ]
    names: dict[str, str] = {}
    for predicate, old, new in product(predicates, before, after):
        if old.name not in names and new.name not in names.values() and predicate(old, new):
            names[old.name] = new.name
    return names
