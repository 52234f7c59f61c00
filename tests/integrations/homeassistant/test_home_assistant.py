"""Tests the messages to Home Assistant and the commands from it, on Mosquitto."""

import io
import json
import re

import av
import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.subscribe import simple

from scenewise.config.areas import Zone
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.integrations.homeassistant.alerts import SLOT_COUNT, AlertSender
from scenewise.integrations.homeassistant.discovery import DiscoveryPublisher
from scenewise.integrations.homeassistant.entities import build_components
from scenewise.integrations.homeassistant.ids import get_discovery_topic, make_entity_key
from scenewise.integrations.homeassistant.state import STATE_FILE_NAME, HomeAssistantState
from scenewise.mqtt.message import EventMessage
from support import ROOT
from support.door_camera import PORCH, DoorCamera, FakeMqttClient, publish
from support.servers import HOST, wait_until
from support.synthetic_video import draw_one_walker, render_images, write_video

DOCS = ROOT / "docs"
SCHEMA = json.loads((DOCS / "home-assistant.schema.json").read_text())
LABELS = ["person", "vehicle"]
TOPIC = "homeassistant/device/scenewise-door/config"
CONTROLS = {"alerts": True, "learning": True, "armed": True, "snooze": False}
CONTROLS |= {"schedule": "", "arming": "armed"}


def validate_payload(subtopic, payload):
    name = "ha_alert" if subtopic.startswith("ha/alert") else subtopic.replace("/", "_")
    message = json.loads(payload)
    jsonschema.Draft202012Validator({**SCHEMA, "$ref": f"#/$defs/{name}"}).validate(message)
    return message


def get_validated_payloads(inbox, subtopic):
    return [
        validate_payload(subtopic, m.payload)
        for m in inbox
        if m.topic == f"scenewise/door/{subtopic}"
    ]


def make_zone_settings(*names, **more):
    zones = tuple(Zone(name=name, points=((0, 0), (1, 0), (1, 1))) for name in names)
    return Settings(**{"name": "door", "zones": zones, **more})


def test_a_walker_reaches_the_counts_and_each_alert_after_its_picture(tmp_path, broker):
    inbox, walk = (
        broker.subscribe(),
        write_video(tmp_path / "walk.mp4", render_images(draw_one_walker, 8)),
    )
    with DoorCamera(tmp_path, broker) as door:
        wait_until(inbox.get_statuses)
        door.play_video(walk)
        wait_until(
            lambda: (
                get_validated_payloads(inbox, "ha/alert/line-gate")
                and not get_validated_payloads(inbox, "counts")[-1]["labels"]
            )
        )
    topics = [message.topic.removeprefix("scenewise/door/") for message in inbox]
    assert topics.index("counts") < topics.index("status")
    counts = get_validated_payloads(inbox, "counts")
    assert {"porch": {"person": 1}} in [count["zones"] for count in counts]
    assert counts[-1]["zones"] == {"porch": {}}
    assert counts[-1]["lines"] == {"gate": {"in": 1, "out": 0}}
    assert {
        attributes["id"] for attributes in get_validated_payloads(inbox, "ha/picture/about")
    } == {inbox.get_events()[0]["id"]}
    messages = [topic for topic in topics if topic.startswith(("ha/picture", "ha/alert"))]
    assert messages[:3] == ["ha/picture/about", "ha/picture", "ha/alert/camera"]
    for key in ("camera", "zone-porch", "line-gate"):
        (alert,) = get_validated_payloads(inbox, f"ha/alert/{key}")
        assert (alert["event_type"], alert["id"]) == ("person", inbox.get_events()[0]["id"])
        assert alert["slot"] is not None


def test_state_is_republished_after_the_broker_or_home_assistant_restarts(tmp_path, broker):
    def read_retained(topic):
        return json.loads(simple(topic, hostname=HOST, port=broker.port).payload)

    with DoorCamera(tmp_path, broker):
        first = read_retained(TOPIC)
        broker.stop()
        (tmp_path / "mosquitto.db").unlink()
        broker.start()
        assert read_retained(TOPIC) == first
        for topic in (TOPIC, "scenewise/door/controls"):
            publish(broker, topic, "", retain=True)
        publish(broker, "homeassistant/status", "online")
        assert read_retained(TOPIC) == first
        assert read_retained("scenewise/door/controls") == CONTROLS


