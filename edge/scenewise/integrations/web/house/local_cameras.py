"""Starting and stopping further cameras on the hub's host, through scenewise-instances.socket."""

import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scenewise.config import instances
from scenewise.config.paths import load_service_settings
from scenewise.config.settings import SETTING_KEYS, Settings, is_device, is_stream
from scenewise.core.errors import InputError
from scenewise.service.configuration import validate_changes
from scenewise.service.control import send_command

MIN_AVAILABLE_MIB = 150  # with less, a further service could get a running one killed
REPLY_TIMEOUT_SECONDS = 330.0  # RuntimeMaxSec of scenewise-instances@.service
INHERITED_KEYS = tuple(
    key
    for key in SETTING_KEYS
    if key.startswith(("broker", "mqtt_", "notify", "web_", "home_assistant", "discovery_prefix"))
    or key == "time_zone"
    if key not in ("web_port", "web_token", "notify_zones")
)


def can_start_instances() -> bool:
    """Return whether the installer's socket exists. A container or a checkout has none."""
    return Path(instances.SOCKET_PATH).is_socket()


def start_instance(hub: Settings, name: str, source_settings: Mapping[str, Any]) -> None:
    """Start the instance `name` with `source_settings`, or raise InputError.

    A new instance inherits the INHERITED_KEYS of `hub`. An existing one keeps its settings, and
    needs no `source_settings`.
    """
    directory = instances.get_instance_directory(name)
    instance = load_service_settings(None, {"state": str(directory)})
    if instance.web_password not in (None, hub.web_password):
        raise InputError(
            f"{name} exists with a password of its own: start it with "
            f"`sudo systemctl enable --now scenewise@{name}`, and pair it by its address"
        )
    is_running = send_command(instance, "health") is not None
    changes = _build_changes(hub, instance, source_settings, is_running)
    if not is_running:
        _check_available_memory()
    try:
        _send_request("enable", name)
        if send_command(instance, "configure", changes=changes) is None:
            raise InputError(f"{name} did not start: see journalctl -u scenewise@{name}")
    except InputError:
        if not is_running and can_start_instances():
            stop_instance(name)
        raise


def stop_instance(name: str) -> None:
    """Stop and disable the instance `name`. Its state directory remains."""
    _send_request("disable", name)


def _build_changes(
    hub: Settings, instance: Settings, source_settings: Mapping[str, Any], is_running: bool
) -> dict[str, Any]:
    changes = dict(source_settings) if source_settings["source"] else {}
    source = changes.get("source")
    if source and not (is_stream(source) or is_device(source)):
        raise InputError("source: give a stream's address, or a device such as /dev/video2")
    if not (source or instance.source or is_running):  # it would compete for the hub's device
        raise InputError("source: give the camera's address")
    if not (is_running or instance.source):
        defaults = Settings()
        changes |= {
            key: getattr(hub, key)
            for key in INHERITED_KEYS
            if getattr(hub, key) != getattr(defaults, key)
        }
    validate_changes(instance, changes)
    return changes


def _check_available_memory() -> None:
    available_kib = re.findall(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())[0]
    if (available_mib := int(available_kib) // 1024) < MIN_AVAILABLE_MIB:
        raise InputError(
            f"a further camera needs {MIN_AVAILABLE_MIB} MiB of memory, "
            f"and this machine has {available_mib} MiB available"
        )


def _send_request(action: str, name: str) -> None:
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as reader:
            connection.settimeout(REPLY_TIMEOUT_SECONDS)
            connection.connect(instances.SOCKET_PATH)
            connection.sendall(f"{action} {name}\n".encode())
            reply = reader.readline().strip()
    except OSError as error:
        raise InputError(
            f"cannot reach scenewise-instances.socket: {error.strerror or error}"
        ) from None
    if reply != instances.SUCCESS_REPLY:
        raise InputError(reply or "no reply from systemd: see journalctl -u 'scenewise-instances*'")
