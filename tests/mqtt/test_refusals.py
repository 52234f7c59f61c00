"""Brokers that accept the connection and then reject messages."""

import json
import signal
from contextlib import ExitStack

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.cli.doctor import broker as doctor
from scenewise.cli.doctor.context import CheckContext
from scenewise.config.settings import Settings
from scenewise.core.frame import Frame
from scenewise.integrations.homeassistant.bridge import attach_home_assistant
from scenewise.mqtt import client, connection, publisher
from scenewise.mqtt.images import shrink_jpeg_to_fit
from scenewise.service.control import serve_commands
from support.in_process_service import decode_jpeg, make_event_update, run_in_process
from support.servers import (
    HOST,
    TIMEOUT_SECONDS,
    Mosquitto,
    Mqtt311Proxy,
    find_free_port,
    wait_until,
)

NOISE = np.random.default_rng(0).integers(0, 256, (360, 480, 3), np.uint8)  # 100 kB as a JPEG
both_versions = pytest.mark.parametrize("is_mqtt_311", [False, True], ids=["5", "3.1.1"])


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Gives brokers and cameras, and stops them afterwards."""
    monkeypatch.setattr(client, "RETRY_SECONDS", (0.1, 0.2))
    monkeypatch.setattr(connection, "ECHO_SECONDS", 0.7)

    class Site(ExitStack):
        def start_broker(self, *lines, is_mqtt_311=False):
            broker = self.enter_context(Mosquitto(tmp_path, extra_config=lines))
            self.url = self.enter_context(Mqtt311Proxy(broker)).url if is_mqtt_311 else broker.url
            return broker

        def start_camera(self, directory_name="state", **settings_overrides):
            def prepare(service):
                self.enter_context(attach_home_assistant(service))
                self.enter_context(serve_commands(service.state_directory, service.run_command))

            settings_overrides |= {
                "source": f"rtsp://{HOST}:{find_free_port()}/",
                "broker": self.url,
            }
            return self.enter_context(
                run_in_process(tmp_path / directory_name, prepare, **settings_overrides)
            )

        def run_doctor(self, directory_name="state"):
            settings = Settings(name="door", broker=self.url, state=str(tmp_path / directory_name))
            return doctor.check_broker(CheckContext(settings))

    with Site() as site:
        yield site


def submit_alert(service, number):
    service.event_writer.submit([make_event_update("new", number)], Frame.from_rgb(0, 0, NOISE))
    service.event_writer.flush(TIMEOUT_SECONDS)


@both_versions
def test_alerts_are_delivered_once_the_access_list_allows_them(site, tmp_path, is_mqtt_311):
    (acl_file := tmp_path / "acl").write_text("topic scenewise/Door/#\ntopic homeassistant/#\n")
    broker = site.start_broker(f"acl_file {acl_file}", is_mqtt_311=is_mqtt_311)
    assert (
        site.run_doctor().status == "FAIL" and "refuses scenewise/door/" in site.run_doctor().text
    )
    inbox, service = broker.subscribe(), site.start_camera()
    for number in range(3):
        submit_alert(service, number)
    wait_until(lambda: "access list" in service.get_health()["broker_problem"])
    wait_until(lambda: service.get_health()["outbox"] == (0 if is_mqtt_311 else 3))
    assert site.run_doctor().status == "FAIL" and not inbox
    service.mqtt_client.publish_and_wait(
        "scenewise/door/ha/camera", b""
    )  # a refusal that nothing retries

    acl_file.write_text("topic scenewise/door/#\ntopic homeassistant/#\n")
    broker.process.send_signal(signal.SIGHUP)
    wait_until(lambda: len(inbox.get_events()) >= 3 and inbox.get_statuses() == ["online"])
    assert [event["id"] for event in inbox.get_events()] == [
        message.id for message in service.stored_messages
    ]
    wait_until(lambda: not service.get_health()["outbox"])
    wait_until(lambda: site.run_doctor().status == "ok")


def get_event_ids(inbox):
    return [event["id"] for event in inbox.get_events("new")]


def run_camera_with_alerts(site, state_directory, alert_count):
    """Start a service, publish `alert_count` alerts, stop it, and return their IDs."""
    source = f"rtsp://{HOST}:{find_free_port()}/"
    with run_in_process(state_directory, source=source, broker=site.url) as service:
        wait_until(lambda: service.mqtt_client.is_connected)
        for number in range(alert_count):
            submit_alert(service, number)
        wait_until(lambda: not service.get_health()["outbox"])
    return [message.id for message in service.stored_messages if message.type == "new"]


def test_alerts_denied_by_a_3_1_1_broker_survive_restarts(site, tmp_path):
    (acl_file := tmp_path / "acl").write_text("topic read #\n")
    broker = site.start_broker(f"acl_file {acl_file}", is_mqtt_311=True)
    inbox = broker.subscribe()
    expected_ids = run_camera_with_alerts(site, tmp_path / "state", 2)
    expected_ids += run_camera_with_alerts(site, tmp_path / "state", 1)
    assert not inbox.get_events()

    acl_file.write_text("topic #\n")
    broker.process.send_signal(signal.SIGHUP)
    expected_ids += run_camera_with_alerts(site, tmp_path / "state", 1)
    expected_ids += run_camera_with_alerts(site, tmp_path / "state", 1)
    wait_until(lambda: expected_ids[-1] in get_event_ids(inbox))
    assert get_event_ids(inbox) == expected_ids


def test_a_restart_repeats_no_alert_of_a_write_only_login_on_3_1_1(site, tmp_path):
    (acl_file := tmp_path / "acl").write_text("topic write #\ntopic read scenewise/door/events\n")
    inbox = site.start_broker(f"acl_file {acl_file}", is_mqtt_311=True).subscribe()
    expected_ids = run_camera_with_alerts(site, tmp_path / "state", 2)
    expected_ids += run_camera_with_alerts(site, tmp_path / "state", 1)
    wait_until(lambda: expected_ids[-1] in get_event_ids(inbox))
    assert get_event_ids(inbox) == expected_ids


def test_access_revoked_during_a_3_1_1_connection_loses_no_alert(site, tmp_path):
    (acl_file := tmp_path / "acl").write_text("topic #\n")
    broker = site.start_broker(f"acl_file {acl_file}", is_mqtt_311=True)
    inbox, service = broker.subscribe(), site.start_camera()
    wait_until(inbox.get_statuses)
    acl_file.write_text("topic read #\n")
    broker.process.send_signal(signal.SIGHUP)
    wait_until(lambda: site.run_doctor().status == "FAIL")
    submit_alert(service, 1)
    wait_until(lambda: not service.get_health()["outbox"])
    assert not inbox.get_events()

    acl_file.write_text("topic #\n")
    broker.process.send_signal(signal.SIGHUP)
    assert wait_until(lambda: get_event_ids(inbox)) == [service.stored_messages[0].id]


@both_versions
def test_a_denial_of_events_alone_is_found_and_loses_nothing(
    site, tmp_path, monkeypatch, is_mqtt_311
):
    (acl_file := tmp_path / "acl").write_text("topic deny scenewise/door/events\ntopic #\n")
    broker = site.start_broker(f"acl_file {acl_file}", is_mqtt_311=is_mqtt_311)
    inbox, service = broker.subscribe(), site.start_camera()
    for number in range(3):
        submit_alert(service, number)
    wait_until(lambda: service.get_health()["outbox"] == (0 if is_mqtt_311 else 3))
    monkeypatch.setattr(publisher, "ECHO_RETRY_SECONDS", 0.2)
    wait_until(lambda: "refuses scenewise/door/events" in site.run_doctor().text)
    acl_file.write_text("topic #\n")
    broker.process.send_signal(signal.SIGHUP)
    wait_until(lambda: len(inbox.get_events()) >= 3 and not service.get_health()["broker_problem"])
    assert get_event_ids(inbox) == [message.id for message in service.stored_messages]


def test_an_old_broker_gets_each_alert_once_from_a_camera_that_may_only_write(site, tmp_path):
    (acl_file := tmp_path / "acl").write_text("topic write #\ntopic read scenewise/door/events\n")
    inbox, service = (
        site.start_broker(f"acl_file {acl_file}", is_mqtt_311=True).subscribe(),
        site.start_camera(),
    )
    for number in range(3):
        submit_alert(service, number)
        wait_until(lambda: not service.get_health()["outbox"])
        service.mqtt_client.connection.abort()
    wait_until(lambda: len(inbox.get_events()) >= 3)
    assert [event["id"] for event in inbox.get_events()] == [
        message.id for message in service.stored_messages
    ]


@pytest.mark.parametrize(
    ("setting", "is_mqtt_311"),
    [("max_packet_size", False), ("max_packet_size", True), ("message_size_limit", False)],
)
def test_no_oversized_image_or_discovery_message_loses_an_alert(site, setting, is_mqtt_311):
    inbox = site.start_broker(f"{setting} 20000", is_mqtt_311=is_mqtt_311).subscribe("#")
    zones = [{"name": f"zone {n}", "points": [[0, 0], [1, 0], [1, 1]]} for n in range(12)]
    service = site.start_camera(zones=zones)
    wait_until(lambda: inbox.get_payloads("scenewise-door/config"))
    for number in range(3):
        submit_alert(service, number)

    def get_received_ids():
        return {json.loads(payload)["id"] for payload in inbox.get_payloads("ha/alert/camera")}

    wait_until(lambda: get_received_ids() == {message.id for message in service.stored_messages})
    assert decode_jpeg(wait_until(lambda: inbox.get_payloads("picture")[-1])).shape[0] > 100
    parts = json.loads(inbox.get_payloads("scenewise-door/config")[-1])["components"]
    assert sum(part["platform"] == "event" for part in parts.values()) == 13
    wait_until(lambda: "Home Assistant lacks" in service.get_health()["broker_problem"])
    if (setting, is_mqtt_311) == ("max_packet_size", False):  # the one that states its limit
        assert inbox.get_statuses() == ["online"] and len(inbox.get_payloads("ha/picture")) == 3


@given(st.integers(-10, 150_000))
def test_an_image_fits_any_size_limit(max_bytes):
    jpeg = shrink_jpeg_to_fit(cv2.imencode(".jpg", NOISE[:150, :200])[1].tobytes(), max_bytes)
    assert len(jpeg) <= max(max_bytes, 0)
    assert max_bytes < 6000 or decode_jpeg(jpeg).shape[0] >= 64


def test_the_brokers_receive_maximum_is_respected(site):
    inbox, service = site.start_broker("max_inflight_messages 2").subscribe(), site.start_camera()
    submit_alert(service, 1)
    wait_until(inbox.get_events)
    assert service.mqtt_client.connection.client.max_inflight_messages == 2


@both_versions
def test_a_duplicate_camera_name_is_reported(site, is_mqtt_311, caplog):
    inbox = site.start_broker(is_mqtt_311=is_mqtt_311).subscribe()
    first = site.start_camera("first")
    wait_until(inbox.get_statuses)
    assert site.run_doctor("second")[:2] == ("warn", "another camera named 'door' is online there")
    for service in (first, site.start_camera("second")):
        wait_until(lambda s=service: "also named 'door'" in s.get_health()["broker_problem"])
    assert site.run_doctor("first").status == "FAIL"
    wait_until(lambda: "also named 'door'" in caplog.text)
