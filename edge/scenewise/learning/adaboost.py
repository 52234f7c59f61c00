"""AdaBoost.M1 over histogram classifiers, in batch and (after Oza and Russell) online."""

from collections.abc import Callable

import numpy as np

from scenewise.core.frame import Array
from scenewise.learning.model.coefficients import ABSENT_BIN, BIN_COUNT
from scenewise.learning.model.ensemble import (
    KERNEL,
    MIN_ERROR,
    AdaBoostEnsemble,
    compute_error_rate,
)


def fit_adaboost(
    bins: Array, labels: Array, class_count: int, max_classifiers: int
) -> tuple[Array, AdaBoostEnsemble]:
    """Select up to `max_classifiers` distinct columns of `bins`, and fit them to `labels`.

    Return the column indices and the ensemble, which has `class_count` classes.
    """
    example_count, candidate_count = bins.shape
    cells = (np.arange(candidate_count) * BIN_COUNT + bins) * class_count + labels[:, None]
    weights = np.ones(example_count)  # normalised to sum to `example_count`, as in online boosting
    selected: list[int] = []
    histograms, wrong = [], []
    for _ in range(min(max_classifiers, candidate_count)):
        raw_counts = np.bincount(
            cells.ravel(),
            np.repeat(weights, candidate_count),
            candidate_count * BIN_COUNT * class_count,
        ).reshape(candidate_count, BIN_COUNT, class_count)
        counts = KERNEL.T @ raw_counts
        votes = counts.argmax(axis=2)
        errors = example_count - np.take_along_axis(raw_counts, votes[..., None], axis=2).sum(
            axis=(1, 2)
        )
        errors[selected] = np.inf
        best = int(errors.argmin())
        if errors[best] >= example_count / 2 and selected:
            break
        selected.append(best)
        histograms.append(counts[best])
        wrong.append(max(errors[best], 0.0))
        error = compute_error_rate(example_count - errors[best], errors[best])
        is_correct = votes[best, bins[:, best]] == labels
        weights = weights / np.where(is_correct, 2 * (1 - error), 2 * error)
        weights *= example_count / weights.sum()
    return np.array(selected), AdaBoostEnsemble(
        np.array(histograms), example_count - np.array(wrong), np.array(wrong)
    )


def update_adaboost(
    ensemble: AdaBoostEnsemble, bins: Array, label: int, poisson: Callable[[float], int]
) -> None:
    """Update `ensemble` with one example, given as `bins` and `label`.

    The example's weight increases after each classifier that misclassifies it. `poisson` draws the
    number of copies for a weight.
    """
    present = np.flatnonzero(bins != ABSENT_BIN)
    present_bins = bins[present]
    class_counts = ensemble.counts[present, present_bins]
    label_counts = class_counts[:, label].copy()
    class_counts[:, label] = -1
    shortfalls = (
        (class_counts.max(axis=1) - label_counts) / KERNEL[present_bins, present_bins]
    ).tolist()
    right, wrong = ensemble.right.tolist(), ensemble.wrong.tolist()
    importance, copies = 1.0, []
    for index, shortfall in zip(present.tolist(), shortfalls, strict=True):
        copies.append(poisson(importance))
        totals = right if copies[-1] > shortfall else wrong
        totals[index] += importance
        importance /= 2 * max(totals[index] / (right[index] + wrong[index]), MIN_ERROR)
    ensemble.counts[present, :, label] += np.array(copies)[:, None] * KERNEL[present_bins]
    ensemble.right[:], ensemble.wrong[:] = right, wrong
