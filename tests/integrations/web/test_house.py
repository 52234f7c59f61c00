"""The API of the page for all cameras, with real services."""

import asyncio
import base64
import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from scenewise.config.settings import load_settings
from scenewise.core.errors import InputError
from scenewise.integrations.web.house.pairing import parse_address
from scenewise.integrations.web.house.resolver import ThreadPerLookupResolver
from support.extended_timeouts import UNLIMITED
from support.house import (
    MEMBER_PASSWORD,
    open_messages,
    pair_camera,
    run_hub,
    run_member,
    serve_instances,
    store_events,
)
from support.in_process_service import decode_jpeg
from support.servers import HOST, find_free_port, wait_until
from support.web_client import WebCamera, suspend_process

CLIENT_TIMEOUT = "scenewise.integrations.web.house.client.TIMEOUT_SECONDS"


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    store_events(directory := tmp_path_factory.mktemp("hub"), [100, 300])
    with run_hub(directory, {CLIENT_TIMEOUT: UNLIMITED}, name="door") as hub:
        yield hub


@pytest.fixture(scope="module")
def member(tmp_path_factory, visitors_video):
    store_events(directory := tmp_path_factory.mktemp("member"), [200], "vehicle")
    with run_member(directory, name="gate", source=visitors_video, repeat=True) as member:
        yield member


@pytest.fixture
def member_id(hub, member):
    member_id = pair_camera(hub, member)
    yield member_id
    hub.call_api("DELETE", f"house/cameras/{member_id}")
    assert member.get("pairings")["count"] == 0


def read_stored_member(hub):
    return json.loads((hub.directory / "house.json").read_text())["members"][0]


def test_a_lone_camera_imports_no_handler():
    script = "import sys, scenewise.integrations.web.server; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not [name for name in modules if ".house." in name]


def test_pairing_needs_the_confirmed_fingerprint_and_the_password(hub, member):
    def send_pairing(**changes):
        body = {"address": member.address, "password": "not the password"} | changes
        return hub.send_request("POST", "/api/house/cameras", body).json

    fingerprint = member.get("pairings")["fingerprint"]
    for response in (send_pairing(), send_pairing(fingerprint="11" * 32)):
        assert response["code"] == "untrusted_certificate"
        assert response["details"] == {"fingerprint": fingerprint}
    assert "wrong password" not in member.log  # it was not sent
    assert send_pairing(fingerprint=fingerprint) == {"error": "that is not the password"}
    assert "64 hexadecimal" in send_pairing(fingerprint="abc")["error"]
    assert "does not answer" in send_pairing(address=f"{HOST}:{find_free_port()}")["error"]
    assert [camera["id"] for camera in hub.get("house")["cameras"]] == ["hub"]


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        (" Gate.local ", "https://gate.local:8080/"),
        ("gate:8081", "https://gate:8081/"),
        ("https://[::1]:8080/#live", "https://[::1]:8080/"),
        ("http://proxy.lan/gate", "http://proxy.lan/gate/"),
    ],
)
def test_addresses_are_normalised(address, expected):
    assert parse_address(address) == expected


@pytest.mark.parametrize("address", ["", "rtsp://gate", "a:b@gate", "gate:99999", "a b", "a..b"])
def test_invalid_addresses_are_rejected(address):
    with pytest.raises(InputError, match="address"):
        parse_address(address)


def test_one_login_opens_a_member_and_its_token_stays_secret(hub, member, member_id):
    prefix, token = f"/cameras/{member_id}", read_stored_member(hub)["token"]
    assert hub.send_request("GET", f"{prefix}/api/health").json["name"] == "gate"
    response = hub.send_request("PATCH", f"{prefix}/api/settings", {"sensitivity": 0.6})
    assert response.json["sensitivity"] == member.get("settings")["sensitivity"] == 0.6
    event = member.wait_for_event()
    path = f"{prefix}/api/events/{event['id']}/picture.jpg"
    response = hub.send_request("GET", path, Range="bytes=0-1")
    assert (response.status, response.body) == (206, b"\xff\xd8")

    for path in (f"{prefix}/api/health", "/api/house", "/api/house/live", "/api/house/events"):
        assert hub.send_request("GET", path, Cookie=None).status == 401
    assert not hub.send_request("GET", f"{prefix}/api/session", Cookie=None).json["is_signed_in"]
    assert hub.send_request("POST", f"{prefix}/api/token", {}).status == 403
    assert hub.send_request("GET", f"{prefix}/api/house").status == 403

    assert (hub.directory / "house.json").stat().st_mode & 0o777 == 0o600
    assert MEMBER_PASSWORD not in (hub.directory / "house.json").read_text()
    texts = hub.log, member.log, str(hub.get("house")), (member.directory / "web.json").read_text()
    assert token not in "".join(texts)


