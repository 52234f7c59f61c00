"""Learned state, and the commands that show, roll back, export and back it up."""

import json
import logging
import shutil
import zipfile
from contextlib import closing
from importlib import resources
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from scenewise.analysis.factory import open_pipeline
from scenewise.cli import export
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.learning.custom_labels.lessons import read_lessons, serialise_lessons
from scenewise.learning.expiry import save_learner
from scenewise.learning.export.builder import build_onnx_model
from scenewise.learning.model.crops import decode_image
from scenewise.learning.model.starter import Starter
from scenewise.learning.serialisation import serialise_learner
from scenewise.service import model_export
from scenewise.sources.video import Video
from scenewise.storage import archive
from scenewise.storage.events import EventStore
from scenewise.storage.state_directory import LESSON_FILES, read_state
from support import STORED_FIXTURES
from support.commands import run_expecting_error, run_service, run_successfully, start_command
from support.servers import TIMEOUT_SECONDS, wait_until
from support.synthetic_video import DEMO_CLIP, render_images, write_video


@pytest.fixture(scope="module")
def trained_state(tmp_path_factory):
    directory = tmp_path_factory.mktemp("learned")
    for _ in range(2):  # for more than one checkpoint
        run_successfully(
            "replay", DEMO_CLIP, "--out", directory / "tracks.csv", "--state", directory / "state"
        )
    return directory / "state"


@pytest.fixture
def state(trained_state, tmp_path):
    return Path(shutil.copytree(trained_state, tmp_path / "state"))


def load_learner(state, **settings):
    with open_pipeline(Settings(state=str(state), **settings)) as pipeline:
        return pipeline.learner


def read_model_report(state):
    return json.loads(
        "{" + run_successfully("model", "show", "--json", "--state", state).partition("{")[2]
    )


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_learned_state_round_trips(preset, tmp_path):
    settings = Settings(state=str(tmp_path), preset=preset)
    with open_pipeline(settings) as pipeline, Video(str(DEMO_CLIP)) as video:
        for frame in video:
            pipeline.process_frame(frame)
        save_learner(settings, pipeline.learner)
    before, after = (
        serialise_learner(learner, None) for learner in (pipeline.learner, load_learner(tmp_path))
    )
    assert sum(pipeline.learner.learned_counts) > 0
    assert all(np.array_equal(array, after.arrays[name]) for name, array in before.arrays.items())
    assert json.dumps(before.metadata).replace("null", "0.0") == json.dumps(after.metadata).replace(
        "null", "0.0"
    )
    votes = load_learner(tmp_path).scene.ensemble.votes
    assert np.array_equal(votes, pipeline.learner.scene.ensemble.votes)
    assert not np.array_equal(votes, Starter.load(preset).ensemble.votes)


def test_frozen_does_not_modify_the_state(state, tmp_path):
    before = {path.name: path.read_bytes() for path in state.iterdir()}
    output = run_successfully(
        "replay", DEMO_CLIP, "--out", tmp_path / "a.csv", "--state", state, "--frozen"
    )
    assert "Examples learned: 0." in output
    assert {path.name: path.read_bytes() for path in state.iterdir()} == before


def test_a_new_starter_relearns_the_replay_buffer(state, tmp_path):
    new_starter = Starter.load("default")
    new_starter.ensemble.votes *= 0.7
    new_starter.save(tmp_path)
    shutil.copy(resources.files("scenewise_models") / "generalist.onnx", tmp_path)
    before, after = load_learner(state), load_learner(state, starter=str(tmp_path))
    assert after.learned_counts == before.learned_counts
    people = np.array([example.bins for example in after.trainers["day"].replay_buffer[0]])
    assert len(people) == len(before.trainers["day"].replay_buffer[0])
    assert (
        after.scene.ensemble.predict_scores(people)[:, 0].mean()
        > new_starter.ensemble.predict_scores(people)[:, 0].mean()
    )


