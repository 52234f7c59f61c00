"""Events, media and the outbox on disk."""

import random
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.frame import Frame
from scenewise.mqtt.message import unpack_message
from scenewise.recording.clips import ClipRecorder
from scenewise.service.event_log import LOST_UPDATES, EventLog, UpdateBatch
from scenewise.storage import clock, outbox
from scenewise.storage.database import copy_database
from scenewise.storage.events import EventStore, StoredEvent
from support import STORED_FIXTURES
from support.commands import fill_disk, mount_small_disk, run_service
from support.in_process_service import check_contract, make_event_update, run_in_process
from support.servers import TIMEOUT_SECONDS, wait_until
from support.synthetic_video import DEMO_CLIP, make_background

DAY, YEAR = 86400, 365 * 86400


@contextmanager
def open_event_writer(directory):
    with closing(EventStore(directory)) as store:
        clips = ClipRecorder(store.media, store.clock.get_running_time)
        event_writer = EventLog(Settings(broker="mqtt://unused", clips=False), store, clips)

        def record(*updates):
            event_writer.handle_clock_step()
            frame = Frame.from_rgb(0, 0, make_background())
            timestamp = UpdateBatch(list(updates), store.clock.get_running_time(), frame)
            return [entry.message for entry in event_writer.record(timestamp)]

        event_writer.tell, event_writer.store = record, store
        store.clock.save()
        yield event_writer
        clips.close(5)


def read_queued_messages(store):
    return [unpack_message(queued.body) for queued in store.outbox]


def step_clock(monkeypatch, seconds):
    real_clock = time.time
    monkeypatch.setattr(time, "time", lambda: real_clock() + seconds)


def advance_time(monkeypatch, seconds):
    step_clock(monkeypatch, seconds)
    real_clock = clock.get_uptime
    monkeypatch.setattr(clock, "get_uptime", lambda: real_clock() + seconds)


def simulate_reboot(monkeypatch, directory):
    (directory / "boot").write_text(str(random.random()))
    monkeypatch.setattr(clock, "BOOT_ID", directory / "boot")


ROWS = st.tuples(st.integers(0, 9), st.sampled_from(["a", "'b"]), st.sets(st.sampled_from("yz")))


@given(
    st.lists(ROWS, max_size=25),
    st.sampled_from([None, "a", "'b"]),
    st.sampled_from([None, "y"]),
    st.integers(0, 5),
    st.integers(1, 4),
)
def test_pages_give_each_matching_event_once_newest_first(rows, label, zone, since, limit):
    events = [
        StoredEvent(str(i), start, event_label, zones=tuple(z))
        for i, (start, event_label, z) in enumerate(rows)
    ]
    with tempfile.TemporaryDirectory() as directory, closing(EventStore(Path(directory))) as store:
        store.add(events)
        store.relabel(["0", "absent"], "a")
        found = []
        while page := store.query_events(
            label, zone, since, 8, found[-1].id if found else None, limit
        ):
            found += page
        for event in events[:1]:
            event.label = "a"
        assert store.list_labels() == sorted({event.label for event in events})
    assert found == [
        event
        for event in sorted(events, key=lambda event: event.start)[::-1]
        if label in (None, event.label)
        and zone in (None, *event.zones)
        and since <= event.start < 8
    ]


def test_a_correction_survives_the_end_of_its_event(tmp_path):
    with open_event_writer(tmp_path) as event_writer:
        [alert] = event_writer.tell(make_event_update("new"))
        event_writer.store.relabel([alert.id], "postie")
        event_writer.tell(make_event_update("end"))
        [event] = event_writer.store.query_events(label="postie")
        assert (event.announced_label, event.duration >= 0) == ("person", True)


def test_a_copy_is_consistent_despite_concurrent_writes(tmp_path, monkeypatch):
    (copy := tmp_path / "copy").mkdir()
    with open_event_writer(tmp_path) as event_writer:
        event_writer.store.add(
            StoredEvent(str(number), number, "person") for number in range(10_000)
        )
        messages, copy_file = [], shutil.copyfile

        def copy_during_writes(source, target):
            copy_file(source, target)
            if not messages:  # enough writes to reset the WAL
                event_writer.store.add(
                    StoredEvent(f"a{number}", 0, "person") for number in range(20_000)
                )
            messages.extend(event_writer.tell(make_event_update("new", len(messages))))

        monkeypatch.setattr(shutil, "copyfile", copy_during_writes)
        copy_database(tmp_path, copy)
    with closing(EventStore(copy)) as store:
        assert store.database.read("PRAGMA integrity_check") == [("ok",)]
        assert (
            store.get_event("9999")
            and store.get_event("a19999")
            and store.get_event(messages[0].id)
        )


