"""`backup`, `restore` and `forget`, when disks are full, files damaged and processes killed."""

import io
import os
import shutil
import subprocess
import zipfile
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from scenewise.cli.backup import create_backup
from scenewise.cli.restore import restore_backup
from scenewise.config.paths import load_service_settings
from scenewise.service.control import run_command, send_command
from scenewise.storage.events import EventStore, StoredEvent
from support import STORED_FIXTURES
from support.commands import fill_disk, mount_small_disk, run_service, run_successfully
from support.in_process_service import get_stored_messages, run_in_process
from support.servers import HOST, find_free_port, wait_until


def create_settings(directory):
    return load_service_settings(None, {"state": str(directory)})


def create_state(directory, name="door"):
    """Create a state with crops, and an event that has an image."""
    shutil.copytree(STORED_FIXTURES / "state-format-2", directory)
    (directory / "scenewise.toml").write_text(f"name = '{name}'\nexport_minutes = 0\n")
    with closing(EventStore(directory)) as store:
        image_name = store.media.make_name(store.clock.get_running_time(), f"{name}.jpg")
        store.media.write(image_name, b"a picture")
        store.add([StoredEvent(name, 1e9, "person", picture=image_name)])
        store.clock.save()
    return directory


def read_events(directory):
    with closing(EventStore(directory)) as store:
        return [event.id for event in store.query_events()]


