"""Retention and location of images and clips."""

import os
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.cli.backup import create_backup
from scenewise.cli.doctor.context import CheckContext
from scenewise.cli.doctor.storage import check_media_dir
from scenewise.cli.restore import restore_backup
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.service.storage_maintenance import StorageMaintenance
from scenewise.storage import clock, media, retention
from scenewise.storage.events import EventStore, StoredEvent
from support.commands import fill_disk, mount_small_disk
from support.in_process_service import get_stored_messages, read_clip_frames, run_in_process
from support.servers import TIMEOUT_SECONDS, wait_until

DAY = 86400


def add_event(store, name, content=b"a picture"):
    image, clip = (
        store.media.make_name(store.clock.get_running_time(), name + end)
        for end in (".jpg", ".mp4")
    )
    assert store.media.write(image, content) and store.media.write(clip, content)
    store.add(
        [event := StoredEvent(name, time.time(), "person", duration=1, picture=image, clip=clip)]
    )
    return event


def run_housekeeping(store, days=7):
    housekeeping = StorageMaintenance(store, lambda: None)
    housekeeping.run_due(days)
    housekeeping.wait(30)


def advance_clocks(monkeypatch, uptime=0, calendar=0):
    since_boot, now = clock.get_uptime, time.time
    monkeypatch.setattr(clock, "get_uptime", lambda: since_boot() + uptime)
    monkeypatch.setattr(time, "time", lambda: now() + calendar)


@pytest.mark.parametrize("corruption", ["bad sector", "empty", "garbled clock"])
def test_a_damaged_store_erases_no_media_however_long_the_machine_was_up(
    corruption, tmp_path, monkeypatch, caplog
):
    advance_clocks(monkeypatch, uptime=8 * DAY)
    with closing(EventStore(tmp_path)) as store:
        event = add_event(store, "a")
        store.clock.save()
    if corruption == "garbled clock":
        with closing(sqlite3.connect(tmp_path / "events.db")) as database, database:
            database.execute("UPDATE facts SET value = 1e9 WHERE name = 'base'")
    else:
        (tmp_path / "events.db").write_bytes(b"" if corruption == "empty" else b"\xff" * 4096)
        advance_clocks(monkeypatch, calendar=9000 * DAY)  # makes the wall clock unusable
    with closing(EventStore(tmp_path)) as store:
        run_housekeeping(store)
    assert (tmp_path / event.picture).exists()
    assert corruption == "garbled clock" or "events.db is damaged" in caplog.text


def test_old_media_expire_and_are_logged_unless_they_are_kept(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "scenewise")
    with closing(EventStore(tmp_path)) as store:
        old, kept, first_event = (add_event(store, name) for name in ("old", "kept", "opener"))
        kept.clip = first_event.clip
        store.add([kept])
        store.set_kept(kept, True)
        advance_clocks(monkeypatch, 6.9 * DAY, 6.9 * DAY)
        run_housekeeping(store)
        assert store.get_image_path("old") and not caplog.text
        advance_clocks(monkeypatch, 0.2 * DAY, 0.2 * DAY)
        run_housekeeping(store)
        assert not (store.get_image_path("old") or store.get_clip_path("old")) and store.get_event(
            old.id
        )
        assert (
            store.get_image_path("kept")
            and store.get_clip_path("kept")
            and not store.get_image_path("opener")
        )
        assert "erased 3 pictures and clips that were over 7 days old" in caplog.text
        store.set_kept(kept, False)
        run_housekeeping(store)
    assert not list(tmp_path.glob("media/0*"))


AGES = st.sampled_from([-900, -8, 0, 3, 6.9, 7.1, 900])


@given(AGES, AGES)
def test_a_file_expires_only_if_one_clock_says_old_and_neither_says_recent(
    tmp_path_factory, running, calendar
):
    file = (root := tmp_path_factory.mktemp("disk")) / "media" / "100000" / "a.jpg"
    file.parent.mkdir(parents=True)
    file.touch()
    os.utime(file, (time.time() - calendar * DAY,) * 2)
    retention.expire_media(root, 100_000 * 3600 + running * DAY, 7 * DAY, ())
    ages = (running, calendar)
    assert file.exists() == (any(0 <= age < 7 for age in ages) or max(ages) < 0)


