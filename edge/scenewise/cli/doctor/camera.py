"""The check of the camera."""

from typing import Any

from msgspec.structs import replace

from scenewise.cli.doctor.context import CheckContext, CheckResult
from scenewise.core.errors import InputError
from scenewise.service.control import send_command
from scenewise.sources.check import check_source
from scenewise.sources.decoder import KEYFRAME_JITTER_FACTOR

MIN_FRAME_RATE = 4
CAMERA_FIXES = {
    "too dark": "Light the scene, or use a camera with infrared lamps.",
    "covered": "Clean the lens, and clear what is in front of it.",
    "moved": "Turn the camera back, or draw its zones again.",
}
SOURCE_FIX = "Check that source is a video file, a URL such as rtsp://…, or an attached camera."


def check_camera(context: CheckContext) -> CheckResult:
    """Open the source, and set the frame size and decoding load in `context`."""
    try:
        source_info = send_command(context.settings, "check_source", source=context.settings.source)
        source_info = source_info or check_source(context.settings)
    except InputError as error:
        return _create_failure(error)
    context.frame_size = source_info["width"], source_info["height"]
    context.decoding_load = source_info.get("load", 0.0)
    text = "{width}x{height}, {rate} frames a second".format(**source_info)
    if context.health and (state := context.health["camera"]) in CAMERA_FIXES:
        return CheckResult("warn", f"{text}; {state}", CAMERA_FIXES[state])
    if source_info["rate"] < MIN_FRAME_RATE:
        return CheckResult("warn", text, "Alerts come late below 5 a second: raise its rate.")
    return _check_keyframe_interval(text, source_info, context.settings.keyframes_only_seconds)


def check_record_source(context: CheckContext) -> CheckResult | None:
    """Check the `record_source` of `context`, if it is set."""
    if not (source := context.settings.record_source):
        return None
    if context.health:  # a camera may allow only one connection to its main stream
        problem = context.health.get("record_problem")
        if problem:
            return CheckResult("FAIL", problem, "Check record_source and the camera's main stream.")
        return CheckResult("ok", "the service reports no fault")
    try:
        source_info = check_source(replace(context.settings, source=source))
    except InputError as error:
        return _create_failure(error)
    return CheckResult("ok", "{width}x{height}".format(**source_info))


def _check_keyframe_interval(
    text: str, source_info: dict[str, Any], max_interval: float
) -> CheckResult:
    if not (max_interval and (seconds := source_info.get("keyframe_seconds"))):
        return CheckResult("ok", text)
    if seconds <= max_interval * KEYFRAME_JITTER_FACTOR:
        return CheckResult("ok", f"{text}; most frames are skipped while nothing moves")
    return CheckResult(
        "warn",
        f"{text}; keyframes are over {max_interval:g} s apart, so a still scene costs more CPU",
        f"In the camera's menu, set this stream's I-frame interval (or GOP) to its frame rate, "
        f"{source_info['rate']}, or to 1x. Turn off H.264+, H.265+ or Smart Codec.",
    )


def _create_failure(error: InputError) -> CheckResult:
    return CheckResult("FAIL", error.message, error.fix or SOURCE_FIX)


CHECKS = {"camera": check_camera, "record": check_record_source}
