"""The shared input of the checks, and their result type."""

from pathlib import Path
from typing import NamedTuple

from scenewise.config.settings import Settings
from scenewise.service.control import send_command


class CheckResult(NamedTuple):
    status: str  # ok, warn or FAIL
    text: str
    fix: str = ""


class CheckContext:
    """`health` is that of the running service, which holds the camera, or else None."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.state_directory = settings, Path(settings.state or "")
        self.health = send_command(settings, "health")
        # Set by earlier checks for later ones. Loads are fractions of one core.
        self.frame_size, self.decoding_load = (640, 480), 0.0
        self.analysis_load: float | None = None
