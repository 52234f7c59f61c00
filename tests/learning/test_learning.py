"""Self-training: pseudo-labels, validation, lighting and tamper detection."""

import re
from copy import deepcopy
from random import Random

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scenewise.analysis import tamper
from scenewise.analysis.factory import open_pipeline
from scenewise.config.settings import Settings
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from scenewise.core.object_classes import PERSON, VEHICLE
from scenewise.learning import rated_boosting
from scenewise.learning.model.coefficients import ABSENT_BIN, BIN_COUNT
from scenewise.learning.model.ensemble import RatedEnsemble
from scenewise.learning.model.examples import (
    CLUTTER_COLUMN,
    CONTEXT_FEATURES,
    MASK_SIDE,
    WINDOW_SIDE,
    Sample,
)
from scenewise.learning.model.starter import Starter
from scenewise.learning.parameters import LearningParameters
from support import synthetic_video
from support.commands import run_successfully
from support.synthetic_video import (
    HEIGHT,
    WIDTH,
    apply_infrared,
    draw_crossing_walker,
    draw_sprite,
    get_walker_sprite,
)

STARTER = Starter.load("default")
PARAMETERS = LearningParameters()
BOX = Box(100, 100, 130, 170)
BLANK = {
    "window": np.zeros((WINDOW_SIDE, WINDOW_SIDE, 4), np.uint8),
    "mask": np.zeros((MASK_SIDE, MASK_SIDE), np.uint8),
    "context": np.zeros(len(CONTEXT_FEATURES), np.float32),
}


def make_sample(bins=None):
    return Sample(BLANK, bins)


def train_on_hard_examples(learner, count, true_label, get_label, random, ranks=slice(150, 400)):
    """Train on `count` examples of `true_label` that the starter scores low; return their pool."""
    rows = STARTER.training.bins[STARTER.training.labels == true_label]
    cheap = STARTER.ensemble.predict_scores(STARTER.coefficients.mask_detector_views(rows))
    hard_bins = rows[cheap[:, true_label].argsort()[ranks]]
    for _ in range(count):
        learner.train([(make_sample(random.choice(hard_bins)), get_label())])
    return hard_bins


def compute_recalls(learner):
    validation = STARTER.validation
    is_right = (
        learner.scene.ensemble.predict_scores(validation.bins).argmax(axis=1) == validation.labels
    )
    return np.bincount(validation.labels, is_right) / np.bincount(validation.labels)


def test_rated_boosting_by_hand():
    # Ten examples per class in distant bins. Each has residual 1/2 and curvature 1/4.
    bins, labels = np.repeat([[12, 0], [12, 23]], 10, axis=0), np.repeat([0, 1], 10)
    selected, ensemble = rated_boosting.fit_rated_ensemble(bins, labels, 2, [(np.arange(2), 1)])
    kernel_weight = (
        1 / np.exp(-0.5 * (np.arange(BIN_COUNT) / 3) ** 2).sum()
    )  # that smoothing leaves in bin 0
    vote = (
        rated_boosting.SHRINKAGE
        * 5
        * kernel_weight
        / (2.5 * kernel_weight + rated_boosting.DAMPING)
    )
    assert selected.tolist() == [1]
    assert ensemble.votes[0, [0, 23, ABSENT_BIN]] == pytest.approx(
        np.array([[1, -1], [-1, 1], [0, 0]]) * vote, abs=1e-5
    )


@given(st.integers(0, 2**32))
@settings(max_examples=10)
def test_online_updates_fit_a_batch_and_the_cheap_views_are_independent(seed):
    random = np.random.default_rng(seed)
    labels = np.arange(48) % 3
    bins = (
        (random.normal(0, 2, (48, 30)) + 8 + 3 * labels[:, None]).clip(0, BIN_COUNT - 1).astype(int)
    )
    cheap_bins = np.where(np.arange(30) < 20, bins, ABSENT_BIN)
    full_ensemble, cheap_ensemble = (
        RatedEnsemble(np.zeros((30, BIN_COUNT + 1, 3))) for _ in range(2)
    )
    for _ in range(30):
        rated_boosting.update_rated_ensemble(full_ensemble, bins, labels, 20)
        rated_boosting.update_rated_ensemble(cheap_ensemble, cheap_bins, labels, 20)
    assert (full_ensemble.predict_scores(bins).argmax(axis=1) == labels).all()
    assert np.array_equal(
        full_ensemble.predict_scores(cheap_bins), cheap_ensemble.predict_scores(cheap_bins)
    )
    assert not full_ensemble.votes[:, ABSENT_BIN].any()


