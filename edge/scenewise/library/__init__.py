"""The public API of `import scenewise`."""

from scenewise.library.analyser import Analyser
from scenewise.library.crop_classifier import CropClassifier
from scenewise.library.event_stream import watch, watch_frames
from scenewise.library.results import AnalysedFrame, Detections, Event

__all__ = [
    "AnalysedFrame",
    "Analyser",
    "CropClassifier",
    "Detections",
    "Event",
    "watch",
    "watch_frames",
]
