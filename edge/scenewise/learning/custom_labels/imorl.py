"""IMORL (He and Chen): one hypothesis per chunk, weighted towards the previous one's errors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import cv2
import numpy as np

from scenewise.core.frame import Array
from scenewise.learning.model.ensemble import softmax

MIN_ERROR = 1e-3  # keeps the weight of an error-free hypothesis finite
MIN_REWEIGHT_FACTOR = 0.5  # for correct examples; lower values let a few outliers dominate
VALIDATION_STRIDE = 5  # every n-th example is held out
RIDGE = 0.0008
SMALL_CLASS_BOOST = 3.2
LOGIT_SCALE = 6.0
MAX_STEPS, RESIDUAL_TOLERANCE = 200, 1e-9  # relative to the initial squared residual


class Chunk(NamedTuple):
    features: Array
    labels: Array


class Hypothesis(Protocol):
    def predict_probabilities(self, features: Array) -> Array:
        """Return probabilities for each row of `features`, for class 0 to the last known class."""


H = TypeVar("H", bound=Hypothesis)


@dataclass
class LinearClassifier:
    weights: Array  # features by classes

    def predict_probabilities(self, features: Array) -> Array:
        return softmax(features @ self.weights)


def combine_votes(
    hypotheses: Sequence[Hypothesis], weights: Sequence[float], features: Array
) -> Array:
    """Return the probabilities of `hypotheses` for `features`, averaged with `weights`.

    An older hypothesis redistributes only the probability that the newest assigns to the classes
    that both know.
    """
    newest = hypotheses[-1].predict_probabilities(features)
    total = np.zeros_like(newest)
    for hypothesis, weight in zip(hypotheses, weights, strict=True):
        probabilities = hypothesis.predict_probabilities(features)
        known_count = probabilities.shape[1]
        total[:, :known_count] += (
            weight * probabilities * newest[:, :known_count].sum(axis=1, keepdims=True)
        )
        total[:, known_count:] += weight * newest[:, known_count:]
    return total / sum(weights)


def reweight_chunk(
    previous: Chunk,
    weights: Array,
    hypothesis: Hypothesis,
    chunk: Chunk,
    min_error: float = MIN_ERROR,
) -> tuple[Array, float]:
    """Map the `weights` of `previous` to `chunk`, and emphasise the errors of `hypothesis`.

    Return the new weights and the weighted error on `chunk`, which is at least `min_error`.
    """
    old, new = (np.asarray(part.features, np.float32) for part in (previous, chunk))
    # each is its own nearest neighbour
    prefix_length = len(old) if np.array_equal(new[: len(old)], old) else 0
    matches = cv2.BFMatcher().match(new[prefix_length:], old)
    others = [weights[m.trainIdx] * math.exp(math.exp(-m.distance) - 1) for m in matches]
    mapped = np.concatenate([weights[:prefix_length], others])
    is_wrong = hypothesis.predict_probabilities(new).argmax(axis=1) != chunk.labels
    error = max(float(mapped @ is_wrong / mapped.sum()), min_error)
    reweighted = mapped * np.where(is_wrong, 1, error)
    return reweighted / reweighted.sum(), error


class Imorl(Generic[H]):
    """IMORL with the base learner `fit`, retaining the newest `max_hypotheses`."""

    def __init__(self, fit: Callable[[Chunk, Array], H], max_hypotheses: int) -> None:
        self._fit, self._max_hypotheses = fit, max_hypotheses
        self.hypotheses: list[H] = []
        self.weights: list[float] = []
        self._previous: tuple[Chunk, Array] | None = None

    def learn(self, chunk: Chunk) -> None:
        """Fit a hypothesis to `chunk`, which must have examples of every class so far."""
        weights = np.ones(len(chunk.labels))
        if self._previous:
            weights, _ = reweight_chunk(
                *self._previous, self.hypotheses[-1], chunk, MIN_REWEIGHT_FACTOR
            )
        weights /= np.bincount(chunk.labels, weights)[chunk.labels]  # balance the classes
        weights /= weights.sum()
        self._previous = chunk, weights * np.bincount(chunk.labels)[chunk.labels]
        self.hypotheses = [*self.hypotheses, self._fit(chunk, weights)][-self._max_hypotheses :]
        self.weights = [*self.weights, -math.log(self._compute_validation_error(chunk, weights))][
            -self._max_hypotheses :
        ]

    def predict_probabilities(self, features: Array) -> Array:
        return combine_votes(self.hypotheses, self.weights, features)

    def _compute_validation_error(self, chunk: Chunk, weights: Array) -> float:
        is_held_out = np.arange(len(weights)) % VALIDATION_STRIDE == 0
        hypothesis = self._fit(chunk, np.where(is_held_out, 0, weights))
        is_wrong = (
            hypothesis.predict_probabilities(chunk.features[is_held_out]).argmax(axis=1)
            != chunk.labels[is_held_out]
        )
        return min(max(float(is_wrong.mean()), MIN_ERROR), 0.9)


def fit_ridge(chunk: Chunk, weights: Array) -> LinearClassifier:
    """Fit ridge regression to `chunk` with the example `weights`, by conjugate gradients.

    This needs no copy of the features and no Gram matrix; `np.linalg.solve` takes 22 MiB more.
    """
    features, column_weights = chunk.features, weights.astype(np.float32)[:, None]
    # A small class is undersampled, so its target is raised to score unseen examples high enough.
    targets = 1 + SMALL_CLASS_BOOST / np.sqrt(
        np.bincount(chunk.labels, weights > 0).clip(1), dtype=np.float32
    )
    residual = features.T @ (np.diag(targets)[chunk.labels] * column_weights)
    solution, direction, squared_norms = (
        np.zeros_like(residual),
        residual,
        np.square(residual).sum(axis=0),
    )
    tolerance, epsilon = (
        RESIDUAL_TOLERANCE * squared_norms,
        np.float32(1e-30),
    )  # a class may have no examples
    for _ in range(MAX_STEPS):
        product = features.T @ (features @ direction * column_weights) + RIDGE * direction
        step = squared_norms / ((direction * product).sum(axis=0) + epsilon)
        solution, residual = solution + step * direction, residual - step * product
        previous_norms, squared_norms = squared_norms, np.square(residual).sum(axis=0)
        if (squared_norms <= tolerance).all():
            break
        direction = residual + squared_norms / (previous_norms + epsilon) * direction
    return LinearClassifier(LOGIT_SCALE * solution)
