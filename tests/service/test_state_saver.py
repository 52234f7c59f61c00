"""Saving what is learned while the service runs."""

import random
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from msgspec.structs import replace as replace_fields

from scenewise.cli.backup import create_backup
from scenewise.cli.restore import restore_backup
from scenewise.config.paths import load_service_settings
from scenewise.learning.serialisation import snapshot_learner
from scenewise.service import state_saver
from scenewise.service.control import run_command
from scenewise.service.factory import open_service
from scenewise.storage.archive import pack_blobs
from scenewise.storage.state_deltas import list_delta_files, save_delta
from scenewise.storage.state_directory import StateSnapshot, read_state, write_state
from support import STORED_FIXTURES
from support.in_process_service import get_pipeline
from support.servers import TIMEOUT_SECONDS, wait_until


@pytest.fixture
def service(tmp_path):
    with open_service(
        load_service_settings(None, {"state": str(tmp_path), "export_minutes": 0})
    ) as service:
        yield service


def test_a_slow_disk_does_not_block_the_frame_loop(service, monkeypatch):
    written, is_free = [], threading.Event()

    def write(_directory, saved, *_):
        written.append(saved.metadata["version"])
        assert is_free.wait(TIMEOUT_SECONDS)

    def set_version(pipeline, version):
        pipeline.learner.version = version

    monkeypatch.setattr(state_saver, "write_state", write)
    threads = []
    for version in (1, 2, 3):
        command = threading.Thread(target=service.owner.execute, args=(set_version, version))
        command.start()
        command.join(TIMEOUT_SECONDS)
        assert not command.is_alive()
        threads.append(threading.Thread(target=service.saver.save))
        threads[-1].start()
        wait_until(lambda: written)
        threads[-1].join(0.2)  # by now it waits for the disk
    is_free.set()
    for thread in threads:
        thread.join()
    assert written == sorted(written) and written[-1] == 3


def test_a_power_cut_loses_an_hour_at_most_and_a_day_writes_little(tmp_path):
    state = shutil.copytree(STORED_FIXTURES / "state-format-2", tmp_path / "state")
    settings, written = load_service_settings(None, {"state": str(state), "export_minutes": 0}), {}
    with open_service(settings) as service:
        learner = get_pipeline(service).learner
        for minute in range(0, 24 * 60, 20):
            learner.version += 1
            examples = max(learner.trainers["day"].replay_buffer, key=len)
            oldest, noise = examples.pop(0), random.Random(minute).randbytes(1500)
            examples.append(replace(oldest, image=oldest.image + noise))
            service.saver.update(60.0 * minute)
            service.saver._worker.join()
            sizes = {file: file.stat() for file in state.glob("learned*.npz")}
            written |= {(file, stat.st_mtime_ns): stat.st_size for file, stat in sizes.items()}
            if minute % 60 == 20:
                assert learner.version - read_state(state).metadata["version"] <= 3
        service.saver.save(may_add=True)
        assert list_delta_files(state / "learned.npz")
        assert sum(written.values()) < 8 * (state / "learned.npz").stat().st_size

    create_backup(settings, tmp_path / "door.zip", with_media=False)
    restore_backup(replace_fields(settings, state=str(tmp_path / "new")), tmp_path / "door.zip")
    for directory in (state, tmp_path / "new"):
        metadata, arrays = read_state(directory)
        assert metadata["version"] == learner.version
        np.testing.assert_equal(arrays, snapshot_learner(settings, learner).arrays)
    run_command(settings, "forget")
    assert not list_delta_files(state / "learned.npz")


ARRAYS = hnp.arrays(
    st.sampled_from(["u1", "<i8", "?"]), hnp.array_shapes(min_dims=0, min_side=0, max_side=3)
)
IMAGES = st.lists(st.sampled_from([b"", b"a", b"bc", b"def"]), max_size=4)
STATES = st.builds(
    lambda arrays, images: arrays | pack_blobs("x", images),
    st.dictionaries(st.sampled_from("ab"), ARRAYS),
    IMAGES,
)


@given(st.lists(STATES, min_size=2, max_size=4))
def test_deltas_restore_each_state_and_a_damaged_delta_is_skipped(tmp_path_factory, states):
    directory, padding = tmp_path_factory.mktemp("state"), np.random.default_rng(0).random(2000)
    for number, arrays in enumerate(states := [state | {"large": padding} for state in states]):
        if not save_delta(directory / "learned.npz", ({"n": number}, arrays)):
            assert not number
            write_state(directory, StateSnapshot({"n": number}, arrays))
        restored = read_state(directory)
        assert {k: (a.dtype, a.shape, a.tobytes()) for k, a in restored.arrays.items()} == {
            k: (a.dtype, a.shape, a.tobytes()) for k, a in arrays.items()
        }
    list_delta_files(directory / "learned.npz")[-1].write_bytes(b"")
    assert read_state(directory).metadata["n"] == len(states) - 2
    assert not save_delta(directory / "learned.npz", ({}, states[0]))


def test_stored_deltas_load():
    metadata, arrays = read_state(STORED_FIXTURES / "state-changes-1")
    assert (metadata["n"], arrays["x_pictures"].tobytes(), arrays["a"].tolist()) == (
        1,
        b"bcd",
        [[3, 4], [5, 6]],
    )
