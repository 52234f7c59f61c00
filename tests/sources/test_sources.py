"""Attached cameras, image orientation, darkness detection and clips."""

import os
import re
import shutil
import subprocess
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.config.areas import Mask
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.frame import Frame
from scenewise.recording.clips import ClipRecorder
from scenewise.sources.base import CapturedFrame, CaptureRequest
from scenewise.sources.darkness_detector import DarknessDetector
from scenewise.sources.factory import capture_frames, find_attached_camera
from scenewise.sources.frame_reader import FrameReader
from scenewise.sources.picamera import (
    _build_sensor_options,
    limit_to_encodable_size,
    select_full_view_mode,
    split_yuv_planes,
)
from scenewise.storage.media import MediaStore
from support.in_process_service import decode_jpeg, run_in_process
from support.servers import wait_until
from support.synthetic_video import make_background, write_video


def to_rgb(frame):
    return frame.crop_and_resize(frame.bounds, frame.width, frame.height)[..., :3]


def compute_mean_difference(first, second_image):
    return np.abs(first.astype(int) - second_image).mean()


IMX219 = "\n".join(
    f"GST_ARGUS: {size} FR = {rate} fps Duration = 1 ; Analog Gain range min 1.0, max 10.6;"
    for size, rate in {
        "3280 x 2464": 21.0,
        "3280 x 1848": 28.000001,
        "1920 x 1080": 29.999999,
        "1640 x 1232": 29.999999,
        "1280 x 720": 59.999999,
    }.items()
)


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    """The real gst-launch, with stock elements in place of the two that only a Jetson has."""

    def install(source, output=IMX219):
        substitutions = (
            f"s/nvarguscamerasrc sensor-id=1\\( sensor-mode=.\\)\\?/{source}/; s/(memory:NVMM)//"
        )
        real = shutil.which("gst-launch-1.0")
        shim = tmp_path / "gst-launch-1.0"
        shim.write_text(
            f'#!/bin/sh\necho "{output}"\necho "$@" > {tmp_path}/arguments\n'
            f'exec {real} $(echo "$@" | sed "{substitutions}; s/nvvidconv/videoscale/")'
        )
        shim.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    return install


def test_the_jetson_path_gives_true_colours_and_tells_when_it_stops(jetson):
    jetson("videotestsrc pattern=red is-live=true num-buffers=5")
    frames = []
    with pytest.raises(InputError, match="sends nothing"):
        for captured in capture_frames(
            CaptureRequest(Settings(source="jetson:1", size=(322, 241), rate=20))
        ):
            frames.append(captured.frame)
    assert frames and to_rgb(frames[-1]).shape == (240, 320, 3)
    assert compute_mean_difference(to_rgb(frames[-1]), (255, 0, 0)) < 3


@pytest.mark.parametrize(
    ("settings", "mode", "size"),
    [
        ({}, "3 ! .*width=1640,height=1232,framerate=10/1", (640, 480)),
        ({"size": (1280, 720), "rate": 60}, "3 ! .*framerate=30/1", (960, 722)),
        ({"size": (2048, 1540)}, "0 ! .*width=3280,height=2464", (2048, 1538)),
    ],
)
def test_a_jetson_camera_gives_its_full_view_at_any_size(settings, mode, size, jetson, tmp_path):
    jetson("videotestsrc pattern=red")
    frame = next(capture_frames(CaptureRequest(Settings(source="jetson:1", **settings)))).frame
    assert (frame.width, frame.height) == size
    assert re.search(f"sensor-mode={mode}", (tmp_path / "arguments").read_text())


def test_a_camera_with_unmigrated_masks_gives_no_frames():
    mask = Mask(points=((0, 0), (1, 0), (1, 1)))
    with pytest.raises(InputError, match="cropped view"):
        next(capture_frames(CaptureRequest(Settings("jetson:1", whole_view=False, masks=(mask,)))))


@pytest.mark.parametrize(
    ("source", "output", "hint"),
    [
        ("nosuchcamera", "", "nosuchcamera.*nvidia-l4t-gstreamer"),
        ("videotestsrc", "Error generated. No cameras available", "jetson-io.py"),
    ],
)
def test_a_gstreamer_error_is_reported_with_a_hint(source, output, hint, jetson):
    jetson(source, output)
    with pytest.raises(InputError, match=hint):
        next(capture_frames(CaptureRequest(Settings(source="jetson:1"))))


def make_pi_modes(*rows):
    return [
        dict(zip(("size", "fps", "crop_limits"), row, strict=True), bit_depth=10) for row in rows
    ]


MODULE_1 = make_pi_modes(
    ((640, 480), 58.9, (16, 0, 2560, 1920)),
    ((1296, 972), 46.3, (0, 0, 2592, 1944)),
    ((1920, 1080), 32.8, (348, 434, 1928, 1080)),
    ((2592, 1944), 15.6, (0, 0, 2592, 1944)),
)
MODULE_2 = make_pi_modes(
    ((640, 480), 103.3, (1000, 752, 1280, 960)),
    ((1640, 1232), 41.9, (0, 0, 3280, 2464)),
    ((1920, 1080), 47.6, (680, 692, 1920, 1080)),
    ((3280, 2464), 21.2, (0, 0, 3280, 2464)),
)


def test_a_pi_camera_uses_its_full_sensor_at_1080p():
    camera = SimpleNamespace(sensor_modes=MODULE_2)
    expected = {"sensor": {"output_size": (3280, 2464), "bit_depth": 10}}
    assert _build_sensor_options(camera, Settings(), (1920, 1080)) == expected


