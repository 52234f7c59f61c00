"""SHA-256 Digest logins. Before PyAV 19 they go through the relay."""

import socket
from contextlib import closing
from itertools import islice

import pytest

from scenewise.config.settings import Settings
from scenewise.sources.base import CaptureRequest
from scenewise.sources.digest_relay import DigestRelay, requires_sha256
from scenewise.sources.errors import LoginRejectedError
from scenewise.sources.factory import capture_frames
from support.digest_server import require_sha256_digest
from support.http_camera import run_http_camera
from support.ip_camera import IpCamera, write_encoded_frames
from support.servers import HOST
from support.synthetic_video import make_background

LOGIN = ("viewer", "pä:ss/@")


@pytest.fixture(scope="module")
def rtsp_camera(tmp_path_factory):
    frames = write_encoded_frames(tmp_path_factory.mktemp("frames"), [make_background()] * 10)
    with IpCamera(frames, 50) as camera:
        yield camera


def count_frames(source, password=LOGIN[1]):
    settings = Settings(source=source, source_user=LOGIN[0], source_password=password)
    with closing(capture_frames(CaptureRequest(settings))) as frames:
        return len(list(islice(frames, 3)))


@pytest.mark.parametrize("algorithms", [("SHA-256",), ("MD5", "SHA-256")])
def test_an_rtsp_camera_accepts_the_login(algorithms, rtsp_camera):
    with require_sha256_digest(rtsp_camera, LOGIN, algorithms) as server:
        assert count_frames(server.url) == 3
        assert server.failed_login_count == 0


def test_an_invalid_password_causes_one_failed_login(rtsp_camera):
    with require_sha256_digest(rtsp_camera, LOGIN) as server:
        with pytest.raises(LoginRejectedError):
            count_frames(server.url, "mistyped")
        assert server.failed_login_count == 1


@pytest.mark.parametrize("path", ["/snapshot.jpg", "/stream"])
def test_an_http_camera_accepts_the_login(path):
    with run_http_camera(LOGIN) as camera:
        assert count_frames(camera.url + path) == 3


def test_the_relay_signs_only_requests_with_its_token():
    def send_request(user_agent):
        with socket.create_connection((HOST, int(relay.authority.split(":")[1])), 30) as connection:
            connection.sendall(f"GET /a.jpg HTTP/1.0\r\nUser-Agent: {user_agent}\r\n\r\n".encode())
            return b"".join(iter(lambda: connection.recv(4096), b""))[9:12]

    with run_http_camera(LOGIN) as camera:
        address, authority = camera.server_address, camera.url.removeprefix("http://")
        assert requires_sha256(address, "http", f"{authority}/a.jpg")
        with closing(DigestRelay(address, authority, LOGIN)) as relay:
            statuses = [send_request(agent) for agent in (relay.token, relay.token, "other")]
    assert statuses == [b"401", b"200", b""]
