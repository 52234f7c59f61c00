"""IMORL's learning curve, with a class that enters late."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from scenewise.core.box import Box
from scenewise.core.frame import Array
from scenewise.core.object_classes import ANIMAL
from scenewise.learning.custom_labels.imorl import Chunk, Imorl, fit_ridge, reweight_chunk
from scenewise.learning.custom_labels.parameters import CustomLabelParameters
from scenewise_trainer.experiment.pixels import Perceptron, localise_objects, pool_to_common_size
from scenewise_trainer.experiment.scenes import Scene

CHUNKS, CHUNK_SIZE, LATE_CLASS_CHUNK = 100, 20, 50
CHECKPOINTS = (1, 10, 25, 50, 51, 55, 60, 75, 100)  # chunks after which accuracy is measured
CLASSES = 3  # clutter, vehicles, and last of all people
STORED_PER_CLASS = 100  # examples, in the camera's variant of IMORL


def extract_objects(scenes: Sequence[Scene], rng: Generator) -> tuple[Chunk, Chunk] | None:
    """Return objects localised in the first and second halves of `scenes`.

    Return None if either half lacks a class.
    """
    examples: list[tuple[Array, int, int]] = []
    for scene in scenes:
        for frame in scene.read_frames(scene.labelled_range[::3]):
            objects, half = scene.truth.get(frame.number, []), frame.number in scene.halves[1]
            x, y = rng.uniform(0.1, 0.9, 2) * frame.bounds[2:]
            patch = Box.from_centre(x, y, frame.height / 5, frame.height / 5)
            candidates = [
                (target.box, CLASSES - 1 - target.object_class)
                for target in objects
                if target.object_class < ANIMAL
            ]
            candidates += (
                []
                if any(patch.intersection_area(target.box) for target in objects)
                else [(patch, 0)]
            )
            for box, label in candidates:
                left, top, width, height = box.expand(4, 4).clip(frame.bounds).to_xywh()
                if (
                    width
                    and height
                    and (
                        regions := localise_objects(
                            frame.planes[0][top : top + height, left : left + width].copy()
                        )
                    )
                ):
                    examples.append((max(regions, key=np.size), label, half))
    if len({(label, half) for _, label, half in examples}) < 2 * CLASSES:
        return None
    features = pool_to_common_size([pixels for pixels, _, _ in examples], rng)
    features -= features.mean(axis=0)
    features = np.pad(
        features / np.linalg.norm(features, axis=1).mean(), ((0, 0), (0, 1)), constant_values=0.5
    )
    labels, is_second = (np.array([example[column] for example in examples]) for column in (1, 2))
    return Chunk(features[~is_second], labels[~is_second]), Chunk(
        features[is_second], labels[is_second]
    )


def compute_curves(training: Chunk, test: Chunk, runs: int) -> dict[str, list[float]]:
    """Return each method's class-mean accuracy on `test`, averaged over `runs` runs."""
    trials = [_run_trial(training, test, np.random.default_rng(seed)) for seed in range(runs)]
    return {
        method: np.mean([run[method] for run in trials], axis=0).tolist() for method in trials[0]
    }


def _run_trial(training: Chunk, test: Chunk, rng: Generator) -> dict[str, list[float]]:
    rows = [np.flatnonzero(training.labels == label) for label in range(CLASSES)]
    camera_imorl, accuracies, all_indices = (
        Imorl(fit_ridge, CustomLabelParameters().max_hypotheses),
        defaultdict(list),
        np.zeros(0, int),
    )
    votes, previous = np.zeros((len(test.labels), CLASSES)), None

    def select_chunk(indices: Array) -> Chunk:
        return Chunk(training.features[indices], training.labels[indices])

    def predict_unweighted(indices: Array) -> Array:
        weights = np.full(len(indices), 1 / len(indices))
        return Perceptron.fit(select_chunk(indices), weights, CLASSES, rng).predict_probabilities(
            test.features
        )

    for number in range(1, CHUNKS + 1):
        labels = np.arange(CHUNK_SIZE) % (CLASSES - (number <= LATE_CLASS_CHUNK))
        indices = np.array([rng.choice(rows[label]) for label in labels])
        chunk, all_indices = select_chunk(indices), np.concatenate([all_indices, indices])
        # As printed: a hypothesis votes with its predecessor's error, and the first has none.
        weights, error = (
            reweight_chunk(*previous, chunk)
            if previous
            else (np.full(CHUNK_SIZE, 1 / CHUNK_SIZE), 0.5)
        )
        hypothesis = Perceptron.fit(chunk, weights, CLASSES, rng)
        votes += np.eye(CLASSES)[
            hypothesis.predict_probabilities(test.features).argmax(axis=1)
        ] * -math.log(error)
        previous = chunk, weights, hypothesis
        stored = [
            all_indices[training.labels[all_indices] == label][-STORED_PER_CLASS:]
            for label in range(CLASSES)
        ]
        camera_imorl.learn(select_chunk(np.concatenate(stored)))
        if number in CHECKPOINTS:
            for method, scores in {
                "IMORL as printed": votes,
                "IMORL as a camera runs it": camera_imorl.predict_probabilities(test.features),
                "last chunk alone": predict_unweighted(indices),
                "all data at once": predict_unweighted(all_indices),
            }.items():
                is_correct = scores.argmax(axis=1) == test.labels
                accuracies[method].append(
                    float(np.mean(np.bincount(test.labels, is_correct) / np.bincount(test.labels)))
                )
    return dict(accuracies)
