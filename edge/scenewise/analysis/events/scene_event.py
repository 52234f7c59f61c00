"""An instantaneous change of the scene, such as a gate that opens. It is no tracked object."""

from typing import NamedTuple

from scenewise.core.box import Box
from scenewise.core.frame import Frame


class SceneEvent(NamedTuple):
    kind: str  # `region` or `parcel`
    area: str  # name of the region or zone
    label: str  # what happened, such as `open`
    text: str  # one sentence for a notification
    box: Box  # in pixels of `frame`
    frame: Frame
    notify: bool = False
    frame_before: Frame | None = None  # of the same size as `frame`
    visit: int | None = None  # `ObjectObservation.event_id` of the object that caused it
