"""Scenewise: a camera that learns its own scene. docs/library.md describes what is offered here."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from scenewise.core.errors import InputError

# These are read when the libraries load. ONNX Runtime reports to its makers unless told not to.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin
os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(2**24))  # more would fill a small device

__all__ = [
    "AnalysedFrame",
    "Analyser",
    "CropClassifier",
    "Detections",
    "Event",
    "InputError",
    "watch",
    "watch_frames",
]

if TYPE_CHECKING:
    from scenewise.library import (
        AnalysedFrame,
        Analyser,
        CropClassifier,
        Detections,
        Event,
        watch,
        watch_frames,
    )
else:

    def __getattr__(name: str) -> object:
        """The library loads on first use, so that the commands start at once."""
        if name not in __all__:
            raise AttributeError(f"module 'scenewise' has no attribute {name!r}")
        return getattr(import_module("scenewise.library"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
