"""Co-training: confident base classifiers label an example for the others."""

import math
from dataclasses import dataclass

import numpy as np

from scenewise.core.frame import Array
from scenewise.learning.model.ensemble import AdaBoostEnsemble
from scenewise.learning.model.starter import LabelledBins

QUORUM = 0.1  # fraction of the base classifiers that must be confident


@dataclass
class Thresholds:
    """The highest scores that validation examples of *other* classes reach."""

    base: Array  # classifiers, classes
    ensemble: Array  # classes

    @classmethod
    def from_validation(cls, ensemble: AdaBoostEnsemble, validation: LabelledBins) -> "Thresholds":
        """Compute the thresholds of `ensemble` on the `validation` set."""
        posteriors = ensemble.posteriors[ensemble.member_indices, validation.bins]
        scores = ensemble.predict_scores(validation.bins)
        others = [validation.labels != label for label in range(scores.shape[1])]
        return cls(
            np.stack([posteriors[rows, :, c].max(axis=0) for c, rows in enumerate(others)], axis=1),
            np.array([scores[rows, c].max() for c, rows in enumerate(others)]),
        )


def predict_pseudo_label(
    ensemble: AdaBoostEnsemble, thresholds: Thresholds, bins: Array
) -> int | None:
    """Return the only class for which a quorum of `ensemble` exceeds `thresholds` on `bins`."""
    indices = ensemble.member_indices
    is_confident = ensemble.choices[indices, bins] & (
        ensemble.posteriors[indices, bins] > thresholds.base
    )
    labels = np.flatnonzero(is_confident.sum(axis=0) >= math.ceil(round(QUORUM * len(indices), 6)))
    return int(labels[0]) if len(labels) == 1 else None


def is_useful(ensemble: AdaBoostEnsemble, thresholds: Thresholds, bins: Array, label: int) -> bool:
    """Return whether `ensemble` scores `label` below `thresholds` for the example `bins`."""
    return bool(ensemble.predict_scores(bins[None])[0, label] < thresholds.ensemble[label])
