"""Notifications from a service to a real ntfy server."""

import io
import json
import logging
import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from msgspec.structs import replace

from scenewise.analysis.events.scene_event import SceneEvent
from scenewise.config.paths import load_service_settings
from scenewise.config.settings import Settings, apply_changes
from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.core.frame import Frame
from scenewise.integrations.notifications import attach_notifications, notifier
from scenewise.integrations.notifications.selection import EventSelector
from scenewise.mqtt.message import EventMessage, LineCrossing, SceneMessage
from scenewise.recording.images import encode_jpeg
from scenewise.service.factory import open_service
from support.in_process_service import decode_jpeg, run_in_process
from support.ntfy import TOPIC, NtfyServer, requires_ntfy
from support.servers import HOST, wait_until

JPEG = encode_jpeg(np.full((90, 120, 3), 200, np.uint8), 80)
FIELDS = ("1-a", 0, "door", "person", 0.9, (0, 0, 9, 9), (120, 90), 1, 0.0, "person")
VISITOR = EventMessage("new", *FIELDS)


@pytest.fixture(autouse=True)
def shorten_retries(monkeypatch):
    monkeypatch.setattr(notifier, "RETRY_SECONDS", (0.05, 0.1))
    monkeypatch.setattr(notifier, "SHUTDOWN_TIMEOUT_SECONDS", 60)


@pytest.fixture
def root_log(caplog):
    """What reaches the root logger. `caplog` also captures loggers that do not propagate."""
    caplog.set_level(logging.DEBUG)
    logging.root.addHandler(handler := logging.StreamHandler(stream := io.StringIO()))
    yield stream
    logging.root.removeHandler(handler)


@contextmanager
def open_camera(directory, **values):
    values = {"name": "Tür <b>", "state": str(directory / "state"), **values}
    with (
        open_service(load_service_settings(None, values)) as service,
        attach_notifications(service),
    ):
        service.page_url = "https://door.local:8080/"
        yield service


def store_visitor(service, event_id, has_file=True):
    name = service.store.media.make_name(0, f"{event_id}.jpg") if has_file else None
    assert not name or service.store.media.write(name, JPEG)
    service.event_writer.stored_callbacks(replace(VISITOR, id=event_id, picture=name), JPEG)


def wait_for_messages(server, count):
    return wait_until(lambda: len(messages := server.get_messages()) >= count and messages)


@requires_ntfy
@pytest.mark.parametrize("has_file", [True, False])
def test_a_notification_has_the_image_and_a_link(tmp_path, has_file):
    with NtfyServer(tmp_path) as server, open_camera(tmp_path, notify=server.address) as service:
        store_visitor(service, "1-a", has_file)
        [message] = wait_for_messages(server, 1)
        assert server.download(message["attachment"]["url"]) == JPEG
    assert message["title"] == "Tür <b>" and "icon" not in message
    assert message["click"] == "https://door.local:8080/#events/1-a"
    assert re.fullmatch(rf"Person, \d\d:\d\d\.\n{message['click']}", message["message"])


@requires_ntfy
def test_the_queue_survives_an_outage_and_a_restart_and_leaks_no_address(tmp_path, root_log):
    server = NtfyServer(tmp_path)
    with open_camera(tmp_path, notify=server.address) as service:
        for index in range(8):
            store_visitor(service, f"1-{index}")
        wait_until(lambda: service.notify_problem and service.notify_queue_length == 5)
        health = service.get_health()
    assert health["notify_problem"] == "ntfy://… cannot be reached"
    stored = (tmp_path / "state" / notifier.BACKLOG_FILE_NAME).read_text()
    mask = {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}
    with (
        open_camera(tmp_path, notify=server.address, masks=[mask]) as service,
        server,
    ):
        wait_for_messages(server, 5)
        service.run_command("configure", "test", changes={"notify_cooldown_minutes": 0})
        messages = wait_for_messages(server, 6)
        wait_until(lambda: not (service.notify_problem or service.notify_queue_length))
        assert decode_jpeg(server.download(messages[0]["attachment"]["url"])).max() < 150
    assert [message["click"][-1] for message in messages] == list("012347")
    assert "2 earlier were held back." in messages[-1]["message"]
    assert "cannot be reached" in root_log.getvalue()
    assert TOPIC not in root_log.getvalue() + stored + json.dumps(health)


