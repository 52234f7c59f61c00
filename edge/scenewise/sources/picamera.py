"""The Raspberry Pi camera: `lores` stream for analysis, `main` stream for images and clips."""

import concurrent.futures
import gc
import logging
import math
import os
import threading
import time
from contextlib import closing, suppress
from functools import partial
from itertools import count
from typing import Any

from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.frame import Array, Frame, Planes
from scenewise.core.packets import VideoPacket
from scenewise.sources.base import (
    DEFAULT_CAPTURE_SIZE,
    FRAME_TIMEOUT_SECONDS,
    CapturedFrame,
    CapturedFrames,
    CaptureRequest,
    PacketCallback,
    can_copy_stream,
    parse_camera_index,
)

log = logging.getLogger(__name__)

MAIN_WIDTH = 1280
MAX_FRAME_MICROSECONDS = 200_000  # with long exposure; analysis needs 5 fps
STARTUP_FRAMES = 12  # libcamera drops about 8 while auto-exposure converges
MIN_VIEW_FRACTION = 0.99  # of the sensor area in the mode with the widest view
BITS_PER_PIXEL = 0.12
# Limits of the hardware encoder, which every Pi before the 5 uses.
ENCODER_SIDE, ENCODER_MACROBLOCKS, ENCODER_BITRATE = 1920, 8192, 25_000_000
CHECK_CABLE = "Check its ribbon cable, with the power off."
IN_USE_MESSAGE = "the Pi camera is in use. Stop the other program that has it."
_LOCKS = [threading.Lock() for _ in range(10)]  # by camera index

Size = tuple[int, int]


def capture_pi_frames(source: str, request: CaptureRequest) -> CapturedFrames:
    """Yield frames for `request` from `source`, which is `picamera` or `picamera:INDEX`."""
    settings = request.settings
    on_packet = request.on_packet if can_copy_stream(settings) else None
    # After a settings change, the previous reader may still be closing the camera. A second
    # Picamera2 would overwrite its entry in the camera manager, fail, and so block that close.
    if not (lock := _LOCKS[parse_camera_index(source)]).acquire(timeout=FRAME_TIMEOUT_SECONDS):
        raise InputError(IN_USE_MESSAGE)
    try:
        with closing(_open_tuned_camera(source, settings.noir)) as camera:
            camera.configure(
                _build_configuration(camera, settings, is_encoded=on_packet is not None)
            )
            try:
                if on_packet:
                    _start_encoder(camera, settings.rate, on_packet)
                camera.start()
                yield from _read_frames(camera, request)
            finally:
                camera.stop_encoder()  # camera.close() does not stop it
    except (RuntimeError, OSError) as error:
        cause = str(error.__cause__ or error).rstrip(".")
        message = f"the Pi camera failed ({cause}). Try a smaller size, or none."
        raise InputError(IN_USE_MESSAGE if "acquire" in cause else message) from None
    finally:
        lock.release()


def _open_tuned_camera(source: str, is_noir: bool) -> Any:
    os.environ.setdefault("LIBCAMERA_LOG_LEVELS", "*:WARN")
    os.environ.pop("LIBCAMERA_RPI_TUNING_FILE", None)  # set by an earlier Picamera2 instance
    try:
        from picamera2 import Picamera2
    except (ImportError, ValueError) as error:  # ValueError: built for another NumPy
        raise InputError(
            f"the Pi camera needs picamera2 ({error})",
            fix="Run `sudo apt install python3-picamera2`, "
            "and make the environment with --system-site-packages.",
        ) from None
    number, cameras = parse_camera_index(source), Picamera2.global_camera_info()
    if number >= len(cameras):
        raise InputError(f"there is no {source}", fix=CHECK_CABLE)
    model = cameras[number]["Model"]
    if not is_noir or model.endswith("_noir"):  # a Module 3 reports NoIR in its model name
        return _open_camera(Picamera2, number)
    try:
        tuning = Picamera2.load_tuning_file(f"{model}_noir.json")
    except RuntimeError:
        raise InputError(
            f"libcamera has no NoIR tuning for the {model}", fix="Turn noir off."
        ) from None
    # libcamera has loaded the default tuning file, and loads another only after a close.
    _open_camera(Picamera2, number).close()
    gc.collect()
    return _open_camera(Picamera2, number, tuning)


def _open_camera(camera_class: Any, number: int, tuning: dict[str, Any] | None = None) -> Any:
    """Construct `camera_class`. On failure, release the pipe and thread that Picamera2 leaks."""
    camera = camera_class.__new__(camera_class)
    try:
        camera.__init__(number, tuning=tuning)
    except Exception:
        with suppress(AttributeError, KeyError):  # it may have failed before setting them
            if camera.is_open:
                camera.close()
            else:
                camera.notifymeread.close()
                os.close(camera.notifyme_w)
                camera._cm.cleanup(camera.camera_idx)
        raise
    return camera


