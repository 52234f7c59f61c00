"""Line counts stay with their line when lines are renamed, moved or deleted."""

import sqlite3
from contextlib import closing

import pytest

from scenewise.config.areas import Line
from scenewise.config.settings import Settings
from scenewise.storage import clock, line_counts
from scenewise.storage.events import EventStore
from support import STORED_FIXTURES

NOW = 1_798_900_000
ORIGINAL_POINTS, DISTANT_POINTS = ((0.1, 0.2), (0.4, 0.2)), ((0.6, 0.9), (0.9, 0.6))
JITTERED_POINTS, MOVED_POINTS = ((0.11, 0.2), (0.4, 0.22)), ((0.1, 0.3), (0.8, 0.5))


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([{"gate": ORIGINAL_POINTS}], {"gate": (2, 1)}),
        ([{"door": ORIGINAL_POINTS}], {"door": (2, 1)}),
        ([{"door": JITTERED_POINTS}], {"door": (2, 1)}),
        ([{"door": (ORIGINAL_POINTS[0], (0.4, 0.3))}], {"door": (2, 1)}),
        ([{"door": ((0.1, 0.3), (0.4, 0.3))}], {"door": (2, 1)}),
        ([{"door": DISTANT_POINTS}], {"door": (0, 0)}),
        (
            [{"far": (ORIGINAL_POINTS[0], (0.4, 0.38)), "near": (ORIGINAL_POINTS[0], (0.4, 0.3))}],
            {"far": (0, 0), "near": (2, 1)},
        ),
        ([{"Gate": MOVED_POINTS}], {"Gate": (2, 1)}),
        ([{"gate": ORIGINAL_POINTS[::-1]}], {"gate": (1, 2)}),
        ([{"gate": JITTERED_POINTS[::-1]}, {"gate": ORIGINAL_POINTS}], {"gate": (2, 1)}),
        ([{"gate": DISTANT_POINTS}], {"gate": (0, 0)}),
        ([{}, {"gate": JITTERED_POINTS}], {"gate": (0, 0)}),
        ([{}, {"gate": ORIGINAL_POINTS}], {"gate": (2, 1)}),
        ([{"gate": MOVED_POINTS, "door": ORIGINAL_POINTS}], {"gate": (0, 0), "door": (2, 1)}),
        ([{"cars": ORIGINAL_POINTS, "gate": ORIGINAL_POINTS}], {"cars": (0, 0), "gate": (2, 1)}),
        ([{"gate": ORIGINAL_POINTS[::-1], "rotation": 180}], {"gate": (2, 1)}),
    ],
)
def test_counts_follow_their_line(tmp_path, steps, expected, restarts):
    def apply_lines(rotation=0, **lines):
        active_lines = tuple(Line(name=name, points=points) for name, points in lines.items())
        store.line_counts.apply_settings(Settings(lines=active_lines, rotation=rotation))

    store = EventStore(tmp_path)
    apply_lines(gate=ORIGINAL_POINTS)
    store.line_counts.add([("gate", "in"), ("gate", "out"), ("gate", "in")], NOW)
    for step in steps:
        if restarts:
            store.close()
            store = EventStore(tmp_path)
        apply_lines(**step)
    with closing(store):
        store.line_counts.add([(name, "in") for name in expected], NOW)
        counts = {
            name: {"in": in_count + 1, "out": out_count}
            for name, (in_count, out_count) in expected.items()
        }
        assert store.line_counts.get_today(NOW).lines == counts
        for name, (day,) in store.line_counts.get_daily_counts().items():
            assert day == {"day": day["day"], **counts[name]}


DAY, MIDNIGHT = 86400, 1_798_848_000  # 2027-01-02T00:00Z


def open_store(directory, time_zone="UTC"):
    store = EventStore(directory)
    set_time_zone(store, time_zone)
    return closing(store)


def set_time_zone(store, time_zone):
    store.line_counts.apply_settings(
        Settings(lines=(Line(name="gate", points=ORIGINAL_POINTS),), time_zone=time_zone)
    )


def get_daily_counts(store):
    return {
        day["day"]: (day["in"], day["out"]) for day in store.line_counts.get_daily_counts()["gate"]
    }


def test_a_clock_step_moves_the_counts_of_this_boot_only(tmp_path, monkeypatch):
    with open_store(tmp_path) as store:
        store.line_counts.add([("gate", "in")], MIDNIGHT + 50)
        store.clock.save()
    (tmp_path / "boot").write_text("the next boot")
    monkeypatch.setattr(clock, "BOOT_ID", tmp_path / "boot")
    with open_store(tmp_path) as store:
        store.line_counts.add([("gate", "in")], MIDNIGHT + 100)
        store.line_counts.add([("gate", "out")], MIDNIGHT + 200)
        store.clock.save()
    with open_store(tmp_path) as store:
        assert store.line_counts.get_today(MIDNIGHT + 3 * DAY).lines["gate"] == {"in": 0, "out": 0}
        store.shift_times(3 * DAY - 150)
        assert store.line_counts.get_today(MIDNIGHT + 3 * DAY).lines["gate"] == {"in": 0, "out": 1}
        expected = {"2027-01-02": (1, 0), "2027-01-04": (1, 0), "2027-01-05": (0, 1)}
        assert get_daily_counts(store) == expected
        store.shift_times(150 - 3 * DAY)
        assert get_daily_counts(store) == {"2027-01-02": (2, 1)}


@pytest.mark.parametrize("restarts", [False, True])
def test_today_is_counted_from_midnight_in_a_new_time_zone(tmp_path, restarts):
    kathmandu_midnight = MIDNIGHT + 18.25 * 3600
    with open_store(tmp_path) as store:
        for offset in (-1, 0, 3600):
            store.line_counts.add([("gate", "in")], kathmandu_midnight + offset)
        if not restarts:
            set_time_zone(store, "Asia/Kathmandu")
            assert store.line_counts.get_today(kathmandu_midnight + 3600).lines["gate"]["in"] == 2
    with open_store(tmp_path, "Asia/Kathmandu") as store:
        assert get_daily_counts(store) == {"2027-01-02": (1, 0), "2027-01-03": (2, 0)}


def test_crossings_trimmed_from_the_log_stay_in_their_daily_total(tmp_path, monkeypatch):
    monkeypatch.setattr(line_counts, "MAX_LOGGED_CROSSINGS", 3)
    with open_store(tmp_path) as store:
        store.line_counts.add([("gate", "in")] * 5, MIDNIGHT)
        store.shift_times(DAY)
        assert get_daily_counts(store) == {"2027-01-02": (2, 0), "2027-01-03": (3, 0)}


@pytest.mark.parametrize("version", [2, 3])
def test_stored_counts_of_each_format_open(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "events.db")) as stored:
        stored.executescript((STORED_FIXTURES / f"events-format-{version}.sql").read_text())
    kerb = Line(name="kerb", points=((0, 0.5), (1, 0.5)))
    with closing(EventStore(tmp_path)) as store:
        store.line_counts.apply_settings(Settings(lines=(kerb,), time_zone="UTC"))
        store.line_counts.add([("kerb", "out")], MIDNIGHT)
        store.shift_times(DAY)
        assert store.line_counts.get_daily_counts()["kerb"] == [
            {"day": "2027-01-03", "in": 0, "out": 1},
            {"day": "2027-01-02", "in": 1, "out": 0},
        ]
