"""A visit that begins and ends between two keyframes."""

from fractions import Fraction
from itertools import pairwise
from types import SimpleNamespace

import av
import cv2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.config.areas import Mask
from scenewise.config.settings import Settings
from scenewise.sources.base import CaptureRequest
from scenewise.sources.decoder import MAX_MOTION_COUNT, Decoder, ReceivedPacket
from scenewise.sources.idle_monitor import IdleMonitor
from scenewise.sources.residual_monitor import select_samples
from scenewise.sources.video import Video
from support import synthetic_video

RATE, VISIT_SECOND = 10, 6
X265 = "log-level=none:open-gop=0:pools=none:bframes=0"
CONSTANT_RATE = "bitrate=300:vbv-maxrate=300:vbv-bufsize=300"
ENCODINGS = {
    "h264, variable rate": ("x264", "bframes=0:crf=26"),
    "h264, constant rate": ("x264", f"bframes=0:{CONSTANT_RATE}"),
    "h264, b-frames": ("x264", "bframes=2:b-adapt=0:crf=26"),
    "h265, variable rate": ("x265", f"{X265}:crf=28"),
    "h265, constant rate": ("x265", f"{X265}:{CONSTANT_RATE}"),
}


def draw_brief_visit(image, time):
    """A small walker is in view for 0.4 s, under a clock that ticks in a sampled frame."""
    cv2.putText(image, f"21:30:{int(time + 0.75):02}", (8, 20), 0, 0.6, (255,) * 3, 2)
    if 0.35 < (fraction := time - VISIT_SECOND) < 0.85:
        sprite = synthetic_video.get_walker_sprite()
        synthetic_video.draw_sprite(image, sprite, 100 + 60 * fraction, zoom=0.35)


def write_video(path, images, encoding):
    library, parameters = ENCODINGS[encoding]
    options = {"preset": "superfast", f"{library}-params": f"keyint={RATE}:scenecut=0:{parameters}"}
    with av.open(path, "w") as file:
        stream = file.add_stream(f"lib{library}", RATE, options)
        encoder = stream.codec_context
        encoder.width, encoder.height = synthetic_video.WIDTH, synthetic_video.HEIGHT
        encoder.thread_count = 1
        for image in images:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        file.mux(stream.encode())
    return path


def decode_idle_video(path, masks=()):
    """Return the frames that are decoded while the analysis tracks nothing."""
    monitor, frames = IdleMonitor(), []
    with Video(str(path)) as video:
        decoder = Decoder(video, CaptureRequest(Settings(), get_idle_gate=lambda: monitor.gate))
        for index, packet in enumerate(filter(video.is_video_packet, video.read_packets())):
            for captured in decoder.decode_frames(ReceivedPacket(packet, index, index / RATE)):
                monitor.update(captured.frame, True, masks)
                frames.append(captured)
    return frames


def list_frame_numbers(frames, start):
    numbers = (round(captured.frame.time * RATE) for captured in frames)
    return [number for number in numbers if number >= start]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_only_the_second_with_a_brief_visit_is_decoded(encoding, tmp_path):
    images = synthetic_video.render_images(draw_brief_visit, VISIT_SECOND + 2.1, RATE, noise=1)
    frames = decode_idle_video(write_video(tmp_path / "video.mp4", images, encoding))
    assert list_frame_numbers(frames, 50) == [50, *range(60, 71), 80]


def test_motion_under_a_mask_is_not_decoded(tmp_path):
    images = synthetic_video.render_images(draw_brief_visit, VISIT_SECOND + 2.1, RATE, noise=1)
    path = write_video(tmp_path / "video.mp4", images, "h264, variable rate")
    left_half = Mask(points=((0, 0), (0.5, 0), (0.5, 1), (0, 1)))
    assert list_frame_numbers(decode_idle_video(path, (left_half,)), 50) == [50, 60, 70, 80]


def test_every_frame_is_decoded_live_if_noise_could_hide_a_visit(tmp_path):
    seconds = MAX_MOTION_COUNT + 5
    images = synthetic_video.render_images(
        lambda image, _time: synthetic_video.apply_gain(image, 0.3), seconds, RATE, noise=6
    )
    frames = decode_idle_video(write_video(tmp_path / "video.mp4", images, "h264, variable rate"))
    assert list_frame_numbers(frames, 0) == [*range(seconds * RATE)]
    assert all(captured.is_live for captured in frames[-RATE:])


def create_packets(sizes, rate):
    return [
        SimpleNamespace(pts=index, time_base=Fraction(1, rate), size=size)
        for index, size in enumerate(sizes)
    ]


@given(st.integers(5, 60), st.integers(1, 120))
def test_samples_and_keyframes_are_within_the_duration_of_an_alert(rate, keyint):
    packets = create_packets([900] * (keyint + 1), rate)
    indices = [0, *(packet.pts for packet in select_samples(packets)), keyint]
    assert all(0 <= (second - first - 1) / rate < 0.4 for first, second in pairwise(indices))
    assert len(indices) - 2 <= 3 * keyint / rate


@pytest.mark.parametrize("phase", range(3))
def test_repeated_frames_are_not_sampled(phase):
    packets = create_packets([900 if index % 3 == phase else 30 for index in range(16)], 15)
    assert [packet.size for packet in select_samples(packets)] == [900, 900]
