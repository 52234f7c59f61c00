"""The settings that were pushed to a site's cameras, which `provision` must not undo."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from scenewise.storage.json_file import JsonFile

FILE_NAME = "pushed.json"


class _Entry(Struct):
    value: Any = field(name="value")  # None: the default
    provisioned_value: Any = field(name="provisioned")  # the value that it overrides


class _Stored(Struct):
    entries: dict[str, dict[str, _Entry]] = field(name="cameras", default_factory=dict)


class PushedSettings:
    """Entries are by host name and setting key."""

    def __init__(self, site: Path) -> None:
        consequence = "provision will undo earlier pushes"
        self._file = JsonFile(site / FILE_NAME, _Stored, consequence, is_essential=True)
        self._entries = (self._file.load() or _Stored()).entries

    def add(self, host: str, current: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
        """Record that `changes` were pushed to `host`, whose settings file had `current`."""
        entries = self._entries.setdefault(host, {})
        for key, value in changes.items():
            entries.setdefault(key, _Entry(value, current.get(key))).value = value

    def apply(self, host: str, provisioned: Mapping[str, Any]) -> dict[str, Any]:
        """Return the `provisioned` settings of `host` with its pushes.

        A value that was provisioned anew since the push replaces it.
        """
        self._entries[host] = entries = {
            key: entry
            for key, entry in self._entries.get(host, {}).items()
            if provisioned.get(key) in (None, entry.provisioned_value)
        }
        settings = {**provisioned, **{key: entry.value for key, entry in entries.items()}}
        return {key: value for key, value in settings.items() if value is not None}

    def remove(self, host: str) -> None:
        """Discard the pushes of `host`."""
        self._entries.pop(host, None)

    def save(self) -> None:
        """Write the file, readable only by its owner."""
        self._file.save(_Stored({host: keys for host, keys in self._entries.items() if keys}))