def test_an_image_is_synced_before_its_alert_is_stored(tmp_path, monkeypatch):
    flushed = {}
    with open_event_writer(tmp_path) as event_writer:

        def record_call(descriptor):
            flushed[Path(f"/proc/self/fd/{descriptor}").resolve()] = len(event_writer.store.outbox)

        monkeypatch.setattr("os.fsync", record_call)
        [alert] = event_writer.tell(make_event_update("new"))
    assert flushed[tmp_path / alert.picture] == flushed[(tmp_path / alert.picture).parent] == 0


def test_format_1_opens_and_a_newer_one_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "events.db")) as database:
        database.executescript((STORED_FIXTURES / "events-format-1.sql").read_text())
    with open_event_writer(tmp_path) as event_writer:
        event_writer.recover()
        [event] = event_writer.store.query_events(label="person", zone="gate")
        assert (event.box, event.crossed) == ((10, 20, 40, 100), (("kerb", "in"),))
        assert [(m.id, m.type) for m in read_queued_messages(event_writer.store)] == [
            (event.id, "new"),
            (event.id, "end"),
        ]
    with closing(sqlite3.connect(tmp_path / "events.db")) as database:
        database.execute("PRAGMA user_version = 4")
    with pytest.raises(InputError, match="newer Scenewise"):
        EventStore(tmp_path)


def test_after_power_loss_the_end_message_is_not_a_duplicate(tmp_path, monkeypatch):
    with open_event_writer(tmp_path) as event_writer:
        event_writer.tell(make_event_update("new"))
    simulate_reboot(monkeypatch, tmp_path)
    with open_event_writer(tmp_path) as event_writer:
        assert [(e.message.type, e.message.seq) for e in event_writer.recover()] == [
            ("end", 1 + LOST_UPDATES)
        ]
        assert not event_writer.recover()


def test_past_its_limit_the_outbox_drops_the_oldest(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "MAX_STORED", 6)
    with open_event_writer(tmp_path) as event_writer:
        messages = [
            m
            for _ in range(10)
            for m in event_writer.tell(make_event_update("new"), make_event_update("end"))
        ]
    with open_event_writer(tmp_path) as event_writer:
        assert read_queued_messages(event_writer.store) == messages[-6:]
    assert caplog.text.count("the outbox is full") == 1


@pytest.mark.parametrize("step", [57 * YEAR, -20 * YEAR])
def test_a_clock_step_corrects_unsent_times_and_preserves_durations(step, tmp_path, monkeypatch):
    with open_event_writer(tmp_path) as event_writer:
        store = event_writer.store
        [sent] = event_writer.tell(make_event_update("new", 1))
        store.outbox.acknowledge(next(iter(store.outbox)))
        event_writer.tell(
            make_event_update("new", 2), make_event_update("end", 2), make_event_update("new", 3)
        )
        step_clock(monkeypatch, step)
        advance_time(monkeypatch, 7)
        event_writer.tell(make_event_update("end", 1), make_event_update("end", 3))
        *early, first_end, last_end = read_queued_messages(store)
        assert [time.time() - m.time for m in early] == pytest.approx([7, 7, 7], abs=2)
        assert first_end.time - sent.time == pytest.approx(first_end.duration, abs=0.01)
        assert last_end.time - early[-1].time == pytest.approx(last_end.duration, abs=0.01)
        assert [round(event.duration / 7) for event in store.query_events()] == [1, 0, 1]
        assert all(0 < time.time() - event.start < 12 for event in store.query_events())


def test_counts_are_announced_again_after_a_clock_step(tmp_path, monkeypatch):
    with run_in_process(tmp_path, source=DEMO_CLIP, alerts=False) as service:
        calls = []
        service.event_writer.count_callbacks.add(lambda: calls.append(True))
        step_clock(monkeypatch, DAY)
        wait_until(lambda: calls)


def test_a_step_while_the_service_is_down_counts_only_in_the_same_boot(tmp_path, monkeypatch):
    with open_event_writer(tmp_path) as event_writer:
        [alert] = event_writer.tell(make_event_update("new"))
    step_clock(monkeypatch, YEAR)
    with open_event_writer(tmp_path) as event_writer:
        event_writer.handle_clock_step()
        assert read_queued_messages(event_writer.store)[0].time == pytest.approx(
            alert.time + YEAR, abs=0.1
        )
    simulate_reboot(monkeypatch, tmp_path)
    with open_event_writer(tmp_path) as event_writer:
        step_clock(monkeypatch, YEAR)
        event_writer.handle_clock_step()
        assert read_queued_messages(event_writer.store)[0].time == pytest.approx(
            alert.time + YEAR, abs=0.1
        )
        assert event_writer.store.query_events()[0].start == pytest.approx(
            alert.time + YEAR, abs=0.1
        )


