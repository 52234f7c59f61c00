"""The exported detector gives the boxes that the camera's cascades give."""

import shutil
import subprocess
import sys
from copy import deepcopy

import cv2
import numpy as np
import onnx
import pytest

from scenewise.analysis.detection.runtimes import open_session
from scenewise.analysis.factory import create_learner
from scenewise.config.settings import Settings
from scenewise.core.frame import Frame
from scenewise.core.object_classes import PERSON, VEHICLE
from scenewise.learning.export.detector import build_detector_model
from scenewise.learning.scene_detector.features import MotionFeatures
from scenewise.service.control import serve_commands
from scenewise.storage.state_directory import read_state
from support import ROOT
from support.commands import run_expecting_error, run_successfully
from support.in_process_service import get_pipeline, run_in_process
from support.scene_training import make_traffic
from support.servers import wait_until
from support.synthetic_video import apply_infrared, render_images, write_video


@pytest.fixture
def learner(scene_detector_state):
    return create_learner(Settings(), read_state(scene_detector_state))


def run_export(learner, images, **inputs):
    """Return the boxes, scores and labels of the export of `learner` for each of `images`."""
    session, results = open_session(build_detector_model(learner)), []
    for image in images:
        *result, inputs["state"] = session.run(None, {**inputs, "frame": image})
        results.append(result)
    return results


@pytest.mark.parametrize(
    ("size", "score_tolerance", "min_match_rate"),
    # At a fractional scale, OpenCV's fixed-point resize differs by one level in some pixels.
    [((320, 240), 0.02, 0.98), ((641, 481), 0.02, 0.98), ((480, 360), 0.1, 0.85)],
)
def test_export_matches_the_cascade(learner, size, score_tolerance, min_match_rate):
    images = [cv2.resize(image, size) for image in render_images(make_traffic(), 30)]
    images[35:] = [cv2.add(image, (30, 30, 30, 0)) for image in images[35:]]  # a change of light
    cascade, matches = learner.scene_trainers["day"].models[PERSON].live, []
    features = MotionFeatures(Frame.from_rgb(0, 0, images[0]))
    results = run_export(learner, images, elapsed=np.float32([0.25]))
    for number, (image, (boxes, scores, labels)) in enumerate(zip(images, results, strict=True)):
        features.update(Frame.from_rgb(number, number / 4, image))
        expected = np.reshape(cascade.detect_objects(features), (-1, 5))
        expected[:, :2] -= expected[:, 2:4] / 2
        expected[:, 4] = 1 / (1 + np.exp(-expected[:, 4]))
        actual = np.column_stack([boxes / features.scale, scores])
        is_equal = (np.abs(expected[:, None] - actual) < [0.01] * 4 + [score_tolerance]).all(axis=2)
        matches += [*is_equal.any(axis=0), *is_equal.any(axis=1)]
        assert set(labels) <= {PERSON}
    assert len(matches) > 100 and np.mean(matches) >= min_match_rate


def test_each_lighting_runs_only_its_own_cascades(learner):
    day, night = learner.scene_trainers.values()
    night.set_models(night.models | {VEHICLE: deepcopy(day.models[PERSON])})
    colour = list(render_images(make_traffic(), 5))
    grey = deepcopy(colour)
    for image in grey:
        apply_infrared(image)

    def collect_labels(images, **inputs):
        return {label for *_, labels in run_export(learner, images, **inputs) for label in labels}

    assert collect_labels(colour) == collect_labels(grey, night=np.float32([0])) == {PERSON}
    assert collect_labels(grey) == collect_labels(colour, night=np.float32([1])) == {VEHICLE}


def test_the_example_runs_the_exported_file(scene_detector_state, tmp_path):
    path = tmp_path / "detector.onnx"
    run_successfully("export", "--kind", "detector", "--state", scene_detector_state, "--out", path)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    video = write_video(tmp_path / "walk.mp4", render_images(make_traffic(1), 6))
    example = ROOT / "examples" / "detect_with_export.py"
    output = subprocess.check_output([sys.executable, example, path, video], text=True)
    rows = [line.split() for line in output.splitlines()]
    xs = [int(x) for label, score, x, *_ in rows if label == "person" and float(score) > 0.9]
    assert len(xs) > 10 and xs[-1] - xs[0] > 150


def test_export_before_learning_is_an_error(tmp_path):
    run_successfully("model", "reset", "--state", tmp_path)
    for arguments in (["--state", tmp_path], ["--out", tmp_path / "detector.onnx"]):
        message = run_expecting_error("export", "--kind", "detector", *arguments)
        assert "has not learned a detector yet" in message
    assert not (tmp_path / "detector.onnx").exists()


def test_the_service_keeps_the_export_current(scene_detector_state, walk_video, tmp_path):
    state = shutil.copytree(scene_detector_state, tmp_path / "state")
    path = state / "detector.onnx"
    with (
        run_in_process(
            state, source=walk_video, repeat=True, frozen=True, export_minutes=60
        ) as service,
        serve_commands(state, service.run_command),
    ):
        wait_until(path.exists)
        first, learner = path.read_bytes(), get_pipeline(service).learner
        original = (model := learner.scene_trainer.models[PERSON]).live
        model.live = deepcopy(original)
        model.live.fine.votes[:] *= 2
        run_successfully("export", "--kind", "detector", "--state", state)
        assert first != path.read_bytes() == build_detector_model(learner)
        model.live = original  # as after a rollback
        service.run_command("export", "the test", kind="detector")
        assert path.read_bytes() == first
        service.run_command("reset", "the test")
        wait_until(lambda: not list(state.rglob("detector*.onnx")))
