"""Validates changes to the settings, and writes them to the settings file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from scenewise.config import areas
from scenewise.config.config_file import edit_config, normalise_key
from scenewise.config.credentials import resolve_credentials
from scenewise.config.settings import SETTING_KEYS, Settings, apply_changes, is_file, load_settings
from scenewise.config.view import View, transform_areas
from scenewise.mqtt.broker import create_client
from scenewise.service.area_alignment import (
    align_areas_after_change,
    find_moved_area_keys,
    get_view_marker,
)
from scenewise.service.arming import check_snooze_until

RESTART_KEYS = (
    *("name", "state", "media_dir", "preset", "starter"),
    *("detector", "detector_classes", "provider"),
)


def validate_changes(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Return `settings` with `changes`. Raise InputError if a service could not start with them."""
    new = align_areas_after_change(
        settings, apply_changes(settings, changes, Path(settings.config or "").parent)
    )
    keys = set(map(normalise_key, changes))
    if "snooze_until" in keys:
        check_snooze_until(new)
    if any(key.startswith("broker") for key in keys):
        check_broker_settings(new)
    if any(key.startswith("source") for key in keys):
        check_source_settings(new)
    return new


def find_changed_keys(old: Settings, new: Settings, prefix: str = "") -> set[str]:
    """Return the keys starting with `prefix` whose values differ between `old` and `new`."""
    keys = (key for key in SETTING_KEYS if key.startswith(prefix))
    return {key for key in keys if getattr(old, key) != getattr(new, key)}


def check_broker_settings(settings: Settings) -> None:
    """Raise InputError if no MQTT client can be created from `settings`."""
    if settings.broker:
        create_client(settings)


def check_source_settings(settings: Settings) -> None:
    """Raise InputError if a file that `settings` name is unreadable. A camera may be offline."""
    resolve_credentials("", None, settings.source_password, settings.source_password_file)
    if settings.source and is_file(settings.source):
        from scenewise.sources.video import Video

        with Video(settings.source):
            pass


def save_settings(new: Settings, changes: Mapping[str, Any], old: Settings | None = None) -> None:
    """Write `changes`, which turned `old` into `new`, to the settings file.

    Strings are written verbatim, so that a relative path stays relative.
    """
    entries = {
        normalise_key(key): value
        if value is None or isinstance(value, str)
        else getattr(new, normalise_key(key))
        for key, value in changes.items()
    }
    config = Path(new.config or "")
    if "size" in entries:  # the requested value, not the one that area alignment constrained
        entries["size"] = apply_changes(new, changes, config.parent).size
    if old and View.from_settings(old) != View.from_settings(new) and config.exists():
        # Use the file's areas, because it may have been edited since it was loaded.
        file_settings = load_settings(config, {})
        before = replace(new, **{key: getattr(file_settings, key) for key in areas.AREA_KEYS})
        after = transform_areas(before, lambda _: View.from_settings(old))
        entries = {
            key: getattr(after, key) for key in find_moved_area_keys(before, after)
        } | entries
    edit_config(config, entries | get_view_marker(new))
