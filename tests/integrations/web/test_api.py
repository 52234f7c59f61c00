"""The JSON API and /metrics, as scripts use them."""

import base64
import io
import json
import re
import socket
import threading
from contextlib import ExitStack, closing
from datetime import date
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote, urlencode
from urllib.request import ProxyHandler, build_opener

import av
import cv2
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from scenewise.config.config_file import edit_config
from scenewise.config.paths import load_service_settings
from scenewise.integrations import web
from scenewise.service.factory import open_service
from scenewise.service.loop import run_frame_loop
from scenewise.storage.events import EventStore, StoredEvent
from support.extended_timeouts import UNLIMITED_READ_TIMEOUTS
from support.servers import HOST, TIMEOUT_SECONDS, Mosquitto, find_free_port, wait_until
from support.web_client import WebCamera

ODD = 'a"b\\ <i>門'
FULL_FRAME = [[0, 0], [1, 0], [1, 1], [0, 1]]
LEFT = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]
SECRET = "hunter2@:/#%!"


def decode_jpeg(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)


@pytest.fixture(scope="module")
def camera(tmp_path_factory, visitors_video):
    areas = {
        "zones": [{"name": ODD, "points": FULL_FRAME}],
        "lines": [{"name": "gate", "points": [[0.7, 1], [0.7, 0]]}],
    }
    directory = tmp_path_factory.mktemp("watching")
    with WebCamera(directory, source=visitors_video, repeat=True, name=ODD, **areas) as camera:
        yield camera


def test_an_event_has_a_picture_a_thumbnail_and_a_clip(camera):
    event = camera.wait_for_event("duration")
    assert (event["label"], event["zones"]) == ("person", [ODD])
    assert event["crossed"] == [{"line": "gate", "direction": "in"}]
    assert camera.get(f"events/{event['id']}") == event

    def fetch_media(name, **headers):
        return camera.send_request("GET", f"/api/events/{event['id']}/{name}", **headers)

    assert decode_jpeg(fetch_media("picture.jpg").body).shape == (360, 480, 3)
    assert decode_jpeg(fetch_media("thumbnail.jpg").body).shape == (300, 400, 3)
    with av.open(io.BytesIO(fetch_media("clip.mp4").body)) as clip:
        assert len(list(clip.decode())) > 10
    part = fetch_media("clip.mp4", Range="bytes=0-1")  # iPhones play nothing without it
    assert (part.status, len(part.body), part.headers["Content-Type"]) == (206, 2, "video/mp4")


def test_crossings_are_listed_by_day(camera):
    camera.wait_for_event("crossed")
    today = wait_until(lambda: camera.get("lines")["lines"]["gate"])[0]
    assert today["in"] >= 1 and today["out"] == 0 and date.fromisoformat(today["day"])


def test_metrics_keep_names_as_text(camera):
    camera.wait_for_event("duration")
    text = camera.send_request("GET", "/metrics").body.decode()
    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]

    def get_sample_value(name, **labels):
        filters = f"scenewise_{name}", {"camera": ODD, **labels}
        return next(one.value for one in samples if (one.name, one.labels) == filters)

    assert get_sample_value("events_total", label="person") >= 1
    assert get_sample_value("zone_objects", zone=ODD, label="person") in (0, 1)
    assert get_sample_value("line_crossings_total", line="gate", direction="in") >= 1
    assert "# TYPE scenewise_events_total counter" in text


@pytest.mark.parametrize(
    ("request_line", "body", "status", "cause"),
    [
        ("GET events?limit=5000", None, 400, "<= 1000"),
        ("GET events?since=yesterday", None, 400, "since"),
        ("GET events?lable=person", None, 400, "lable"),
        ("GET events/none/clip.mp4", None, 404, "no such event"),
        ("GET nothing", None, 404, "not found"),
        ("PUT settings", {}, 405, "not allowed"),
        ("PATCH settings", b"{", 400, "truncated"),
        ("PATCH settings", b'{"source": "\xff"}', 400, "utf-8"),
        ("PATCH settings", [], 400, "object"),
        ("PATCH settings", b" " * 4_100_000, 413, "4 MB"),
        ("PATCH settings", {"detector": "x.onnx"}, 400, "cannot be set here"),
        ("PATCH settings", {"web_password": None}, 400, "cannot be set here"),
        ("PATCH settings", {"alerts": "perhaps"}, 400, "alerts"),
        ("PATCH settings", {"zones": [{"name": "a", "points": [[9, 9]] * 3}]}, 400, "fractions"),
        ("PATCH settings", {"source": "missing.mp4"}, 400, "missing.mp4"),
        ("PATCH settings", {"broker": "http://x"}, 400, "mqtt://"),
        ("POST lessons", {"events": []}, 400, "label"),
    ],
    ids=lambda get_sample_value: str(get_sample_value)[:24],
)
def test_bad_input_names_its_cause_and_changes_nothing(camera, request_line, body, status, cause):
    before, (method, path) = camera.config.read_bytes(), request_line.split()
    response = camera.send_request(method, f"/api/{path}", body)
    assert response.status == status and cause.lower() in response.json["error"].lower()
    assert camera.config.read_bytes() == before