def test_a_revoked_pairing_is_reported_and_can_be_renewed(hub, member, member_id):
    assert pair_camera(hub, member) == member_id and member.get("pairings")["count"] == 1
    member.call_api("DELETE", "pairings")
    response = hub.send_request("GET", f"/cameras/{member_id}/api/health")
    assert response.status == 502 and "pair it again" in response.json["error"]
    pair_camera(hub, member)
    assert hub.send_request("GET", f"/cameras/{member_id}/api/health").status == 200


def test_a_pairing_survives_a_restart_but_not_a_new_key_or_password(tmp_path):
    with run_member(tmp_path / "gate", name="gate") as member:
        with run_hub(tmp_path / "door") as hub:
            path = f"/cameras/{pair_camera(hub, member)}/api/health"
        (member.directory / "web.pem").rename(tmp_path / "old.pem")
        with run_hub(tmp_path / "door") as hub:
            assert "certificate has changed" in hub.send_request("GET", path).json["error"]
            (tmp_path / "old.pem").rename(member.directory / "web.pem")
            assert hub.send_request("GET", path).status == 200
            body = {"current": MEMBER_PASSWORD, "password": "a third password"}
            member.call_api("POST", "password", body)
            assert "ended the pairing" in hub.send_request("GET", path).json["error"]


def test_a_pairing_survives_the_renewal_of_the_certificate(tmp_path):
    with run_member(tmp_path / "gate", name="gate") as member:
        with run_hub(tmp_path / "door") as hub:
            path = f"/cameras/{pair_camera(hub, member)}/api/health"
        previous_pem = (certificate := member.directory / "web.pem").read_text()
        os.utime(certificate, (0, 0))
        with run_hub(tmp_path / "door") as hub:  # a new connection
            assert hub.send_request("GET", path).status == 200
        assert certificate.read_text() != previous_pem


def test_events_are_filtered_by_camera_and_label(hub, member_id):
    def read_start_times(query):
        with open_messages(hub, f"events?until=1000&{query}") as pages:
            return {page["camera"]: [event["start"] for event in page["events"]] for page in pages}

    assert read_start_times("") == {"hub": [300, 100], member_id: [200]}
    assert read_start_times(f"camera={member_id}") == {member_id: [200]}
    assert read_start_times("label=person&limit=1") == {"hub": [300], member_id: []}
    assert hub.send_request("GET", "/api/house/events?camera=none").status == 404
    assert hub.send_request("GET", "/api/house/events?limit=0").status == 400


def test_the_live_stream_has_each_camera_s_health_and_small_frames(hub, member_id):
    with open_messages(hub, "live?pictures=true") as messages:
        for camera_id, name in (("hub", "door"), (member_id, "gate")):
            state = next(m["state"] for m in messages if m["camera"] == camera_id and "state" in m)
            assert state["health"]["name"] == name
        jpeg = next(m["jpeg"] for m in messages if m["camera"] == member_id and m.get("jpeg"))
    assert max(decode_jpeg(base64.b64decode(jpeg)).shape) <= 480


def test_a_hung_camera_delays_no_other(hub, member, member_id):
    """The hub's timeout is unlimited, so any wait for the hung camera would fail the test."""
    with ThreadPoolExecutor() as executor:
        with suspend_process(member.process):
            arming = executor.submit(hub.call_api, "POST", "house/arming", {"armed": False})
            with open_messages(hub, "events") as pages:
                assert next(pages)["camera"] == "hub"
            with open_messages(hub, "live?pictures=true") as messages:
                next(m for m in messages if m.get("state") and not m["state"]["settings"]["armed"])
        assert arming.result() == {"failures": []}
    assert member.get("health")["arming"] == "disarmed"
    for body, expected in (({"armed": True}, "armed"), ({"snooze_minutes": 5}, "snoozed")):
        hub.call_api("POST", "house/arming", body)
        assert {camera.get("health")["arming"] for camera in (hub, member)} == {expected}
    assert hub.send_request("POST", "/api/house/arming", {}).status == 400