def test_commands_are_executed_or_rejected_and_always_logged(tmp_path, broker):
    def send_command(command):
        count = len(get_validated_payloads(inbox, "command/result"))
        publish(broker, "scenewise/door/command", command)
        return wait_until(lambda: get_validated_payloads(inbox, "command/result")[count:])[0]

    inbox = broker.subscribe()
    publish(broker, "scenewise/door/command", {"command": "alerts", "on": False}, retain=True)
    with DoorCamera(tmp_path, broker) as door:
        wait_until(lambda: "ignored a retained command" in door.log)
        done = send_command({"command": "learning", "on": False, "request": "7"})
        assert done == {
            "command": "learning",
            "request": "7",
            "ok": True,
            "error": None,
            "effect": None,
        }
        wait_until(
            lambda: (
                get_validated_payloads(inbox, "controls")[-1:] == [CONTROLS | {"learning": False}]
            )
        )
        assert "frozen = true" in door.config.read_text()
        assert "command from MQTT: configure frozen" in door.log

        refusals = [
            ({"command": "configure", "changes": {"masks": []}}, "commands are alerts, learning"),
            ({"command": "alerts", "on": "OFF"}, "Expected bool"),
            ({"command": "alerts", "on": False, "source": "x"}, "unknown field source"),
            ("OFF", "JSON"),
            (b'{"command": "\xff"}', ""),
            ('{"x":' + "[" * 4000, ""),
            ("x" * 100_000, "at most 4096 bytes"),
        ]
        for command, cause in refusals:
            assert cause in send_command(command)["error"]
        door.configure(mqtt_commands=False)
        assert send_command({"command": "alerts", "on": False})["error"] == "mqtt_commands is off"
        door.configure(mqtt_commands=None)  # and this broker asks for no login
        assert (
            "set mqtt_commands = true" in send_command({"command": "alerts", "on": False})["error"]
        )
        assert door.send_command("health")["alerts"] is True
        assert door.log.count("refused") == len(refusals) + 2 and "Traceback" not in door.log


@pytest.mark.parametrize(
    ("settings", "has_switches"),
    [
        ({"broker": "mqtt://hub"}, False),
        ({"broker": "mqtt://door@hub"}, False),
        ({"broker": "mqtt://hub", "mqtt_commands": True}, True),
        ({"broker": "mqtt://door:secret@hub"}, True),
        ({"broker": "mqtt://hub", "broker_user": "door", "broker_password_file": "f"}, True),
        ({"broker": "mqtts://hub", "broker_certificate": "door.crt"}, True),
        ({"broker": "mqtt://door:secret@hub", "mqtt_commands": False}, False),
    ],
)
def test_commands_require_a_login_or_the_mqtt_commands_setting(settings, has_switches):
    parts = build_components(Settings(**settings), LABELS)
    assert ("switch-alerts" in parts) == has_switches and "command" in parts


def test_ids_never_change():
    assert get_discovery_topic("door") == TOPIC
    assert [make_entity_key(name) for name in ("Front door", "玄関")] == [
        "frontdoor_91b2dbada3ab",
        "_4599e5ce5393",
    ]
    assert "zone-porch-label-person-occupancy" in build_components(
        make_zone_settings("Porch"), LABELS
    )


@given(st.lists(st.text("aA-_ 1éß玄关", min_size=1, max_size=4), unique=True) | st.lists(st.text()))
def test_distinct_names_have_distinct_ids(names):
    keys = {make_entity_key(name) for name in names}
    assert len(keys) == len(set(names))
    assert all(re.fullmatch(r"[a-z0-9_]+", key) for key in keys)


def test_a_zone_has_sensors_for_the_labels_that_it_can_report():
    beds = Zone(name="beds", points=PORCH["points"], labels=("animal",))
    post = Zone(name="slot", points=PORCH["points"], labels=("POSTMAN",))
    parts = build_components(Settings(zones=(beds, post)), ["person", "postman"])
    assert {part["name"] for key, part in parts.items() if key.endswith("count")} == {
        *("Count", "Person count", "Postman count", "Animal count"),
        *("Beds count", "Beds animal count", "Beds postman count"),
        *("Slot count", "Slot postman count", "Slot parked count"),
    }


