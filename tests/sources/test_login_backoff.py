"""A camera that rejects the login is not retried at a rate that causes a lockout."""

import base64
import socketserver
import threading
import time
from contextlib import contextmanager

import pytest

from scenewise.config.settings import Settings
from scenewise.sources.camera_input import CameraInput
from support.in_process_service import run_in_process
from support.ip_camera import IpCamera, write_encoded_frames
from support.servers import HOST, wait_until
from support.synthetic_video import make_background


class RejectingHandler(socketserver.StreamRequestHandler):
    """Rejects every RTSP request, and records (path, credentials) of each failed login."""

    def handle(self):
        while request_line := self.rfile.readline().decode():
            lines = iter(lambda: self.rfile.readline().decode().strip(), "")
            headers = dict(line.split(": ", 1) for line in lines)
            status = 401
            if authorization := headers.get("Authorization"):
                path = request_line.split()[1].rpartition("/")[2]
                credentials = base64.b64decode(authorization.split()[1]).decode()
                self.server.failed_logins.append((path, credentials))
                status = self.server.status
            self.wfile.write(
                f"RTSP/1.0 {status} Rejected\r\nCSeq: {headers['CSeq']}\r\n"
                'WWW-Authenticate: Basic realm="camera"\r\n\r\n'.encode()
            )


@pytest.fixture
def server():
    with socketserver.ThreadingTCPServer((HOST, 0), RejectingHandler) as server:
        server.failed_logins, server.status, server.daemon_threads = [], 401, True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def make_settings(server, **overrides):
    url = f"rtsp://{HOST}:{server.server_address[1]}"
    return Settings(
        source=f"{url}/sub", record_source=f"{url}/main", source_user="admin", **overrides
    )


@contextmanager
def open_input(settings):
    camera_input = CameraInput(settings, on_main_packet=lambda packet: None)
    camera_input.reader.start()
    camera_input.apply_settings(settings)
    try:
        yield camera_input
    finally:
        assert camera_input.close(30)


def make_attempts(*passwords):
    return sorted((path, f"admin:{value}") for path in ("main", "sub") for value in passwords)


@pytest.mark.parametrize("status", [401, 403])
def test_each_stream_tries_once_until_the_settings_change(server, status, monkeypatch):
    for module in ("frame_reader", "main_stream"):
        monkeypatch.setattr(f"scenewise.sources.{module}.RETRY_SECONDS", 0.01)
    server.status = status
    with open_input(make_settings(server, source_password="first")) as camera_input:
        wait_until(lambda: camera_input.reader.error_message and camera_input.main_stream_error)
        assert (
            str(status) in camera_input.reader.error_message
            and str(status) in camera_input.main_stream_error
        )
        time.sleep(0.5)  # 50 times RETRY_SECONDS
        assert sorted(server.failed_logins) == make_attempts("first")
        camera_input.apply_settings(make_settings(server, source_password="second"))
        wait_until(lambda: sorted(server.failed_logins) == make_attempts("first", "second"))


def test_one_early_retry_follows_and_a_changed_password_file_is_used(server, tmp_path, monkeypatch):
    monkeypatch.setattr("scenewise.sources.login_backoff.RETRY_DELAYS", (0.05, 1e6))
    monkeypatch.setattr("scenewise.sources.login_backoff.POLL_SECONDS", 0.01)
    password_file = tmp_path / "password"
    password_file.write_text("first")
    with open_input(make_settings(server, source_password_file=str(password_file))):
        wait_until(lambda: len(server.failed_logins) >= 4)
        time.sleep(0.5)
        assert sorted(server.failed_logins) == make_attempts("first", "first")
        (tmp_path / "draft").write_text("second")
        (tmp_path / "draft").replace(password_file)
        expected = make_attempts("first", "first", "second", "second")
        wait_until(lambda: sorted(server.failed_logins) == expected)


@pytest.mark.parametrize("command", ["check_source", "configure"])
def test_testing_or_saving_the_same_login_ends_the_backoff(tmp_path, command, monkeypatch):
    """The owner corrects the account on the camera, so the settings do not change."""
    monkeypatch.setattr("scenewise.sources.login_backoff.RETRY_DELAYS", (1e6,))
    frames = write_encoded_frames(tmp_path / "frames", [make_background()[:120, :160].copy()] * 10)
    camera, login = IpCamera(frames, 20, ("admin", "old")), {"source_password": "new"}
    with run_in_process(
        tmp_path / "state", source=camera.url, source_user="admin", **login
    ) as service:
        with camera:
            wait_until(lambda: "401" in service.get_health()["camera_problem"])
        camera.command[camera.command.index("old")] = "new"
        with camera:
            service.run_command(command, "test", changes=login)
            wait_until(lambda: service.get_health()["camera"] == "ok")
