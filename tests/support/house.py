"""Helpers for the page of all cameras: pairing, its streams, and a stand-in for systemd."""

import http.client
import json
import socketserver
import subprocess
import threading
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from scenewise.device import instances
from scenewise.storage.events import EventStore, StoredEvent
from support import extended_timeouts
from support.servers import HOST, TIMEOUT_SECONDS, find_free_port, wait_until
from support.web_client import PASSWORD, WebCamera

MEMBER_PASSWORD = "another password"


def store_events(directory, start_times, label="person"):
    directory.mkdir(exist_ok=True)
    with closing(EventStore(directory)) as store:
        store.add(StoredEvent(f"e{time}", time, label, label, duration=5) for time in start_times)


@contextmanager
def run_hub(directory, constants=None, **settings):
    constants = extended_timeouts.EXTENDED_TIMEOUTS | (constants or {})
    with WebCamera(directory, constants=constants, web_password=PASSWORD, **settings) as hub:
        hub.sign_in()
        yield hub


@contextmanager
def run_member(directory, **settings):
    """Run a camera with HTTPS and a self-signed certificate. Its `address` is for pairing."""
    with WebCamera(directory, web_password=MEMBER_PASSWORD, web_https=True, **settings) as member:
        member.address = f"{HOST}:{member.port}"
        member.trust_certificate(directory / "web.pem")
        member.sign_in(MEMBER_PASSWORD)
        yield member


def pair_camera(hub, member):
    """Pair `member` with `hub`, and return its id."""
    body = {"address": member.address, "password": MEMBER_PASSWORD}
    body["fingerprint"] = member.get("pairings")["fingerprint"]
    return hub.call_api("POST", "house/cameras", body)["id"]


@contextmanager
def open_messages(hub, path):
    """Yield an iterator over the JSON lines of /api/house/`path` on `hub`."""
    with closing(http.client.HTTPConnection(HOST, hub.port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("GET", f"/api/house/{path}", headers=hub.headers)
        with connection.getresponse() as response:
            assert response.status == 200, response.read()
            yield map(json.loads, response)


@contextmanager
def serve_instances(directory):
    """Serve the real request handler on a socket in `directory`, with `systemctl` simulated.

    The result has the `constants` for a hub, and the `processes` that are enabled, by name.
    """
    processes, prefix, socket_path = {}, f"{directory}/scenewise-", str(directory / "socket")

    def run_systemctl(command):
        _, _, action, _, unit = command
        name = unit.removeprefix("scenewise@").removesuffix(".service")
        if action == "disable" and name in processes:
            processes.pop(name).__exit__()
        elif action == "enable" and name not in processes:
            config = directory / f"scenewise-{name}" / "scenewise.toml"
            text = config.read_text() if config.exists() else ""
            camera = WebCamera(config.parent, text, name=name, web_port=find_free_port())
            processes[name] = camera.__enter__()
            wait_until((config.parent / "control.sock").exists)
        return subprocess.CompletedProcess(command, 0)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(f"{instances.handle_request(self.rfile.readline())}\n".encode())

    with (
        pytest.MonkeyPatch.context() as patch,
        socketserver.UnixStreamServer(socket_path, Handler) as server,
    ):
        patch.setattr(instances, "subprocess", SimpleNamespace(run=run_systemctl))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        constants = {
            "scenewise.config.instances.SOCKET_PATH": repr(socket_path),
            "scenewise.config.instances.STATE_DIRECTORY_PREFIX": repr(prefix),
        }
        try:
            yield SimpleNamespace(constants=constants, processes=processes)
        finally:
            server.shutdown()
            for camera in processes.values():
                camera.__exit__()
