"""Retention of the replay buffer's images, and the summaries that replace them."""

import shutil
import time
from importlib import resources
from pathlib import Path

import numpy as np
import pytest

from scenewise import Analyser
from scenewise.analysis.factory import open_pipeline
from scenewise.config.paths import load_service_settings
from scenewise.config.settings import Settings
from scenewise.core.object_classes import PERSON
from scenewise.learning.expiry import save_learner
from scenewise.learning.model.starter import DETECTOR_FILE, Starter
from scenewise.learning.serialisation import strip_images
from scenewise.service.factory import open_service
from scenewise.storage.state_directory import StateSnapshot, read_state, write_state
from support import STORED_FIXTURES
from support.commands import run_successfully
from support.synthetic_video import DEMO_CLIP

DAY = 86400


@pytest.fixture(scope="module")
def trained_state(tmp_path_factory):
    directory = tmp_path_factory.mktemp("learned")
    run_successfully(
        "replay", DEMO_CLIP, "--out", directory / "tracks.csv", "--state", directory / "state"
    )
    shutil.copy(directory / "state" / "learned.npz", directory / "state" / "previous.npz")
    return directory / "state"


@pytest.fixture
def state(trained_state, tmp_path):
    return Path(shutil.copytree(trained_state, tmp_path / "state"))


@pytest.fixture
def new_starter(tmp_path):
    """A starter with other coefficients and weaker votes."""
    starter = Starter.load("default")
    for axes in starter.coefficients.axes.values():
        axes *= 0.95
    starter.ensemble.votes *= 0.7
    starter.save(tmp_path)
    shutil.copy(resources.files("scenewise_models") / DETECTOR_FILE, tmp_path)
    return str(tmp_path)


def load_learner(state, **settings):
    with open_pipeline(Settings(state=str(state), **settings)) as pipeline:
        return pipeline.learner


def count_stored_images(state):
    arrays = (array for path in state.glob("*.npz") for array in np.load(path).values())
    return sum(array.tobytes().count(b"JFIF") for array in arrays)


def test_erased_examples_are_relearned_by_a_new_starter(state, new_starter):
    people = load_learner(state, starter=new_starter).trainers["day"].replay_buffer[PERSON]
    run_successfully("forget", "--state", state)
    assert people and not count_stored_images(state)
    learner = load_learner(state, starter=new_starter)
    bins = learner.starter.coefficients.mask_detector_views(
        np.array([sample.bins for sample in people])
    )
    before, after = (
        ensemble.predict_scores(bins)[:, PERSON].mean()
        for ensemble in (learner.starter.ensemble, learner.scene.ensemble)
    )
    assert after > before + 0.03 and learner.learned_counts[PERSON] == len(people)


def test_the_report_omits_metrics_of_the_previous_starter(state, new_starter):
    metadata, arrays = strip_images(read_state(state))
    metadata["lightings"]["day"]["learned"]["person"] = 414
    write_state(
        state, StateSnapshot(metadata, {k: v for k, v in arrays.items() if "summary" not in k})
    )
    before = run_successfully("model", "show", "--state", state)
    checkpoints = {line for line in before.splitlines() if line.startswith("Checkpoint")}
    assert "414 person" in before and checkpoints
    after = run_successfully("model", "show", "--state", state, "--starter", new_starter)
    assert f" {len(arrays['day_person_bins'])} person" in after
    assert checkpoints.isdisjoint(after.splitlines())
    assert "only the outline" in after


def test_stored_summaries_load_completely(tmp_path):
    """The file is that of format 2, after `forget`. Never regenerate it."""
    shutil.copy(STORED_FIXTURES / "state-format-2-erased.npz", tmp_path / "learned.npz")
    people, stored = (
        load_learner(tmp_path).trainers["day"].replay_buffer[PERSON],
        read_state(tmp_path).arrays,
    )
    assert (
        b"".join(sample.summary for sample in people)
        == stored["day_person_summary_pictures"].tobytes()
    )
    assert people and all("gradient_features" in sample.to_inputs() for sample in people)


def test_zero_media_days_stores_no_images_and_erases_old_ones(state, tmp_path):
    (tmp_path / "a.toml").write_text("media_days = 0\n")
    assert count_stored_images(state)
    flags = ("--out", tmp_path / "a.csv", "--config", tmp_path / "a.toml")
    run_successfully("replay", DEMO_CLIP, "--state", state, *flags)
    assert not count_stored_images(state) and load_learner(state).learned_counts[PERSON]


def test_images_expire_individually_across_restarts(state):
    learner = load_learner(state)
    count = len(learner.list_samples_with_images())
    assert not learner.expire_images(50 * DAY, 7 * DAY)  # their age is not known yet
    learner.list_samples_with_images()[0].time = 53 * DAY
    save_learner(Settings(state=str(state)), learner)
    learner = load_learner(state)
    assert (
        not learner.expire_images(57 * DAY, 7 * DAY)
        and len(learner.list_samples_with_images()) == count
    )
    assert learner.expire_images(58 * DAY, 7 * DAY) and len(learner.list_samples_with_images()) == 1
    assert not learner.expire_images(58 * DAY, 7 * DAY)
    learner.reset()  # a state file still contains the remaining image
    assert learner.expire_images(61 * DAY, 7 * DAY)


def test_a_reset_erases_all_images(state):
    run_successfully("model", "reset", "--state", state)
    assert not count_stored_images(state)


def advance_calendar(monkeypatch, days):
    unix_time = time.time() + days * DAY
    monkeypatch.setattr(time, "time", lambda: unix_time)


@pytest.mark.parametrize("saves", [True, False])
def test_the_library_erases_crops_after_media_days(state, monkeypatch, saves):
    example_count = sum(map(len, load_learner(state).trainers["day"].replay_buffer))
    advance_calendar(monkeypatch, 6)
    Analyser(state=state).close(save=saves)
    assert len(load_learner(state).list_samples_with_images()) == example_count > 0
    advance_calendar(monkeypatch, 2)
    Analyser(state=state, frozen=True).close()
    assert count_stored_images(state)
    Analyser(state=state).close(save=saves)
    assert not count_stored_images(state)
    assert sum(map(len, load_learner(state).trainers["day"].replay_buffer)) == example_count


def test_crops_expire_while_an_analyser_is_open(state, monkeypatch):
    with Analyser(state=state) as analyser:
        advance_calendar(monkeypatch, 8)
        analyser.save()
        assert not count_stored_images(state)


def test_the_service_counts_the_age_of_crops_that_replay_saved(state, monkeypatch):
    advance_calendar(monkeypatch, 8)
    with open_service(load_service_settings(None, {"state": str(state), "export_minutes": 0})):
        assert not count_stored_images(state)


def test_crops_stored_without_dates_expire_after_their_first_save(tmp_path, monkeypatch):
    state = tmp_path / "state"
    shutil.copytree(
        STORED_FIXTURES / "state-format-2", state, ignore=shutil.ignore_patterns("taught*")
    )
    Analyser(state=state).close()
    assert load_learner(state).list_samples_with_images()
    advance_calendar(monkeypatch, 8)
    Analyser(state=state).close(save=False)
    assert not count_stored_images(state)
