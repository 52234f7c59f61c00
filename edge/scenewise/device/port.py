"""Assigns a `web_port` to an instance of the template unit that has none."""

import fcntl
import os
import socket
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

from scenewise.config import config_file
from scenewise.config.paths import CONFIG_NAME, INSTALLED_STATE_DIRECTORY
from scenewise.config.settings import Settings, normalise_setting
from scenewise.config.toml_reader import read_config_values
from scenewise.core.errors import InputError

MAIN_UNIT = Path("/etc/systemd/system/multi-user.target.wants/scenewise.service")
DEFAULT_PORT = Settings().web_port


def assign_port(
    directory: Path, main_directory: Path = INSTALLED_STATE_DIRECTORY, main_unit: Path = MAIN_UNIT
) -> None:
    """Write the first free, unreserved port to the settings in the state `directory`.

    Ports are reserved by `main_directory` (if set there, or `main_unit` exists) and by its
    siblings.
    """
    lock = os.open(main_directory.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # all units run this concurrently at boot
        if _read_port(directory) is not None:
            return
        reserved_ports = {
            _read_port(other) for other in main_directory.parent.glob(f"{main_directory.name}-*")
        }
        main_port = _read_port(main_directory)
        reserved_ports.add(
            str(DEFAULT_PORT) if main_port is None and main_unit.exists() else main_port
        )
        port = next(
            port
            for port in count(DEFAULT_PORT)
            if str(port) not in reserved_ports and _is_free(port)
        )
        config_file.edit_config(directory / CONFIG_NAME, {"web_port": port})
    finally:
        os.close(lock)


def _read_port(directory: Path) -> str | None:
    """Read only `web_port`, so that another invalid setting does not hide it."""
    with suppress(InputError, OSError, KeyError):
        return str(
            normalise_setting("web_port", read_config_values(directory / CONFIG_NAME)["web_port"])
        )
    return None


def _is_free(port: int) -> bool:
    try:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("", port))
    except OSError:
        return False
    return True


if __name__ == "__main__":
    assign_port(Path(sys.argv[1]))
