"""The scene detector in the whole pipeline, trained on synthetic video with no labels."""

import shutil

import cv2
import numpy as np
import pytest

from scenewise.analysis.detection.verifier import Verifier
from scenewise.analysis.factory import open_pipeline
from scenewise.analysis.tamper import MOVED_SECONDS
from scenewise.config.settings import Settings
from scenewise.core.object_classes import CLUTTER, PERSON, VEHICLE
from scenewise.learning.expiry import save_learner
from scenewise.learning.scene_detector.tracklets import Tracklet
from scenewise.learning.serialisation import serialise_learner
from support.scene_training import (
    LANES,
    TRAINING_SECONDS,
    collect_alerts,
    disable_networks,
    get_zoom,
    make_block_sprite,
    make_traffic,
    train_scene_detector,
    train_until_networks_fail,
)
from support.synthetic_video import (
    apply_infrared,
    draw_branches,
    draw_sprite,
    get_van_sprite,
    get_walker_sprite,
    render_frames,
)

VISITOR_COUNT, VISIT_SECONDS = 6, 20


@pytest.fixture(scope="module")
def trained_state(tmp_path_factory):
    return train_scene_detector(tmp_path_factory.mktemp("trained"))


@pytest.fixture
def state(trained_state, tmp_path):
    return str(shutil.copytree(trained_state, tmp_path / "state"))


def replay_visitors(state, monkeypatch=None, draw_scene=None):
    with open_pipeline(Settings(state=state, frozen=True)) as pipeline:
        if monkeypatch:
            disable_networks(pipeline, monkeypatch)
        alerts = collect_alerts(pipeline, draw_scene or make_traffic(VISITOR_COUNT), VISIT_SECONDS)
    return alerts, pipeline


def test_it_finds_visitors_that_the_networks_miss(state, monkeypatch):
    assert replay_visitors(None, monkeypatch)[0] == []
    assert replay_visitors(state, monkeypatch)[0] == ["person"] * VISITOR_COUNT


def test_both_detectors_raise_one_alert_with_fewer_network_runs(state):
    (before, fresh), (after, learned) = replay_visitors(None), replay_visitors(state)
    assert before == after == ["person"] * VISITOR_COUNT
    assert learned.detector_runs < 0.7 * fresh.detector_runs


def test_it_learns_size_as_a_function_of_position(state):
    with open_pipeline(Settings(state=state, frozen=True)) as pipeline:
        size_model = pipeline.learner.scene_trainer.models[PERSON].live.size_model
    heights = np.array([len(get_walker_sprite()) * get_zoom(y) for y in LANES])
    centres = np.column_stack([[240] * 3, LANES - heights / 2]) / 1.5  # in grid pixels
    assert size_model.predict_extents(centres)[:, 1] * 1.5 == pytest.approx(heights, rel=0.25)


def test_it_hides_nothing_of_another_size_or_class(state):
    def draw_scene(image, time):
        draw_sprite(image, get_walker_sprite(), -80 + 90 * time, 350, 2.6)
        draw_sprite(image, get_van_sprite(), 560 - 90 * (time - 9), 200)

    assert replay_visitors(state, draw_scene=draw_scene)[0] == ["person", "vehicle"]


def test_other_travelling_objects_of_the_same_size_raise_no_alert(state):
    assert (
        replay_visitors(state, draw_scene=make_traffic(VISITOR_COUNT, make_block_sprite))[0] == []
    )


def test_wind_raises_no_alert(state):
    assert replay_visitors(state, draw_scene=draw_branches)[0] == []


def test_night_has_its_own_model(state, monkeypatch):
    def draw_scene(image, time):
        make_traffic(2)(image, time)
        apply_infrared(image)

    alerts, pipeline = replay_visitors(state, monkeypatch, draw_scene)
    assert pipeline.learner.lighting == "night" and alerts == []


