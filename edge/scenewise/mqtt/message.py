"""An event message, as subscribers receive it. docs/mqtt.schema.json describes it."""

from typing import Any

import msgspec


class LineCrossing(msgspec.Struct, frozen=True):
    line: str
    direction: str


class EventMessage(msgspec.Struct, frozen=True):
    """Stored as an array: add fields at the end only, with defaults."""

    type: str
    id: str
    seq: int
    camera: str
    label: str
    score: float
    box: tuple[int, int, int, int]  # x, y, width, height
    frame_size: tuple[int, int]
    frame: int
    time: float  # Unix seconds
    kind: str = ""
    duration: float = 0.0  # seconds since `new`
    late: bool = False
    zones: tuple[str, ...] = ()
    entered_zones: tuple[str, ...] = ()
    entered: tuple[str, ...] = ()
    crossed: tuple[LineCrossing, ...] = ()
    picture: str | None = None  # paths relative to the state directory
    clip: str | None = None
    armed: bool = True  # false: recorded only; subscribers must not notify

    @property
    def is_first(self) -> bool:
        """Whether this message creates its event."""
        return self.type in ("new", "change")

    @property
    def is_urgent(self) -> bool:
        return self.type != "update" or bool(self.entered or self.crossed)


class SceneMessage(EventMessage, frozen=True):
    """An instantaneous change of the scene, which is no tracked object. Its `type` is `change`."""

    text: str = ""  # one sentence for a notification
    notify: bool = False  # whether the owner asked to be notified of it
    picture_before: str | None = None
    visit: str | None = None  # id of the object event that caused it


def encode_message(message: EventMessage) -> bytes:
    """Return the JSON payload of `message`."""
    if not isinstance(message, SceneMessage):
        return msgspec.json.encode(message)
    payload = {
        "id": message.id,
        "camera": message.camera,
        "kind": message.kind,
        "area": message.zones[0],
        "label": message.label,
        "text": message.text,
        "notify": message.notify,
        "box": message.box,
        "frame_size": message.frame_size,
        "time": message.time,
        "late": message.late,
        "armed": message.armed,
        "picture": message.picture,
        "picture_before": message.picture_before,
        "visit": message.visit,
    }
    return msgspec.json.encode(payload)


def decode_message(body: bytes) -> EventMessage | None:
    """Return the message in the JSON `body`, or None if it is invalid."""
    try:
        return msgspec.json.decode(body, type=EventMessage)
    except (ValueError, TypeError, RecursionError):
        return None


class _StoredMessage(EventMessage, frozen=True, array_like=True):
    pass


def pack_message(message: EventMessage) -> bytes:
    """Return `message` as a MessagePack array for storage, under half the size of its JSON.

    A SceneMessage is rare, and is stored as a map, which distinguishes it.
    """
    if isinstance(message, SceneMessage):
        return msgspec.msgpack.encode(message)
    return msgspec.msgpack.encode(msgspec.structs.astuple(message))


def unpack_message(body: bytes) -> EventMessage | None:
    """Return the message in a `body` from `pack_message`, or None if it is corrupt."""
    try:
        stored = msgspec.msgpack.decode(body, type=_StoredMessage | dict[str, Any])
        if isinstance(stored, dict):
            return msgspec.convert(stored, SceneMessage)
        return EventMessage(*msgspec.structs.astuple(stored))
    except (ValueError, TypeError):
        return None
