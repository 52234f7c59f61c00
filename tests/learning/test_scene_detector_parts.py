"""The parts of the scene detector, on generated arrays."""

from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.core.box import Box
from scenewise.core.frame import Frame
from scenewise.core.object_classes import PERSON
from scenewise.learning.scene_detector.cascade import ANCHORS_PER_WINDOW, create_anchors
from scenewise.learning.scene_detector.class_model import ClassModel
from scenewise.learning.scene_detector.features import WINDOW_LENGTH, MotionFeatures
from scenewise.learning.scene_detector.parameters import TrackletParameters, TrainingParameters
from scenewise.learning.scene_detector.promotion import ModelPromoter
from scenewise.learning.scene_detector.samples import SampleStore
from scenewise.learning.scene_detector.size_model import SizeModel, fit_size_model
from scenewise.learning.scene_detector.tracklets import TrackletLinker
from scenewise.learning.scene_detector.verifier_reference import VerifierReference, VerifierScore


def make_windows(count, has_object, seed):
    windows = np.random.default_rng(seed).integers(0, 60, (count, 8, 8, 4), np.uint8)
    windows[:, 2:6, 3:5] += np.uint8(90 * has_object)
    return [window.tobytes() for window in windows]


def add_windows(promoter, count, is_held_out, seed, is_inverted=False):
    for label in (False, True):
        promoter.add_windows(make_windows(count, label != is_inverted, seed), label, is_held_out)


def finish_fit(promoter):
    step_count = 0
    while promoter.run_step():
        step_count += 1
    return step_count


def create_fitted_promoter():
    model = ClassModel(seed_count=10)
    for y in range(10):
        model.add_box((100, 20 * y, 10, 25))
    promoter = ModelPromoter(model, TrainingParameters(), Random(0))
    add_windows(promoter, 40, False, 0)
    add_windows(promoter, 10, True, 1)
    assert finish_fit(promoter) > 20 and model.live
    return model, promoter


@given(st.floats(-20, 340), st.floats(-20, 260), st.floats(16, 200))
def test_a_window_of_uniform_change_is_uniform_inside_the_frame_and_zero_outside(x, y, side):
    images = [np.full((240, 320, 3), level, np.uint8) for level in (120, 60)]
    features = MotionFeatures(Frame.from_rgb(0, 0.0, images[0]))
    features.update(Frame.from_rgb(1, 0.2, images[1]))
    [inner] = features.extract_windows(np.array([[160.0, 120.0]]), np.array([16.0]))
    darker, brighter, edges, change = inner[:4]
    assert darker > 80 and change > 80 and brighter == edges == 0
    [window] = features.extract_windows(np.array([[x, y]]), np.array([side]))
    cell_edges = side * np.linspace(-0.5, 0.5, 9)
    for row, column in np.ndindex(8, 8):
        cell = Box(*(cell_edges[[column, row, column + 1, row + 1]] + (x, y, x, y)))
        value = window.reshape(8, 8, 4)[row, column, 0]
        if cell.fraction_inside(Box(0, 0, 320, 240)) in (0, 1):
            assert value == pytest.approx(darker * cell.fraction_inside(Box(0, 0, 320, 240)))


@given(st.integers(0, 1000), st.floats(0, 0.2))
def test_the_size_model_follows_perspective_despite_boxes_around_groups(seed, slope):
    random = np.random.default_rng(seed)
    centres = random.uniform(0, (320, 240), (300, 2))
    sizes = 12 + slope * centres[:, 1:]
    observed = (
        sizes * random.normal(1, 0.05, sizes.shape) * random.choice([1, 1, 1, 1, 2], (300, 1))
    )
    model = fit_size_model(np.hstack([centres, observed * (0.6, 1 / 0.6)]))
    assert model.predict_extents(centres) == pytest.approx(sizes * (0.6, 1 / 0.6), rel=0.15)


