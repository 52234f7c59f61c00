"""The IMORL paper's own localiser, scaling and perceptron."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from scenewise.core.frame import Array
from scenewise.learning.custom_labels.imorl import Chunk

HIDDEN_UNITS, ITERATIONS, LEARNING_RATE = 10, 500, 2.0
MIN_SIDE = 24  # pixels; smaller regions are noise


def localise_objects(grey: Array) -> list[Array]:
    """Return a crop of `grey` for each dilated edge contour of at least MIN_SIDE pixels."""
    edges = cv2.dilate(cv2.Canny(grey, 80, 160), np.ones((3, 3), np.uint8))
    contours, _ = cv2.findContours(edges, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    boxes = map(cv2.boundingRect, contours)
    return [grey[y : y + h, x : x + w] for x, y, w, h in boxes if min(w, h) >= MIN_SIDE]


def pool_to_common_size(objects: list[Array], rng: Generator) -> Array:
    """Average-pool `objects` to their smallest size; `rng` distributes the remainders."""
    shape = np.min([pixels.shape for pixels in objects], axis=0)
    rows = []
    for pixels in objects:
        for axis, blocks in enumerate(shape.tolist()):
            sizes = np.full(blocks, pixels.shape[axis] // blocks)
            sizes[rng.permutation(blocks)[: pixels.shape[axis] % blocks]] += 1
            sums = np.add.reduceat(pixels.astype(np.float32), sizes.cumsum() - sizes, axis)
            pixels = sums / np.expand_dims(sizes, 1 - axis)
        rows.append(pixels.ravel() / 255)
    return np.array(rows, np.float32)


def _logistic(values: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(values / 2)


@dataclass
class Perceptron:
    """One hidden layer of logistic units. The last feature must be a constant."""

    hidden_weights: Array
    output_weights: Array

    @classmethod
    def fit(cls, chunk: Chunk, weights: Array, classes: int, rng: Generator) -> "Perceptron":
        """Fit `classes` outputs to `chunk` by gradient descent, with per-example `weights`."""
        features, targets = chunk.features, np.eye(classes, dtype=np.float32)[chunk.labels]
        hidden_weights = rng.normal(0, 0.1, (features.shape[1], HIDDEN_UNITS)).astype(np.float32)
        output_weights = rng.normal(0, 0.5, (HIDDEN_UNITS, classes)).astype(np.float32)
        steps = (LEARNING_RATE * weights[:, None]).astype(np.float32)
        for _ in range(ITERATIONS):
            hidden = _logistic(features @ hidden_weights)
            errors = (targets - _logistic(hidden @ output_weights)) * steps
            hidden_weights += features.T @ (errors @ output_weights.T * hidden * (1 - hidden))
            output_weights += hidden.T @ errors
        return cls(hidden_weights, output_weights)

    def predict_probabilities(self, features: Array) -> Array:
        """Return the class scores of each row of `features`."""
        return _logistic(_logistic(features @ self.hidden_weights) @ self.output_weights)
