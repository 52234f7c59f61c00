"""Validation of a candidate ensemble before it goes live."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from scenewise.core.frame import Array
from scenewise.core.object_classes import PERSON
from scenewise.learning.model.ensemble import Ensemble
from scenewise.learning.model.starter import LabelledBins, Starter
from scenewise.learning.parameters import LearningParameters


class ValidationResult(NamedTuple):
    accuracy: float  # mean probability of the true class, macro-averaged
    is_general: bool  # recall on the starter's validation set is within the limits


class ModelValidator:
    def __init__(self, starter: Starter, parameters: LearningParameters) -> None:
        self._parameters = parameters
        self._starter = starter
        self._cache: WeakKeyDictionary[Ensemble, Array] = WeakKeyDictionary()

    def validate(self, ensemble: Ensemble, scene_examples: LabelledBins) -> ValidationResult:
        """Score `ensemble` on `scene_examples` and on the starter's validation set.

        Results are cached, so `ensemble` must not be modified afterwards.
        """
        probabilities, recalls = self._evaluate_on_starter_set(ensemble)
        scene_weights = self._parameters.scene_weight * np.minimum(
            np.bincount(scene_examples.labels, minlength=len(probabilities[0]))
            / self._parameters.min_scene_examples,
            1,
        )
        accuracy = np.mean(
            (1 - scene_weights) * probabilities
            + scene_weights * self._evaluate(ensemble, scene_examples)[0]
        )
        recall_losses = self._evaluate_on_starter_set(self._starter.ensemble)[1] - recalls
        mean_loss, person_loss = recall_losses.mean(axis=1).max(), recall_losses[:, PERSON].max()
        has_regressed = (
            mean_loss > self._parameters.max_recall_loss
            or person_loss > self._parameters.max_person_recall_loss
        )
        return ValidationResult(float(accuracy), not has_regressed)

    def _evaluate_on_starter_set(self, ensemble: Ensemble) -> Array:
        if ensemble not in self._cache:
            self._cache[ensemble] = self._evaluate(ensemble, self._starter.validation)
        return self._cache[ensemble]

    def _evaluate(self, ensemble: Ensemble, examples: LabelledBins) -> Array:
        """Return an array of shape (metric, view set, class). The metrics are the mean probability
        of the true class and the recall; the view sets are the cheap views and all views.
        """
        bins, labels = examples.bins, examples.labels
        cheap_bins = self._starter.coefficients.mask_detector_views(bins)
        scores = np.array([ensemble.predict_scores(cheap_bins), ensemble.predict_scores(bins)])
        results = np.array(
            [scores[:, np.arange(len(labels)), labels], scores.argmax(axis=2) == labels]
        )
        one_hot = np.eye(scores.shape[2])[labels]
        return results @ one_hot / np.maximum(one_hot.sum(axis=0), 1)
