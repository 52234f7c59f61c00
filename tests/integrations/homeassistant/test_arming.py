"""Tests arming, its schedule and snooze, across wall-clock changes."""

import json
import time
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.analysis.events.trajectory import Crossing
from scenewise.cli.doctor.broker import check_alerts
from scenewise.cli.doctor.context import CheckContext
from scenewise.config.schedule import DAYS, Period
from scenewise.config.settings import Settings, apply_changes
from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.core.frame import Frame
from scenewise.integrations.homeassistant.bridge import attach_home_assistant
from scenewise.integrations.homeassistant.schedule_text import format_schedule, parse_schedule
from scenewise.service.arming import get_arming_state
from support import ROOT
from support.door_camera import GATE, publish
from support.in_process_service import make_event_update, run_in_process
from support.servers import HOST, find_free_port, wait_until
from support.synthetic_video import make_background

ALL = [[0, 0], [1, 0], [1, 1], [0, 1]]
LEFT, RIGHT = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]], [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]


def make_settings(**changes):
    return apply_changes(Settings(), changes, ROOT)


@pytest.fixture
def door(tmp_path, broker):
    inbox, source = broker.subscribe(), f"rtsp://{HOST}:{find_free_port()}/"
    settings = {"broker": broker.url, "source": source, "lines": [GATE], "mqtt_commands": True}
    with (
        ExitStack() as stack,
        run_in_process(
            tmp_path / "s", lambda s: stack.enter_context(attach_home_assistant(s)), **settings
        ) as door,
    ):
        wait_until(inbox.get_statuses)
        door.inbox, door.last = inbox, lambda subtopic: json.loads(inbox.get_payloads(subtopic)[-1])
        door.order = lambda **command: publish(broker, "scenewise/door/command", command)
        yield door


def wait_for_arming_state(door, state):
    wait_until(lambda: door.last("controls")["arming"] == door.last("health")["arming"] == state)


def simulate_visitors(door, count):
    """Return the messages for `count` people who cross the gate of `door` now."""
    first, crossed = len(door.inbox.get_events()), (Crossing("gate", "in"),)
    door.event_writer.submit(
        [make_event_update("new", first + n, crossed=crossed) for n in range(count)]
    )
    wait_until(lambda: len(door.inbox.get_events()) >= first + count)
    return door.inbox.get_events()[first:]


def simulate_visitor(door):
    return simulate_visitors(door, 1)[0]


def test_disarmed_events_are_recorded_and_flagged_but_not_notified(door):
    door.order(command="armed", on=False)
    wait_for_arming_state(door, "disarmed")
    unheard = [simulate_visitor(door)]
    door.order(command="armed", on=True)
    door.order(command="snooze", minutes=60)
    wait_for_arming_state(door, "snoozed")
    unheard.append(simulate_visitor(door))
    door.order(command="snooze", minutes=0.02)
    wait_for_arming_state(door, "armed")  # without a command
    received = simulate_visitor(door)
    wait_until(lambda: door.inbox.get_payloads("ha/alert/line-gate"))
    assert [json.loads(one)["id"] for one in door.inbox.get_payloads("ha/alert/camera")] == [
        received["id"]
    ]
    for message, is_armed in zip([*unheard, received], (False, False, True), strict=True):
        assert message["armed"] is door.store.get_event(message["id"]).armed is is_armed


