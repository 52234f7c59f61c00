"""One blueprint automation for two cameras, in a real Home Assistant."""

import json

import pytest
from paho.mqtt.publish import multiple

from support.home_assistant import HomeAssistant, Phone
from support.servers import HOST, wait_until
from support.web_client import WebCamera

pytestmark = pytest.mark.slow


def publish_alert(broker, camera_name):
    """Publish an alert in slot 0, whose image is the bytes of `camera_name`."""
    event_id, prefix = f"{camera_name}-1", f"scenewise/{camera_name}/ha"
    alert = {"id": event_id, "key": event_id, "slot": 0, "camera": camera_name, "place": None}
    alert |= {"event_type": "person", "label": "person", "kind": "person", "direction": None}
    messages = [
        (f"{prefix}/picture/about", json.dumps({"id": event_id})),
        (f"{prefix}/picture", camera_name),
        (f"{prefix}/alert/camera", json.dumps(alert)),
    ]
    multiple(messages, HOST, broker.port)


def test_one_automation_serves_two_cameras(tmp_path, broker):
    settings = {"broker": broker.url, "mqtt_commands": True}
    with (
        HomeAssistant(tmp_path / "home", broker) as home,
        Phone(home) as phone,
        WebCamera(tmp_path / "door", name="door", **settings) as door,
        WebCamera(tmp_path / "gate", name="gate", **settings) as gate,
    ):
        names = "door", "gate"
        wait_until(
            lambda: all(
                home.get_entities(n).get("Alert", {}).get("state") == "unknown" for n in names
            )
        )
        alerts = [home.get_entities(name)["Alert"]["entity_id"] for name in names]
        home.add_automation("all", alerts=alerts, phone=phone.device)
        for count, name in enumerate(names, 1):
            publish_alert(broker, name)
            wait_until(lambda count=count: len(phone) == count)
        assert [notification["title"] for notification in phone] == ["Camera door", "Camera gate"]
        assert [phone.fetch_image(notification) for notification in phone] == [b"door", b"gate"]

        phone.tap(phone[1])  # the camera has no such event, and says so
        message = wait_until(lambda: phone[2:])[0]["message"]
        assert message.startswith("gate did not learn") and "no answer" not in message
        assert "MQTT: teach" in gate.log and "MQTT: teach" not in door.log