def publish_discovery(directory, settings, **how):
    publisher = DiscoveryPublisher(link := FakeMqttClient(), HomeAssistantState(directory))
    publisher.publish(settings, LABELS, **how)
    publisher.publish(settings, LABELS)  # unchanged, so nothing is published
    return [(topic, body and json.loads(body)["components"]) for topic, body in link.sent]


def test_an_offline_zone_removal_is_republished_until_confirmed(tmp_path):
    def publish_porch_states(settings, **how):
        parts = [
            parts.get("zone-porch-alert")
            for _, parts in publish_discovery(tmp_path, settings, **how)
        ]
        return [part and ("shown" if "unique_id" in part else "removed") for part in parts]

    assert publish_porch_states(make_zone_settings("porch")) == ["shown"]
    assert publish_porch_states(make_zone_settings()) == ["shown", "removed"]
    assert publish_porch_states(make_zone_settings()) == ["removed"]
    assert publish_porch_states(make_zone_settings(), is_after_birth=True) == ["shown", "removed"]
    assert publish_porch_states(make_zone_settings()) == [None]


def test_the_device_is_removed_when_discovery_moves_or_ends_but_not_by_a_copy(tmp_path):
    publish_discovery(tmp_path, make_zone_settings())
    moved = publish_discovery(tmp_path, make_zone_settings(discovery_prefix="ha"))
    assert moved[0] == (TOPIC, b"") and moved[1][0] == get_discovery_topic("door", "ha")
    assert len(publish_discovery(tmp_path, make_zone_settings(name="copy"))) == 1
    off = make_zone_settings(name="copy", home_assistant=False)
    assert publish_discovery(tmp_path, off) == [(get_discovery_topic("copy"), b"")]
    assert publish_discovery(tmp_path, off) == []


def test_state_format_1_loads_and_a_newer_one_is_rejected(tmp_path):
    (tmp_path / STATE_FILE_NAME).write_text(
        f'{{"format":1,"device":"scenewise-door","topic":"{TOPIC}","next_slot":40,'
        '"announced":{"old":"sensor"},"removed":{"older":"event"}}'
    )
    parts = publish_discovery(tmp_path, make_zone_settings())[-1][1]
    assert (parts["old"], parts["older"]) == ({"platform": "sensor"}, {"platform": "event"})
    (tmp_path / STATE_FILE_NAME).write_bytes(b'{"format":1,"dev\xff')
    assert len(publish_discovery(tmp_path, make_zone_settings())) == 1
    (tmp_path / STATE_FILE_NAME).write_text('{"format":2}')
    with pytest.raises(InputError, match="newer"):
        HomeAssistantState(tmp_path)


class Timeline(FakeMqttClient):
    """An AlertSender on a simulated clock."""

    def __init__(self, directory):
        super().__init__()
        self.now, self.events, self._count = 0.0, [], 0
        self.alerts = AlertSender(self, "door", HomeAssistantState(directory))
        self.alerts.missed.handle_connect(0)

    def publish(self, topic, payload):
        if topic == "p/ha/alert/camera":
            self.events.append({**validate_payload("ha/alert", payload), "at": self.now})
        return super().publish(topic, payload)

    def see(self, is_late=False, label="person"):
        self._count += 1
        where = (0, 0, 1, 1), (9, 9), 0, self.now
        message = EventMessage("new", str(self._count), 0, "door", label, 1, *where, kind=label)
        self.alerts.add(message, b"jpeg", is_late, self.now)
        return self.wait(0)

    def wait(self, seconds):
        until = self.now + seconds
        while (due := self.alerts.process_pending(self.now)) <= until:
            self.now = due
        self.now = until
        return self

    def set_status(self, status):
        self.alerts.missed.handle_status(status == "online", self.now)
        return self

    @property
    def summaries(self):
        found = (event for event in self.events if event["event_type"] == "summary")
        return [(e["at"], {one["label"]: one["count"] for one in e["missed"]}) for e in found]


