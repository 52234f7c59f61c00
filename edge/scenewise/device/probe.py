"""Prints `UNIT COMPONENT` for each healthy component of each unit, for the installer."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress

from scenewise.config.paths import INSTALLED_STATE_DIRECTORY
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.service.control import send_command


def list_healthy_components(directory: str) -> Iterator[str]:
    """Yield the healthy components of the service that uses the state `directory`."""
    with suppress(InputError, OSError):
        if health := send_command(Settings(state=directory), "health"):
            yield "service"
            yield from (component for component in ("broker", "page") if health[component])
            if health["frame_size"]:  # set once a frame has been analysed
                yield "camera"


if __name__ == "__main__":
    for unit in sys.argv[1:]:
        instance = re.fullmatch(r"scenewise@(.+)\.service", unit)
        for component in list_healthy_components(
            f"{INSTALLED_STATE_DIRECTORY}-{instance[1]}"
            if instance
            else str(INSTALLED_STATE_DIRECTORY)
        ):
            print(unit, component)
