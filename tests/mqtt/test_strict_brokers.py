"""Brokers that disconnect on a denied topic, refuse subscriptions or limit the publish rate."""

from contextlib import ExitStack, contextmanager

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from scenewise.integrations.homeassistant.bridge import attach_home_assistant
from scenewise.mqtt import client, connection
from scenewise.mqtt.broker import BrokerAddress
from support import ROOT
from support.docs import read_code_blocks
from support.in_process_service import make_event_update, run_in_process
from support.servers import HOST, Mosquitto, find_free_port, wait_until
from support.strict_broker import StrictBroker

both_versions = pytest.mark.parametrize("is_mqtt_311", [False, True], ids=["5", "3.1.1"])


@pytest.fixture(autouse=True)
def shorten_retries(monkeypatch):
    monkeypatch.setattr(client, "RETRY_SECONDS", (0.1, 0.2))
    monkeypatch.setattr(client, "RECHECK_SECONDS", 0.5)


@contextmanager
def run_camera(directory, broker_url):
    with ExitStack() as stack:
        yield stack.enter_context(
            run_in_process(
                directory / "state",
                lambda service: stack.enter_context(attach_home_assistant(service)),
                source=f"rtsp://{HOST}:{find_free_port()}/",
                broker=broker_url,
                mqtt_commands=True,
            )
        )


def wait_for_problem(service, text):
    wait_until(lambda: text in service.get_health()["broker_problem"], 40)


@both_versions
def test_a_denied_discovery_topic_is_named_and_alerts_continue(tmp_path, is_mqtt_311, caplog):
    with Mosquitto(tmp_path) as broker, StrictBroker(broker, is_mqtt_311) as proxy:
        inbox, proxy.denied_publish = broker.subscribe("#"), b"homeassistant/"
        with run_camera(tmp_path, proxy.url) as service:
            wait_for_problem(service, "homeassistant/device/scenewise-door/config (it disconnects)")
            stable_connection = wait_until(lambda: service.mqtt_client.connection)
            service.event_writer.submit([make_event_update("new")])
            wait_until(inbox.get_events)
            proxy.denied_publish = b"\xff"
            wait_until(lambda: inbox.get_payloads("scenewise-door/config"))
            wait_until(lambda: not service.get_health()["broker_problem"])
            assert service.mqtt_client.connection is stable_connection
    assert "also named" not in caplog.text


@both_versions
def test_a_denied_topic_of_the_camera_is_not_blamed_on_a_duplicate_name(tmp_path, is_mqtt_311):
    with Mosquitto(tmp_path) as broker, StrictBroker(broker, is_mqtt_311) as proxy:
        proxy.denied_publish = b"scenewise/"
        with run_camera(tmp_path, proxy.url) as service:
            wait_for_problem(service, "(it disconnects)")
            assert "refuses scenewise/door/" in service.get_health()["broker_problem"]


@both_versions
def test_a_refused_subscription_is_reported_and_retried(tmp_path, is_mqtt_311):
    with Mosquitto(tmp_path) as broker, StrictBroker(broker, is_mqtt_311) as proxy:
        proxy.denied_subscription = b"scenewise/door/command"
        with run_camera(tmp_path, proxy.url) as service:
            wait_for_problem(service, "refuses a subscription to scenewise/door/command")
            proxy.denied_subscription = b"\xff"
            command = "scenewise/door/command", '{"command": "armed", "on": false}'
            wait_until(
                lambda: (
                    service.mqtt_client.publish_and_wait(*command) and not service.settings.armed
                )
            )
            wait_until(lambda: not service.get_health()["broker_problem"])


def test_a_backlog_is_throttled_after_a_quota_rejection(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "THROTTLED_PUBLISH_RATE", 10)
    with Mosquitto(tmp_path) as broker, StrictBroker(broker) as proxy:
        inbox, proxy.rejects_next_event = broker.subscribe(), True
        with run_camera(tmp_path, proxy.url) as service:
            service.event_writer.submit([make_event_update("new", 0)])
            wait_until(inbox.get_events)
            proxy.event_times.clear()
            service.event_writer.submit([make_event_update("new", n) for n in range(1, 32)])
            wait_until(lambda: len(inbox.get_events("new")) == 32)
    assert proxy.event_times[30] - proxy.event_times[0] > 1  # a lower bound: 3 s are nominal


def test_aws_iot_is_throttled_from_the_start():
    paho_client = Client(CallbackAPIVersion.VERSION2)  # never connected
    address = BrokerAddress("example-ats.iot.eu-west-1.amazonaws.com", 8883)
    assert connection.Connection(paho_client, address).is_throttled
    assert not connection.Connection(paho_client, BrokerAddress(HOST, 1883)).is_throttled


def test_the_documented_access_list_suffices(tmp_path):
    [rules] = read_code_blocks(ROOT / "docs" / "mqtt.md", "text")
    observer_rule = "topic read homeassistant/device/#\n"
    (tmp_path / "acl").write_text(rules.replace("user door\n", "") + observer_rule)
    with Mosquitto(tmp_path, extra_config=[f"acl_file {tmp_path}/acl"]) as broker:
        inbox = broker.subscribe("#")
        with run_camera(tmp_path, broker.url) as service:
            wait_until(lambda: inbox.get_payloads("scenewise-door/config") and inbox.get_statuses())
            assert not service.get_health()["broker_problem"]
