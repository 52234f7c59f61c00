"""Alerts that arrive, against a real Mosquitto: field faults 12 to 16."""

import gc
import json
import os
import signal
import subprocess
import time

import pytest

from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.frame import Frame
from scenewise.mqtt import client as client_module
from scenewise.mqtt import publisher
from scenewise.mqtt.check import check_broker
from scenewise.mqtt.client import MqttClient
from support.commands import run_service
from support.in_process_service import (
    check_contract,
    decode_jpeg,
    get_stored_messages,
    make_event_update,
    read_clip_frames,
    run_in_process,
)
from support.servers import (
    HOST,
    TIMEOUT_SECONDS,
    Mosquitto,
    RtspCamera,
    find_free_port,
    wait_until,
    write_h264_frames,
)
from support.synthetic_video import draw_crossing_walker, make_background, render_images

PASSWORD = "p@ss:/#%!word"


def get_logged_events(service, event_type):
    return [
        e for e in (json.loads(s) for s in service.log if s[0] == "{") if e["type"] == event_type
    ]


def submit_updates(service, *updates):
    service.event_writer.submit(list(updates), Frame.from_rgb(0, 0, make_background()))
    service.event_writer.flush(TIMEOUT_SECONDS)


@pytest.fixture
def idle(tmp_path):
    """A source that never gives a frame, for tests that submit their own event updates."""
    return {"state": tmp_path / "state", "source": f"rtsp://{HOST}:{find_free_port()}/"}


def test_three_alerts_outlast_a_dead_broker_and_a_kill(broker, tmp_path):
    def draw_three_walkers(image, seconds):
        for index, foot in enumerate((170, 260, 350)):
            draw_crossing_walker(image, seconds, 1 + 1.5 * index, index, foot_y=foot)

    inbox, frames = (
        broker.subscribe(),
        write_h264_frames(tmp_path / "h264", render_images(draw_three_walkers, 12, 10)),
    )
    broker.stop()
    with RtspCamera(frames) as camera:
        flags = "--source", camera.url, "--broker", broker.url, "--state", tmp_path / "state"
        with run_service(*flags) as service:
            wait_until(lambda: len(get_logged_events(service, "new")) == 3)
            clip = tmp_path / "state" / get_logged_events(service, "new")[0]["clip"]
            wait_until(lambda: clip.read_bytes().count(b"moof") > 5)  # fragments of up to a second
    logged_alerts, killed_at = get_logged_events(service, "new"), time.time()
    time.sleep(publisher.LATE_SECONDS)
    broker.start()
    with run_service(*flags):
        wait_until(lambda: len(inbox.get_events("end")) == 3)
    assert inbox.get_events("new") == [{**alert, "late": True} for alert in logged_alerts]
    for events in check_contract(inbox):
        assert events[-1]["type"] == "end" and events[-1]["late"]
        assert events[0]["time"] <= events[-1]["time"] < killed_at
    assert len(read_clip_frames(clip)) > 30


@pytest.mark.parametrize("delay", [0, pytest.param(60, marks=pytest.mark.slow)])
def test_alerts_wait_for_a_broker_that_starts_late(delay, broker, walk_frames, tmp_path):
    inbox = broker.subscribe()
    broker.stop()
    with (
        RtspCamera(walk_frames) as camera,
        run_in_process(tmp_path / "state", source=camera.url, broker=broker.url) as service,
    ):
        time.sleep(delay)
        alerts = wait_until(lambda: get_stored_messages(service, "new"))
        assert service.get_health()["outbox"] >= len(alerts) > delay // 12
        broker.start()
        wait_until(
            lambda: (
                len(inbox.get_events("new")) >= len(alerts) and not service.get_health()["outbox"]
            )
        )
    arrived = [(events[0]["id"], events[0]["time"]) for events in check_contract(inbox)]
    assert arrived[: len(alerts)] == [(alert.id, alert.time) for alert in alerts]


def test_the_image_precedes_its_alert_and_is_republished_after_a_broker_reset(
    broker, idle, tmp_path
):
    inbox, opened = broker.subscribe(), []

    def prepare(service):
        service.on_stored(
            lambda m, _: opened.append(
                decode_jpeg((service.state_directory / m.picture).read_bytes())
            )
        )

    with run_in_process(**idle, prepare=prepare, broker=broker.url) as service:
        wait_until(lambda: inbox.get_statuses() and inbox.get_camera_state() == "offline")
        submit_updates(service, make_event_update("new"))
        [alert] = wait_until(inbox.get_events)
        before = inbox[: [m.topic for m in inbox].index("scenewise/door/events")]
        jpeg = [m.payload for m in before if m.topic == "scenewise/door/picture"][-1]
        assert jpeg == (service.state_directory / alert["picture"]).read_bytes()
        assert opened[0].shape == (360, 480, 3) and not alert["late"]

        broker.kill()
        (tmp_path / "mosquitto.db").unlink(missing_ok=True)
        broker.start()
        new_inbox = broker.subscribe()
        wait_until(
            lambda: (
                new_inbox.get_statuses()
                and new_inbox.get_payloads("health")
                and new_inbox.get_payloads("picture")
            )
        )
        assert new_inbox.get_statuses() == ["online"] and new_inbox.get_camera_state() == "offline"
        assert new_inbox.get_payloads("picture") == [jpeg]
        check_contract(new_inbox)