@pytest.mark.parametrize("modes", [MODULE_1, MODULE_2])
@given(st.tuples(st.integers(32, 8192), st.integers(32, 8192)), st.integers(1, 120))
def test_no_size_or_rate_makes_a_pi_crop_or_outgrow_its_encoder(modes, size, rate):
    assert select_full_view_mode(modes, size, rate) in (modes[1], modes[3])
    assert select_full_view_mode(modes, (1280, 960), rate) == modes[1]
    assert select_full_view_mode(modes, (1920, 1080), 10) == modes[3]
    width, height = limit_to_encodable_size(size)
    assert max(width, height) <= 1920 and width * height <= 8192 * 256
    assert abs(height - width * size[1] / size[0]) <= 1
    assert limit_to_encodable_size((1920, 1080)) == (1920, 1080)


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        ({}, None),
        ({10: "bcm2835-codec-decode", 14: "bcm2835-isp-capture0", 19: "rpivid"}, None),
        ({0: "unicam-image", 10: "bcm2835-codec-decode"}, "picamera"),
        ({0: "HD Webcam", 2: "rp1-cfe-csi2_ch0", 20: "pispbe-input"}, "picamera"),
        ({0: "vi-output, imx219 9-0010"}, "jetson"),
        ({10: "bcm2835-codec-decode", 2: "HD Webcam", 1: "HD Webcam metadata"}, "/dev/video2"),
    ],
)
def test_the_attached_camera_is_found(devices, expected, tmp_path):
    for number, name in devices.items():
        (tmp_path / f"video{number}").mkdir()
        (tmp_path / f"video{number}" / "name").write_text(f"{name}\n")
        (tmp_path / f"video{number}" / "index").write_text(f"{int('metadata' in name)}\n")
    assert find_attached_camera(tmp_path) == expected


def test_a_pi_frame_with_padded_rows():
    buffer = np.concatenate([np.full(size, v, np.uint8) for v, size in enumerate((1024, 256, 256))])
    buffer[:1024].reshape(8, 128)[:, 100:] = buffer[1024:].reshape(8, 64)[:, 50:] = 99
    planes = split_yuv_planes(buffer.reshape(12, 128), 100, 8)
    assert [(p.shape, set(p.flat)) for p in planes] == [
        ((8, 100), {0}),
        ((4, 50), {1}),
        ((4, 50), {2}),
    ]


@pytest.mark.parametrize(
    ("rotation", "flip", "orient"),
    [
        (90, "none", lambda image: np.rot90(image, -1)),
        (180, "none", lambda image: image[::-1, ::-1]),
        (0, "horizontal", lambda image: image[:, ::-1]),
        (0, "vertical", lambda image: image[::-1]),
        (270, "vertical", lambda image: np.rot90(image)[::-1]),
    ],
)
def test_frames_and_copied_clips_have_the_same_orientation(rotation, flip, orient, tmp_path):
    video = write_video(tmp_path / "still.mp4", [make_background()] * 3, 30)
    clips = ClipRecorder(MediaStore(tmp_path), lambda: 0)
    name, settings = clips.begin("a"), Settings(source=str(video), rotation=rotation, flip=flip)
    frames = list(capture_frames(CaptureRequest(settings, on_packet=clips.add_packet)))
    assert (
        clips.close(30)
        and compute_mean_difference(to_rgb(frames[0].frame), orient(make_background())) < 5
    )
    if not shutil.which("ffmpeg"):
        pytest.skip("the ffmpeg command is the player here")
    play = "ffmpeg", "-i", tmp_path / name, "-frames:v", "1", "-f", "mjpeg", "-q:v", "2", "-"
    jpeg = subprocess.run(play, capture_output=True, check=True).stdout
    assert compute_mean_difference(decode_jpeg(jpeg), orient(make_background())) < 6


def test_darkness_is_debounced_and_ignores_a_timestamp_overlay():
    darkness, states = DarknessDetector(), ""
    for second, gain in enumerate([1, 0.02, 0.02, 1, *[0.2] * 6, *[0.02] * 6, *[1] * 6]):
        image = (make_background() * gain).astype(np.uint8)
        image[5:15, 5:150] = 255
        darkness.update(Frame.from_rgb(second, second, image))
        states += "#" if darkness.is_too_dark else "."
    assert states == "." * 14 + "#" * 6 + ".."


def test_a_missing_device_is_named():
    with pytest.raises(InputError, match="/dev/video93: No such file"):
        next(capture_frames(CaptureRequest(Settings(source="/dev/video93"))))


def test_darkness_is_reported(tmp_path):
    video = write_video(tmp_path / "night.mp4", [make_background() // 50] * 40)
    with run_in_process(tmp_path, source=video, repeat=True) as service:
        wait_until(lambda: service.get_health()["camera"] == "too dark")


def test_a_driver_that_hangs_ends_the_service(monkeypatch):
    def capture_and_hang(_request):
        yield CapturedFrame(Frame.from_rgb(0, 0, make_background()))
        released.wait()

    released = threading.Event()
    monkeypatch.setattr("scenewise.sources.frame_reader.capture_frames", capture_and_hang)
    monkeypatch.setattr("scenewise.sources.frame_reader.HANG_TIMEOUT_SECONDS", 0.2)
    reader = FrameReader(CaptureRequest(Settings(source="/dev/video93")))
    reader.start()
    with pytest.raises(InputError, match="only a restart"):
        wait_until(lambda: reader.read_frame(0.05) and False)
    assert not reader.stop()
    released.set()