def test_a_disk_that_another_program_fills_keeps_the_newest_media_and_the_kept(tmp_path, caplog):
    with (
        mount_small_disk(tmp_path / "disk", "10m") as (_, mount_point),
        closing(EventStore(tmp_path)) as store,
    ):
        store.media = media.MediaStore(mount_point)
        events = [add_event(store, f"{number:02}", bytes(100_000)) for number in range(20)]
        store.set_kept(events[0], True)
        for _ in range(10):  # another program consumes all freed space
            fill_disk(mount_point)
            assert not store.media.write("media/000000/more.jpg", bytes(3_000_000))
            run_housekeeping(store)
        remaining = [int(event.id) for event in events if store.get_clip_path(event.id)]
    assert remaining == [0, *range(20 - len(remaining) + 1, 20)] and 5 <= len(remaining) <= 8
    assert "nearly full: erased" in caplog.text


def test_media_fall_back_to_the_state_directory_while_media_dir_is_missing(
    walk_video, tmp_path, monkeypatch
):
    monkeypatch.setattr("scenewise.storage.disk.IO_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
    usb, state = tmp_path / "usb", tmp_path / "state"
    with run_in_process(state, source=walk_video, repeat=True, media_dir=str(usb)) as service:
        [first, *_] = wait_until(lambda: get_stored_messages(service, "end"))
        assert (state / first.picture).exists() and read_clip_frames(state / first.clip)
        assert f"media_dir {usb}" in service.get_health()["disk_problem"] and not usb.exists()
        assert check_media_dir(CheckContext(service.settings)).status == "FAIL"
        with pytest.raises(InputError, match=r"media_dir .* was not erased"):
            service.run_command("forget", "the test")
        assert not service.store.get_image_path(first.id)

        usb.mkdir()
        before = len(get_stored_messages(service, "new"))
        alert = wait_until(lambda: get_stored_messages(service, "new")[before + 1 :])[0]
        assert service.store.get_image_path(alert.id) == usb / "door" / alert.picture
        assert service.store.get_clip_path(alert.id) == usb / "door" / alert.clip
        assert service.store.media.filter_existing({first.picture, alert.picture}) == {
            alert.picture
        }
        assert not service.get_health()["disk_problem"]
        service.run_command("configure", "the test", changes={"media_days": 0})
        wait_until(lambda: not any(files for *_, files in os.walk(usb)))


def test_alerts_continue_while_media_dir_blocks(walk_video, tmp_path, monkeypatch):
    share, state, is_remounted = tmp_path / "share", tmp_path / "state", threading.Event()
    share.mkdir()

    def wrap_blocking(call):
        def wrapper(path, *arguments, **named):
            if str(path).startswith(str(share)):
                is_remounted.wait()
            return call(path, *arguments, **named)

        return wrapper

    for name in ("stat", "mkdir", "open", "glob", "iterdir"):
        monkeypatch.setattr(Path, name, wrap_blocking(getattr(Path, name)))
    monkeypatch.setattr(os, "statvfs", wrap_blocking(os.statvfs))
    try:
        with run_in_process(state, source=walk_video, media_dir=str(share)) as service:
            [end] = wait_until(lambda: get_stored_messages(service, "end"))
            assert "timed out" in service.get_health()["disk_problem"]
        assert (state / end.picture).exists() and read_clip_frames(state / end.clip)
    finally:
        is_remounted.set()


def fill_disk_except(directory, free_bytes):
    (directory / "other").unlink(missing_ok=True)
    (directory / "other").write_bytes(bytes(shutil.disk_usage(directory).free - free_bytes))


def sweep_all_disks(store, days=7):
    run_housekeeping(store, days)
    wait_until(lambda: not any(thread.name == "sweep" for thread in threading.enumerate()))


def test_clips_are_recorded_on_a_nearly_full_disk_and_their_absence_is_reported(tmp_path, caplog):
    with (
        mount_small_disk(tmp_path / "disk", "10m") as (_, mount_point),
        closing(EventStore(tmp_path)) as store,
    ):
        store.media = media.MediaStore(mount_point)
        fill_disk_except(mount_point, 400_000)  # 4%
        assert store.media.has_space_for_clips() and not store.error_message
        clip = store.media.create("media/000000/a.mp4")
        with pytest.raises(OSError, match="No space"):
            for _ in range(40):
                clip.append(bytes(10_000), is_durable=False)
        assert store.media.write("media/000000/a.jpg", bytes(50_000))  # the reserve is intact
        for _ in range(2):
            sweep_all_disks(store)
        assert "clips cannot be saved in the state directory" in store.error_message
        assert caplog.text.count("clips cannot be saved") == 1
        (mount_point / "other").unlink()
        sweep_all_disks(store)
        assert not store.error_message


def test_clips_go_to_the_state_directory_while_media_dir_is_full(walk_video, tmp_path):
    with mount_small_disk(tmp_path / "usb", "2m") as (_, media_dir):
        fill_disk(media_dir)
        with run_in_process(
            tmp_path / "state", source=walk_video, media_dir=str(media_dir)
        ) as service:
            [end] = wait_until(lambda: get_stored_messages(service, "end"))
            assert f"media_dir {media_dir}" in service.get_health()["disk_problem"]
    assert end.clip and read_clip_frames(tmp_path / "state" / end.clip)


def test_a_growing_clip_moves_to_the_state_directory_when_media_dir_fills(tmp_path):
    name, chunks = "media/000000/a.mp4", [bytes([index]) * 100_000 for index in range(30)]
    with mount_small_disk(tmp_path / "usb", "2m") as (_, media_dir):
        clip = media.MediaStore(tmp_path, media_dir / "door").create(name)
        assert (media_dir / "door" / name).exists()
        for chunk in chunks:
            clip.append(chunk, is_durable=False)
        assert not (media_dir / "door" / name).exists()
    assert (tmp_path / name).read_bytes() == b"".join(chunks)


@pytest.mark.parametrize("new_root", [None, "new/door", "old/gate"])
def test_media_in_a_former_media_dir_stay_available_and_expire(new_root, tmp_path, monkeypatch):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    with closing(EventStore(tmp_path, tmp_path / "old/door")) as store:
        sweep_all_disks(store)
        _, deleted, kept = (add_event(store, name) for name in ("expired", "deleted", "kept"))
        store.set_kept(kept, True)

    def list_files():
        return {path.name for path in (tmp_path / "old").rglob("*.jpg")}

    with closing(EventStore(tmp_path, new_root and tmp_path / new_root)) as store:
        assert store.get_image_path("expired") and store.delete(deleted) == 2
        assert list_files() == {"expired.jpg", "kept.jpg"}
        advance_clocks(monkeypatch, 8 * DAY, 8 * DAY)
        sweep_all_disks(store)
        assert list_files() == {"kept.jpg"}
        store.media.erase_all()
        assert not list_files() and not store.error_message


@pytest.mark.parametrize("fault", ["unmounted", "taken over"])
def test_a_former_media_dir_is_left_alone_if_missing_or_used_by_another_camera(fault, tmp_path):
    root = tmp_path / "usb/door"
    for name in ("usb", "first", "second"):
        (tmp_path / name).mkdir()
    for name in ("first", "second") if fault == "taken over" else ("first",):
        with closing(EventStore(tmp_path / name, root)) as store:
            sweep_all_disks(store)
            add_event(store, name)
    if fault == "unmounted":
        root.parent.rename(tmp_path / "elsewhere")
    files = set(tmp_path.rglob("*.jpg"))
    with closing(EventStore(tmp_path / "first")) as store:
        sweep_all_disks(store, days=0)
        assert store.media.erase_all() == 0 and not store.error_message
    assert files and set(tmp_path.rglob("*.jpg")) == files


def test_kept_media_whose_event_a_restore_removed_get_an_event_again(tmp_path):
    state, backup_file = tmp_path / "state", tmp_path / "backup.zip"
    state.mkdir()
    with closing(EventStore(state)) as store:
        store.set_kept(earlier := add_event(store, "1800000000-aa"), True)
    create_backup(Settings(state=str(state)), backup_file, False)
    with closing(EventStore(state)) as store:
        store.set_kept(later := add_event(store, "1800000100-bb"), True)
    restore_backup(Settings(state=str(state)), backup_file)
    with closing(EventStore(state)) as store:
        sweep_all_disks(store)
        assert store.get_event(earlier.id) == earlier
        [event] = store.query_events(label="unknown", kept=True)
        assert (event.id, event.picture, event.clip) == (later.id, later.picture, later.clip)
        assert store.delete(event) == 2 and not list(state.rglob(f"{later.id}*"))
