import pytest

from support import synthetic_video
from support.ip_camera import write_encoded_frames
from support.web_client import (
    HOSTILE_NAME,
    ROAD_ZONE,
    WebCamera,
    draw_one_crossing,
    launch_chromium,
    write_visitors_video,
)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def visitors_video(tmp_path_factory):
    return write_visitors_video(tmp_path_factory.mktemp("videos") / "visitors.mp4")


@pytest.fixture(scope="session")
def h265_visitor_frames(tmp_path_factory):
    """For an IpCamera at 5 frames a second."""
    pictures = synthetic_video.render_images(draw_one_crossing, 8, 5)
    return write_encoded_frames(tmp_path_factory.mktemp("h265"), pictures, "h265", keyint=5)


@pytest.fixture(scope="module")
def camera(tmp_path_factory, visitors_video):
    directory = tmp_path_factory.mktemp("watching")
    with WebCamera(
        directory, source=visitors_video, repeat=True, name=HOSTILE_NAME, zones=[ROAD_ZONE]
    ) as camera:
        yield camera
