"""Finding, keeping and deleting events."""

import sqlite3
import tempfile
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.core.errors import InputError
from scenewise.recording.excerpts import create_excerpt
from scenewise.storage import database, events
from scenewise.storage.events import EventStore, StoredEvent
from support import STORED_FIXTURES
from support.in_process_service import get_stored_messages, run_in_process
from support.servers import TIMEOUT_SECONDS, wait_until
from support.synthetic_video import draw_crossing_walker, render_images, write_video

NAMES = st.sets(st.sampled_from(["Straße", "Gate"]))
ROWS = st.tuples(
    st.integers(0, 3000), st.sampled_from(["person", "animal"]), NAMES, NAMES, st.booleans()
)
AREA_NAMES = st.sampled_from([None, "STRASSE", " gate"])


@given(
    st.lists(ROWS, max_size=12),
    st.sampled_from([None, "animal"]),
    AREA_NAMES,
    AREA_NAMES,
    st.sampled_from([None, True, False]),
)
def test_filters_and_counts_agree_in_any_letter_case(rows, kind, zone, line, kept):
    def contains_name(names, expected_name):
        return expected_name is None or expected_name.strip().casefold() in map(str.casefold, names)

    expected_name, expected = {"kind": kind, "zone": zone, "line": line, "kept": kept}, []
    with tempfile.TemporaryDirectory() as directory, closing(EventStore(Path(directory))) as store:
        for number, (start, object_class, zones, lines, is_kept) in enumerate(rows):
            crossed = tuple((name, direction) for name in lines for direction in ("in", "out"))
            event = StoredEvent(
                str(number), start, "postie", object_class, zones=tuple(zones), crossed=crossed
            )
            store.add([event])
            store.set_kept(event, is_kept)
            if (
                kind in (None, object_class)
                and contains_name(zones, zone)
                and contains_name(lines, line)
                and kept in (None, is_kept)
            ):
                expected.append(event)
        assert (
            store.query_events(**expected_name)
            == sorted(expected, key=lambda event: event.start)[::-1]
        )
        quarters = Counter(event.start // 900 * 900 for event in expected)
        assert store.count_events(**expected_name) == sorted(quarters.items())
        assert set(store.list_lines()) == {name for row in rows for name in row[3]}


def create_format_1_store(directory, extra_count=0):
    with closing(sqlite3.connect(directory / "events.db")) as stored, stored:
        stored.execute("PRAGMA page_size = 512")
        stored.executescript((STORED_FIXTURES / "events-format-1.sql").read_text())
        for n in range(extra_count):
            event = StoredEvent(
                f"e{n}", 2e9 + n, "postie", "person", zones=("Drive",), clip="media/1/e0.mp4"
            )
            body = msgspec.msgpack.encode(msgspec.structs.astuple(event)[:13])
            stored.execute(
                "INSERT INTO events VALUES (NULL, ?, ?, ?, ?)",
                (event.id, event.start, event.label, body),
            )


def test_format_1_gets_the_new_filters_even_if_it_is_long(tmp_path, monkeypatch, caplog):
    create_format_1_store(tmp_path, extra_count=9)
    monkeypatch.setattr(events, "INDEXED_AT_START", 6)
    with closing(EventStore(tmp_path)) as store:
        assert len(store.query_events()) == 10
    with closing(EventStore(tmp_path)) as store:
        assert (
            len(store.query_events(kind="person")) == 10
            and len(store.query_events(zone="drive")) == 9
        )
        assert (
            len(store.query_events(line="Kerb", zone="GATE")) == 1
            and store.get_event("e4").clip_offset == 4
        )
    assert not caplog.text


@pytest.mark.parametrize("filters", [{"kind": "person"}, {"zone": "drive"}])
def test_a_filter_finds_all_matches_directly_after_an_upgrade(tmp_path, monkeypatch, filters):
    create_format_1_store(tmp_path, extra_count=2500)
    monkeypatch.setattr(events, "INDEXED_AT_START", 250)
    with closing(EventStore(tmp_path)) as store:
        assert sum(count for _, count in store.count_events(since=2e9, **filters)) == 2500


def test_format_1_migration_waits_for_disk_space_and_loses_nothing(tmp_path, monkeypatch):
    create_format_1_store(tmp_path, extra_count=200)
    with monkeypatch.context() as patch:
        patch.setattr(database, "PRAGMAS", (*database.PRAGMAS, "max_page_count = 1"))
        patch.setattr(database, "RETRY_SECONDS", 0)
        store = EventStore(tmp_path)
        store.add([StoredEvent("meanwhile", 3e9, "person", "person")])
        assert (
            "full" in store.error_message
            and not store.query_events(kind="person")
            and len(store.outbox) == 1
        )
    store.database.read("PRAGMA max_page_count = 100000")
    store.close()
    with closing(EventStore(tmp_path)) as store:
        assert len(store.query_events(kind="person", limit=999)) == 202
    assert not list(tmp_path.glob("*.damaged-*"))


def test_format_2_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "events.db")) as stored:
        stored.executescript((STORED_FIXTURES / "events-format-2.sql").read_text())
    with closing(EventStore(tmp_path)) as store:
        [event] = store.query_events(kind="person", zone="Gate", line="kerb")
        assert (event.box, event.armed, len(store.outbox)) == ((10, 20, 40, 100), True, 1)
        assert store.line_counts.get_daily_counts() == {
            "kerb": [{"day": "2027-01-02", "in": 1, "out": 0}]
        }


