"""Kills and broker outages at random moments."""

import json
import random
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from scenewise.config.paths import load_service_settings
from scenewise.service.control import send_command
from scenewise.storage.events import EventStore
from support.commands import run_service
from support.in_process_service import check_contract
from support.servers import Mosquitto, wait_until
from support.synthetic_video import DEMO_CLIP


@pytest.mark.parametrize("kills", [5, pytest.param(200, marks=pytest.mark.slow)])
def test_no_stored_event_is_lost_and_every_state_loads(kills, tmp_path):
    generator, state, log, outages = random.Random(kills), tmp_path / "state", [], 0
    with Mosquitto(tmp_path, extra_config=["max_queued_messages 0"]) as broker:
        inbox, flags = (
            broker.subscribe(),
            ("--source", DEMO_CLIP, "--broker", broker.url, "--state", state),
        )
        state.mkdir()
        (state / "scenewise.toml").write_text("export_minutes = 0")
        for _ in range(kills):
            with run_service(*flags) as service:
                if generator.random() < 0.85:  # or else it may be killed while it starts
                    wait_until(lambda: any('"new"' in line for line in service.log))
                time.sleep(generator.uniform(0, 0.7))
                if generator.random() < 0.5:
                    is_up = broker.process.poll() is None
                    outages += is_up
                    (broker.stop if is_up else broker.start)()
                time.sleep(generator.uniform(0, 0.7))
                assert service.poll() is None, service.log
                if generator.random() < 0.3:  # so that the kill comes while it saves
                    service.send_signal(signal.SIGTERM)
                    time.sleep(generator.uniform(0, 0.2))
            log += service.log
        if broker.process.poll() is not None:
            broker.start()

        (state / "scenewise.toml").write_text("alerts = false")
        with run_service(*flags) as service:
            settings = load_service_settings(None, {"state": str(state)})
            health = lambda: send_command(settings, "health") or {}  # noqa: E731
            wait_until(lambda: health().get("broker") and not health()["outbox"])
        with closing(EventStore(state)) as store:
            stored = [
                row[0] for row in store.database.read("SELECT id FROM events ORDER BY number")
            ]
        wait_until(lambda: {event["id"] for event in inbox.get_events("end")} >= set(stored))

    events = check_contract(inbox)
    assert [each[0]["id"] for each in events] == stored
    assert all([e["type"] for e in each].index("end") == len(each) - 1 for each in events)
    assert {json.loads(line)["id"] for line in log if line.startswith("{")} <= set(stored)
    assert "damaged" not in "".join(log + service.log)
    with closing(sqlite3.connect(state / "events.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    messages = sum(map(len, events))
    print(f"{kills} kills, {outages} outages: {len(stored)} events, {messages} messages, ", end="")
    print(f"{len(inbox.get_events()) - messages} repeats")
