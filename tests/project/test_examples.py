"""`scenewise watch` and the examples, listening to a running camera."""

import json
import os
import re
import sys
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from support import ROOT
from support.commands import BIN_DIRECTORY, run_expecting_error, run_listener
from support.door_camera import DoorCamera, publish
from support.servers import HOST, Mosquitto, find_free_port, wait_until

EXAMPLES = ROOT / "examples"
LIGHT = "scenewise/light"  # where the inbox receives it


def parse_alerts(text):
    return re.findall(r"(?:seen|entered \w+|crossed \w+ \(\w+\))", text)


def repeat_and_add(broker, event):
    """Republish `event` on `broker` as a duplicate delivery, then publish another camera's."""
    publish(broker, "scenewise/door/events", event)
    other = {**event, "id": "other", "camera": "庭", "label": "fox\x1b[2J", "late": True}
    publish(broker, "scenewise/庭/events", other)


def test_watch_and_the_subscriber_print_each_alert_once(tmp_path, broker, walk_video):
    inbox, watch = (
        broker.subscribe(),
        [BIN_DIRECTORY / "scenewise", "watch", "--broker", broker.url],
    )
    example = [sys.executable, EXAMPLES / "subscriber.py", HOST, broker.port]
    with (
        run_listener(tmp_path / "all", watch, "Watching") as watched,
        run_listener(tmp_path / "one", [*watch, "--json", "庭"], "Watching") as one,
        run_listener(tmp_path / "example", example, "Waiting") as printed,
    ):
        with DoorCamera(tmp_path, broker) as door:
            door.play_video(walk_video)
            wait_until(lambda: inbox.get_events("end"))
        repeat_and_add(broker, inbox.get_events()[0])
        for text in (watched, printed):
            wait_until(lambda text=text: "late)" in text())
            assert parse_alerts(text()) == ["seen", "entered porch", "crossed gate (in)", "seen"]
        assert "door is online." in watched() and "庭  fox?[2J seen (late)" in watched()
        wait_until(lambda: "other" in one())
        assert [json.loads(line)["camera"] for line in one().splitlines()[1:]] == ["庭"]


def test_watch_survives_invalid_payloads_and_a_broker_restart(tmp_path, broker):
    command = [BIN_DIRECTORY / "scenewise", "watch", "--broker", broker.url]
    with run_listener(tmp_path / "out", command, "Watching") as watched:
        broker.stop()
        broker.start()
        wait_until(lambda: watched().count("Watching") == 2)
        for rubbish in (b"\xff", "[]", "", '{"x":' + "[" * 100_000):
            publish(broker, "scenewise/door/events", rubbish)
        wait_until(lambda: watched().count("Skipped") == 4)


def test_watch_reports_connection_errors(tmp_path):
    assert "no broker is set" in run_expecting_error("watch")
    assert "cannot be reached" in run_expecting_error(
        "watch", "--broker", f"mqtt://{HOST}:{find_free_port()}"
    )
    with Mosquitto(tmp_path, ("me", "right")) as locked:
        line = run_expecting_error("watch", "--broker", f"mqtt://me:mistaken@{HOST}:{locked.port}")
    assert "refused the connection" in line and "mistaken" not in line


@pytest.mark.slow
def test_the_flow_runs_in_node_red(tmp_path, broker, walk_video):
    flow, port = json.loads((EXAMPLES / "node-red.json").read_text()), find_free_port()
    next(node for node in flow if node["type"] == "mqtt-broker")["port"] = broker.port
    next(node for node in flow if node["id"] == "scenewise-light")["topic"] = LIGHT
    (tmp_path / "flows.json").write_text(json.dumps(flow))
    options = ["-D", f"uiHost={HOST}", "-D", "telemetry.enabled=false", "--port", port]
    command = [os.environ["NODE_RED"], "--userDir", tmp_path, *options, tmp_path / "flows.json"]
    inbox = broker.subscribe()
    with run_listener(tmp_path / "out", command, "Connected to broker") as printed:
        with DoorCamera(tmp_path, broker) as door:
            door.play_video(walk_video)
            wait_until(
                lambda: [m.payload for m in inbox if m.topic == LIGHT] == [b"OFF", b"ON", b"OFF"]
            )
            press = Request(f"http://{HOST}:{port}/inject/scenewise-off", method="POST")
            build_opener(ProxyHandler({})).open(press).close()
            wait_until(lambda: door.send_command("health")["alerts"] is False)
        repeat_and_add(broker, inbox.get_events()[0])
        wait_until(lambda: "late)" in printed())
        assert parse_alerts(printed()) == ["seen", "entered porch", "crossed gate (in)", "seen"]
        assert "[error]" not in printed()