def draw_walkers(image, time):
    for start in range(0, 600, 5):
        draw_crossing_walker(image, time, start, start // 5 % 3, foot_y=170 + 60 * (start // 5 % 3))


def run_scene(pipeline, draw, seconds):
    """Return the alert labels and the number of verifier calls for the scene `draw`."""
    calls = pipeline.verifier_call_count
    updates = [
        update
        for frame in synthetic_video.render_frames(draw, seconds)
        for update in pipeline.process_frame(frame).updates
    ]
    pipeline.interrupt()
    return [
        update.observation.label for update in updates if update.type == "new"
    ], pipeline.verifier_call_count - calls


@pytest.fixture(scope="module")
def trained_learner():
    with open_pipeline(Settings()) as pipeline:
        run_scene(pipeline, draw_walkers, 50)
    for trainer in pipeline.learner.scene_trainers.values():
        trainer.set_models(trainer.models)  # drops an unfinished fit: deepcopy rejects generators
    return pipeline.learner


@pytest.fixture
def trained_pipeline(trained_learner):
    with open_pipeline(Settings()) as pipeline:
        pipeline.learner = deepcopy(trained_learner)
        yield pipeline


def test_a_walker_whom_the_detector_misses_is_not_learned_as_clutter(monkeypatch):
    with open_pipeline(Settings()) as pipeline:
        monkeypatch.setattr(pipeline.detector, "detect", lambda *_: [])
        alerts, _ = run_scene(
            pipeline, lambda image, time: draw_crossing_walker(image, time % 8, 1, speed=110), 24
        )
    assert alerts == ["person"] * 3 and not any(pipeline.learner.learned_counts[VEHICLE:])


def test_night_training_does_not_modify_the_day_ensemble(trained_pipeline):
    day = trained_pipeline.learner.trainers["day"]
    votes, learned = day.scene.ensemble.votes.copy(), list(day.learned_counts)
    run_scene(
        trained_pipeline, lambda image, time: (draw_walkers(image, time), apply_infrared(image)), 20
    )
    assert (
        trained_pipeline.learner.lighting == "night"
        and trained_pipeline.learner.trainers["night"].learned_counts[PERSON]
    )
    assert np.array_equal(day.scene.ensemble.votes, votes) and day.learned_counts == learned


def test_training_on_foliage_does_not_suppress_a_person_in_it():
    grid = np.indices((HEIGHT, WIDTH), np.float32)[::-1].transpose(1, 2, 0).copy()
    random = np.random.default_rng(0)

    def draw_wind(image, _):
        gusts = cv2.resize(random.standard_normal((9, 12, 2), np.float32), (WIDTH, HEIGHT))
        image[:200, 200:] = cv2.remap(image, grid + 5 * gusts, None, cv2.INTER_LINEAR)[:200, 200:]

    def draw_visitor(image, time):
        draw_wind(image, time)
        if time > 5:
            draw_sprite(image, get_walker_sprite(), max(505 - 50 * (time - 5), 380))

    with open_pipeline(Settings()) as pipeline:
        assert run_scene(pipeline, draw_wind, 120)[0] == []
        train_on_hard_examples(
            pipeline.learner, 1500, CLUTTER_COLUMN, lambda: CLUTTER_COLUMN, Random(0)
        )
        assert run_scene(pipeline, draw_visitor, 25)[0] == ["person"]


def collect_tamper_statuses(learner, transform, seconds):
    """Return the distinct statuses for `seconds` frames of the background, after `transform`."""
    observed = []
    learner.interrupt()
    for second in range(seconds):
        frame = Frame.from_rgb(
            second,
            second,
            np.ascontiguousarray(transform(synthetic_video.make_background(), second)),
        )
        learner.check_tamper(
            frame, cv2.resize(frame.planes[0], (160, 120), interpolation=cv2.INTER_AREA)
        )
        observed.append(learner.tamper_monitor.status)
    return list(dict.fromkeys(observed))


def test_a_covered_camera_is_reported_over_mqtt(broker, tmp_path):
    def draw(image, time):
        image[:] = 120 if time > 3 else image

    inbox, video = (
        broker.subscribe(),
        synthetic_video.write_video(tmp_path / "v.mp4", synthetic_video.render_images(draw, 24)),
    )
    run_successfully("run", "--source", video, "--broker", broker.url, "--web-port", 0)
    states = [
        message.payload.decode()
        for message in inbox
        if re.fullmatch("scenewise/[^/]+/camera", message.topic)
    ]
    assert states[states.index("ok") + 1] == "covered"


def draw_lorry(image, second):
    image[60:] = np.roll(image[::-1], 40, axis=1)[60:] if second < 60 else image[60:]
    return image


@pytest.mark.parametrize(
    ("transform", "reports"),
    [
        (lambda image, second: (image * (1 - second / 260)).astype(np.uint8), ["clear"]),
        (lambda image, _: np.roll(image, 2, axis=1), ["clear"]),
        (lambda image, _: (apply_infrared(image), image)[1], ["clear"]),
        (draw_lorry, ["clear"]),
        (lambda image, _: np.roll(image, (30, 70), axis=(0, 1)), ["clear", "moved"]),
        (lambda image, _: cv2.blur(image, (151, 151)), ["clear", "covered"]),
        (lambda image, second: image * (second < 2), ["clear", "covered"]),
    ],
    ids=["dusk", "shake", "infrared", "lorry", "turned", "cloth", "tape"],
)
def test_a_moved_or_covered_camera_is_detected(trained_pipeline, transform, reports):
    learner, day = trained_pipeline.learner, trained_pipeline.learner.trainers["day"].scene
    votes = day.ensemble.votes.copy()
    assert collect_tamper_statuses(learner, transform, int(tamper.MOVED_SECONDS) + 40) == reports
    assert np.array_equal(day.ensemble.votes, votes)