def count_crops(content):
    """Return the number of JPEG images in `content`, including nested archives."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return content.count(b"JFIF")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return sum(count_crops(archive.read(name)) for name in archive.namelist())


def list_files_with_crops(directory):
    files = filter(Path.is_file, directory.rglob("*"))
    return sorted(path.name for path in files if count_crops(path.read_bytes()))


def test_media_survive_a_restore_on_a_machine_with_high_uptime(walk_video, tmp_path):
    later = ("unshare", "-rT", "--boottime", str(8 * 86400))
    if subprocess.run([*later, "true"]).returncode:
        pytest.skip("another uptime needs a time namespace")
    old, new, file = create_state(tmp_path / "old"), tmp_path / "new", tmp_path / "door.zip"
    create_backup(create_settings(old), file, with_media=True)
    restore_backup(create_settings(new), file)
    run_successfully(
        "run", "--source", walk_video, "--state", new, "--web-port", 0, command_prefix=later
    )
    with closing(EventStore(new)) as store:
        assert store.get_image_path("door") and store.get_event("door").start == 1e9


def test_a_backup_without_media_includes_which_events_are_kept(tmp_path):
    old, new, file = create_state(tmp_path / "old"), tmp_path / "new", tmp_path / "door.zip"
    with closing(EventStore(old)) as store:
        store.set_kept(store.get_event("door"), True)
    create_backup(create_settings(old), file, with_media=False)
    restore_backup(create_settings(new), file)
    with closing(EventStore(new)) as store:
        assert [event.id for event in store.query_events(kept=True)] == ["door"]
        assert not store.get_image_path("door")


def test_a_second_restore_keeps_what_the_first_replaced(tmp_path):
    state, file = create_state(tmp_path / "state", "first"), tmp_path / "door.zip"
    create_backup(
        create_settings(create_state(tmp_path / "other", "second")), file, with_media=False
    )
    for _ in range(2):
        restore_backup(create_settings(state), file)
    assert read_events(state) == ["second"] and list_files_with_crops(state) == [
        "before-restore-2.zip",
        "before-restore.zip",
        "learned.npz",
        "taught.npz",
    ]
    for replaced in state.glob("before-restore*"):  # only the owner's lessons have pictures there
        assert not count_crops(zipfile.Path(replaced, "learned.npz").read_bytes())
    restore_backup(create_settings(state), state / "before-restore.zip")
    assert read_events(state) == ["first"]
    kept, original = (np.load(item / "learned.npz") for item in (state, tmp_path / "other"))
    assert all(np.array_equal(kept[name], original[name]) for name in original if "_bins" in name)


def test_a_restore_that_is_killed_at_any_step_leaves_all_or_nothing(tmp_path):
    old, file = create_state(tmp_path / "old", "old"), tmp_path / "new.zip"
    (create_state(tmp_path / "new", "new") / "taught.npz").unlink()
    create_backup(create_settings(tmp_path / "new"), file, with_media=True)

    def is_killed_at(step, directory):
        if not (child := os.fork()):
            steps = count()

            def wrap_with_kill(call):
                return lambda *a, **k: os._exit(9) if next(steps) == step else call(*a, **k)

            for name in ("rename", "replace", "unlink", "rmdir"):
                setattr(os, name, wrap_with_kill(getattr(os, name)))
            os.sync = os.fsync = lambda *_: None
            with suppress(BaseException):
                restore_backup(create_settings(directory), file)
                os._exit(0)
            os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, 9)
        return code

    outcomes = []
    for step in count():
        directory = shutil.copytree(old, tmp_path / str(step))
        was_killed, name = is_killed_at(step, directory), create_settings(directory).name
        outcomes.append(name)
        assert read_events(directory) == [name] and (directory / "learned.npz").exists()
        assert (directory / "taught.npz").exists() == (name == "old")
        assert bool(list(directory.glob("media/*/new.jpg"))) == (name == "new")
        if not was_killed:
            break
    assert outcomes == sorted(outcomes, reverse=True) and outcomes.count("new") > 5


def test_a_backup_omits_only_the_damaged_file(tmp_path, caplog):
    state, new, file = create_state(tmp_path / "state"), tmp_path / "new", tmp_path / "door.zip"
    shutil.copy(state / "learned.npz", state / "previous.npz")
    for name in ("learned.npz", "taught.npz"):
        os.truncate(state / name, 5000)
    create_backup(create_settings(state), file, with_media=False)
    assert "learned.npz is damaged" in caplog.text and "taught.npz is damaged" in caplog.text
    restore_backup(create_settings(new), file)
    assert (new / "learned.npz").read_bytes() == (state / "previous.npz").read_bytes()

    caplog.clear()
    with zipfile.ZipFile(file, "a") as archive:  # as an earlier release would have written it
        archive.write(state / "taught.npz", "taught.npz")
    restore_backup(create_settings(new), file)
    assert read_events(new) == ["door"] and not (new / "taught.npz").exists()
    assert "taught.npz is damaged" in caplog.text


def test_backup_and_forget_work_on_a_full_disk(tmp_path):
    disk, file = tmp_path / "disk", tmp_path / "door.zip"
    with mount_small_disk(disk, "4m") as (command_prefix, mount_point):
        create_state(tmp_path / "state")
        shutil.copytree(tmp_path / "state", mount_point / "state")
        flags, unreachable_source = (
            ("--state", disk / "state"),
            f"rtsp://{HOST}:{find_free_port()}/",
        )
        fill_disk(mount_point)
        with run_service("--source", unreachable_source, *flags, command_prefix=command_prefix):
            wait_until(lambda: send_command(create_settings(mount_point / "state"), "health"))
            fill_disk(mount_point)
            run_successfully("backup", file, "--media", *flags, command_prefix=command_prefix)
        restore_backup(create_settings(tmp_path / "new"), file)
        with closing(EventStore(tmp_path / "new")) as store:
            assert store.get_image_path("door")

        shutil.rmtree(mount_point / "state" / "media")  # so that erasing frees nothing
        (mount_point / "state" / "previous.npz").unlink(missing_ok=True)
        fill_disk(mount_point)
        run_successfully("forget", *flags, command_prefix=command_prefix)
        assert not list_files_with_crops(mount_point / "state")
        assert np.load(mount_point / "state" / "learned.npz")["about"].size


def test_forget_erases_images_left_by_a_killed_process(tmp_path):
    state = create_state(tmp_path / "state")
    for hidden in (".k3x9_q2m", ".scratch-k3x9_q2m"):  # of a restore, by release 0.3.0 and since
        create_state(state / hidden)
    for name in (".new-learned.npz", ".draft-.new-taught.npz", "before-restore-2.zip"):
        shutil.copy(state / "learned.npz", state / name)
    (state / ".terminfo").mkdir()
    run_command(create_settings(state), "forget")
    assert not list_files_with_crops(state) and not list(state.rglob("*.jpg"))
    assert (state / ".terminfo").exists()


def test_zero_media_days_stores_no_camera_image(walk_video, tmp_path):
    state = create_state(tmp_path / "state")
    (state / "taught.npz").unlink()
    create_backup(create_settings(state), tmp_path / "door.zip", with_media=False)
    shutil.copy(tmp_path / "door.zip", state / "before-restore.zip")
    for name in ("previous.npz", "learned.damaged-1"):
        shutil.copy(state / "learned.npz", state / name)
    with run_in_process(state, source=walk_video, media_days=0) as service:
        wait_until(lambda: get_stored_messages(service, "end"))
    assert not list_files_with_crops(state) and not list(state.rglob("*.jpg"))
