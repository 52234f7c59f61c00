import json
import re
from functools import cache

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.analysis.detection.network_detector import NetworkDetector
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from scenewise.learning.custom_labels.lessons import Lessons
from scenewise.learning.custom_labels.teacher import Teacher
from scenewise.learning.export.builder import build_onnx_model
from scenewise.learning.learner import Learner
from scenewise.learning.model.coefficients import BIN_COUNT
from scenewise.learning.model.crops import CROP_SIDE
from scenewise.learning.model.ensemble import RatedEnsemble
from scenewise.learning.model.examples import CONTEXT_FEATURES, MASK_SIDE, WINDOW_SIDE, stack_inputs
from scenewise.learning.model.starter import Starter
from scenewise.learning.model.views import VIEWS
from scenewise.learning.pca import fit_coefficients
from support import ROOT, synthetic_video
from support.commands import run_expecting_error, run_successfully


@cache
def load_detector():
    return NetworkDetector(Starter.load("default").detector)


def make_random_examples(random, count):
    image = synthetic_video.make_background()
    for x in range(40, 440, 80):
        synthetic_video.draw_sprite(
            image,
            synthetic_video.get_van_sprite() if x == 200 else synthetic_video.get_walker_sprite(),
            x,
        )
    frame = Frame.from_rgb(0, 0, image)
    squares = random.uniform([0, 80, 30], [480, 180, 160], (count, 3))
    examples = [
        {
            "window": frame.crop_and_resize(
                Box.from_centre(x, y, side, side), WINDOW_SIDE, WINDOW_SIDE
            ),
            "mask": random.integers(256, size=(MASK_SIDE, MASK_SIDE), dtype=np.uint8),
            "context": random.normal(0.5, 1, len(CONTEXT_FEATURES)).astype(np.float32),
        }
        for x, y, side in squares
    ]
    return stack_inputs([load_detector().complete_inputs(example) for example in examples])


@cache
def create_model(name):
    """Return a learner with different day and night ensembles, and a session of its export."""
    random = np.random.default_rng(0)
    starter = Starter.load("paper" if name == "paper" else "default")
    if name == "every view":  # including views that boosting did not select for the bundled model
        all_coefficients = fit_coefficients(
            make_random_examples(random, 30), np.arange(30) % 2, list(VIEWS)
        )
        starter.coefficients = all_coefficients.select(
            random.permutation(len(all_coefficients.views))
        )
    learner = Learner(Starter.load(starter.preset))
    learner.starter = starter
    for trainer in learner.trainers.values() if name != "paper" else ():
        votes = random.normal(
            0, 0.1, (len(starter.coefficients.views), BIN_COUNT, len(starter.labels))
        )
        trainer.scene.ensemble = RatedEnsemble(np.pad(votes, ((0, 0), (0, 1), (0, 0))))
    return learner, onnxruntime.InferenceSession(build_onnx_model(learner))


@pytest.mark.parametrize("name", ["default", "paper", "every view"])
@given(seed=st.integers(0, 2**32), count=st.integers(1, 6))
def test_the_export_matches_the_ensemble_scores(name, seed, count):
    learner, session = create_model(name)
    starter, is_night = learner.starter, seed % 2
    ensemble = list(learner.trainers.values())[-is_night].scene.ensemble
    night = {"night": np.full(count, is_night, np.float32)}
    inputs = make_random_examples(np.random.default_rng(seed), count)
    window = inputs["window"][..., :3]
    feed = {
        "window": window,
        "mask": inputs["mask"] / np.float32(255),
        "context": inputs["context"],
        **night,
    }
    window_only = {key: inputs[key] for key in ("window", "scores", "embedding")}
    for scores, expected_inputs in (
        (session.run(["scores"], feed)[0], inputs),
        (session.run(["window_scores"], feed)[0], window_only),
        (session.run(["window_scores"], {"window": window, **night})[0], window_only),
    ):
        # A coefficient within rounding of the edge of a bin may fall on either side.
        perturbed_scores = []
        for offset in (0, 1e-3, -1e-3):
            coefficients = starter.coefficients.select(ensemble.member_indices)
            coefficients.offsets = coefficients.offsets + np.float32(offset)
            perturbed_scores.append(
                ensemble.predict_scores(coefficients.compute_bins(expected_inputs))
            )
        tolerance = np.abs(perturbed_scores[1] - perturbed_scores[0]) + np.abs(
            perturbed_scores[2] - perturbed_scores[0]
        )
        assert (np.abs(scores - perturbed_scores[0]) <= tolerance + 1e-5).all()


