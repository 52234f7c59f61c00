from contextlib import closing

import pytest
from hypothesis import settings

from scenewise.sources import frame_reader, live_stream
from support import extended_timeouts, scene_training, synthetic_video
from support.servers import Mosquitto, write_h264_frames

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SCENEWISE_DISCOVERY_ADDRESS", "127.0.0.1:0")  # never the real network


@pytest.fixture(scope="session")
def walk_video(tmp_path_factory):
    """Four seconds in which one person walks in."""
    path = tmp_path_factory.mktemp("videos") / "walk.mp4"
    return synthetic_video.write_video(
        path, synthetic_video.render_images(synthetic_video.draw_one_walker, 4, 10), 10
    )


@pytest.fixture
def lossless_capture(monkeypatch):
    """Each frame of a stream waits for its reader, however late that is."""

    def capture_without_dropping(request, capture_frames=frame_reader.capture_frames):
        with closing(capture_frames(request)) as frames:
            yield from (frame._replace(is_live=False) for frame in frames)

    monkeypatch.setattr(live_stream, "MAX_LAG_SECONDS", extended_timeouts.UNLIMITED)
    monkeypatch.setattr(frame_reader, "capture_frames", capture_without_dropping)


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def walk_frames(tmp_path_factory):
    """For an RtspCamera: every ten seconds, one person walks through."""
    return write_h264_frames(
        tmp_path_factory.mktemp("h264"),
        synthetic_video.render_images(synthetic_video.draw_one_walker, 10, 10),
    )


@pytest.fixture(scope="session")
def scene_detector_state(tmp_path_factory):
    """A state directory with a trusted detector of people by day. Copy it before changing it."""
    return scene_training.train_scene_detector(tmp_path_factory.mktemp("scene-detector"))