def test_late_alerts_come_as_one_summary_once_home_assistant_is_back(tmp_path):
    line = Timeline(tmp_path).see(True).wait(1).see(True).see(True, "vehicle")
    line.wait(9).set_status("online").wait(2000)
    assert len(line.events) == 1 and line.summaries == [(13, {"person": 2, "vehicle": 1})]


def test_the_summary_is_sent_again_if_home_assistant_boots_long_after_its_broker(tmp_path):
    line = Timeline(tmp_path).see(True).wait(60).see().wait(60).see().wait(1)
    line.set_status("online").wait(100)
    assert line.summaries == [(30, {"person": 1}), (124, {"person": 2})]


def test_only_alerts_sent_while_offline_are_summarised(tmp_path):
    line = Timeline(tmp_path).see().wait(60).set_status("offline")
    line.see().wait(5000).see().wait(10).see().wait(2).set_status("online").wait(100)
    assert line.summaries == [(5075, {"person": 2})]
    assert Timeline(tmp_path).see().wait(1000).set_status("online").wait(9).summaries == []


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("away", [10, 5000])
def test_missed_alerts_persist_across_a_restart(tmp_path, is_killed, away):
    line = Timeline(tmp_path).set_status("offline").see().wait(60).see().wait(2)
    if not is_killed:
        line.alerts.process_pending(line.now, is_stopping=True)
    line = Timeline(tmp_path).wait(away).set_status("online").wait(100)
    assert line.summaries[-1:] == [(away + 3, {"person": 2})]
    assert Timeline(tmp_path).wait(60).set_status("online").wait(100).summaries == []


def test_a_pending_summary_survives_a_power_failure_and_is_sent_once(tmp_path):
    Timeline(tmp_path).see(True).see(True).wait(2)
    assert Timeline(tmp_path).wait(2000).summaries == [(30, {"person": 2})]
    assert Timeline(tmp_path).wait(2000).summaries == []


def test_simultaneous_alerts_are_delayed_for_images_up_to_the_timeout(tmp_path):
    line = Timeline(tmp_path)
    for _ in range(9):
        line.see()
    sent = [(event["at"], event["slot"]) for event in line.wait(10).events]
    assert sent == [*((slot / 2, slot) for slot in range(7)), (3, None), (3, None)]


def test_a_best_picture_waits_for_alerts_and_is_only_for_events_that_raised_one(tmp_path):
    line = Timeline(tmp_path).see().see()
    for event in ("1", "unheard"):
        line.alerts.update_image(event, b"best")
    shown = [body for topic, body in line.wait(10).sent if "picture" in topic]
    assert shown[2:] == [b'{"id":"2"}', b"jpeg", b'{"id":"1"}', b"best", b'{"id":"1","slot":2}']


def test_slots_are_bounded_and_a_restart_does_not_reuse_the_latest(tmp_path):
    slots = []
    for count in (3, 45, SLOT_COUNT):
        line = Timeline(tmp_path)
        slots += [line.see().wait(1).events[-1]["slot"] for _ in range(count)]
    assert set(slots) == set(range(SLOT_COUNT)) and len(set(slots[:400])) == 400


def test_masked_pixels_are_never_stored_or_sent(tmp_path, broker, walk_video):
    inbox, mask = broker.subscribe(), {"points": [[0, 0.6], [1, 0.6], [1, 1], [0, 1]]}
    with DoorCamera(tmp_path, broker, masks=[mask]) as door:
        wait_until(inbox.get_statuses)
        door.play_video(walk_video)
        wait_until(
            lambda: (
                get_validated_payloads(inbox, "ha/alert/zone-porch")
                and any(inbox.get_payloads("ha/camera"))
            )
        )
        door.stop()
    sent = {m.topic: m.payload for m in inbox if m.payload.startswith(b"\xff\xd8")}
    event = inbox.get_events("new")[0]
    stored = [(door.directory / "state" / event[key]).read_bytes() for key in ("picture", "clip")]
    assert len(sent) == 3
    for content in (*sent.values(), *stored):
        with av.open(io.BytesIO(content)) as media:
            images = [frame.to_ndarray(format="gray") for frame in media.decode(video=0)]
        assert min(image[:200].mean() for image in images) > 50
        assert max(image[230:].max() for image in images) < 12