def test_a_starter_in_format_1_still_runs(walk_video, tmp_path):
    """Its default preset had the paper's kind of ensemble."""
    arrays = dict(np.load(resources.files("scenewise_models") / "paper.npz"))
    assert json.loads(arrays["about"].tobytes())["format"] == 1
    np.savez(tmp_path / "default.npz", **arrays)
    shutil.copy(resources.files("scenewise_models") / "generalist.onnx", tmp_path)
    flags = ("--starter", tmp_path, "--state", tmp_path / "state")
    assert "1 person" in run_successfully("replay", walk_video, "--out", tmp_path / "a.csv", *flags)
    run_successfully("export", *flags)


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:500] + bytes(64) + b[564:]]
)
def test_corrupt_state_is_quarantined_and_the_backup_is_loaded(state, damage, caplog):
    settings = Settings(state=str(state))
    with open_pipeline(settings) as pipeline:
        save_learner(settings, pipeline.learner)
    (state / "learned.npz").write_bytes(damage((state / "learned.npz").read_bytes()))
    with caplog.at_level(logging.WARNING):
        assert (
            load_learner(state).learned_counts
            == load_learner(state).learned_counts
            == pipeline.learner.learned_counts
        )
    assert len(caplog.records) == len(list(state.glob("learned.damaged-*"))) == 1


def test_a_save_that_fails_leaves_the_old_state(state, monkeypatch):
    def raise_disk_full(file, **_):
        file.write(b"half")
        raise OSError

    before, settings = (state / "learned.npz").read_bytes(), Settings(state=str(state))
    monkeypatch.setattr(np, "savez_compressed", raise_disk_full)
    with open_pipeline(settings) as pipeline, pytest.raises(OSError):
        save_learner(settings, pipeline.learner)
    assert (state / "learned.npz").read_bytes() == before
    assert not list(state.glob(".*"))


def test_state_from_a_newer_release_is_rejected_and_preserved(state, monkeypatch):
    monkeypatch.setattr(archive, "FORMAT", 0)
    with pytest.raises(InputError, match="newer Scenewise"):
        load_learner(state)
    assert (state / "learned.npz").exists()


def test_a_second_writer_or_another_preset_is_rejected(state, walk_video, tmp_path):
    command = ("replay", walk_video, "--out", tmp_path / "a.csv", "--state", state)
    with open_pipeline(Settings(state=str(state))):
        assert "another Scenewise" in run_expecting_error(*command)
    assert "default preset" in run_expecting_error(*command, "--preset", "paper")


def test_format_1_state_loads_completely(tmp_path):
    """The file was written by release 0.1.0, from the demo clip. Never regenerate it."""
    shutil.copy(STORED_FIXTURES / "state-format-1.npz", tmp_path / "learned.npz")
    learner, stored = load_learner(tmp_path), read_state(tmp_path)
    assert learner.learned_counts == [*stored.metadata["learned"].values(), 0] != [0] * 4
    for _ in ("as migrated", "and as saved again"):
        windows = [
            decode_image(example.image) for example in learner.trainers["day"].replay_buffer[0]
        ]
        assert np.array_equal(windows, stored.arrays["person_window"])
        with open_pipeline(settings := Settings(state=str(tmp_path))) as pipeline:
            save_learner(settings, pipeline.learner)
        learner = load_learner(tmp_path)


def test_format_2_state_loads_completely(tmp_path):
    """The files were written from the demo clip, with one lesson. Never regenerate them."""
    state = Path(shutil.copytree(STORED_FIXTURES / "state-format-2", tmp_path / "state"))
    stored = read_state(state)
    with open_pipeline(Settings(state=str(state))) as pipeline:
        day = pipeline.learner.trainers["day"]
        assert pipeline.get_alert_labels() == ["person", "vehicle", "van"]
    assert (
        day.learned_counts
        == [*stored.metadata["lightings"]["day"]["learned"].values(), 0]
        != [0] * 4
    )
    assert (
        b"".join(k.image for k in day.replay_buffer[0])
        == stored.arrays["day_person_pictures"].tobytes()
    )
    assert len(pipeline.learner.history) == len(stored.metadata["history"]) > 0


def test_state_with_examples_format_2_is_written_back_without_loss(tmp_path):
    """The service wrote the files from the demo clip, with one lesson. Never regenerate them."""
    state = Path(shutil.copytree(STORED_FIXTURES / "state-examples-format-2", tmp_path / "state"))
    stored = read_state(state)
    learner = load_learner(state)
    assert stored.metadata["examples_format"] == 2 and learner.history
    assert not any(sample.span.is_empty for sample in learner.list_samples_with_images())
    # The unused trust statistics are dropped, and two optional keys are added.
    for lighting in stored.metadata["lightings"].values():
        del lighting["record"], lighting["doubts"]
    for entry in stored.metadata["history"]:
        del entry["decided_alone"]
        entry["trust"] = 0.0
    untrained = {name: {"classes": {}, "dismissed": False} for name in ("day", "night")}
    stored.metadata.update(frame_size=None, scene_detector={"format": 1, "lightings": untrained})
    for original, rewritten in (
        (stored, serialise_learner(learner, None)),
        (read_state(state, False, LESSON_FILES), serialise_lessons(read_lessons(state))),
    ):
        metadata = json.loads(json.dumps(rewritten.metadata))
        assert metadata == {k: v for k, v in original.metadata.items() if k != "format"}
        assert rewritten.arrays.keys() == original.arrays.keys()
        for key, array in original.arrays.items():
            assert np.array_equal(rewritten.arrays[key], array), key


