"""Names and paths of the instances of scenewise@.service, which are further cameras on one host."""

import re
from pathlib import Path

from scenewise.config.paths import INSTALLED_STATE_DIRECTORY
from scenewise.core.errors import InputError

SOCKET_PATH = "/run/scenewise.instances"  # ListenStream of scenewise-instances.socket
STATE_DIRECTORY_PREFIX = f"{INSTALLED_STATE_DIRECTORY}-"
SUCCESS_REPLY = "ok"  # any other reply on that socket is an error message


def check_instance_name(name: str) -> None:
    """Raise InputError unless `name` is valid, without escaping, in a unit name and a path."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,31}", name):
        raise InputError("name: use 1 to 32 of a-z, 0-9, _ and -, starting with a letter or digit")


def get_instance_directory(name: str) -> Path:
    """Return the state directory of the instance `name`. Raise InputError if `name` is invalid."""
    check_instance_name(name)
    return Path(STATE_DIRECTORY_PREFIX + name)
