"""Training for one lighting: a candidate ensemble goes live only if it passes validation."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np

from scenewise.core.frame import Array
from scenewise.learning.model.ensemble import Ensemble, RatedEnsemble
from scenewise.learning.model.replay_sample import ReplaySample
from scenewise.learning.model.scene import SceneModel
from scenewise.learning.model.starter import LabelledBins, Starter
from scenewise.learning.parameters import LearningParameters
from scenewise.learning.pseudo_labels import Example, Labeller, PseudoLabeller
from scenewise.learning.rated_boosting import update_rated_ensemble
from scenewise.learning.validator import ModelValidator

STARTER_PRIOR_COUNT = 10  # replay samples of a class at which the scene has half its maximum ratio
TRIAL_GROWTH_DIVISOR = 10  # learned examples that lengthen the interval between trials by one


@dataclass
class Checkpoint:
    version: int
    examples: int  # the number learned when the checkpoint was created
    ensemble: Ensemble
    time: float | None = None  # Unix seconds, set by the service; 0 for a replay


class TrialResult(NamedTuple):
    outcome: str
    accuracy: float
    starter_accuracy: float


class OnlineTrainer(ABC):
    def __init__(
        self, starter: Starter, random: Random, parameters: LearningParameters | None = None
    ) -> None:
        self.starter, self._random = starter, random
        self._parameters = parameters or LearningParameters()
        self.scene = SceneModel(starter.coefficients, starter.ensemble)
        self.replay_buffer: list[list[ReplaySample]] = [[] for _ in starter.labels]
        self.learned_counts = [0] * len(starter.labels)
        self.checkpoints: list[Checkpoint] = []  # the last is live

    def add_replay_sample(self, example: ReplaySample, label: int) -> None:
        """Store `example` under `label`. A full buffer evicts at random, to span a long period."""
        samples = self.replay_buffer[label]
        self.learned_counts[label] += 1
        if len(samples) < self._parameters.replay_buffer_size:
            samples.append(example)
        else:
            samples[self._random.randrange(self._parameters.replay_buffer_size)] = example

    def to_arrays(self) -> dict[str, Array]:
        """Return the ensembles by their stored keys."""
        return {"checkpoints": np.array([c.ensemble.votes for c in self.checkpoints])}

    @abstractmethod
    def restore(self, arrays: dict[str, Array], checkpoints: list[Checkpoint]) -> None:
        """Restore the `arrays` and `checkpoints` that were stored with the same starter."""

    @abstractmethod
    def create_labeller(self) -> Labeller:
        """Return a new labeller of the type that this trainer requires."""

    @abstractmethod
    def revert(self, checkpoint_count: int) -> TrialResult | None:
        """Roll back to the first `checkpoint_count` checkpoints; return None if there are no
        more."""

    @abstractmethod
    def train(self, examples: list[Example], version: int) -> TrialResult | None:
        """Learn `examples`. If the live ensemble changes, its checkpoint gets `version`."""

    @abstractmethod
    def relearn(self, version: int) -> None:
        """Train on the replay buffer after a change of starter; the checkpoint gets `version`."""

    @abstractmethod
    def discard_pending(self) -> None:
        """Drop the examples that have not been learned yet."""

    def truncate_checkpoints(self, checkpoint_count: int) -> None:
        """Retain the first `checkpoint_count` checkpoints; with 0, the starter is live."""
        del self.checkpoints[checkpoint_count:]
        last = self.checkpoints[-1] if self.checkpoints else self.starter
        self.scene.ensemble = last.ensemble


class GuardedTrainer(OnlineTrainer):
    """Validates each candidate on the newest examples, which are held out from its training."""

    def __init__(
        self, starter: Starter, random: Random, parameters: LearningParameters | None = None
    ) -> None:
        super().__init__(starter, random, parameters)
        self._validator = ModelValidator(starter, self._parameters)
        self._candidate: RatedEnsemble | None = None
        self._pending: list[Example] = []
        self._rejection_count = 0
        bins, labels = starter.training.bins, starter.training.labels  # sorted by label
        self._starter_bins = np.split(bins, labels.searchsorted(range(1, len(starter.labels))))

    @property
    def _live(self) -> Ensemble:
        return self.scene.ensemble

    def train(self, examples: list[Example], version: int) -> TrialResult | None:
        # A starter without an animal class learns animals as clutter.
        self._pending += [
            (sample, min(label, len(self.replay_buffer) - 1)) for sample, label in examples
        ]
        min_count, max_count = self._parameters.examples_per_trial_range
        if len(self._pending) < min(
            min_count + sum(self.learned_counts) / TRIAL_GROWTH_DIVISOR, max_count
        ):
            return None
        pending, self._pending = self._pending, []
        bins = self.starter.coefficients.compute_sample_bins([sample for sample, _ in pending])
        binned = LabelledBins(bins, np.array([label for _, label in pending]))
        training_count = len(pending) * 2 // 3
        rolled_back = (
            self._roll_back_if_worse()
            if self._random.random() < self._parameters.rollback_check_probability
            else None
        )
        self._store_examples(pending[:training_count])
        self._train_candidate(len(pending))
        held_out = LabelledBins(binned.bins[training_count:], binned.labels[training_count:])
        self._store_examples(pending[training_count:])
        return rolled_back or self._evaluate_candidate(held_out, version)

    def relearn(self, version: int) -> None:
        scene_examples = self._get_replay_bins()
        step = self._parameters.examples_per_trial_range[0]  # small updates pass validation
        for _ in range(0, len(scene_examples.labels), step):
            self._train_candidate(step)
            self._evaluate_candidate(scene_examples, version)
        del self.checkpoints[:-1]

    def discard_pending(self) -> None:
        self._pending = []

    def restore(self, arrays: dict[str, Array], checkpoints: list[Checkpoint]) -> None:
        self.checkpoints = checkpoints
        self.truncate_checkpoints(len(checkpoints))

    def create_labeller(self) -> Labeller:
        return PseudoLabeller(self._parameters)

    def revert(self, checkpoint_count: int) -> TrialResult | None:
        """Also clear the replay buffer, which would otherwise reproduce the reverted ensemble."""
        if checkpoint_count >= len(self.checkpoints):
            return None
        self.truncate_checkpoints(checkpoint_count)
        scene_examples = (
            self._get_replay_bins() if any(self.replay_buffer) else self.starter.validation
        )
        accuracies = [
            self._validator.validate(ensemble, scene_examples).accuracy
            for ensemble in (self._live, self.starter.ensemble)
        ]
        self.replay_buffer, self._pending = [[] for _ in self.replay_buffer], []
        return TrialResult("rolled back", *accuracies)

    def _store_examples(self, examples: list[Example]) -> None:
        for sample, label in examples:
            self.add_replay_sample(ReplaySample.from_sample(sample), label)

    def truncate_checkpoints(self, checkpoint_count: int) -> None:
        super().truncate_checkpoints(checkpoint_count)
        self._candidate, self._rejection_count = None, 0

    def _train_candidate(self, example_count: int) -> None:
        """Train on class-balanced batches, in proportion to `example_count` new examples."""
        candidate = self._candidate = self._candidate or RatedEnsemble(self._live.votes)
        choices, size = self._random.choices, self._parameters.batch_size_per_class
        labels = np.arange(len(self.replay_buffer)).repeat(size)
        counts = [
            round(
                size
                * self._parameters.max_scene_ratio
                * len(samples)
                / (len(samples) + STARTER_PRIOR_COUNT)
            )
            for samples in self.replay_buffer
        ]
        for _ in range(math.ceil(example_count / self._parameters.new_examples_per_batch)):
            batch = []
            for samples, starter_bins, count in zip(
                self.replay_buffer, self._starter_bins, counts, strict=True
            ):
                batch += [example.bins for example in choices(samples, k=count)]
                batch += choices(starter_bins, k=size - count)  # type: ignore[arg-type]
            update_rated_ensemble(
                candidate, np.array(batch), labels, self.starter.coefficients.cheap_count
            )

    def _evaluate_candidate(self, scene_examples: LabelledBins, version: int) -> TrialResult | None:
        if self._candidate is None:
            return None
        trained = RatedEnsemble(self._candidate.votes)
        candidate_result, live_result, starter_result = (
            self._validator.validate(ensemble, scene_examples)
            for ensemble in (trained, self._live, self.starter.ensemble)
        )
        if not candidate_result.is_general or candidate_result.accuracy < max(
            live_result.accuracy, starter_result.accuracy
        ):
            self._rejection_count += 1
            if self._rejection_count >= self._parameters.max_rejections:
                self.truncate_checkpoints(len(self.checkpoints))
            return TrialResult("refused", live_result.accuracy, starter_result.accuracy)
        self._rejection_count = 0
        self.scene.ensemble = trained
        self.checkpoints.append(Checkpoint(version, sum(self.learned_counts), self.scene.ensemble))
        if len(self.checkpoints) > self._parameters.max_checkpoints:
            self._thin_checkpoints()
        return TrialResult("accepted", candidate_result.accuracy, starter_result.accuracy)

    def _thin_checkpoints(self) -> None:
        """Delete the checkpoint with the smallest gap to its neighbours relative to its age."""
        counts = [0] + [checkpoint.examples for checkpoint in self.checkpoints]
        gaps = [
            (counts[i + 1] - counts[i - 1]) / (counts[-1] - counts[i] + 1)
            for i in range(1, len(counts) - 2)
        ]
        del self.checkpoints[gaps.index(min(gaps))]

    def _roll_back_if_worse(self) -> TrialResult | None:
        """Roll back to a random older ensemble if it is more accurate on the replay buffer.

        Accepted updates can accumulate into a regression, and scenes change. The live ensemble was
        trained on the replay buffer, so the comparison is biased in its favour.
        """
        if not (self.checkpoints and any(self.replay_buffer)):
            return None
        scene_examples, older_checkpoints = self._get_replay_bins(), self.checkpoints[:-1]
        # one comparison per trial limits CPU time
        checkpoint_count = self._random.randrange(len(older_checkpoints) + 1)
        older_ensemble = (
            older_checkpoints[checkpoint_count - 1].ensemble
            if checkpoint_count
            else self.starter.ensemble
        )
        older_result, live_result = (
            self._validator.validate(ensemble, scene_examples)
            for ensemble in (older_ensemble, self._live)
        )
        if (
            live_result.is_general
            and older_result.accuracy < live_result.accuracy + self._parameters.rollback_margin
        ):
            return None
        self.truncate_checkpoints(checkpoint_count)
        starter_result = self._validator.validate(self.starter.ensemble, scene_examples)
        return TrialResult("rolled back", older_result.accuracy, starter_result.accuracy)

    def _get_replay_bins(self) -> LabelledBins:
        return LabelledBins.from_examples(
            [(sample.bins, c) for c, samples in enumerate(self.replay_buffer) for sample in samples]
        )