def test_a_message_stays_until_it_is_acknowledged(broker, idle):
    inbox = broker.subscribe()
    broker.stop()  # which saves the subscriber's session
    broker.start()
    with run_in_process(**idle, broker=broker.url) as service:
        wait_until(lambda: service.mqtt_client.is_connected)
        broker.process.send_signal(signal.SIGSTOP)  # its socket still takes what is written
        submit_updates(service, make_event_update("new"), make_event_update("end"))
        time.sleep(0.3)
        assert service.get_health()["outbox"] == 2
        broker.kill()
        broker.start()
        wait_until(lambda: inbox.get_events("end") and not service.get_health()["outbox"])
    assert [[event["type"] for event in events] for events in check_contract(inbox)] == [
        ["new", "end"]
    ]


def test_a_long_backlog_keeps_its_order_and_loses_only_plain_updates(broker, idle):
    inbox = broker.subscribe()
    broker.stop()
    with run_in_process(**idle, broker=broker.url, media_days=0) as service:
        for number in range(150):
            entry = make_event_update("update", number, entered=("gate",))
            submit_updates(
                service,
                *(make_event_update(event_type, number) for event_type in ("new", "update")),
                entry,
            )
            submit_updates(service, make_event_update("end", number))
        broker.start()
        wait_until(lambda: len(inbox.get_events("end")) == 150)
    events = check_contract(inbox)
    assert [messages[0]["id"] for messages in events] == [
        m.id for m in get_stored_messages(service, "new")
    ]
    assert [len(messages) for messages in (events[0], events[-1])] == [4, 3]
    assert all(messages[-2]["entered"] == ["gate"] for messages in events)


def test_queued_alerts_go_to_a_newly_configured_broker(broker, idle):
    inbox = broker.subscribe()
    with run_in_process(**idle, broker=f"mqtt://{HOST}:{find_free_port()}") as service:
        submit_updates(service, make_event_update("new"))
        service.run_command("configure", "test", changes={"broker": broker.url})
        wait_until(inbox.get_events)
        service.run_command("configure", "test", changes={"broker": None})
        wait_until(lambda: inbox.get_statuses() == ["online", "offline"])


def test_reconnecting_to_the_broker_leaks_no_resources(broker, monkeypatch):
    monkeypatch.setattr(client_module, "RETRY_SECONDS", (0.001, 0.001))
    client, connections, counts = MqttClient(Settings(broker=broker.url)), [None], []
    client.start()
    for _ in range(50):
        connections[0] = wait_until(
            lambda: client.connection is not connections[0] and client.connection
        )
        gc.collect()
        counts.append(len(os.listdir("/proc/self/fd")) + len(os.listdir("/proc/self/task")))  # noqa: PTH208
        connections[0].abort()
    client.close()
    assert min(counts[-10:]) <= max(counts[:10])


def create_certificate(directory, name, issuer=None):
    key, certificate = directory / f"{name}.key", directory / f"{name}.crt"
    command = (
        f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
    )
    extra = ["-keyout", key, "-out", certificate, "-addext", f"subjectAltName=IP:{HOST}"]
    extra += ["-CA", issuer[0], "-CAkey", issuer[1]] if issuer else []
    subprocess.run([*command.split(), *extra], check=True, capture_output=True)
    return str(certificate), str(key)


def test_tls_with_a_private_ca_a_client_certificate_and_a_password_file(idle, tmp_path, caplog):
    authority, port = create_certificate(tmp_path, "ca"), find_free_port()
    server, client = (
        create_certificate(tmp_path, name, authority) for name in ("server", "client")
    )
    extra = [f"listener {port} {HOST}", f"cafile {authority[0]}", "require_certificate true"]
    extra += [f"certfile {server[0]}", f"keyfile {server[1]}"]
    (tmp_path / "secret").write_text(f"{PASSWORD}\n")
    valid_settings = {
        "broker": f"mqtts://{HOST}:{port}",
        "broker_user": "cam",
        "broker_password_file": str(tmp_path / "secret"),
        "broker_ca": authority[0],
        "broker_certificate": client[0],
        "broker_key": client[1],
    }
    caplog.set_level("DEBUG", "scenewise")
    with Mosquitto(tmp_path, ("cam", PASSWORD), extra) as broker:
        inbox = broker.subscribe()
        with run_in_process(**idle, **valid_settings) as service:
            submit_updates(service, make_event_update("new"))
            wait_until(inbox.get_events)
        assert "p@ss" not in caplog.text + repr(service.settings)
        for override, cause in [
            ({"broker_ca": None}, "not trusted"),
            ({"broker": f"mqtts://localhost:{port}"}, "not trusted"),
            ({"broker_certificate": None, "broker_key": None}, "broker_certificate"),
            ({"broker_key": server[1]}, "matching key"),
            ({"broker_password": "wrong"}, "refused the connection"),
            ({"broker": f"mqtt://{HOST}:{port}"}, "mqtts://"),
        ]:
            with pytest.raises(InputError, match=cause):
                check_broker(Settings(**{**valid_settings, **override}))
