"""Settings: one TOML file, over which command-line flags take precedence."""

import difflib
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta

from scenewise.config import areas
from scenewise.config.config_file import normalise_key as normalise_key
from scenewise.config.normalisation import describe_validation_error, normalise_value
from scenewise.config.notify_addresses import MAX_ADDRESS_COUNT, check_addresses
from scenewise.config.schedule import MAX_PERIODS, Period, to_local_time
from scenewise.config.toml_reader import read_config_values
from scenewise.core.errors import InputError
from scenewise.core.object_classes import OBJECT_CLASSES

PRESET_NAMES = ("default", "paper")
MAX_NAME_LENGTH = 64
PATH_KEYS = (
    *("state", "starter", "detector", "source_password_file", "broker_password_file", "media_dir"),
    *("broker_ca", "broker_certificate", "broker_key", "web_certificate", "web_key"),
)

Text = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]
Side = Annotated[int, Meta(ge=32, le=8192)]


class Settings(msgspec.Struct, frozen=True):
    source: Text | None = None
    broker: Text | None = None
    name: str = msgspec.field(default_factory=socket.gethostname)
    state: Text | None = None
    preset: str | None = None  # None: the stored state's preset, or else the default
    frozen: bool = False
    labels: tuple[str, ...] = ("person", "vehicle")
    silent_labels: Annotated[tuple[str, ...], Meta(max_length=100)] = ()
    sensitivity: Annotated[float, Meta(ge=0, le=1)] = 0.5
    looks_per_second: Annotated[float, Meta(ge=1, le=1000)] = 30.0
    export_minutes: Annotated[float, Meta(ge=0)] = 1440.0
    starter: Text | None = None
    detector: Text | None = None
    detector_classes: tuple[str, ...] = ()
    provider: str = "CPUExecutionProvider"

    source_user: Text | None = None
    source_password: Text | None = None
    source_password_file: Text | None = None
    source_fingerprint: Text | None = None
    record_source: Text | None = None
    size: tuple[Side, Side] | None = None
    whole_view: bool | None = None  # true: the areas need no migration; see cropped_view.py
    rate: Annotated[int, Meta(ge=1, le=120)] = 10
    rotation: Literal[0, 90, 180, 270] = 0
    flip: Literal["none", "horizontal", "vertical"] = "none"
    long_exposure: bool = True
    focus_metres: Annotated[float, Meta(ge=0.1, le=1000)] = 4.0
    autofocus: bool = False
    noir: bool = False
    keyframes_only_seconds: Annotated[float, Meta(ge=0, le=4)] = 1.0
    repeat: bool = False

    broker_user: Text | None = None
    broker_password: Text | None = None
    broker_password_file: Text | None = None
    broker_ca: Text | None = None
    broker_certificate: Text | None = None
    broker_key: Text | None = None
    mqtt_pictures: bool = True

    notify: Annotated[tuple[str, ...], Meta(max_length=MAX_ADDRESS_COUNT)] = ()  # Apprise URLs
    notify_labels: Annotated[tuple[str, ...], Meta(max_length=100)] = ()  # empty: all
    notify_zones: Annotated[tuple[str, ...], Meta(max_length=100)] = ()  # empty: the whole frame
    notify_cooldown_minutes: Annotated[float, Meta(ge=0, le=60)] = 5.0

    alerts: bool = True
    armed: bool = True
    schedule: Annotated[tuple[Period, ...], Meta(max_length=MAX_PERIODS)] = ()  # empty: always
    snooze_until: Annotated[float, Meta(ge=0, le=1e11)] | None = None  # Unix seconds
    time_zone: Text | None = None
    clips: bool = True
    clip_sound: bool = False
    media_dir: Text | None = None
    media_days: Annotated[float, Meta(ge=0, le=3650)] = 7.0

    zones: tuple[areas.Zone, ...] = ()
    lines: tuple[areas.Line, ...] = ()
    ignore: tuple[areas.IgnoredArea, ...] = ()
    masks: tuple[areas.Mask, ...] = ()
    regions: tuple[areas.Region, ...] = ()

    home_assistant: bool = True
    discovery_prefix: Annotated[str, Meta(pattern=r"^[^+#/\s]+(/[^+#/\s]+)*$")] = "homeassistant"
    mqtt_commands: bool | None = None  # None: only if the camera logs in to the broker

    web_port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    web_address: str = ""
    web_password: Text | None = None
    web_token: Text | None = None
    web_https: bool | None = None  # None: true, unless it listens on a loopback address
    web_certificate: Text | None = None
    web_key: Text | None = None
    web_hosts: tuple[str, ...] = ()

    fleet_key: Text | None = None

    # Derived values, which are not in SETTING_KEYS.
    config: Text | None = None  # path of the settings file; see paths.py
    flags: tuple[str, ...] = ()  # keys that were set on the command line
    keeps_sensor_shape: bool = False  # ignore the aspect ratio of `size`; see area_alignment.py

    def __repr__(self) -> str:
        return f"Settings(name={self.name!r}, …)"  # other fields may contain passwords

    def __post_init__(self) -> None:
        name = self.name
        is_valid = not re.search(r"[/+#\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]|^[. ]| $", name)
        if not (is_valid and 0 < len(name) <= MAX_NAME_LENGTH):
            raise ValueError(
                f"name {name!r} cannot be part of an MQTT topic: use 1 to {MAX_NAME_LENGTH} "
                "characters, without / + # or a dot or space at the start"
            )
        for label in self.labels:
            if label not in OBJECT_CLASSES:
                raise ValueError(f"labels: {label!r} is not one of {', '.join(OBJECT_CLASSES)}")
        if self.preset not in (None, *PRESET_NAMES):
            raise ValueError(f"preset {self.preset!r} is not one of {', '.join(PRESET_NAMES)}")
        if self.preset == "paper" and self.detector:
            raise ValueError("the paper preset uses no network, so it cannot have a detector")
        check_addresses(self.notify)
        if self.broker_key and not self.broker_certificate:
            raise ValueError("broker_key needs broker_certificate")
        if self.record_source and not is_stream(self.record_source):
            raise ValueError("record_source must be a stream's address, such as rtsp://…")
        try:
            to_local_time(0, self.time_zone)
        except (KeyError, ValueError, OSError):
            raise ValueError("time_zone is not a name such as 'Europe/Berlin'") from None
        areas.Areas.from_settings(self)