def test_a_window_with_no_colour_is_scored_by_the_night_ensemble():
    _, session = create_model("default")
    colour = make_random_examples(np.random.default_rng(1), 1)["window"][..., :3]
    for window, night in ((colour, 0), (colour[..., [1, 1, 1]], 1)):
        inferred_scores, explicit_scores, opposite_scores = (
            session.run(["scores"], {"window": window, **feed})[0]
            for feed in ({}, *({"night": np.array([n], np.float32)} for n in (night, 1 - night)))
        )
        assert np.array_equal(inferred_scores, explicit_scores) and not np.allclose(
            explicit_scores, opposite_scores
        )


def test_the_embedder_divides_only_the_person_and_animal_scores():
    classifier = Teacher().fit_classifier(Lessons())
    model = build_onnx_model(create_model("default")[0], classifier)
    windows = make_random_examples(np.random.default_rng(2), 6)["window"]
    crops = np.array([cv2.resize(window, (CROP_SIDE, CROP_SIDE)) for window in windows])
    scores, expected = onnxruntime.InferenceSession(model).run(
        ["scores", "ensemble_scores"], {"window": crops[..., :3]}
    )
    features = np.array([*map(classifier.embedder.extract_features, crops)])
    embeddings = classifier.reference.normalise_features(features)
    pair = expected[:, [0, 3]]
    products = pair * classifier.base_classifier.predict_probabilities(embeddings)[:, [0, 2]]
    expected[:, [0, 3]] = products * (pair.sum(axis=1) / products.sum(axis=1))[:, None]
    assert scores == pytest.approx(expected, abs=1e-3)


def test_the_export_is_self_contained_and_classifies_any_crop_size(walk_video, tmp_path):
    run_successfully("replay", walk_video, "--out", tmp_path / "a.csv", "--state", tmp_path)
    run_successfully("export", "--state", tmp_path, "--out", tmp_path / "model.onnx")
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert {node.domain for node in graph.node} == {""}
    assert any("embedder/features" in node.output for node in graph.node)
    assert [value.name for value in graph.input] == ["window", "mask", "context", "night"]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    for sprite, label in (
        (synthetic_video.get_walker_sprite(), "person"),
        (synthetic_video.get_van_sprite(), "vehicle"),
        (None, "clutter"),
    ):
        image = synthetic_video.make_background()
        box = (
            (30, 250, 90, 70) if sprite is None else synthetic_video.draw_sprite(image, sprite, 150)
        )
        x, y, w, h = map(int, box)
        crop = image[None, y - 8 : y + h + 8, x - 8 : x + w + 8]
        assert labels[session.run(["window_scores"], {"window": crop})[0].argmax()] == label


def test_exporting_a_directory_without_state_is_rejected(tmp_path):
    assert "no learned state" in run_expecting_error(
        "export", "--state", tmp_path, "--out", tmp_path / "m.onnx"
    )


def test_the_documented_script_classifies_a_crop(tmp_path):
    page = (ROOT / "docs" / "teaching.md").read_text()
    [script] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    run_successfully("export", "--out", tmp_path / "model.onnx")
    image = synthetic_video.make_background()
    synthetic_video.draw_sprite(image, synthetic_video.get_walker_sprite(), 150)
    cv2.imwrite(tmp_path / "crop.png", image[75:180, 98:203, ::-1])
    assert run_successfully("-c", script, program="python", cwd=tmp_path) == "person\n"