@given(st.floats(0, 0.25), st.floats(-0.03, 0.03))
def test_an_anchor_lies_near_every_position(y_slope, x_slope):
    anchors = create_anchors(SizeModel(15, x_slope, y_slope, 12, 70, 0.7, 0), (240, 320))
    assert anchors.pixel_indices.min() >= 0 and anchors.pixel_indices.max() < 240 * 320
    for point in np.random.default_rng(0).uniform(0, (320, 240), (20, 2)):
        distances = np.abs(anchors.centres - point).max(axis=1) / anchors.window_sides
        assert distances.min() < 1.5 / ANCHORS_PER_WINDOW


def test_the_sample_store_is_bounded_and_keeps_taking_new_windows():
    store, random = SampleStore((30, 10)), Random(0)
    for number in range(200):
        store.add_windows([bytes([number]) * WINDOW_LENGTH], number % 2 == 1, random)
    windows, labels = store.to_arrays()
    assert labels.tolist() == [False] * 30 + [True] * 10
    assert (windows[:, 0] % 2 == labels).all() and windows.max() == 199


def test_a_candidate_that_fails_validation_does_not_go_live():
    model, promoter = create_fitted_promoter()
    first = model.live
    add_windows(promoter, 150, False, 2, is_inverted=True)
    assert finish_fit(promoter) and model.live is first


@pytest.mark.parametrize("is_worse", [False, True])
def test_a_live_model_rolls_back_if_it_does_worse_on_later_windows(is_worse):
    model, promoter = create_fitted_promoter()
    first = model.live
    add_windows(promoter, 40, False, 2)
    finish_fit(promoter)
    assert model.previous is first
    if is_worse:
        model.live.fine.votes[:] *= -1
    second = model.live
    add_windows(promoter, 160, True, 3)
    assert model.live is (first if is_worse else second)
    assert model.rollback_count == is_worse and model.previous is None


@pytest.mark.parametrize(("usual", "expected"), [((5.0, 8.0), False), ((0.0, 0.0), True)])
def test_the_verifier_thresholds_are_relative_to_the_scene(usual, expected):
    reference = VerifierReference([usual] * 10, np.eye(10))
    assert reference.is_plausible
    assert reference.accepts_score(VerifierScore(-1.0, -1.5, 0.7)) is expected
    assert not reference.accepts_score(VerifierScore(-4.5, -9.0, 0.7))


@pytest.mark.parametrize(("speed", "is_mature"), [(40, True), (0, False)])
def test_neighbours_keep_their_tracklets_and_mature_only_by_travel(speed, is_mature):
    linker = TrackletLinker(PERSON, TrackletParameters())
    for time in np.arange(0, 3, 0.2):
        rows = (100, 125) if round(time * 5) % 4 < 3 else (100,)  # one is missed at times
        linker.update([(Box.from_centre(speed * time, y, 20, 50), 2.0) for y in rows], time)
    assert [(t.box.centre[1], t.is_mature) for t in linker.tracklets] == [
        (100, is_mature),
        (125, is_mature),
    ]


def test_an_unfamiliar_embedding_is_rejected_where_the_logits_are_undecided():
    random = np.random.default_rng(0)
    person, cat = random.normal(size=(2, 64))
    reference = VerifierReference()
    for _ in range(20):
        assert reference.label_tracklet(VerifierScore(0, 0, 0.7), random.normal(person, 0.3))
    for usual, expected in (person, True), (cat, False):
        score = VerifierScore(0, 0, 0.7, reference.measure_novelty(random.normal(usual, 0.3)))
        assert reference.accepts_score(score) is expected
    assert reference.label_tracklet(score, cat) is None and len(reference.exemplars) == 20
    reference.set_verifier(1)
    assert not reference.is_plausible and reference.measure_novelty(np.ones(3)) == 0


def test_peaks_that_jump_to_and_fro_never_mature():
    linker = TrackletLinker(PERSON, TrackletParameters())
    for step in range(40):
        box = Box.from_centre(step + 10 * (step % 2), 100, 20, 50)
        linker.update([(box, 3.0)], step / 5)
    [tracklet] = linker.tracklets
    assert tracklet.travel > 1 and not tracklet.is_mature
