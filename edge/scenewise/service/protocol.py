"""The wire format of commands. A struct's tag is the command's name, its fields the arguments."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec

from scenewise.core.errors import InputError


class Request(msgspec.Struct, frozen=True):
    """A command with validated arguments."""


class GetHealth(Request, tag="health", frozen=True):
    """Return the health report."""


class Configure(Request, tag="configure", frozen=True):
    """Apply `changes`, and with `persist` write them to the settings file."""

    changes: dict[str, Any]
    persist: bool = True


class CheckSource(Request, tag="check_source", frozen=True):
    """Test the camera, with `source` and `changes` overriding the settings."""

    source: str | None = None
    changes: dict[str, Any] | None = None


class CheckBroker(Request, tag="check_broker", frozen=True):
    """Test the broker, with `broker` and `changes` overriding the settings."""

    broker: str | None = None
    changes: dict[str, Any] | None = None


class CheckNotify(Request, tag="check_notify", frozen=True):
    """Send a test notification to each address, with `changes` overriding the settings."""

    changes: dict[str, Any] | None = None


class EndLockout(Request, tag="end_lockout", frozen=True):
    """Reset the web server's login limiter."""


class GetLocalAccess(Request, tag="local_access", frozen=True):
    """Return the URL, token and fingerprint with which a camera on this host reaches the API."""


class GetModel(Request, tag="model", frozen=True):
    """Return the model report."""


class GetExamples(Request, tag="examples", frozen=True):
    """Return a sample of the example images."""


class RollBack(Request, tag="rollback", frozen=True):
    """Revert to checkpoint `version`: 0 is the starter model, None the second newest."""

    version: int | None = None


class ResetModel(Request, tag="reset", frozen=True):
    """Discard what was learned from the scene. Lessons remain."""


class SaveModel(Request, tag="save", frozen=True):
    """Write the learned state."""


class ExportModel(Request, tag="export", frozen=True):
    """Write the ONNX export of the crop classifier or of the scene detector."""

    kind: Literal["classifier", "detector"] = "classifier"


class NameObjects(Request, tag="name_objects", frozen=True):
    """Give `label` to the objects of `lighting` that no network recognises."""

    label: Literal["person", "vehicle", "animal", "nothing"]
    lighting: Literal["day", "night"]


class ForgetExamples(Request, tag="forget_examples", frozen=True):
    """Erase every example image, and keep what was learned from them."""


class UseStarter(Request, tag="use_starter", frozen=True):
    """Switch to the starter model in `directory`, or with None to the shipped one."""

    directory: str | None = msgspec.field(name="folder")


class Teach(Request, tag="teach", frozen=True):
    """Add a lesson for `label`, from event ids and base64-encoded images."""

    label: str
    events: Sequence[str] = ()
    images: Sequence[str] = msgspec.field(default=(), name="pictures")


class Unteach(Request, tag="unteach", frozen=True):
    """Undo the lesson numbered `lesson`, or the newest."""

    lesson: int | None = None


class ExportLessons(Request, tag="export_lessons", frozen=True):
    """Return the lessons, without images, as base64-encoded `content`."""


class ImportLessons(Request, tag="import_lessons", frozen=True):
    """Add the lessons in `content`, from another camera's `export_lessons`."""

    content: bytes


class KeepEvent(Request, tag="keep_event", frozen=True):
    """Set whether the event with id `event` is exempt from expiry."""

    event: str
    kept: bool = True


class PreviewDeletion(Request, tag="preview_deletion", frozen=True):
    """List the lessons and shared clip that also show the event with id `event`."""

    event: str


class DeleteEvent(Request, tag="delete_event", frozen=True):
    """Delete the event with id `event`; see `event_deletion.delete_event`."""

    event: str
    erase_lessons: bool = False
    erase_shared_clip: bool = False


class Forget(Request, tag="forget", frozen=True):
    """Erase all stored and retained images and clips."""


class GetRegions(Request, tag="regions", frozen=True):
    """Return the state of each region, by name."""


class SetRegionState(Request, tag="set_region_state", frozen=True):
    """Teach that the region named `region` is now in `state`."""

    region: str
    state: str


def get_command_name(request_type: type[Request]) -> str:
    """Return the wire name of `request_type`."""
    return str(request_type.__struct_config__.tag)


def parse_request(request_type: type[Request], arguments: Mapping[str, Any]) -> Request:
    """Build a `request_type` from JSON `arguments`. Raise InputError that names an invalid one."""
    name, values = get_command_name(request_type), {}
    fields = {field.encode_name: field for field in msgspec.structs.fields(request_type)}
    if unknown_keys := arguments.keys() - fields.keys():
        raise InputError(f"{name}: unknown argument {min(unknown_keys)[:40]!r}")
    for key, field in fields.items():
        if key in arguments:
            try:
                values[field.name] = msgspec.convert(arguments[key], field.type)
            except msgspec.ValidationError as error:
                raise InputError(f"{name}: {key}: {str(error).replace('`', '')}") from None
        elif field.required:
            raise InputError(f"{name}: missing a required argument: {key!r}")
    return request_type(**values)
