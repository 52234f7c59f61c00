"""The library's result types, and their conversion from the pipeline's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal

import cv2
import numpy as np

from scenewise.analysis.events.lifecycle import EventUpdate, ObjectObservation
from scenewise.analysis.events.trajectory import Crossing
from scenewise.analysis.pipeline import FrameResult
from scenewise.core.frame import Array, Frame
from scenewise.core.object_classes import OBJECT_CLASSES
from scenewise.recording.images import encode_event_image


@dataclass(frozen=True)
class Event:
    """One object gives one `new`, a few `update`s and one `end`, all with the same `id`."""

    type: Literal["new", "update", "end"]
    id: int
    label: str
    kind: str
    score: float
    box: tuple[int, int, int, int]  # x, y, width, height
    time: float
    frame: int
    frame_size: tuple[int, int]
    zones: tuple[str, ...]
    entered_zones: tuple[str, ...]
    entered: tuple[str, ...]
    crossed: tuple[Crossing, ...]

    @property
    def picture(self) -> bytes | None:
        """The frame as a JPEG with the object outlined; None for an `end`.

        It is not a field, so that `dataclasses.asdict` stays serialisable as JSON.
        """
        return self.__dict__.get("picture")


@dataclass(frozen=True, eq=False)
class Detections:
    """The tracked objects of one frame, as arrays with the field names of `supervision`."""

    xyxy: Array  # (n, 4) pixels: left, top, right, bottom
    confidence: Array
    class_id: Array  # 0 person, 1 vehicle, 2 animal
    tracker_id: Array  # the `id` of the object's events
    data: dict[str, Array]  # "class_name": the labels

    def __len__(self) -> int:
        return len(self.xyxy)

    def to_supervision(self) -> Any:
        """Return a `supervision.Detections`. The caller must have installed that package."""
        return import_module("supervision").Detections(**vars(self))


@dataclass(frozen=True, eq=False)
class AnalysedFrame:
    """The result for one frame."""

    frame: int
    time: float  # seconds
    detections: Detections
    events: list[Event]
    _source: Frame = field(repr=False)

    @property
    def image(self) -> Array:
        """The frame as a new RGB array, with rotation, flip and masks applied."""
        source = self._source
        rgba = source.crop_and_resize(source.bounds, source.width // 2 * 2, source.height // 2 * 2)
        return cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)


def convert_result(result: FrameResult, origin: float = 0.0) -> AnalysedFrame:
    """Convert `result` to the public type, adding `origin` (seconds) to its times."""
    frame = result.frame
    return AnalysedFrame(
        frame.number,
        origin + frame.time,
        convert_observations(result.observations),
        convert_updates(result.updates, origin, frame),
        frame,
    )


def convert_updates(
    updates: Iterable[EventUpdate], origin: float = 0.0, frame: Frame | None = None
) -> list[Event]:
    """Convert `updates` to events, with `origin` (seconds) added and pictures from `frame`."""
    return [_convert_update(update, origin, frame) for update in updates]


def _convert_update(update: EventUpdate, origin: float, frame: Frame | None) -> Event:
    observation = update.observation
    event = Event(
        type=update.type,
        id=observation.event_id,
        label=observation.label,
        kind=observation.object_class,
        score=float(observation.score),
        box=observation.box.to_xywh(),
        time=origin + update.time,
        frame=update.frame_number,
        frame_size=update.frame_size,
        zones=observation.zones,
        entered_zones=observation.entered_zones,
        entered=update.entered,
        crossed=update.crossed,
    )
    if frame and update.type != "end":
        event.__dict__["picture"] = encode_event_image(frame, observation.box, frame)
    return event


def convert_observations(observations: Sequence[ObjectObservation]) -> Detections:
    """Convert `observations` to arrays."""
    return Detections(
        xyxy=np.array([item.box for item in observations], np.float32).reshape(-1, 4),
        confidence=np.array([item.score for item in observations], np.float32),
        class_id=np.array([OBJECT_CLASSES.index(item.object_class) for item in observations], int),
        tracker_id=np.array([item.event_id for item in observations], int),
        data={"class_name": np.array([item.label for item in observations], str)},
    )
