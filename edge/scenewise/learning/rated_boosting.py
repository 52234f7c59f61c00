"""Confidence-rated boosting. An example's weight is its residual: target minus probability."""

from collections.abc import Generator, Sequence
from random import Random

import numpy as np

from scenewise.core.frame import Array
from scenewise.learning.model.coefficients import ABSENT_BIN, BIN_COUNT
from scenewise.learning.model.ensemble import (
    RatedEnsemble,
    make_gaussian_kernel,
    softmax,
    sum_votes,
)

SHRINKAGE = 0.5
DAMPING = 5.0  # pseudo-count that shrinks the votes of bins with few examples
LEARNING_RATE = 1.0
_SMOOTHING = make_gaussian_kernel(3.0) / make_gaussian_kernel(3.0).sum(axis=1, keepdims=True)
# Row b is the update for an example in bin b. It is wide because a scene has few examples.
_UPDATE_KERNEL = make_gaussian_kernel(2.5)


# For one class against the rest, with thousands of examples.
BINARY_SHRINKAGE, BINARY_DAMPING = 0.35, 30.0
MAX_POSITIVE_WEIGHT = 3.0  # positives are weighted up to balance the negatives
EXAMPLES_PER_STEP = 150_000  # summed over rounds: a few milliseconds
_BINARY_SMOOTHING = make_gaussian_kernel(1.5)


def fit_rated_ensemble(
    bins: Array, labels: Array, class_count: int, stages: Sequence[tuple[Array, int]]
) -> tuple[Array, RatedEnsemble]:
    """Fit an ensemble of `class_count` classes to `labels`; return its columns of `bins` too.

    Each of `stages` is (candidate columns, maximum count). Every prefix of the stages is a complete
    classifier.
    """
    targets, logits = np.eye(class_count)[labels], np.zeros((len(labels), class_count))
    selected: list[int] = []
    tables = []
    for columns, max_count in stages:
        cells = (np.arange(len(columns)) * (BIN_COUNT + 1) + bins[:, columns]).T
        sizes = _compute_histograms(cells, np.ones((len(labels), 1))) + DAMPING
        for _ in range(min(max_count, len(columns))):
            probabilities = softmax(logits)
            residuals = _compute_histograms(cells, targets - probabilities)
            gains = (residuals**2 / sizes).sum(axis=(1, 2))
            best = int(np.where(np.isin(columns, selected), -1, gains).argmax())
            selected.append(int(columns[best]))
            selected_bins = bins[:, selected[-1]]
            step = _compute_newton_step(
                selected_bins, targets, probabilities, 1.0, _SMOOTHING, DAMPING
            )
            tables.append(SHRINKAGE * step)
            logits += tables[-1][selected_bins]
    return np.array(selected), RatedEnsemble(np.array(tables))


def boost_binary_votes(
    bins: Array, labels: Array, epoch_count: int, random: Random
) -> Generator[None, None, Array]:
    """Return vote tables whose sum over a row of `bins` is the logit of its entry in `labels`.

    Every column is boosted once in each of `epoch_count` epochs, in an order from `random`. It
    yields every few milliseconds, so that the caller can spread the work.
    """
    columns, targets = np.ascontiguousarray(bins.T), labels[:, None].astype(np.float32)
    weights = 1 + targets * np.float32(min(0.5 / labels.mean(), MAX_POSITIVE_WEIGHT) - 1)
    votes, logits = np.zeros((len(columns), BIN_COUNT + 1, 1), np.float32), np.zeros_like(targets)
    indices = range(len(columns))
    order = [index for _ in range(epoch_count) for index in random.sample(indices, len(indices))]
    for round_number, index in enumerate(order, 1):
        probabilities, column = (1 + np.tanh(logits / 2)) / 2, columns[index].astype(np.intp)
        step = BINARY_SHRINKAGE * _compute_newton_step(
            column, targets, probabilities, weights, _BINARY_SMOOTHING, BINARY_DAMPING
        ).astype(np.float32)
        votes[index] += step
        logits += step.take(column, axis=0)
        if round_number % max(EXAMPLES_PER_STEP // len(labels), 1) == 0:
            yield
    return votes


def _compute_newton_step(
    column: Array, targets: Array, probabilities: Array, weights: Array | float, kernel: Array,
    damping: float,
) -> Array:  # fmt: skip
    """Return the table of votes, by bin and class, that best reduces the logistic loss."""
    gradient, curvature = (
        _compute_histograms(column[None], weights * values, kernel)[0]
        for values in (targets - probabilities, probabilities * (1 - probabilities))
    )
    step = np.zeros((BIN_COUNT + 1, targets.shape[1]))  # ABSENT_BIN casts no vote
    step[:BIN_COUNT] = gradient / (curvature + damping)
    return step


def _compute_histograms(cells: Array, weights: Array, kernel: Array = _SMOOTHING) -> Array:
    """Return smoothed histograms per row of `cells` and column of `weights`, less ABSENT_BIN."""
    size, flat = len(cells) * (BIN_COUNT + 1), cells.T.ravel()
    columns = weights.T.repeat(len(cells), 1) if len(cells) > 1 else weights.T
    raw_counts = [np.bincount(flat, column, size) for column in columns]
    smoothed = np.concatenate(raw_counts).reshape(-1, BIN_COUNT + 1)[:, :BIN_COUNT] @ kernel
    return smoothed.reshape(-1, len(cells), BIN_COUNT).transpose(1, 2, 0)


def update_rated_ensemble(
    ensemble: RatedEnsemble, bins: Array, labels: Array, cheap_count: int
) -> None:
    """Update `ensemble` with the batch `bins` and its `labels`.

    The first `cheap_count` classifiers are trained independently of the others.
    """
    targets = np.eye(ensemble.votes.shape[2], dtype=np.float32)[labels]
    logits = np.zeros_like(targets)
    for stage in (slice(cheap_count), slice(cheap_count, None)):
        votes, selected_bins = ensemble.votes[stage], bins[:, stage]
        if not (is_present := selected_bins.min(axis=1, initial=ABSENT_BIN) < ABSENT_BIN).any():
            continue
        logits += sum_votes(votes, selected_bins)
        weights, selected_bins = (targets - softmax(logits))[is_present], selected_bins[is_present]
        # Every classifier would add the mean residual at once, and the sum would overshoot.
        # It is therefore subtracted from the histogram step and added only once.
        mean_residual, step = weights.mean(axis=0), np.zeros_like(votes)
        cells = (np.arange(len(votes)) * (BIN_COUNT + 1) + selected_bins).T
        step[:, :BIN_COUNT] = _compute_histograms(
            cells, (weights - mean_residual) * (LEARNING_RATE / len(selected_bins)), _UPDATE_KERNEL
        )
        step[:, :BIN_COUNT] += (mean_residual - sum_votes(step, selected_bins).mean(axis=0)) / len(
            votes
        )
        votes += step