def _build_configuration(camera: Any, settings: Settings, is_encoded: bool) -> Any:
    import libcamera

    full_width, full_height = camera.sensor_resolution
    width, height = settings.size or (MAIN_WIDTH, 0)
    if settings.keeps_sensor_shape or not height:
        height = width * full_height // full_width
    sensor = _build_sensor_options(camera, settings, (width, height))
    if is_encoded and camera.platform.name == "VC4":
        requested, (width, height) = (width, height), limit_to_encodable_size((width, height))
        if requested != (width, height):
            log.info("the size is %dx%d, the most that this Pi can encode", width, height)
    lores = min(width, DEFAULT_CAPTURE_SIZE[0])
    return camera.create_video_configuration(
        main={"format": "YUV420", "size": (width, height)},
        lores={"format": "YUV420", "size": (lores, lores * height // width)},
        colour_space=libcamera.ColorSpace.Smpte170m(),  # the colour space that Frame assumes
        controls={
            k: v for k, v in _build_controls(settings).items() if k in camera.camera_controls
        },
        buffer_count=4,
        **sensor,
    )


def _build_sensor_options(camera: Any, settings: Settings, size: Size) -> dict[str, Any]:
    mode = select_full_view_mode(camera.sensor_modes, size, settings.rate)
    return {"sensor": {"output_size": mode["size"], "bit_depth": mode["bit_depth"]} if mode else {}}


def _build_controls(settings: Settings) -> dict[str, Any]:
    from libcamera import controls

    period = 1_000_000 // settings.rate
    values: dict[str, Any] = {"FrameDurationLimits": (period, period)}
    if settings.long_exposure:
        values["FrameDurationLimits"] = period, max(period, MAX_FRAME_MICROSECONDS)
        values["AeExposureMode"] = controls.AeExposureModeEnum.Long
    if settings.autofocus:
        return values | {"AfMode": controls.AfModeEnum.Continuous}
    dioptres = 1 / settings.focus_metres
    return values | {"AfMode": controls.AfModeEnum.Manual, "LensPosition": dioptres}


def select_full_view_mode(
    modes: list[dict[str, Any]], size: Size, rate: int
) -> dict[str, Any] | None:
    """Return the best uncropped mode among `modes`, or None if the camera has no raw modes.

    The priorities are: reaching `rate` frames per second, reaching `size` pixels, and fewest
    pixels.
    """

    def get_view_area(mode: dict[str, Any]) -> int:
        return math.prod(mode["crop_limits"][2:])

    def compute_cost(mode: dict[str, Any]) -> tuple[float, ...]:
        shortfall = max(1, size[0] / mode["size"][0], size[1] / mode["size"][1])
        return max(0, rate - mode["fps"]), shortfall, math.prod(mode["size"]), -mode["bit_depth"]

    raw = [mode for mode in modes if "crop_limits" in mode]  # a USB camera has none
    max_view_area = max(map(get_view_area, raw), default=0)
    return min(
        (mode for mode in raw if get_view_area(mode) >= MIN_VIEW_FRACTION * max_view_area),
        key=compute_cost,
        default=None,
    )


def limit_to_encodable_size(size: Size) -> Size:
    """Return `size`, reduced at the same aspect ratio to the hardware encoder's limits."""
    width, height = size
    while (
        max(width, height) > ENCODER_SIDE
        or math.ceil(width / 16) * math.ceil(height / 16) > ENCODER_MACROBLOCKS
    ):
        width = (width - 1) // 2 * 2
        height = round(width * size[1] / size[0] / 2) * 2
    return width, height


def _start_encoder(camera: Any, rate: int, on_packet: PacketCallback) -> None:
    """Start H.264 encoding. If that fails, capture continues and clips use the analysed frames."""
    from picamera2.encoders import H264Encoder
    from picamera2.outputs import Output

    def outputframe(frame: bytes, keyframe: bool, timestamp: int, *_: Any) -> None:
        packet = VideoPacket(bytes(frame), timestamp / 1e6, bool(keyframe))
        on_packet(packet._replace(session=output, arrival_time=time.monotonic()))

    output = Output()
    output.outputframe = outputframe
    width, height = camera.camera_configuration()["main"]["size"]
    bitrate = min(int(BITS_PER_PIXEL * width * height * rate), ENCODER_BITRATE)
    encoder = H264Encoder(bitrate, repeat=True, iperiod=rate, framerate=rate)
    encoder.threads = 1  # for a Pi 5, which encodes in software
    try:
        camera.start_encoder(encoder, output)
    except OSError as error:
        log.warning("clips will be small, as the Pi's encoder failed: %s", error.strerror)
        with suppress(OSError, AttributeError):  # stop() ends its thread, then fails again
            encoder.stop()
        if device := getattr(encoder, "vd", None):
            device.close()


def _read_frames(camera: Any, request: CaptureRequest) -> CapturedFrames:
    streams, start_time = camera.camera_configuration(), time.monotonic()
    for number in count():
        startup = (
            0
            if number
            else STARTUP_FRAMES / min(request.settings.rate, 1e6 / MAX_FRAME_MICROSECONDS)
        )
        try:
            capture = camera.capture_request(wait=FRAME_TIMEOUT_SECONDS + startup)
        except concurrent.futures.TimeoutError:
            camera.cancel_all_and_flush()  # otherwise close() blocks indefinitely
            raise InputError("the Pi camera sends nothing", fix=CHECK_CABLE) from None
        try:
            lores, main = (
                _create_frame(
                    number, time.monotonic() - start_time, capture.make_array(name), streams[name]
                )
                for name in ("lores", "main")
            )
        finally:
            capture.release()
        request.frame_counts["received"] += 1
        yield CapturedFrame(lores, main)


def _create_frame(number: int, seconds: float, pixels: Array, stream: dict[str, Any]) -> Frame:
    width, height = stream["size"]
    return Frame(number, seconds, width, height, partial(split_yuv_planes, pixels, width, height))


def split_yuv_planes(pixels: Array, width: int, height: int) -> Planes:
    """Return the planes of the YUV420 buffer `pixels`, cropped to `width` x `height`."""
    u, v = pixels[height : height * 3 // 2].reshape(2, height // 2, -1)[..., : width // 2]
    return pixels[:height, :width], u, v