def test_rolling_back_goes_to_a_checkpoint_and_resetting_to_the_starter(state):
    checkpoints, starter = load_learner(state).trainers["day"].checkpoints, Starter.load("default")
    assert len(checkpoints) >= 2
    assert f"Checkpoint {checkpoints[0].version}: day" in run_successfully(
        "model", "show", "--state", state
    )
    run_successfully("model", "rollback", "--state", state)
    assert np.array_equal(load_learner(state).scene.ensemble.votes, checkpoints[-2].ensemble.votes)
    assert read_model_report(state)["history"][-1]["outcome"] == "rolled back"
    assert (
        "no checkpoint 99"
        in start_command("model", "rollback", 99, "--state", state).communicate()[0]
    )
    run_successfully("model", "reset", "--state", state)
    assert np.array_equal(load_learner(state).scene.ensemble.votes, starter.ensemble.votes)
    assert load_learner(state).learned_counts == [0] * 4
    assert "no learned state" in run_expecting_error("model", "show", "--state", state / "mistyped")


def test_exports_are_versioned_and_pruned(state):
    for _ in range(4):
        run_successfully("model", "reset", "--state", state)
    version, exports = read_model_report(state)["version"], sorted((state / "exports").iterdir())
    assert [path.name for path in exports] == [f"model-{version - n:06}.onnx" for n in (2, 1, 0)]
    metadata = (
        onnxruntime.InferenceSession(state / "model.onnx").get_modelmeta().custom_metadata_map
    )
    assert metadata["version"] == str(version)


def test_an_export_that_scores_wrongly_replaces_nothing(state, monkeypatch):
    run_successfully("export", "--state", state)
    before, modified_learner = (state / "model.onnx").read_bytes(), load_learner(state)
    modified_learner.scene.ensemble.votes[..., 1] += 1
    monkeypatch.setattr(
        model_export, "build_onnx_model", lambda *_: build_onnx_model(modified_learner)
    )
    with pytest.raises(InputError, match="does not score"):
        export.export_model(Settings(state=str(state)), None)
    assert (state / "model.onnx").read_bytes() == before


def test_a_backup_of_a_running_service_restores_to_a_new_directory(walk_video, state, tmp_path):
    backup, new_state = tmp_path / "door.zip", tmp_path / "card"
    (state / "scenewise.toml").write_text('name = "door"\n')
    with run_service("--source", walk_video, "--state", state) as service:
        assert service.wait(TIMEOUT_SECONDS) == 0
    with run_service("--state", state):
        wait_until((state / "control.sock").exists)
        run_successfully("backup", backup, "--state", state)
        assert "stop the service" in run_expecting_error("restore", backup, "--state", state)
    assert backup.stat().st_mode & 0o077 == 0
    run_successfully("restore", backup, "--state", new_state)
    assert (
        read_model_report(new_state) == read_model_report(state)
        and (new_state / "scenewise.toml").read_text() == 'name = "door"\n'
    )
    with closing(EventStore(new_state)) as store:
        assert [event.label for event in store.query_events()] == ["person"]

    run_successfully("model", "reset", "--state", new_state)
    (tmp_path / "cut.zip").write_bytes(backup.read_bytes()[:-400])
    assert "damaged" in run_expecting_error("restore", tmp_path / "cut.zip", "--state", new_state)
    assert load_learner(new_state).learned_counts == [0, 0, 0, 0]
    run_successfully("restore", backup, "--state", new_state)
    assert load_learner(new_state).learned_counts == load_learner(state).learned_counts
    assert "learned.npz" in zipfile.ZipFile(new_state / "before-restore.zip").namelist()


def test_an_idle_service_writes_its_state_and_export_once(tmp_path):
    video = write_video(tmp_path / "still.mp4", render_images(lambda *_: None, 1))
    modification_times = []
    for _ in range(2):
        run_successfully("run", "--source", video, "--state", tmp_path / "state", "--web-port", 0)
        modification_times.append(
            [(tmp_path / "state" / n).stat().st_mtime_ns for n in ("learned.npz", "model.onnx")]
        )
    assert modification_times[0] == modification_times[1]