@requires_ntfy
def test_unresponsive_and_invalid_addresses_delay_no_other(tmp_path):
    with socket.create_server((HOST, 0)) as unresponsive, NtfyServer(tmp_path) as server:
        slow_address = f"json://{HOST}:{unresponsive.getsockname()[1]}/?rto=600"
        addresses = [slow_address, "unknown://secret", server.address]
        with open_camera(tmp_path, notify=addresses) as service:
            store_visitor(service, "1-a")
            store_visitor(service, "1-b")
            wait_for_messages(server, 2)
            wait_until(lambda: service.notify_queue_length == 4 and service.notify_problem)
            assert service.notify_problem == "unknown://… is not a valid Apprise address"
            service.run_command("configure", "test", changes={"notify": None}, persist=False)
            wait_until(lambda: not (service.notify_problem or service.notify_queue_length))


@requires_ntfy
def test_a_server_that_rejects_images_gets_the_text(tmp_path):
    with (
        NtfyServer(tmp_path, accepts_attachments=False) as server,
        open_camera(tmp_path, notify=server.address) as service,
    ):
        store_visitor(service, "1-a")
        assert wait_for_messages(server, 1)[0]["message"].startswith("Person")


@requires_ntfy
def test_an_erased_image_is_not_sent(tmp_path):
    server = NtfyServer(tmp_path)
    with open_camera(tmp_path, notify=server.address) as service:
        store_visitor(service, "1-a")
        store_visitor(service, "1-b", has_file=False)
        service.run_command("forget", "test")
        with server:
            assert not [m for m in wait_for_messages(server, 2) if "attachment" in m]


@requires_ntfy
@pytest.mark.parametrize(
    ("kind", "label", "text"),
    [("parcel", "left", "A parcel was left at porch"), ("region", "open", "Gate is open")],
)
def test_a_scene_event_is_notified_with_its_image(tmp_path, kind, label, text):
    frame = Frame.from_rgb(3, 0.0, np.full((120, 160, 3), 200, np.uint8))
    fields = (Box(90, 20, 120, 50), frame)
    with (
        NtfyServer(tmp_path) as server,
        run_in_process(tmp_path / "state", notify=server.address) as service,
        attach_notifications(service),
    ):
        for event in (
            SceneEvent(kind, "porch", label, "Not notified", *fields, notify=False),
            SceneEvent(kind, "porch", label, text, *fields, notify=True),
        ):
            service.event_writer.submit_scene_event(event)
        [message] = wait_for_messages(server, 1)
        assert text in message["message"]
        assert abs(decode_jpeg(server.download(message["attachment"]["url"]))[100].mean() - 200) < 3


def test_an_unknown_zone_is_reported(tmp_path):
    with open_camera(tmp_path, notify=f"json://{HOST}:9", notify_zones="Porch") as service:
        expected = "notify_zones: there is no zone or line 'Porch'"
        wait_until(lambda: service.notify_problem == expected)


ENTRY = replace(VISITOR, type="update", entered=("Porch",))
CROSSING = replace(VISITOR, type="update", crossed=(LineCrossing("gate", "in"),))
CHANGE = SceneMessage("change", *FIELDS, text="A parcel was left.", notify=True)


@pytest.mark.parametrize(
    ("values", "messages", "expected"),
    [
        ({}, [VISITOR, ENTRY, CROSSING, replace(VISITOR, type="end")], ["Person"]),
        ({}, [replace(VISITOR, armed=False), replace(CHANGE, armed=False)], []),
        ({"notify_zones": "porch, gate"}, [VISITOR, ENTRY, CROSSING], ["Person in Porch"]),
        ({"notify_zones": ["Gate"]}, [VISITOR, ENTRY, CROSSING], ["Person crossed gate"]),
        ({"notify_labels": "vehicle"}, [VISITOR], []),
        ({"notify_labels": "Person"}, [replace(VISITOR, label="postman")], ["Postman"]),
        ({"notify_zones": "gate"}, [replace(CHANGE, notify=False), CHANGE], [CHANGE.text]),
    ],
)
def test_selection_obeys_arming_zones_and_labels(tmp_path, values, messages, expected):
    settings, selector = apply_changes(Settings(), values, tmp_path), EventSelector()
    assert [text for m in messages if (text := selector.select_text(m, settings))] == expected


def test_addresses_are_split_and_errors_do_not_quote_them(tmp_path):
    settings = apply_changes(
        Settings(), {"notify": " a://x?tags=1,2, b://y\na://x?tags=1,2"}, tmp_path
    )
    assert settings.notify == ("a://x?tags=1,2", "b://y")
    with pytest.raises(InputError, match=r"^notify: address 2 must look like ntfy://TOPIC$"):
        apply_changes(Settings(), {"notify": ["a://x", "secret"]}, tmp_path)


def test_apprise_is_not_imported_unless_notify_is_set(tmp_path):
    script = f"""
import sys
from scenewise.cli import run
from scenewise.config.paths import load_service_settings
with run.open_service(load_service_settings(None, dict(state={str(tmp_path)!r}))) as service:
    with run.notifications.attach_notifications(service):
        assert "apprise" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
