"""Checks of the Pi source that run beside the real picamera2. The argument names one."""

import gc
import os
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import virtual_pi  # first: it replaces what needs hardware

# isort: split
import libcamera
import picamera2.encoders
from picamera2 import Picamera2
from picamera2.encoders.h264_encoder import H264Encoder

from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.sources.base import CaptureRequest
from scenewise.sources.picamera import _build_controls, capture_pi_frames


def capture_first_frame(on_packet=None, **settings):
    with closing(
        capture_pi_frames("picamera", CaptureRequest(Settings(**settings), on_packet=on_packet))
    ) as frames:
        try:
            return next(frames)
        except InputError as error:
            return str(error)


def count_resources():
    gc.collect()
    return len([*Path("/proc/self/fd").iterdir()]), threading.active_count()


def check_busy_camera():
    manager = libcamera.CameraManager.singleton()
    manager.cameras[0].acquire()
    capture_first_frame()
    before = count_resources()
    assert all("in use" in capture_first_frame() for _ in range(10))
    assert count_resources() == before
    manager.cameras[0].release()
    assert capture_first_frame().frame


def check_failing_encoder():
    """The real hardware encoder's class, on a device that refuses every request."""
    picamera2.encoders.H264Encoder = H264Encoder
    picamera2.encoders.v4l2_encoder.open = lambda *_, **__: os.fdopen(os.pipe()[0], "rb", 0)
    capture_first_frame(print)
    threads = count_resources()[1]
    assert all(capture_first_frame(print).frame for _ in range(3))
    assert count_resources()[1] == threads == 1


def check_noir():
    """libcamera reads its tuning when its manager starts."""
    assert "no NoIR tuning" in capture_first_frame(noir=True)
    (directory := Path("/usr/share/libcamera/ipa/rpi/vc4")).mkdir(parents=True, exist_ok=True)
    (tuning := directory / "Virtual_noir.json").write_text('{"noir": 1}')
    read, start = [], libcamera.CameraManager.singleton

    def start_manager():
        tasks = len([*Path("/proc/self/task").iterdir()])
        manager, path = start(), os.environ.get("LIBCAMERA_RPI_TUNING_FILE")
        if len([*Path("/proc/self/task").iterdir()]) > tasks:  # a new manager has a new thread
            read.append(path and Path(path).read_text())
        return manager

    libcamera.CameraManager.singleton = start_manager
    try:
        assert capture_first_frame(noir=True).frame and read[-1] == '{"noir": 1}'
        gc.collect()
        assert capture_first_frame().frame and read[-1] is None
    finally:
        tuning.unlink()


def check_slow_start():
    """At one frame a second, libcamera withholds the first for several seconds."""
    ready = time.monotonic() + 8

    def process_late(camera, *arguments):
        time.sleep(max(0, ready - time.monotonic()))
        virtual_pi.paced(camera, *arguments)

    Picamera2.process_requests = process_late
    assert capture_first_frame(rate=1).frame


def check_focus():
    modes, fixed = libcamera.controls.AfModeEnum, _build_controls(Settings())
    assert (fixed["AfMode"], fixed["LensPosition"]) == (modes.Manual, 0.25)
    assert _build_controls(Settings(autofocus=True))["AfMode"] == modes.Continuous
    assert all(hasattr(libcamera.controls, name) for name in fixed)


CHECKS = {
    "busy": check_busy_camera,
    "encoder": check_failing_encoder,
    "noir": check_noir,
    "slow_start": check_slow_start,
    "focus": check_focus,
}
CHECKS[sys.argv[1]]()
