"""A Jetson's CSI camera, through GStreamer in a child process."""

import fcntl
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from functools import partial
from io import FileIO
from itertools import count
from typing import IO, NamedTuple

import numpy as np

from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.frame import Array, Frame, split_i420
from scenewise.sources.base import (
    DEFAULT_CAPTURE_SIZE,
    FRAME_TIMEOUT_SECONDS,
    CapturedFrame,
    CapturedFrames,
    CaptureRequest,
    parse_camera_index,
)

OPEN_TIMEOUT_SECONDS = 15.0
NVMM = "video/x-raw(memory:NVMM)"
ENABLE_CAMERA_HINT = (
    "Enable a CSI camera with `sudo /opt/nvidia/jetson-io/jetson-io.py`, and reboot."
)
INSTALL_PLUGINS_HINT = "Run `sudo apt install gstreamer1.0-tools nvidia-l4t-gstreamer`."


class Mode(NamedTuple):
    number: int
    width: int
    height: int
    rate: int


def capture_jetson_frames(source: str, request: CaptureRequest) -> CapturedFrames:
    """Yield frames for `request` from `source`, which is `jetson` or `jetson:INDEX`."""
    camera, settings = f"nvarguscamerasrc sensor-id={parse_camera_index(source)}", request.settings
    capture, width, height = _configure_capture(camera, settings)
    read_fd, write_fd = os.pipe()  # not stdout, to which Argus prints messages
    with suppress(OSError):
        fcntl.fcntl(read_fd, fcntl.F_SETPIPE_SZ, 1 << 20)
    elements = (
        capture,
        "nvvidconv",
        f"video/x-raw,format=I420,width={width},height={height}",
        "queue leaky=downstream max-size-buffers=1",
        f"fdsink fd={write_fd} sync=false",
    )
    with FileIO(read_fd) as pipe, tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            child = _launch_pipeline(elements, output, write_fd)
        finally:
            os.close(write_fd)
        try:
            start_time = time.monotonic()
            for number in count():
                packed = np.empty((height * 3 // 2, width), np.uint8)
                if not _read_image(
                    packed, pipe, FRAME_TIMEOUT_SECONDS if number else OPEN_TIMEOUT_SECONDS
                ):
                    break
                request.frame_counts["received"] += 1
                load_planes = partial(split_i420, packed)
                yield CapturedFrame(
                    Frame(number, time.monotonic() - start_time, width, height, load_planes)
                )
        finally:
            _stop_pipeline(child)
        output.seek(0)
        raise _create_capture_error(output.read())


def _configure_capture(camera: str, settings: Settings) -> tuple[str, int, int]:
    """Return the pipeline's source elements, and the output width and height."""
    max_size, rate = settings.size or DEFAULT_CAPTURE_SIZE, settings.rate
    mode = select_full_view_mode(_query_modes(camera), max_size[0], rate)
    scale = min(max_size[0] / mode.width, max_size[1] / mode.height)
    # GStreamer pads rows unless the width is a multiple of 8.
    width = 8 * min(round(mode.width * scale / 8), max_size[0] // 8)
    height = round(width * mode.height / mode.width / 2) * 2
    caps = f"{NVMM},width={mode.width},height={mode.height},framerate={min(rate, mode.rate)}/1"
    return f"{camera} sensor-mode={mode.number} ! {caps}", width, height


def select_full_view_mode(modes: list[Mode], width: int, rate: int) -> Mode:
    """Return the uncropped mode among `modes` for `width` pixels and `rate` frames per second.

    Argus does not report cropping. The largest mode is uncropped, as is its 2x2 binned form.
    """
    full = max(modes, key=lambda mode: mode.width * mode.height)
    for mode in modes:
        ratios = 2 * mode.width / full.width, 2 * mode.height / full.height
        is_binned = all(abs(ratio - 1) < 0.01 for ratio in ratios)
        if is_binned and (width <= mode.width or rate > full.rate):
            return mode
    return full


def _query_modes(camera: str) -> list[Mode]:
    """Return the sensor modes, which Argus prints at startup."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = _launch_pipeline((f"{camera} num-buffers=1", "fakesink"), output)
        with suppress(subprocess.TimeoutExpired):
            child.wait(OPEN_TIMEOUT_SECONDS)
        _stop_pipeline(child)
        output.seek(0)
        text = output.read()
    matches = re.findall(r"(\d+) x (\d+) FR = ([\d.]+)", text)
    if not matches:
        raise _create_capture_error(text)
    return [Mode(n, int(w), int(h), round(float(rate))) for n, (w, h, rate) in enumerate(matches)]


def _launch_pipeline(
    elements: tuple[str, ...], output: IO[str], *pipes: int
) -> "subprocess.Popen[bytes]":
    command = ["gst-launch-1.0", "-q", *" ! ".join(elements).split()]
    environment = os.environ | {"LC_ALL": "C"}  # its output is parsed
    try:
        return subprocess.Popen(
            command, stdout=output, stderr=output, pass_fds=pipes, env=environment
        )
    except FileNotFoundError:
        raise InputError("a Jetson camera needs GStreamer", fix=INSTALL_PLUGINS_HINT) from None


def _create_capture_error(output: str) -> InputError:
    errors = [line.strip() for line in output.splitlines() if "erro" in line.casefold()]
    hint = "Check its cable, and run `sudo systemctl restart nvargus-daemon`."
    if "no element" in output:
        hint = INSTALL_PLUGINS_HINT
    elif "No cameras available" in output:
        hint = ENABLE_CAMERA_HINT
    return InputError(
        f"the Jetson camera sends nothing{f' ({errors[0]})' if errors else ''}. {hint}"
    )


def _read_image(image: Array, pipe: FileIO, timeout: float) -> bool:
    remaining = image.reshape(-1).data
    while remaining:
        if not (select.select([pipe], [], [], timeout)[0] and (size := pipe.readinto(remaining))):
            return False
        remaining = remaining[size:]
    return True


def _stop_pipeline(child: "subprocess.Popen[bytes]") -> None:
    child.send_signal(signal.SIGINT)  # lets it release the Argus session
    try:
        child.wait(1)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
