"""The experiment, on staged video."""

import re

import cv2
import numpy as np
import pytest

from scenewise.learning.custom_labels.imorl import Chunk
from scenewise_trainer.experiment.pixels import Perceptron, localise_objects, pool_to_common_size
from support import synthetic_video
from support.commands import run_expecting_error, run_successfully
from support.labelled_video import write_labelled_video

TRAINER = {"program": "scenewise-trainer"}


def test_the_experiment_reports_and_plots_both_methods(tmp_path):
    people = write_labelled_video(
        tmp_path / "path.mp4", "person", synthetic_video.get_walker_sprite()
    )
    cars = write_labelled_video(
        tmp_path / "$road$.mp4", "vehicle", synthetic_video.get_van_sprite()
    )
    output_directory = tmp_path / "out"
    output = run_successfully(
        "experiment",
        people,
        cars,
        "--runs",
        1,
        "--splices",
        1,
        "--out",
        output_directory,
        **TRAINER,
    )
    assert (output_directory / "results.txt").read_text() in output
    correct_count, total_count = map(int, re.search(r"all: (\d+) of (\d+)", output).groups())
    assert total_count > 20 and correct_count > 0.9 * total_count
    figures = re.search(r"Second halves.*?all: ([^\n]*)", output, re.DOTALL)[1].split("; ")
    starter, learned = (list(map(int, re.findall(r"\d+", part))) for part in figures)
    assert learned[0] <= starter[0]  # errors
    assert "IMORL as printed" in output and cv2.imread(output_directory / "imorl.png").std() > 10
    cars.with_suffix(".csv").unlink()
    assert "--labeller" in run_expecting_error(
        "experiment", cars, "--out", output_directory, **TRAINER
    )


def test_the_papers_localiser_and_scaling():
    grey = np.zeros((200, 200), np.uint8)
    grey[20:60, 20:50] = grey[100:190, 80:150] = grey[10:14, 150:154] = 200
    objects = localise_objects(grey)
    assert sorted(pixels.shape for pixels in objects) == [(43, 33), (93, 73)]
    rows = pool_to_common_size(objects, np.random.default_rng(0))
    assert rows.shape == (2, 43 * 33)
    assert rows.mean(axis=1) * 255 == pytest.approx([pixels.mean() for pixels in objects], rel=0.03)


def test_the_perceptron_follows_the_weights():
    chunk = Chunk(np.array([[1, 1], [1, 1], [-1, 1]], np.float32), np.array([0, 1, 2]))
    for weights, expected_label in ([0.5, 0.1, 0.4], 0), ([0.1, 0.5, 0.4], 1):
        fitted = Perceptron.fit(chunk, np.array(weights), 3, np.random.default_rng(0))
        assert fitted.predict_probabilities(chunk.features).argmax(axis=1).tolist() == [
            expected_label,
            expected_label,
            2,
        ]