def test_a_blocked_name_lookup_delays_no_other(monkeypatch):
    is_released, look_up = threading.Event(), socket.getaddrinfo

    def look_up_slowly(host, *arguments):
        if host != HOST:
            is_released.wait()
        return look_up(HOST, *arguments)

    async def resolve_hosts():
        resolver = ThreadPerLookupResolver()
        blocked = asyncio.gather(*(resolver.resolve(f"offline{n}.local") for n in range(40)))
        results = await asyncio.create_task(resolver.resolve(HOST, 80))
        is_released.set()
        await blocked
        return results

    monkeypatch.setattr(socket, "getaddrinfo", look_up_slowly)
    assert [result["host"] for result in asyncio.run(resolve_hosts())] == [HOST]


def test_a_member_s_html_is_not_served_as_html_and_its_failures_are_named(hub):
    class Handler(BaseHTTPRequestHandler):
        def send_page(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Set-Cookie", "a=b")
            self.end_headers()
            self.wfile.write(b'{"token": "t", "name": "other"}')

        do_GET = do_POST = send_page  # noqa: N815

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        body = {"address": f"http://{HOST}:{server.server_port}", "password": ""}
        member_id = hub.call_api("POST", "house/cameras", body)["id"]
        headers = hub.send_request("GET", f"/cameras/{member_id}/api/health").headers
        assert headers["Content-Type"] == "application/octet-stream" and not headers["Set-Cookie"]
        with open_messages(hub, f"events?camera={member_id}") as pages:
            assert "not that of a Scenewise camera" in next(pages)["problem"]
        server.shutdown()
    [failure] = hub.call_api("POST", "house/arming", {"armed": True})["failures"]
    assert (failure["name"], failure["error"]) == ("other", "the camera does not answer")
    hub.call_api("DELETE", f"house/cameras/{member_id}")


def test_a_hub_without_a_password_cannot_pair(tmp_path):
    with WebCamera(tmp_path) as hub:
        body = {"address": f"{HOST}:{find_free_port()}", "password": MEMBER_PASSWORD}
        assert (
            "set a password" in hub.send_request("POST", "/api/house/cameras", body).json["error"]
        )


def test_a_camera_on_the_same_machine_is_added_removed_and_added_again(tmp_path):
    source = f"rtsp://{HOST}:{find_free_port()}"  # the API redacts a path
    with (
        serve_instances(tmp_path) as systemd,
        run_hub(tmp_path / "door", systemd.constants, name="door", time_zone="Asia/Tokyo") as hub,
    ):

        def read_member_settings():
            return hub.send_request("GET", f"/cameras/{member_id}/api/settings").json

        assert hub.get("house")["can_add_local"]
        for body, expected in (
            ({"name": "../gate", "source": source}, "name: use"),
            ({"name": "door", "source": source}, "already has"),
            ({"name": "gate"}, "source: give"),
        ):
            assert expected in hub.send_request("POST", "/api/house/instances", body).json["error"]
        assert not systemd.processes

        member_id = hub.call_api("POST", "house/instances", {"name": "Gate", "source": source})[
            "id"
        ]
        assert wait_until(lambda: read_member_settings().get("source")) == source
        gate, door = (load_settings(c.config, {}) for c in (systemd.processes["gate"], hub))
        assert (gate.web_password, gate.time_zone) == (door.web_password, "Asia/Tokyo")
        hub.call_api("DELETE", f"house/cameras/{member_id}")
        assert not systemd.processes

        member_id = hub.call_api("POST", "house/instances", {"name": "gate"})["id"]
        assert wait_until(lambda: read_member_settings().get("source")) == source
        systemd.processes["gate"].__exit__()
        assert "error" in read_member_settings()
        systemd.processes["gate"].__enter__()  # with a new token
        assert wait_until(lambda: read_member_settings().get("source")) == source

        WebCamera(tmp_path / "scenewise-shed", web_password=MEMBER_PASSWORD)  # only its settings
        response = hub.send_request("POST", "/api/house/instances", {"name": "shed"})
        assert "password of its own" in response.json["error"]