def test_kept_events_survive_trimming_and_have_a_separate_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENTS", 10)
    monkeypatch.setattr(events, "MAX_KEPT", 1)
    with closing(EventStore(tmp_path)) as store:
        store.add(StoredEvent(str(number), number, "person", zones=("a",)) for number in range(200))
        for _ in range(2):
            store.set_kept(store.get_event("3"), True)
        with pytest.raises(InputError, match="at most 1 events"):
            store.set_kept(store.get_event("4"), True)
        store.trim()
        assert [e.start for e in store.query_events(zone="a")] == [*range(199, 189, -1), 3]


def test_a_shared_clip_is_deleted_with_its_last_event(tmp_path):
    def render_two_walkers(image, time):
        draw_crossing_walker(image, time, 0.4, speed=110)
        draw_crossing_walker(image, time, 1, walker_index=1, speed=-110, foot_y=300)

    def list_files():
        return {path.name for path in state.glob("media/0*/*")}

    state, video = (
        tmp_path / "state",
        write_video(tmp_path / "two.mp4", render_images(render_two_walkers, 3.6, 10), 10),
    )
    is_tried = threading.Event()  # until then, the first event is kept from ending

    def prepare(service):
        service.on_stored(lambda *_: is_tried.wait(TIMEOUT_SECONDS))

    with run_in_process(state, prepare, source=video) as service:
        alert = wait_until(lambda: get_stored_messages(service, "new"))[0]
        for event_id, cause in [(alert.id, "still going on"), ("../x", "no event")]:
            with pytest.raises(InputError, match=cause):
                service.run_command("delete_event", "the test", event=event_id)
        is_tried.set()
        wait_until(lambda: len(get_stored_messages(service, "end")) == 2)
        service.event_writer.flush(TIMEOUT_SECONDS)
        second, first = service.store.query_events()
        assert first.clip == second.clip
        assert second.clip_offset == pytest.approx(second.start - first.start, abs=0.06)
        assert service.run_command("keep_event", "the test", event=first.id) == {"kept": True}
        assert (
            first.id in service.store.media.list_kept()
            and create_excerpt(service.store, first).exists()
        )

        assert service.run_command("delete_event", "the test", event=first.id)["shared_clip"]
        assert {name for name in list_files() if first.id in name} == {f"{first.id}.mp4"}
        assert service.store.query_events() == [second] and service.store.get_image_path(second.id)
        assert not service.run_command("delete_event", "the test", event=second.id)["shared_clip"]
        assert not (list_files() or service.store.query_events() or service.store.media.list_kept())
