"""Deleting an event, or undoing a lesson, leaves no picture of it in any file."""

import errno
import os
import pty
import shutil
import subprocess
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest

from scenewise.cli.backup import create_backup
from scenewise.config.paths import load_service_settings
from scenewise.core.errors import InputError
from scenewise.learning.custom_labels.lessons import read_lessons, write_lessons
from scenewise.learning.model.examples import Sample
from scenewise.recording.excerpts import create_excerpt
from scenewise.service import state_saver
from scenewise.service.factory import open_service
from scenewise.storage.events import StoredEvent
from scenewise.storage.state_directory import read_state
from support import STORED_FIXTURES
from support.commands import run_expecting_error, run_successfully
from support.in_process_service import get_pipeline
from support.visits import count_jpegs, record_two_visits


@pytest.fixture(scope="module")
def recorded_state(tmp_path_factory):
    return record_two_visits(tmp_path_factory.mktemp("visits"))


@pytest.fixture
def state(recorded_state, tmp_path):
    return shutil.copytree(recorded_state, tmp_path / "state")


@contextmanager
def open_test_service(state):
    with open_service(
        load_service_settings(None, {"state": str(state), "export_minutes": 0})
    ) as service:
        yield service


@pytest.fixture
def service(state):
    with open_test_service(state) as service:
        yield service


def run_command(service, name, **arguments):
    return service.run_command(name, "the test", **arguments)


def read_all_arrays(state):
    return b"".join(a.tobytes() for path in state.glob("*.npz") for a in np.load(path).values())


def test_deleting_every_event_leaves_no_crop_in_the_state_or_a_backup(service, state, tmp_path):
    for may_add in (False, True):  # creates previous.npz, and then a change file
        get_pipeline(service).learner.version += 1
        service.saver.save(may_add=may_add)
    shutil.copy(state / "learned.npz", state / "learned.damaged-1")
    assert len(list(state.glob("*.npz"))) == 3 and run_command(service, "examples")["examples"]
    for event in service.store.query_events():
        run_command(service, "delete_event", event=event.id)
    assert not run_command(service, "examples")["examples"]
    assert not count_jpegs(state) and not list(state.glob("*.damaged-*"))
    assert not any(get_pipeline(service).learner.trainers["day"].replay_buffer)
    create_backup(service.settings, tmp_path / "backup.zip", with_media=True)
    with zipfile.ZipFile(tmp_path / "backup.zip") as archive:
        archive.extractall(tmp_path / "backup")
    assert read_state(tmp_path / "backup") and not count_jpegs(tmp_path / "backup")


def test_crops_of_another_time_stay(service, state):
    jpeg_count = len(get_pipeline(service).learner.list_samples_with_images())
    start = service.store.query_events()[0].start - 3600
    service.store.add([StoredEvent(f"{start:.0f}-0a0a0a0a", start, "person", duration=5.0)])
    run_command(service, "delete_event", event=f"{start:.0f}-0a0a0a0a")
    assert count_jpegs(state) == jpeg_count > 0


def test_crops_are_found_after_a_clock_step(service, state):
    service.store.clock.first_event = 0
    service.store.shift_times(86400.0)
    run_command(service, "delete_event", event=service.store.query_events()[0].id)
    assert not count_jpegs(state)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_samples_that_wait_to_be_learned_are_dropped(tmp_path, preset):
    with open_service(
        load_service_settings(None, {"state": str(tmp_path), "preset": preset})
    ) as service:
        learner, sample = get_pipeline(service).learner, Sample({})
        trainer = learner.trainers["day"]
        if preset == "paper":
            trainer._pending[0].append(sample)
        else:
            trainer._pending.append((sample, 0))
            learner._labeller._samples[1] = [sample]
        service.store.add([StoredEvent("1000-0a", 1000.0, "person", duration=5.0)])
        run_command(service, "delete_event", event="1000-0a")
        if preset == "paper":
            assert not any(trainer._pending)
        else:
            assert not trainer._pending and not learner._labeller._samples


def test_crops_stored_without_a_span_are_erased_and_their_summaries_stay(tmp_path):
    state = shutil.copytree(STORED_FIXTURES / "state-format-2", tmp_path / "state")
    with open_test_service(state) as service:
        examples = get_pipeline(service).learner.list_samples_with_images()
        service.store.add([StoredEvent("1000-0a", 1000.0, "person", duration=5.0)])
        run_command(service, "delete_event", event="1000-0a")
        assert examples and not get_pipeline(service).learner.list_samples_with_images()
        assert all(one.summary for one in examples)
        assert b"JFIF" not in b"".join(a.tobytes() for a in read_state(state).arrays.values())
        kept_count = sum(
            len(k) for t in get_pipeline(service).learner.trainers.values() for k in t.replay_buffer
        )
        assert kept_count == len(examples)