def test_an_alert_links_to_its_event_and_is_followed_by_the_best_picture(door):
    door.page_url = "http://door.local:8080/"
    door.change_callbacks()
    far, near = (Frame.from_rgb(0, 0, make_background() // shade) for shade in (2, 1))
    door.event_writer.submit([make_event_update("new")], far)
    alert = json.loads(wait_until(lambda: door.inbox.get_payloads("ha/alert/camera"))[0])
    assert alert["url"] == f"{door.page_url}#events/{alert['id']}"
    closer = replace(make_event_update("update").observation, box=Box(100, 50, 220, 330))
    door.event_writer.submit([], near, None, [closer])
    door.event_writer.submit([make_event_update("end")], near)
    wait_until(lambda: "slot" in door.last("ha/picture/about"))
    first, best = door.inbox.get_payloads("ha/picture")
    assert first != best == door.store.get_image_path(alert["id"]).read_bytes()


@pytest.fixture
def wall_clock(monkeypatch):
    """Moves this process to a time zone where it will be that hour in three seconds."""

    def move(hour, summer_time_begins=False):
        then = time.gmtime(unix := int(time.time()) + 3)
        behind = unix % 86400 - hour * 3600
        zone = "AAA" + "+-"[behind < 0] + time.strftime("%H:%M:%S", time.gmtime(abs(behind)))
        day = then.tm_yday - 1
        summer = f"BBB,{day}/{hour},{(day + 100) % 365}"
        monkeypatch.setenv("TZ", zone + summer * summer_time_begins)
        time.tzset()
        return unix

    yield move
    monkeypatch.undo()
    time.tzset()


def test_midnight_resets_the_counts_and_advances_the_schedule(door, wall_clock):
    door.order(command="schedule", periods="00:00-06:00")
    wait_until(lambda: door.last("controls")["schedule"] == "00:00-06:00")
    midnight = wall_clock(0)
    assert not any(message["armed"] for message in simulate_visitors(door, 2))
    wait_until(lambda: door.last("counts")["since"] == midnight)
    assert door.last("counts")["lines"] == {"gate": {"in": 0, "out": 0}}
    wait_for_arming_state(door, "armed")
    assert simulate_visitor(door)["armed"]
    wait_until(lambda: door.last("counts")["lines"]["gate"]["in"] == 1)
    days = [str(datetime.fromtimestamp(midnight - back).date()) for back in (0, 1)]
    assert door.store.line_counts.get_daily_counts()["gate"] == [
        {"day": days[0], "in": 1, "out": 0},
        {"day": days[1], "in": 2, "out": 0},
    ]


def test_a_real_change_to_summer_time_skips_no_period_and_keeps_the_days_count(door, wall_clock):
    door.order(command="schedule", periods="02:30-04:00")  # 02:30 does not exist on this day
    wait_until(lambda: door.last("controls")["schedule"] == "02:30-04:00")
    change = wall_clock(2, summer_time_begins=True)
    assert not simulate_visitor(door)["armed"]
    wait_until(lambda: time.time() > change)
    wait_for_arming_state(door, "armed")
    assert simulate_visitor(door)["armed"]
    wait_until(lambda: door.last("counts")["lines"]["gate"]["in"] == 2)
    assert door.last("counts")["since"] == change - 2 * 3600


@pytest.mark.parametrize(
    ("night", "hours"), [("2027-03-27", 7), ("2027-10-30", 9), ("2027-06-05", 8)]
)
def test_a_night_follows_the_wall_clock_of_its_time_zone(night, hours):
    settings = make_settings(schedule=parse_schedule("sat 22:00-06:00"), time_zone="Europe/Berlin")
    noon = datetime.fromisoformat(f"{night}T12:00+00:00").timestamp()
    armed = [m for m in range(7 * 24 * 4) if get_arming_state(settings, noon + 900 * m) == "armed"]
    assert armed == list(range(armed[0], armed[0] + 4 * hours))


def test_a_clock_that_is_set_back_does_not_lengthen_a_snooze():
    settings = Settings(snooze_until=1.8e9)
    assert [get_arming_state(settings, 1.8e9 - ago) for ago in (3e7, 60, 0)] == [
        "armed",
        "snoozed",
        "armed",
    ]


clock = st.builds("{:02}:{:02}".format, st.integers(0, 23), st.integers(0, 59))
days = st.sets(st.sampled_from(DAYS)).map(lambda some: tuple(d for d in DAYS if d in some))


@given(st.lists(st.builds(Period, days=days, start=clock, end=clock), max_size=5))
def test_a_schedule_round_trips_through_text(schedule):
    assert make_settings(schedule=parse_schedule(format_schedule(schedule))).schedule == tuple(
        schedule
    )


def test_schedule_text_variants_are_parsed_or_rejected():
    typed = make_settings(schedule=parse_schedule(" Friday - Mon, wed  8.30 \u2013 24:00;"))
    assert format_schedule(typed.schedule) == "mon,wed,fri-sun 08:30-00:00"
    for text in (
        "nights",
        "mon",
        "mon-xyz 8:00-9:00",
        "mon-tue-wed 8:00-9:00",
        "8:00-25:00",
        "8-9",
    ):
        with pytest.raises(InputError):
            make_settings(schedule=parse_schedule(text))


@pytest.mark.parametrize(
    ("changes", "output"),
    [
        ({}, ""),
        ({"alerts": False}, "nothing can alert: alerts are off"),
        ({"labels": []}, "nothing can alert: no label"),
        ({"labels": [], "zones": [{"name": "bed", "points": ALL, "labels": ["animal"]}]}, ""),
        ({"masks": [{"points": LEFT}], "ignore": [{"points": RIGHT}]}, "nothing can alert: masks"),
        ({"ignore": [{"points": ALL, "labels": ["vehicle"]}]}, ""),
        ({"silent_labels": ["Person", "vehicle"]}, "nothing can alert: no label"),
        ({"armed": False}, "disarmed: events are recorded"),
    ],
)
def test_doctor_warns_whenever_nothing_can_alert(tmp_path, changes, output):
    finding = check_alerts(CheckContext(make_settings(state=str(tmp_path), **changes)))
    assert finding.status == ("warn" if output else "ok") and finding.text.startswith(output)
    assert bool(finding.fix) == bool(output)
