"""Fit a preset's starter ensemble to collected examples."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.learning import adaboost, rated_boosting
from scenewise.learning.model.ensemble import Ensemble
from scenewise.learning.model.examples import CLUTTER_COLUMN, LABELS, Inputs, stack_inputs
from scenewise.learning.model.starter import LabelledBins, Starter
from scenewise.learning.model.views import PRESETS, VIEWS
from scenewise.learning.pca import fit_coefficients

Examples = list[tuple[Inputs, int, Box]]


class Sizes(NamedTuple):
    training: int  # examples of each class, at most
    validation: int
    classifiers: int
    axes: int | None  # of each subspace
    classes: int  # the first of LABELS


SIZES = {
    "default": Sizes(1200, 100, 90, 40, len(LABELS)),
    "paper": Sizes(50, 20, 60, None, CLUTTER_COLUMN + 1),
}
DETECTOR_CLASSIFIERS = 50
MIN_EXAMPLES = 5


def sample_balanced(
    examples: Examples, classes: int, max_count: int, rng: Generator
) -> tuple[Inputs, np.ndarray]:
    """Sample equally many `examples`, at most `max_count`, of each of `classes` classes.

    Animals count as clutter when `classes` excludes them.
    """
    groups = [
        [inputs for inputs, label, _ in examples if min(label, classes - 1) == class_index]
        for class_index in range(classes)
    ]
    for label, group in zip(LABELS, groups, strict=False):
        if len(group) < MIN_EXAMPLES:
            raise InputError(f"only {len(group)} examples of {label} were found; add more data")
    count = min(max_count, *map(len, groups))
    selected = [group[i] for group in groups for i in rng.permutation(len(group))[:count]]
    return stack_inputs(selected), np.repeat(np.arange(classes), count)


def fit_starter(
    preset: str,
    training: Examples,
    validation: Examples,
    rng: Generator,
    photos: Examples | None = None,
) -> Starter:
    """Fit the ensemble of `preset` to `training`, and store samples of `validation`.

    `photos` add variety but have no silhouette or motion. They are ignored if they lack a class.
    """
    sizes = SIZES[preset]
    has_animals = all(
        sum(label > CLUTTER_COLUMN for _, label, _ in part) >= MIN_EXAMPLES
        for part in (training, validation)
    )
    classes = sizes.classes if has_animals else CLUTTER_COLUMN + 1
    inputs, labels = sample_balanced(training, classes, sizes.training, rng)
    candidates = fit_coefficients(inputs, labels, PRESETS[preset], sizes.axes)
    bins = candidates.compute_bins(inputs)
    counts = np.bincount([label for _, label, _ in photos or ()], minlength=classes)
    if photos and preset != "paper" and counts[:classes].min() >= MIN_EXAMPLES:
        inputs, photo_labels = sample_balanced(photos, classes, sizes.training, rng)
        order = (labels := np.append(labels, photo_labels)).argsort(kind="stable")
        bins, labels = np.concatenate([bins, candidates.compute_bins(inputs)])[order], labels[order]
    ensemble: Ensemble
    if preset == "paper":
        selected, ensemble = adaboost.fit_adaboost(bins, labels, classes, sizes.classifiers)
    else:
        is_cheap = np.array([VIEWS[view].is_cheap for view in candidates.views])
        stages = [
            (np.flatnonzero(is_cheap), sizes.classifiers),
            (np.flatnonzero(~is_cheap), DETECTOR_CLASSIFIERS),
        ]
        selected, ensemble = rated_boosting.fit_rated_ensemble(bins, labels, classes, stages)
    coefficients = candidates.select(selected)
    validation_inputs, validation_labels = sample_balanced(
        validation, classes, sizes.validation, rng
    )
    return Starter(
        preset,
        coefficients,
        ensemble,
        LabelledBins(bins[:, selected], labels.astype(np.uint8)),
        LabelledBins(
            coefficients.compute_bins(validation_inputs), validation_labels.astype(np.uint8)
        ),
    )


def compute_mean_recall(starter: Starter, examples: Examples) -> float:
    """Return the mean per-class recall of `starter` on `examples`."""
    bins = starter.coefficients.compute_bins(stack_inputs([inputs for inputs, _, _ in examples]))
    labels = np.array([min(label, len(starter.labels) - 1) for _, label, _ in examples])
    is_correct = starter.ensemble.predict_scores(bins).argmax(axis=1) == labels
    return float(np.mean([is_correct[labels == label].mean() for label in np.unique(labels)]))
