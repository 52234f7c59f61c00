"""Snapshot URLs, and MJPEG streams without a leading boundary."""

from contextlib import closing
from itertools import islice

import pytest

from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.sources.base import CaptureRequest
from scenewise.sources.factory import capture_frames
from support.http_camera import run_http_camera

pytestmark = pytest.mark.usefixtures("lossless_capture")


def read_luma_levels(source, frame_count=3):
    with closing(capture_frames(CaptureRequest(Settings(source=source)))) as frames:
        return [int(captured.frame.planes[0][0, 0]) for captured in islice(frames, frame_count)]


@pytest.mark.parametrize("path", ["/snapshot.jpg", "/snapshot.cgi?channel=1", "/stream"])
def test_each_frame_is_a_new_image(path):
    with run_http_camera() as camera:
        assert len(set(read_luma_levels(camera.url + path))) == 3


def test_polling_continues_after_a_failed_request():
    with run_http_camera(get_error_status={2: 503}.get) as camera:
        assert len(set(read_luma_levels(f"{camera.url}/snapshot.jpg"))) == 3


@pytest.mark.parametrize("status", [403, 503])
def test_polling_raises_if_requests_keep_failing(status, monkeypatch):
    monkeypatch.setattr("scenewise.sources.snapshots.FRAME_TIMEOUT_SECONDS", 0.5)
    with run_http_camera(get_error_status=lambda number: number > 1 and status) as camera:
        with pytest.raises(InputError, match="cannot read"):
            read_luma_levels(f"{camera.url}/snapshot.jpg")
        assert status == 503 or camera.request_count == 2  # a rejected login is not repeated


def test_a_web_page_is_not_opened_as_mjpeg():
    with run_http_camera() as camera, pytest.raises(InputError, match="not with video"):
        read_luma_levels(f"{camera.url}/page")
