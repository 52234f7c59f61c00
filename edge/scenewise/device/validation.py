"""Validates settings before they are deployed to a camera."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scenewise.config.settings import Settings, apply_changes
from scenewise.core.errors import InputError
from scenewise.mqtt.broker import parse_broker_address


def validate_settings(values: Mapping[str, Any], directory: Path = Path("/")) -> Settings:
    """Return `values` as Settings, with paths relative to `directory`, or raise InputError."""
    settings = apply_changes(Settings(), values, directory)
    if settings.broker:
        parse_broker_address(settings.broker)
    if settings.web_password and not 8 <= len(settings.web_password) <= 256:
        raise InputError("web_password must have 8 to 256 characters")
    if settings.fleet_key and not re.fullmatch("[A-Za-z0-9+/]{43}=", settings.fleet_key):
        raise InputError("fleet_key is not one that `scenewise-trainer fleet key` prints")
    return settings
