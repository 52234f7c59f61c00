"""Keyframes alone while the scene is idle, and every frame of a visit."""

from contextlib import closing

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.config.settings import Settings
from scenewise.core.frame import Frame
from scenewise.sources.base import CaptureRequest
from scenewise.sources.decoder import Decoder, ReceivedPacket
from scenewise.sources.factory import orient_frame, orient_request
from scenewise.sources.video import Video
from support.idle_gate import create_keyframe_gate

RATE, FRAME_COUNT = 10, 60
ENCODINGS = {
    "h264": ("libx264", "x264-params", "keyint=10:bframes=0"),
    "b-frames": ("libx264", "x264-params", "keyint=10:bframes=2:b-adapt=0"),
    "h265": ("libx265", "x265-params", "keyint=10:bframes=0:open-gop=0:log-level=none:pools=none"),
    "slow keyframes": ("libx264", "x264-params", "keyint=20:bframes=0"),
    "intra refresh": ("libx264", "x264-params", "keyint=10:bframes=0:intra-refresh=1"),
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Each frame shows its number as a bar, on a texture that drifts."""
    directory = tmp_path_factory.mktemp("numbered")
    texture = np.random.default_rng(0).integers(0, 99, (64, 256, 3), np.uint8)
    for name, (codec, key, parameters) in ENCODINGS.items():
        with av.open(directory / f"{name}.mp4", "w") as file:
            stream = file.add_stream(codec, RATE, {key: f"{parameters}:scenecut=0"})
            encoder = stream.codec_context
            encoder.width, encoder.height, encoder.thread_count = 192, 64, 1
            for number in range(FRAME_COUNT):
                image = texture[:, number : number + 192].copy()
                image[:16, : 2 * number] = 255
                file.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
            file.mux(stream.encode())
    return {name: str(directory / f"{name}.mp4") for name in ENCODINGS}


def read_frame_number(frame):
    return round(np.count_nonzero(frame.planes[0][8] > 180) / 2)


def decode_video(
    path, is_idle=lambda number: True, is_new=lambda number: False, corrupt_index=None, **settings
):
    """Return the frames. `is_idle` is called with a packet index, `is_new` with a frame number."""

    def get_idle_gate():
        gate = create_keyframe_gate(lambda frame: not is_new(read_frame_number(frame)))
        return gate if is_idle(packet_index) else None

    frames, request = [], CaptureRequest(Settings(**settings), get_idle_gate=get_idle_gate)
    with Video(path) as video:
        decoder = Decoder(video, request)
        for packet_index, packet in enumerate(filter(video.is_video_packet, video.read_packets())):
            if packet_index == corrupt_index:
                packet.update(bytes(packet)[: packet.size // 2].ljust(packet.size, b"\0"))
            with closing(
                decoder.decode_frames(ReceivedPacket(packet, packet_index, packet_index / RATE))
            ) as output:
                frames += output
    return frames


def read_frame_numbers(frames):
    return [read_frame_number(captured.frame) for captured in frames]


@pytest.mark.parametrize("name", ["h264", "b-frames", "h265"])
def test_an_idle_scene_gives_keyframes_and_a_change_gives_all_since_the_last(name, videos):
    assert read_frame_numbers(decode_video(videos[name])) == [*range(10), 10, 20, 30, 40, 50]
    frames = decode_video(videos[name], is_new=lambda number: number == 30)
    assert read_frame_numbers(frames) == [*range(11), *range(20, 41), 50]
    assert not any(
        captured.is_live for captured in frames if 20 < read_frame_number(captured.frame) < 28
    )


@given(
    st.sampled_from(["h264", "b-frames", "h265"]),
    st.sets(st.integers(0, FRAME_COUNT)),
    st.sets(st.sampled_from(range(0, FRAME_COUNT, 10))),
)
def test_frames_are_exact_and_in_order_however_the_scene_wakes(videos, name, busy, new):
    with Video(videos[name]) as video:
        reference = [(frame.time, frame.planes[0].copy()) for frame in video]
    frames = decode_video(videos[name], lambda number: number not in busy, new.__contains__)
    numbers = read_frame_numbers(frames)
    assert numbers == sorted(set(numbers))
    for number, captured in zip(numbers, frames, strict=True):
        assert captured.frame.time == reference[number][0]
        assert np.array_equal(captured.frame.planes[0], reference[number][1])
    assert all(set(range(max(key - 10, 0), key)) <= set(numbers) for key in new)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("slow keyframes", {}), ("intra refresh", {}), ("h264", {"keyframes_only_seconds": 0})],
)
def test_every_frame_is_decoded_if_keyframes_could_miss_an_object(name, settings, videos):
    assert read_frame_numbers(decode_video(videos[name], **settings)) == [*range(FRAME_COUNT)]


def test_the_owner_may_allow_keyframes_that_are_further_apart(videos):
    frames = decode_video(videos["slow keyframes"], keyframes_only_seconds=2)
    assert read_frame_numbers(frames) == [*range(21), 40]


def test_frames_before_a_corrupt_keyframe_are_decoded(videos):
    assert set(range(20, 30)) <= set(
        read_frame_numbers(decode_video(videos["h264"], corrupt_index=30))
    )


def test_the_gate_sees_frames_upright():
    gate = create_keyframe_gate(lambda frame: frame.planes[0].shape)
    request = CaptureRequest(Settings(rotation=90), get_idle_gate=lambda: gate)
    landscape = Frame.from_rgb(0, 0, np.zeros((32, 64, 3), np.uint8))
    assert orient_request(request).get_idle_gate().is_unchanged(landscape) == (64, 32)


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("flip", ["none", "horizontal", "vertical"])
def test_ignored_cells_are_mapped_to_the_camera_orientation(rotation, flip):
    settings, image = Settings(rotation=rotation, flip=flip), np.zeros((90, 160, 3), np.uint8)
    image[:45, :80] = 255
    upright = orient_frame(Frame.from_rgb(0, 0, image), settings).planes[0]
    gate = create_keyframe_gate()._replace(ignored_cells=cv2.resize(upright, (160, 90)) > 128)
    request = orient_request(CaptureRequest(settings, get_idle_gate=lambda: gate))
    assert np.mean(request.get_idle_gate().ignored_cells != (image[..., 0] > 0)) < 0.02
