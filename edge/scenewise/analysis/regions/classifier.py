"""Recognises a region's state with IMORL, and rejects what resembles no stored example.

Edges vary least with the light, so colour is compared only if two states need it, as a lamp's do.
"""

import math
from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from scenewise.analysis.regions.features import EDGE_COUNT, compute_distances
from scenewise.analysis.regions.parameters import RegionParameters
from scenewise.core.frame import Array
from scenewise.learning.custom_labels.imorl import Chunk, Imorl, fit_ridge


class Example(NamedTuple):
    state: str
    features: Array  # its colour is NaN if it was stored without one
    is_manual: bool  # labelled by the owner, as opposed to self-labelled


class Match(NamedTuple):
    state: str  # the ensemble's prediction
    is_confident: bool
    distance: float  # to the nearest example of `state`
    separation: float  # from that example to the nearest of another state; inf if there is none


class StateClassifier:
    def __init__(self, parameters: RegionParameters, examples: Iterable[Example] = ()) -> None:
        """Fit a classifier with `parameters` to `examples`."""
        self._parameters = parameters
        self.set_examples(examples)

    def set_examples(self, examples: Iterable[Example]) -> None:
        """Discard all hypotheses, and fit one to `examples`."""
        self.examples = list(examples)
        self.uses_colour = self._needs_colour(self.examples)
        if self.uses_colour:
            self.examples = [item for item in self.examples if np.isfinite(item.features).all()]
        self._states: list[str] = []
        self._imorl = Imorl(fit_ridge, self._parameters.max_hypotheses)
        if self.examples:
            self._learn_chunk()

    def measure_distance(self, features: Array, other: Array) -> float:
        """Return the distance between `features` and `other`, over the values in use."""
        return float(compute_distances(self._select(features), self._select(other)))

    def classify(self, features: Array) -> Match | None:
        """Return the best match for `features`, or None if there are no examples."""
        if not self.examples:
            return None
        parameters, features = self._parameters, self._select(features)
        probabilities = self._imorl.predict_probabilities(_append_bias(features[None]))[0]
        label = int(probabilities.argmax())
        distances, is_own = compute_distances(features, self._features), self._labels == label
        nearest = int(np.where(is_own, distances, math.inf).argmin())
        separations = compute_distances(self._features[nearest], self._features[~is_own])
        separation = float(separations.min(initial=math.inf))
        ratio = (
            parameters.max_colour_match_ratio if self.uses_colour else parameters.max_match_ratio
        )
        limit = ratio * distances[~is_own].min(initial=separation)
        is_confident = probabilities[label] >= parameters.min_probability and distances[nearest] < (
            limit if len(self._states) > 1 else parameters.max_drift
        )
        return Match(self._states[label], bool(is_confident), float(distances[nearest]), separation)

    def add_manual_example(self, state: str, features: Array, is_correction: bool) -> None:
        """Learn that `features` show `state`, and drop the examples that contradict it.

        With `is_correction`, another state was reported, so self-labelled examples of other
        states are dropped too: they may descend from that error.
        """
        new = Example(state, features, True)

        def is_contradicted(example: Example) -> bool:
            if example.state == state or self._needs_colour([example, new]):
                return False
            distance = self.measure_distance(features, example.features)
            is_suspect = is_correction and not example.is_manual
            return is_suspect or distance < self._parameters.min_separation

        consistent = [example for example in self.examples if not is_contradicted(example)]
        if not self.uses_colour and self._needs_colour([*consistent, new]):
            # Self-labelled examples were collected without noticing changes of colour.
            self.set_examples([*(example for example in consistent if example.is_manual), new])
        elif len(consistent) < len(self.examples):
            self.set_examples([*consistent, new])
        else:
            self._add_example(new)

    def add_self_labelled_example(self, state: str, features: Array) -> None:
        """Learn that `features` show `state`, unless they are redundant or ambiguous."""
        distances = compute_distances(self._select(features), self._features)
        is_own = self._labels == self._states.index(state)
        if (
            distances[is_own].min() >= self._parameters.min_novelty
            and distances[~is_own].min(initial=math.inf) >= self._parameters.min_separation
        ):
            self._add_example(Example(state, features, False))

    def _add_example(self, new: Example) -> None:
        """At `max_examples`, replace the most redundant example, preferably a self-labelled one."""
        indices = [i for i, example in enumerate(self.examples) if example.state == new.state]
        if len(indices) >= self._parameters.max_examples:
            rows = self._features[indices]

            def rank_example(index: int) -> tuple[bool, float]:
                distances = compute_distances(self._features[index], rows)
                return self.examples[index].is_manual, float(np.partition(distances, 1)[1])

            del self.examples[min(indices, key=rank_example)]
        self.examples.append(new)
        self._learn_chunk()

    def _select(self, features: Array) -> Array:
        return features if self.uses_colour else features[:EDGE_COUNT]

    def _needs_colour(self, examples: list[Example]) -> bool:
        """Return whether two manual `examples` of different states differ only in colour."""
        parameters = self._parameters
        return any(
            first.state != second.state
            and compute_distances(first.features[:EDGE_COUNT], second.features[:EDGE_COUNT])
            < parameters.min_edge_separation
            and compute_distances(first.features, second.features)
            > parameters.min_colour_separation
            for first, second in combinations([item for item in examples if item.is_manual], 2)
        )

    def _learn_chunk(self) -> None:
        self._states = list(dict.fromkeys([*self._states, *(e.state for e in self.examples)]))
        self._features = np.stack([self._select(example.features) for example in self.examples])
        self._labels = np.array([self._states.index(example.state) for example in self.examples])
        self._imorl.learn(Chunk(_append_bias(self._features), self._labels))


def _append_bias(features: Array) -> Array:
    return np.hstack([features, np.ones((len(features), 1), np.float32)])