def test_a_failed_write_is_reported_and_retried(service, state, monkeypatch):
    def fail_to_write(*_):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="Input/output error"):
        patch.setattr(state_saver, "write_state", fail_to_write)
        run_command(service, "delete_event", event=service.store.query_events()[0].id)
    service.saver.run_pending()
    assert not count_jpegs(state)


def test_a_lesson_and_a_shared_clip_are_reported_and_stay_unless_requested(service, state):
    second, first = service.store.query_events()
    run_command(service, "teach", label="postman", events=[first.id])
    run_command(service, "keep_event", event=second.id)
    lessons = [{"lesson": 1, "label": "postman"}]
    assert run_command(service, "preview_deletion", event=first.id) == {
        "lessons": lessons,
        "clip_shared_with": [{"id": second.id, "label": "person", "is_kept": True}],
    }
    result = run_command(service, "delete_event", event=first.id)
    assert result["shared_clip"] and result["lessons"] == lessons
    assert service.store.get_clip_path(second.id) and all(read_lessons(state).lessons[0].images)


def test_on_request_only_that_event_leaves_the_lessons_and_the_shared_clip_goes(service, state):
    second, first = service.store.query_events()
    erased, remaining = (service.store.read_crops(event.id) for event in (first, second))
    run_command(service, "teach", label="postman", events=[first.id, second.id])
    run_command(service, "teach", label="neighbour", events=[first.id])
    create_excerpt(service.store, second)
    options = {"erase_lessons": True, "erase_shared_clip": True}
    result = run_command(service, "delete_event", event=first.id, **options)
    assert not result["shared_clip"] and not result["lessons"]
    [lesson] = read_lessons(state).lessons
    assert (lesson.events, lesson.images) == ([second.id], remaining)
    assert len(lesson.features) == len(remaining)
    assert erased and not any(picture in read_all_arrays(state) for picture in erased)
    assert "neighbour" not in get_pipeline(service).get_alert_labels()
    assert not list(state.glob("media/0*/*.mp4")) and service.store.get_image_path(second.id)


def test_a_deleted_event_leaves_the_scene_examples(service, state):
    second, first = service.store.query_events()
    run_command(service, "teach", label="postman", events=[first.id])
    [features] = read_lessons(state).scene_examples.features
    run_command(service, "delete_event", event=second.id)
    assert features.tobytes() not in read_all_arrays(state)
    assert "postman" in get_pipeline(service).get_alert_labels()


def test_an_undone_lesson_leaves_no_picture_and_the_rest_keep_a_fallback(service, state):
    second, first = service.store.query_events()
    run_command(service, "teach", label="postman", events=[first.id])
    run_command(service, "teach", label="neighbour", events=[second.id])
    run_command(service, "unteach")
    assert not any(one in read_all_arrays(state) for one in service.store.read_crops(second.id))
    (state / "taught.npz").write_bytes(b"damaged")
    assert [lesson.label for lesson in read_lessons(state).lessons] == ["postman"]


def test_a_lesson_that_an_earlier_release_undid_is_erased_at_the_start(state):
    with open_test_service(state) as service:
        run_command(service, "teach", label="postman", events=[service.store.query_events()[0].id])
    taught = read_lessons(state)
    picture = taught.lessons.pop().images[0]
    write_lessons(state, taught)
    assert picture in read_all_arrays(state)
    with open_test_service(state):
        assert picture not in read_all_arrays(state)


def test_the_command_line_names_other_copies_before_it_deletes(state):
    with open_test_service(state) as service:
        second, first = service.store.query_events()
        run_command(service, "teach", label="postman", events=[first.id])
    (state / "scenewise.toml").write_text("export_minutes = 0\n")
    terminal, child_terminal = pty.openpty()
    with os.fdopen(terminal, "wb", 0) as keys, os.fdopen(child_terminal) as tty:
        refusal = run_expecting_error(
            "delete", first.id, "--state", state, stdin=subprocess.DEVNULL
        )
        assert all(text in refusal for text in ("--yes", "lesson 1 (postman)", second.id))
        keys.write(b"y\nn\ny\n")
        output = run_successfully("delete", first.id, "--state", state, stdin=tty)
    assert "Its clip stays" in output and not read_lessons(state).lessons
    assert "no event" in run_expecting_error("delete", first.id, "--yes", "--state", state)
    run_successfully("delete", second.id, "--yes", "--state", state)
    assert not count_jpegs(state) and not list(state.glob("media/0*/*"))
