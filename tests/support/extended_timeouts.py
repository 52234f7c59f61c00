"""Extends the service's timeouts, so that machine load does not change a test's outcome.

When a timeout expires, the service drops frames, an image or its final messages.
"""

import sys
from contextlib import contextmanager

import pytest

UNLIMITED = 10**6
EXTENDED_TIMEOUTS = {
    "scenewise.sources.ffmpeg.MAX_LAG_SECONDS": UNLIMITED,
    "scenewise.service.governor.MAX_LOAD": UNLIMITED,
    "scenewise.service.loop.SHUTDOWN_TIMEOUTS": (30, 10),
    "scenewise.service.loop.FAST_SHUTDOWN_TIMEOUTS": (30, 10),
    "scenewise.recording.clips.START_TIMEOUT_SECONDS": 30,
    "scenewise.integrations.homeassistant.alerts.IMAGE_TIMEOUT_SECONDS": 30,
}
# Code that relies on an FFmpeg timeout then blocks forever, so tests need not measure time.
UNLIMITED_READ_TIMEOUTS = {"scenewise.sources.containers.NETWORK_TIMEOUTS": (UNLIMITED, UNLIMITED)}


def build_command(constants=EXTENDED_TIMEOUTS):
    """Return the arguments that run `scenewise` with `constants` ({dotted name: value}) set.

    The process exits with an AttributeError if a constant does not exist.
    """
    lines = []
    for name, value in constants.items():
        # Reading the constant first prevents the assignment from creating an unused attribute.
        lines.append(f"import {name.rpartition('.')[0]}; {name}; {name} = {value}")
    return [sys.executable, "-c", "\n".join([*lines, "from scenewise.cli import main; main()"])]


@contextmanager
def patch_timeouts():
    """Apply EXTENDED_TIMEOUTS in this process. Raise AttributeError for a missing constant."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in EXTENDED_TIMEOUTS.items():
            patch.setattr(name, value, raising=True)
        yield