def test_stalled_clients_do_not_block_the_service(camera):
    def get_latest_serial():
        return camera.get("events?limit=1")["events"]

    with ExitStack() as stack:
        for _ in range(8):
            viewer = stack.enter_context(socket.socket())
            viewer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            viewer.connect((HOST, camera.port))
            viewer.sendall(b"GET /api/live HTTP/1.1\r\nHost: localhost\r\n\r\n" * 200)
        before = {event["id"] for event in get_latest_serial()}
        wait_until(lambda: {event["id"] for event in get_latest_serial()} - before)


def test_a_new_mask_is_in_the_very_next_picture(camera):
    before = wait_until(
        lambda: (got := camera.send_request("GET", "/api/live.jpg")).status == 200 and got
    )
    assert decode_jpeg(before.body)[:, :230].mean() > 60
    camera.call_api("PATCH", "settings", {"masks": [{"points": LEFT}]})
    try:
        picture = decode_jpeg(base64.b64decode(wait_until(lambda: camera.get("live").get("jpeg"))))
    finally:
        camera.call_api("PATCH", "settings", {"masks": []})
    assert picture[:, :230].max() < 20 and picture[:, 250:].mean() > 60


def test_a_mask_hides_the_same_things_however_the_picture_is_turned(tmp_path, walk_video):
    def list_masked_quadrants():
        """The black quarters of every picture of the next second, in reading order."""
        quadrants = set()
        for _ in range(5):
            picture = decode_jpeg(
                base64.b64decode(wait_until(lambda: camera.get("live").get("jpeg")))
            )
            quarters = cv2.resize(picture, (2, 2), interpolation=cv2.INTER_AREA).mean(axis=2)
            quadrants.add(tuple(np.flatnonzero(quarters < 20)))
        return quadrants

    corner = {"points": [[0, 0], [0.5, 0], [0.5, 0.5], [0, 0.5]]}
    camera = WebCamera(tmp_path, source=walk_video, repeat=True, masks=[corner])
    with camera:
        assert list_masked_quadrants() == {(0,)}
        camera.call_api("PATCH", "settings", {"rotation": 90})
        assert list_masked_quadrants() == {(1,)}
        camera.call_api(
            "PATCH", "settings", {"flip": "vertical", "masks": camera.get("settings")["masks"]}
        )
        assert list_masked_quadrants() == {(3,)}
    edit_config(camera.config, {"rotation": 270, "flip": None})
    with camera:
        assert list_masked_quadrants() == {(2,)}


def test_area_changes_are_idempotent_under_concurrent_edits(camera):
    def send(**body):
        return camera.send_request("POST", "/api/areas/ignore", body)

    first, second = {"name": "tree", "points": [[0, 0], [0.1, 0], [0, 0.1]]}, {"points": LEFT[:3]}
    for _ in range(2):  # as after a lost reply
        assert send(new=first).json["ignore"] == [first]
    send(old=first, new=first | {"labels": ["animal"]})
    merged = second | {"labels": ["animal"]}  # the other client's field is preserved
    assert send(old=first, new=second).json["ignore"] == [merged]
    assert send(old=first, new=second).json["ignore"] == [merged]
    assert send(old=first).status == send(new=first, view=[90, "none"]).status == 409
    assert send(old=second).json["ignore"] == []


def test_explicit_credentials_override_url_credentials(tmp_path):
    with Mosquitto(tmp_path, ("me", SECRET)) as broker:
        right, wrong = (
            f"mqtt://me:{quote(p, safe='')}@{HOST}:{broker.port}" for p in (SECRET, "x")
        )
        with WebCamera(tmp_path / "door", broker=wrong) as camera:
            body = {"broker": right, "broker_password": "x"}
            assert camera.send_request("POST", "/api/test/broker", body).status == 400
            camera.call_api("POST", "test/broker", {"broker_password": SECRET})
            camera.call_api("PATCH", "settings", {"broker_password": SECRET})
            wait_until(lambda: camera.get("health")["broker"])
            assert ":x@" not in camera.config.read_text()