def test_media_expire_after_seven_days_of_running_time_despite_clock_steps(tmp_path, monkeypatch):
    with open_event_writer(tmp_path) as event_writer:
        alert, _ = event_writer.tell(make_event_update("new"), make_event_update("end"))

    def is_kept():
        with run_in_process(tmp_path, source=DEMO_CLIP, alerts=False) as service:
            service.event_writer.flush(TIMEOUT_SECONDS)
            service.event_writer.flush(TIMEOUT_SECONDS)  # it has now swept the disk
            assert service.store.get_event(alert.id) and len(service.store.outbox) == 2
            return service.store.get_image_path(alert.id) is not None

    step_clock(monkeypatch, 30 * YEAR)
    advance_time(monkeypatch, 6.9 * DAY)
    assert is_kept()
    advance_time(monkeypatch, 0.2 * DAY)
    assert not is_kept()


@pytest.mark.parametrize("corruption", ["cut", "header", "middle"])
def test_a_corrupt_store_is_renamed_with_one_warning(corruption, tmp_path, caplog):
    with open_event_writer(tmp_path) as event_writer:
        for _ in range(60):
            event_writer.tell(make_event_update("new"), make_event_update("end"))
    content = bytearray((tmp_path / "events.db").read_bytes())
    middle = len(content) // 1024 * 512
    byte_ranges = {
        "cut": slice(middle, None),
        "header": slice(100),
        "middle": slice(middle, middle + 4096),
    }
    content[byte_ranges[corruption]] = (
        b"" if corruption == "cut" else b"\xff" * len(content[byte_ranges[corruption]])
    )
    (tmp_path / "events.db").write_bytes(content)
    with open_event_writer(tmp_path) as event_writer:
        read_queued_messages(event_writer.store)
        [alert] = event_writer.tell(make_event_update("new"))
        assert read_queued_messages(event_writer.store)[
            -1
        ] == alert and event_writer.store.get_event(alert.id)
        assert corruption != "middle" or len(read_queued_messages(event_writer.store)) > 30
    assert len(caplog.records) == len(list(tmp_path.glob("events.damaged-*"))) == 1


def test_no_corruption_of_the_store_stops_the_alerts(tmp_path):
    with open_event_writer(tmp_path) as event_writer:
        event_writer.tell(
            make_event_update("new", 1), make_event_update("new", 2), make_event_update("end", 2)
        )
    intact_content, generator = (tmp_path / "events.db").read_bytes(), random.Random(0)
    for _ in range(150):
        content = bytearray(intact_content)
        for _ in range(generator.choice([1, 5, 30])):
            content[generator.randrange(64, len(content))] = generator.randrange(256)
        shutil.rmtree(tmp_path)
        tmp_path.mkdir()
        (tmp_path / "events.db").write_bytes(content)
        with open_event_writer(tmp_path) as event_writer:
            event_writer.recover()
            event_writer.store.query_events()
            [alert] = event_writer.tell(make_event_update("new"))
            assert alert in read_queued_messages(event_writer.store)


def test_a_corrupt_learned_state_is_renamed_and_the_service_continues(tmp_path, walk_video, caplog):
    (tmp_path / "learned.npz").write_bytes(b"PK\x03\x04 and no more")
    with run_in_process(tmp_path, source=walk_video) as service:
        wait_until(lambda: service.stored_messages)
    assert len([record for record in caplog.records if record.levelname == "WARNING"]) == 1


def test_on_a_full_disk_the_oldest_media_are_deleted_and_alerts_continue(broker, tmp_path):
    inbox, disk = broker.subscribe(), tmp_path / "disk"
    (tmp_path / "s.toml").write_text("repeat = true\nexport_minutes = 0")
    flags = (
        "--source",
        DEMO_CLIP,
        "--broker",
        broker.url,
        "--state",
        disk,
        "--config",
        tmp_path / "s.toml",
    )
    with (
        mount_small_disk(disk, "12m") as (under, mount_point),
        run_service(*flags, command_prefix=under) as service,
    ):
        wait_until(inbox.get_events)
        old = [mount_point / "media" / "000000" / f"{number}.mp4" for number in range(8)]
        old[0].parent.mkdir(exist_ok=True)
        for path in old:
            path.write_bytes(bytes(1_000_000))
        (mount_point / "other").write_bytes(bytes(shutil.disk_usage(mount_point).free - 600_000))
        wait_until(lambda: not old[0].exists())
        assert old[-1].exists()

        def is_in_memory():  # another program consumes all freed space
            fill_disk(mount_point)
            return any("cannot be saved (" in line for line in service.log)

        wait_until(is_in_memory)
        before = len(inbox.get_events("new"))
        wait_until(lambda: is_in_memory() and len(inbox.get_events("new")) > before)
        (mount_point / "other").unlink()
        wait_until(lambda: any("saved again" in line for line in service.log))
        shutil.copytree(
            mount_point, tmp_path / "copy", ignore=shutil.ignore_patterns("*.sock", "media")
        )
    with closing(EventStore(tmp_path / "copy")) as store:
        assert all(
            store.get_event(events[0]["id"]) for events in check_contract(inbox)[: before + 1]
        )
