"""Parses settings from command-line arguments and spreadsheet cells."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from scenewise.config.settings import Settings, normalise_key, normalise_setting
from scenewise.config.toml_reader import read_config_values
from scenewise.core.errors import InputError
from scenewise.device.validation import validate_settings


def parse_changes(pairs: list[str], file: Path | None) -> dict[str, Any]:
    """Return the validated settings in `file` and the KEY=VALUE `pairs`. `KEY=` gives None."""
    changes = read_config_values(file) if file else {}
    for pair in pairs:
        raw_key, equals, text = pair.partition("=")
        if not equals:
            raise InputError("--set takes KEY=VALUE")
        key = normalise_key(raw_key.strip())
        changes[key] = parse_value(key, text) if text else None
    validate_settings(changes)
    return changes


def parse_value(key: str, text: str) -> Any:
    """Parse `text` as a value of the setting `key`. Lists and tables use TOML syntax."""
    if key == "size" or isinstance(getattr(Settings(), key, None), tuple):
        with suppress(tomlkit.exceptions.TOMLKitError):
            return normalise_setting(key, tomlkit.value(text).unwrap())
    return normalise_setting(key, text)