def test_events_are_filtered_and_paginated(tmp_path):
    stored = [
        StoredEvent(f"e{n}", 1000.0 + n // 2, ("person", ODD)[n % 2], zones=((ODD,), (), ())[n % 3])
        for n in range(120)
    ]
    with closing(EventStore(tmp_path)) as store:
        store.add(stored)
    with WebCamera(tmp_path) as camera:

        def query_events(**filters):
            page = camera.get(f"events?{urlencode(filters)}")
            rest = query_events(**filters | {"before": page["next"]}) if page["next"] else []
            return [event["id"] for event in page["events"]] + rest

        assert query_events(limit=40) == [event.id for event in reversed(stored)]
        assert query_events(label=ODD, zone=ODD, since=1010, until=1020, limit=2) == [
            "e39",
            "e33",
            "e27",
            "e21",
        ]
        assert camera.get("events?limit=120")["next"] is None
        assert camera.get("events")["labels"] == [ODD, "person"]


@pytest.mark.parametrize("spelling", [SECRET, quote(SECRET, safe="")])
def test_no_password_reaches_the_browser(tmp_path, spelling):
    nowhere = f"{HOST}:{find_free_port()}"
    source = f"rtsp://admin:{spelling}@{nowhere}/hunter2?password=hunter2"
    with WebCamera(tmp_path, source=source, broker=f"mqtt://me:{spelling}@{nowhere}") as camera:
        wait_until(lambda: camera.get("health")["camera_problem"])
        responses = [
            camera.send_request("GET", f"/api/{path}") for path in ("settings", "health", "live")
        ]
        responses += [
            camera.send_request("POST", f"/api/test/{what}", {}) for what in ("source", "broker")
        ]
        responses.append(camera.send_request("GET", "/metrics"))
        assert responses[0].json["broker"] == f"mqtt://{nowhere}"
        assert b"hunter2" not in b"".join(response.body for response in responses)
        assert "hunter2" not in camera.log


def test_a_stored_password_is_not_sent_to_a_new_address(tmp_path):
    with Mosquitto(tmp_path, ("me", SECRET)) as broker:
        login = {"broker_user": "me", "broker_password": SECRET}
        with WebCamera(
            tmp_path / "door", broker=f"mqtt://{HOST}:{find_free_port()}", **login
        ) as camera:
            refusal = camera.send_request("POST", "/api/test/broker", {"broker": broker.url})
            assert "Not authorized" in refusal.json["error"]
            camera.call_api("POST", "test/broker", {"broker": broker.url, **login})


def test_a_manual_config_edit_is_not_overwritten(tmp_path):
    with WebCamera(tmp_path) as camera:
        with camera.config.open("a") as config:
            config.write(f'\n[[zones]]\nname = "mine"  # by hand\npoints = {LEFT}\n')
        other_zone = {"name": "theirs", "points": FULL_FRAME}
        assert camera.send_request("PATCH", "/api/settings", {"zones": [other_zone]}).status == 409
        camera.call_api(
            "PATCH", "settings", {"zones": [*camera.get("settings")["zones"], other_zone]}
        )
        assert [zone["name"] for zone in camera.get("settings")["zones"]] == ["mine", "theirs"]
        assert '"mine"  # by hand' in camera.config.read_text()


def test_the_web_thread_is_idle_without_clients(tmp_path, visitors_video):
    def count_wakeups():
        threads = [thread for thread in threading.enumerate() if thread.name.startswith("web")]
        reports = [Path(f"/proc/self/task/{t.native_id}/status").read_text() for t in threads]
        return [re.findall(r"ctxt_switches:\s+(\d+)", report) for report in reports]

    def is_staying_idle():
        before, frames = count_wakeups(), service.camera_input.frame_counts["analysed"]
        wait_until(lambda: service.camera_input.frame_counts["analysed"] >= frames + 10)
        return before and count_wakeups() == before

    def frame_size():
        with build_opener(ProxyHandler({})).open(f"{service.page_url}api/live") as view:
            return json.load(view).get("frame_size")

    flags = {"state": str(tmp_path), "source": str(visitors_video), "repeat": True}
    stop = threading.Event()
    with open_service(
        load_service_settings(None, flags | {"web_port": find_free_port()})
    ) as service:
        loop = threading.Thread(target=run_frame_loop, args=(service, stop))
        with web.attach_web(service):
            loop.start()
            try:
                wait_until(is_staying_idle)
                assert wait_until(lambda: service.page_url and frame_size()) == [480, 360]
                wait_until(is_staying_idle)
            finally:
                stop.set()
                loop.join()


def test_a_connection_test_that_hangs_does_not_keep_the_service_from_stopping(tmp_path):
    with socket.create_server((HOST, 0)) as silent, ExitStack() as stack:
        silent.settimeout(TIMEOUT_SECONDS)
        body = json.dumps({"source": f"rtsp://{HOST}:{silent.getsockname()[1]}/"})
        with WebCamera(tmp_path, constants=UNLIMITED_READ_TIMEOUTS) as camera:
            link = stack.enter_context(closing(HTTPConnection(HOST, camera.port)))
            link.request("POST", "/api/test/source", body, {"Content-Type": "application/json"})
            stack.enter_context(silent.accept()[0])
            assert camera.send_request("POST", "/api/test/source", {}).status == 409
        with pytest.raises(ConnectionError):  # the service exited without responding
            link.getresponse()
