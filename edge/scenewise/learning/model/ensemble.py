"""Ensembles of base classifiers, each of which is a table of votes for one coefficient's bins."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from scenewise.core.frame import Array
from scenewise.learning.model.coefficients import BIN_COUNT

MAX_BATCH_VOTES = 65536  # per step; more need megabytes of temporary memory
SMOOTHING = 1.0  # sigma of the Gaussian that smooths the histograms, in bins
PSEUDO_COUNT = 0.1  # added to every bin, so that an empty bin has a uniform posterior
MIN_ERROR = 1e-3  # keeps the weight of an error-free classifier finite


def make_gaussian_kernel(sigma: float, size: int = BIN_COUNT) -> Array:
    """Return a `size` x `size` matrix; row b is a Gaussian of `sigma` bins with peak 1 at b."""
    return np.exp(-0.5 * (np.subtract.outer(np.arange(size), np.arange(size)) / sigma) ** 2)


KERNEL: Array = make_gaussian_kernel(SMOOTHING) / make_gaussian_kernel(SMOOTHING).sum(
    axis=1, keepdims=True
)


def compute_error_rate(right: Array, wrong: Array) -> Array:
    """Return the clipped error rate for the summed weights `right` and `wrong`."""
    return np.clip(wrong / (right + wrong), MIN_ERROR, 1 - MIN_ERROR)


def softmax(votes: Array) -> Array:
    """Return the softmax of `votes` along the last axis."""
    odds = np.exp(votes - votes.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def sum_votes(votes: Array, bins: Array) -> Array:
    """Return the class totals of the tables `votes` for each row of `bins`."""
    if bins.size * votes.shape[2] > MAX_BATCH_VOTES and len(bins) > 1:
        return np.concatenate([sum_votes(votes, half) for half in np.array_split(bins, 2)])
    classifier_count, bin_count, class_count = votes.shape
    selected_votes = votes.reshape(-1, class_count).take(
        bins + np.arange(0, classifier_count * bin_count, bin_count), axis=0
    )
    return np.ones(classifier_count, np.float32) @ selected_votes


class Ensemble(ABC):
    votes: Array  # shape (classifiers, BIN_COUNT + 1, classes); the last bin is ABSENT_BIN
    votes_are_logits: ClassVar[bool]

    @abstractmethod
    def to_arrays(self) -> dict[str, Array]:
        """Return the ensemble's arrays by their stored keys."""

    @property
    def member_indices(self) -> Array:
        return np.arange(len(self.votes))

    def predict_scores(self, bins: Array) -> Array:
        """Return the class probabilities or vote fractions for each row of `bins`."""
        votes = sum_votes(self.votes, bins)
        if self.votes_are_logits:
            return softmax(votes)
        return votes / (votes.sum(axis=1, keepdims=True) + np.float32(1e-9))


class RatedEnsemble(Ensemble):
    """The default preset's ensemble: real-valued, confidence-rated votes."""

    votes_are_logits = True

    def __init__(self, votes: Array) -> None:
        self.votes = votes.astype(np.float32)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "RatedEnsemble":
        """Create an ensemble from the stored `arrays`."""
        return cls(arrays["votes"])

    def to_arrays(self) -> dict[str, Array]:
        return {"votes": self.votes}


class AdaBoostEnsemble(Ensemble):
    """The paper's ensemble: each classifier, in boosting order, votes for one class."""

    votes_are_logits = False

    def __init__(self, counts: Array, right: Array, wrong: Array) -> None:
        self.counts = counts.astype(float)  # classifiers, bins, classes: smoothed histograms
        self.right, self.wrong = right.astype(float), wrong.astype(float)
        self.refresh()

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "AdaBoostEnsemble":
        """Create an ensemble from the stored `arrays`."""
        return cls(arrays["counts"], arrays["right"], arrays["wrong"])

    def to_arrays(self) -> dict[str, Array]:
        return {"counts": self.counts, "right": self.right, "wrong": self.wrong}

    def refresh(self) -> None:
        """Recompute the votes; required after a change to `counts`, `right` or `wrong`."""
        error = compute_error_rate(self.right, self.wrong)
        is_voting = np.logical_and.accumulate(error < 0.5)
        self.weights = np.log((1 - error) / error) * is_voting
        counts = self.counts + PSEUDO_COUNT
        shape = (len(counts), BIN_COUNT + 1, counts.shape[2])
        self.posteriors, self.choices = np.zeros(shape), np.zeros(shape, bool)
        self.posteriors[:, :BIN_COUNT] = counts / counts.sum(axis=2, keepdims=True)
        self.choices[:, :BIN_COUNT] = counts.argmax(axis=2)[..., None] == np.arange(shape[2])
        self.votes = (self.choices * self.weights[:, None, None]).astype(np.float32)
