"""The analysis pipeline for frames that the caller supplies."""

import logging
import math
from contextlib import ExitStack
from pathlib import Path
from time import monotonic
from typing import Any

from scenewise.analysis.factory import open_pipeline
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.frame import Array, Frame, Planes
from scenewise.learning.expiry import expire_stored_images, save_learner
from scenewise.library.arguments import (
    ANALYSIS_KEYS,
    check_image,
    convert_to_rgb,
    parse_keyword_settings,
)
from scenewise.library.results import AnalysedFrame, Event, convert_result, convert_updates
from scenewise.service.cleanup import expire_damaged
from scenewise.sources.factory import orient_frame

log = logging.getLogger(__name__)

EXPIRY_INTERVAL_SECONDS = 3600.0


class Analyser:
    """Turns the frames of one fixed camera into events. Use it in `with`, or call `close`."""

    def __init__(self, checked: Settings | None = None, /, **settings: Any) -> None:
        """Settings are keywords. The commands pass theirs whole, as `checked`."""
        if checked is not None and (settings or not isinstance(checked, Settings)):
            raise TypeError("Analyser takes its settings as keywords")
        self._settings = checked or parse_keyword_settings(settings, ANALYSIS_KEYS)
        self._stack = ExitStack()
        self.pipeline = self._stack.enter_context(open_pipeline(self._settings))
        self._frame_count, self._time, self._is_closed = 0, -math.inf, False
        self._origin = 0.0  # the caller's time of the first frame
        self._expire_at = -math.inf  # monotonic seconds
        self._expire_images_if_due()

    def __enter__(self) -> "Analyser":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Close, saving unless an `Exception` was raised; Ctrl-C and generator exit still save."""
        self.close(save=not (error_type and issubclass(error_type, Exception)))

    def process(self, image: Array, time: float) -> list[Event]:
        """Analyse `image` (RGB or grey) at `time` (seconds), and return its events.

        Pass every frame. No reference to `image` is retained.
        """
        result = self.analyse_frame(image, time)
        return result.events if result else []

    def analyse_frame(self, image: Array, time: float) -> AnalysedFrame | None:
        """Like `process`, but return the tracked boxes too; None for a frame that is skipped."""
        self._check_open()
        if not self._time < time < math.inf:
            raise InputError(f"time must be in seconds and rise with each frame, and is {time}")
        check_image(image)
        self._expire_images_if_due()
        self._origin = self._origin if self._frame_count else float(time)
        borrowed_images, (height, width) = [image], (side // 2 * 2 for side in image.shape[:2])

        def load_planes() -> Planes:  # called only for analysed frames
            return Frame.from_rgb(0, 0, convert_to_rgb(borrowed_images.pop())).planes

        frame = Frame(self._frame_count, float(time) - self._origin, width, height, load_planes)
        self._frame_count, self._time = self._frame_count + 1, time
        result = self.pipeline.process_frame(orient_frame(frame, self._settings))
        if result:
            _ = frame.planes  # load before the caller reuses the array
        return convert_result(result, self._origin) if result else None

    def save(self) -> None:
        """Write the learned state to the state directory, if there is one."""
        self._check_open()
        save_learner(self._settings, self.pipeline.learner)

    def close(self, save: bool = True) -> list[Event]:
        """Save if `save` is True, unlock the state directory, and return each open event's
        `end`."""
        if self._is_closed:
            return []
        with self._stack:
            try:
                if save:
                    self.save()
            finally:
                self._is_closed = True
            return convert_updates(self.pipeline.interrupt(), self._origin)

    def _expire_images_if_due(self) -> None:
        settings = self._settings
        if not settings.state or settings.frozen or monotonic() < self._expire_at:
            return
        self._expire_at = monotonic() + EXPIRY_INTERVAL_SECONDS
        try:
            expire_damaged(Path(settings.state), settings.media_days)
            expire_stored_images(Path(settings.state), settings.media_days)
        except OSError as error:  # a full disk must not stop the analysis
            log.warning("expired crops in %s could not be erased: %s", settings.state, error)

    def _check_open(self) -> None:
        if self._is_closed:
            raise InputError("this Analyser is closed")
