"""The service, against a real Mosquitto."""

import json
import time
from urllib.parse import quote

import onnxruntime
import pytest

from scenewise.service.governor import Governor
from support.commands import (
    read_first_track_rows,
    run_expecting_error,
    run_service,
    run_successfully,
)
from support.in_process_service import check_contract
from support.servers import HOST, TIMEOUT_SECONDS, Mosquitto, find_free_port, wait_until
from support.synthetic_video import DEMO_CLIP

PASSWORD = "p@ss:/#%!word"


def test_run_announces_what_replay_finds(broker, tmp_path):
    run_successfully("replay", DEMO_CLIP, "--out", tmp_path / "tracks.csv")
    inbox, began, state = broker.subscribe(), time.time(), tmp_path / "state"
    run_successfully(
        "run",
        "--source",
        DEMO_CLIP,
        "--broker",
        broker.url,
        "--name",
        "vor der Tür",
        "--state",
        state,
    )
    wait_until(lambda: inbox.get_statuses() == ["online", "offline"])

    assert [(e["frame"], e["label"], e["box"]) for e in inbox.get_events("new")] == [
        (int(row["frame"]), row["label"], [int(row[key]) for key in "xywh"])
        for row in read_first_track_rows(tmp_path / "tracks.csv")
    ]
    page = (DEMO_CLIP.parents[1] / "docs" / "mqtt.md").read_text()
    for topic in {m.topic for m in inbox}:
        leaf = topic.removeprefix("scenewise/vor der Tür/")
        assert f"`{leaf}`" in page or f"`{leaf.split('/')[0]}/" in page
    assert {m.qos for m in inbox} == {1}
    documented = json.loads(page.split("```json")[1].split("```")[0])
    for event in inbox.get_events():
        assert event["camera"] == "vor der Tür" and 0 < event["score"] <= 1
        assert list(event) == list(documented)
        assert event["frame_size"] == [768, 576]
        assert began + event["frame"] / 10 < event["time"] < time.time()  # played in real time
    assert inbox.get_events("update")
    for events in check_contract(inbox):
        assert [e["type"] for e in events] == ["new", *["update"] * (len(events) - 2), "end"]

    late = broker.subscribe()
    assert wait_until(late.get_statuses) == ["offline"] and not late.get_events()
    run_successfully("export", "--state", state, "--out", tmp_path / "model.onnx")
    assert (state / "model.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()


def test_a_killed_service_leaves_its_will_and_has_exported_meanwhile(broker, tmp_path):
    inbox = broker.subscribe()
    (tmp_path / "scenewise.toml").write_text("repeat = true")
    with run_service("--source", DEMO_CLIP, "--broker", broker.url, "--state", tmp_path):
        wait_until((tmp_path / "model.onnx").exists)
        assert wait_until(inbox.get_statuses) == ["online"]
    wait_until(lambda: inbox.get_statuses() == ["online", "offline"])
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").get_inputs()[0].name == "window"


def test_sigterm_ends_the_open_events(broker):
    inbox = broker.subscribe()
    with run_service("--source", DEMO_CLIP, "--broker", broker.url) as service:
        wait_until(lambda: inbox.get_events("new"))
        service.terminate()
        assert service.wait(TIMEOUT_SECONDS) == 0
    wait_until(lambda: inbox.get_statuses()[-1] == "offline")
    assert {e["id"] for e in inbox.get_events("end")} == {e["id"] for e in inbox.get_events("new")}
    assert max(event["frame"] for event in inbox.get_events()) < 190


@pytest.mark.parametrize(
    "flags", [(), ("--broker", f"mqtt://{HOST}:{find_free_port()}")], ids=["none", "down"]
)
def test_with_no_broker_events_are_logged(flags, walk_video):
    output = run_successfully("run", "--source", walk_video, *flags)
    events = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert [(e["type"], e["label"]) for e in events] == [("new", "person"), ("end", "person")]


def test_a_config_from_notepad_with_a_login(walk_video, tmp_path):
    with Mosquitto(tmp_path, ("cam", PASSWORD)) as broker:
        inbox, config = broker.subscribe(), tmp_path / "scenewise.toml"
        url = broker.url.replace("//", f"//cam:{quote(PASSWORD, safe='')}@")
        text = (
            f"Source = '{walk_video}'\r\n\r\nbroker = '{url}'\r\nname = 'shed'\r\nstate = "
            "'kept'\r\n"
        )
        config.write_bytes(text.encode("utf-8-sig"))
        output = run_successfully("run", "--config", config, "--name", "gate")
        assert [event["camera"] for event in wait_until(lambda: inbox.get_events("end"))] == [
            "gate"
        ]
        assert (tmp_path / "kept" / "learned.npz").exists()
        assert "p@ss" not in output and "p%40" not in output
        refused = run_successfully(
            "run", "--config", config, "--broker", url.replace("word", "dagger")
        )
        assert "refused the connection" in refused and "dagger" not in refused


@pytest.mark.parametrize(
    "url",
    [
        "localhost",
        "http://x",
        "mqtt://",
        "mqtt://u:secret",
        "mqtt://u:secret@h/topic",
    ],
)
def test_a_mistyped_broker_is_refused_without_repeating_it(url, walk_video):
    line = run_expecting_error("run", "--source", walk_video, "--broker", url)
    assert "mqtt://HOST:PORT" in line and "secret" not in line


def test_the_budget_of_looks_falls_under_load_and_recovers():
    governor = Governor(30, now=0)
    strained = [governor.update_budget(second, second + 0.95) for second in range(40)]
    assert strained == sorted(strained, reverse=True) and strained[-1] == 2
    assert [governor.update_budget(second, second + 0.05) for second in range(40, 100)][-1] == 30