def test_state_is_written_back_unchanged_and_holds_only_windows(state):
    def read_arrays():
        with open_pipeline(settings := Settings(state=state)) as pipeline:
            save_learner(settings, pipeline.learner)
            metadata, arrays = serialise_learner(pipeline.learner, None)
        return metadata["scene_detector"], {k: v for k, v in arrays.items() if "scene_" in k}

    (metadata, arrays), (metadata_again, arrays_again) = read_arrays(), read_arrays()
    assert metadata == metadata_again and arrays.keys() == arrays_again.keys()
    assert all(np.array_equal(arrays[key], arrays_again[key]) for key in arrays)
    assert arrays["scene_day_person_training_windows"].shape[1] == 8 * 8 * 4


def test_a_moved_camera_starts_again(state):
    def draw_scene(image, time):
        image[:] = np.roll(image, (90, 170), (0, 1)) if time > 10 else image

    with open_pipeline(Settings(state=state)) as pipeline:
        assert pipeline.learner.scene_trainer.models[PERSON].is_trusted
        for frame in render_frames(draw_scene, MOVED_SECONDS + 20, rate=1):
            pipeline.process_frame(frame)
        assert pipeline.view_status == "moved"
        assert pipeline.learner.scene_trainer.models[PERSON].live is None


def test_objects_that_the_verifier_mostly_calls_animals_are_never_trusted(monkeypatch):
    """The network detector takes them for people, and so gives wrong seeds."""
    verify = Verifier.verify
    monkeypatch.setattr(
        Verifier, "verify", lambda *args: verify(*args)._replace(logits=[-1.0, -5.0, 3.0])
    )
    with open_pipeline(Settings()) as pipeline:
        train_until_networks_fail(pipeline, make_traffic())
        model = pipeline.learner.scene_trainer.models[PERSON]
    assert model.live and len(model.reference.history) > 5 and not model.is_trusted


def test_it_raises_no_alerts_where_the_networks_miss_nothing():
    with open_pipeline(Settings()) as pipeline:
        collect_alerts(pipeline, make_traffic(), TRAINING_SECONDS * 2 / 3)
        model = pipeline.learner.scene_trainer.models[PERSON]
    assert model.reference.is_plausible and model.is_redundant and not model.is_trusted


def test_it_learns_vehicles(monkeypatch):
    def get_sprite(_index):
        return cv2.resize(get_van_sprite(), None, fx=0.8, fy=0.8)

    with open_pipeline(Settings()) as pipeline:
        train_until_networks_fail(pipeline, make_traffic(get_sprite=get_sprite))
        assert pipeline.learner.scene_trainer.models[VEHICLE].is_trusted
        disable_networks(pipeline, monkeypatch)
        alerts = collect_alerts(pipeline, make_traffic(VISITOR_COUNT, get_sprite), VISIT_SECONDS)
    assert alerts == ["vehicle"] * VISITOR_COUNT


@pytest.mark.parametrize(("object_class", "alert_count"), [(PERSON, VISITOR_COUNT), (CLUTTER, 0)])
def test_the_owner_names_what_no_network_recognises(object_class, alert_count):
    traffic = make_traffic(get_sprite=make_block_sprite)
    with open_pipeline(Settings()) as pipeline:
        trainer = pipeline.learner.scene_trainer
        assert collect_alerts(pipeline, traffic, 35) == []
        unnamed = trainer.list_unnamed_objects()
        assert len(unnamed) >= 6 and all(item.image[:2] == b"\xff\xd8" for item in unnamed)
        trainer.name_objects(object_class)
        collect_alerts(pipeline, traffic, 50)
        assert trainer.list_unnamed_objects() == []
        visitors = make_traffic(VISITOR_COUNT, make_block_sprite)
        assert collect_alerts(pipeline, visitors, VISIT_SECONDS) == ["person"] * alert_count


def test_a_tracklet_that_the_filter_carries_out_of_the_frame_is_ignored(state, monkeypatch):
    add_peak = Tracklet.add_peak

    def add_peak_and_leave(tracklet, *args):
        add_peak(tracklet, *args)
        if tracklet.is_accepted:
            tracklet.box = tracklet.box.translate(-tracklet.box.x1 - 1, 0)

    monkeypatch.setattr(Tracklet, "add_peak", add_peak_and_leave)
    assert replay_visitors(state, draw_scene=make_traffic(1))[0] == ["person"]
