"""The events of a video file or a camera."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from scenewise.config.settings import Settings, is_file
from scenewise.core.errors import InputError
from scenewise.library.analyser import Analyser
from scenewise.library.arguments import ANALYSIS_KEYS, parse_keyword_settings
from scenewise.library.results import (
    AnalysedFrame,
    Event,
    convert_observations,
    convert_result,
    convert_updates,
)
from scenewise.sources.camera_input import CameraInput
from scenewise.sources.factory import orient_frame
from scenewise.sources.video import Video

CAMERA_KEYS = (
    *("source", "source_user", "source_password", "source_password_file", "source_fingerprint"),
    *("size", "rate", "long_exposure", "focus_metres", "autofocus", "noir"),
    "keyframes_only_seconds",
)
SAVE_INTERVAL_SECONDS = 3600.0
CLOSE_TIMEOUT_SECONDS = 5.0


def watch(source: str | os.PathLike[str], **settings: Any) -> Generator[Event, None, None]:
    """Yield the events of `source`, analysed with the keyword `settings`.

    A file is read as fast as possible; a camera is read until the generator is closed.
    """
    return _generate_events(_parse_source_settings(source, settings))


def watch_frames(
    source: str | os.PathLike[str], **settings: Any
) -> Generator[AnalysedFrame, None, None]:
    """Like `watch`, but yield each analysed frame of `source`, with its boxes and events."""
    return _generate_frames(_parse_source_settings(source, settings))


def _parse_source_settings(source: str | os.PathLike[str], keywords: dict[str, Any]) -> Settings:
    checked = parse_keyword_settings({**keywords, "source": source}, (*ANALYSIS_KEYS, *CAMERA_KEYS))
    if not checked.source:
        raise InputError("the source must be a file, a camera's address, picamera or jetson")
    return checked


def _generate_events(settings: Settings) -> Generator[Event, None, None]:
    with closing(_generate_results(settings)) as results:
        for result in results:
            yield from result.events if isinstance(result, AnalysedFrame) else result


def _generate_frames(settings: Settings) -> Generator[AnalysedFrame, None, None]:
    """The `end`s of an interruption come in a repetition of the last frame, without boxes."""
    last_frame = None
    with closing(_generate_results(settings)) as results:
        for result in results:
            if isinstance(result, AnalysedFrame):
                yield (last_frame := result)
            elif result and last_frame:
                yield replace(last_frame, detections=convert_observations([]), events=result)


def _generate_results(settings: Settings) -> Generator[AnalysedFrame | list[Event], None, None]:
    """Yield each analysed frame, and the `end` events of each interruption."""
    with Analyser(settings) as analyser:
        yield from (_read_file if is_file(settings.source) else _read_camera)(settings, analyser)
        yield analyser.close()


def _read_file(settings: Settings, analyser: Analyser) -> Iterator[AnalysedFrame]:
    with Video(settings.source or "") as video:
        for frame in video:
            if result := analyser.pipeline.process_frame(orient_frame(frame, settings)):
                yield convert_result(result)


def _read_camera(settings: Settings, analyser: Analyser) -> Iterator[AnalysedFrame | list[Event]]:
    """Raise `InputError` if the camera fails before its first frame; later failures reconnect."""
    camera, pipeline, save_at = CameraInput(settings), analyser.pipeline, SAVE_INTERVAL_SECONDS
    camera.reader.start()
    try:
        while not camera.reader.has_ended:
            captured, is_interrupted = camera.read_frame()
            if is_interrupted:
                yield convert_updates(pipeline.interrupt())
            if captured and (result := pipeline.process_frame(captured.frame)):
                camera.record_analysis(captured, pipeline.is_idle)
                yield convert_result(result)
                if captured.frame.time >= save_at:
                    save_at = captured.frame.time + SAVE_INTERVAL_SECONDS
                    analyser.save()
            elif (error_message := camera.reader.error_message) and not camera.frame_counts[
                "analysed"
            ]:
                raise InputError(error_message)
    finally:
        camera.close(CLOSE_TIMEOUT_SECONDS)