SETTING_KEYS = Settings.__struct_fields__[: Settings.__struct_fields__.index("config")]


def is_stream(source: str) -> bool:
    """Return whether `source` is a URL."""
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", source) is not None


def is_device(source: str) -> bool:
    """Return whether `source` names a CSI or V4L2 camera."""
    return re.fullmatch(r"(picamera|jetson)(:\d)?|/dev/(video|v4l/).+", source) is not None


def is_file(source: str | None) -> bool:
    """Return whether `source` is set, and is neither a URL nor a camera."""
    return source is not None and not (is_stream(source) or is_device(source))


def load_settings(config: Path | None, flags: Mapping[str, Any]) -> Settings:
    """Return validated settings from the file `config`, overridden by `flags`.

    Entries of `flags` that are None, or are not settings, are ignored.
    """
    flag_values = {key: flags[key] for key in SETTING_KEYS if flags.get(key) is not None}
    file_values = (
        _normalise_values(read_config_values(config), config.parent, f"{config}: ")
        if config
        else {}
    )
    _validate_values(
        {key: file_values[key] for key in file_values if key not in flag_values}, f"{config}: "
    )
    return _validate_values({**file_values, **flag_values}, "")


def apply_changes(settings: Settings, changes: Mapping[str, Any], directory: Path) -> Settings:
    """Return `settings` with `changes` applied.

    Relative paths are resolved against `directory`. None resets a setting to its default.
    """
    values = msgspec.to_builtins(settings) | _normalise_values(
        msgspec.to_builtins(changes), directory, ""
    )
    return _validate_values({key: value for key, value in values.items() if value is not None}, "")


def normalise_setting(key: str, value: Any) -> Any:
    """Convert `value` to the type of the setting `key` if possible, without validating it."""
    return normalise_value(key, value, Settings.__annotations__.get(key, str))


def _validate_values(values: dict[str, Any], error_prefix: str) -> Settings:
    try:
        return msgspec.convert(
            {key: normalise_setting(key, values[key]) for key in values}, Settings
        )
    except msgspec.ValidationError as error:
        message, _, key = str(error).replace("`", "").partition(" - at $.")
    choices = Settings.__annotations__.get(key)
    misplaced_key = normalise_key(message.partition("unknown field ")[2])
    if get_origin(choices) is Literal:
        message = f"must be one of {', '.join(map(str, get_args(choices)))}"
    elif misplaced_key in SETTING_KEYS:  # in TOML, every line after a table header belongs to it
        message = f"move {misplaced_key} above the first [[table]] of the file"
    problem = describe_validation_error(message)
    raise InputError(
        error_prefix + f"{key}: " * bool(key) + problem,
        code="invalid_setting" if key else None,
        details={"setting": key, "problem": problem},
    )


def _normalise_values(
    raw_values: dict[str, Any], directory: Path, error_prefix: str
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for spelling, value in raw_values.items():
        key = normalise_key(spelling)
        if key not in SETTING_KEYS:
            suggestions = difflib.get_close_matches(key, SETTING_KEYS, 1)
            hint = f"; did you mean {suggestions[0]!r}?" if suggestions else ""
            raise InputError(f"{error_prefix}unknown setting {spelling!r}{hint}")
        if key in values:
            raise InputError(f"{error_prefix}{key} is set twice")
        value = normalise_setting(key, value)
        is_text = isinstance(value, str) and value
        if is_text and (key in PATH_KEYS or (key == "source" and is_file(value))):
            value = str(directory / Path(value).expanduser())
        values[key] = value
    return values
