"""Converts names to Home Assistant IDs, which allow only ASCII letters, digits, _ and -.

Users' automations depend on these IDs, so they must never change.
"""

import hashlib
import re


def make_entity_key(name: str) -> str:
    """Return `name` if it matches [a-z0-9]+, else an ASCII prefix, `_` and a digest."""
    if re.fullmatch(r"[a-z0-9]+", name):
        return name
    hint = "".join(re.findall(r"[a-z0-9]", name.lower()))[:20]
    return f"{hint}_{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def make_device_id(camera: str) -> str:
    """Return the device ID for the camera named `camera`."""
    return f"scenewise-{make_entity_key(camera)}"


def get_discovery_topic(camera: str, prefix: str = "homeassistant") -> str:
    """Return the discovery topic of the camera named `camera`, under `prefix`."""
    return f"{prefix}/device/{make_device_id(camera)}/config"
