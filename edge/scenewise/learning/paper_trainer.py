"""The paper's trainer: base classifiers label single examples, and updates are not validated."""

from collections import deque
from collections.abc import Sequence
from itertools import zip_longest
from random import Random

import numpy as np

from scenewise.analysis.track import ClassificationResults, Track
from scenewise.core.frame import Array
from scenewise.learning.adaboost import update_adaboost
from scenewise.learning.cotraining import Thresholds, is_useful, predict_pseudo_label
from scenewise.learning.model.ensemble import AdaBoostEnsemble
from scenewise.learning.model.examples import Sample
from scenewise.learning.model.replay_sample import ReplaySample
from scenewise.learning.model.starter import LabelledBins, Starter
from scenewise.learning.parameters import LearningParameters
from scenewise.learning.pseudo_labels import Example, Labeller
from scenewise.learning.trainer import Checkpoint, OnlineTrainer

MAX_PENDING_EXAMPLES = 20  # per class


class PaperTrainer(OnlineTrainer):
    def __init__(
        self, starter: Starter, random: Random, parameters: LearningParameters | None = None
    ) -> None:
        super().__init__(starter, random, parameters)
        # NumPy imports its random module (7 MiB) lazily, on this first access.
        self._poisson = np.random.default_rng(random.getrandbits(64)).poisson
        self._pending: list[deque[Sample]] = [
            deque(maxlen=MAX_PENDING_EXAMPLES) for _ in starter.labels
        ]
        self.set_ensemble(AdaBoostEnsemble.from_arrays(starter.ensemble.to_arrays()))

    def set_ensemble(self, ensemble: AdaBoostEnsemble) -> None:
        """Make `ensemble` live, and recompute the thresholds."""
        self.ensemble = self.scene.ensemble = ensemble
        self.refresh()

    def refresh(self) -> None:
        """Recompute the votes and thresholds, with the replay buffer added to the validation
        set."""
        self.ensemble.refresh()
        starter_examples = self.starter.validation
        scene_examples = [
            (sample.bins, label)
            for label, samples in enumerate(self.replay_buffer)
            for sample in samples
        ]
        validation = LabelledBins.from_examples(
            [*zip(starter_examples.bins, starter_examples.labels, strict=True), *scene_examples]
        )
        self.thresholds = Thresholds.from_validation(self.ensemble, validation)

    def to_arrays(self) -> dict[str, Array]:
        return super().to_arrays() | self.ensemble.to_arrays()

    def restore(self, arrays: dict[str, Array], checkpoints: list[Checkpoint]) -> None:
        self.set_ensemble(AdaBoostEnsemble.from_arrays(arrays))

    def revert(self, checkpoint_count: int) -> None:
        """Do nothing: this trainer has no checkpoints."""

    def create_labeller(self) -> Labeller:
        return self

    def label_samples(self, tracks: list[Track], results: ClassificationResults) -> list[Example]:
        """Return the samples of `tracks` in `results` that co-training can label."""
        samples = [
            sample
            for track in tracks
            if (sample := results[track.id].sample) and not track.was_merged
        ]
        return [
            (sample, label)
            for sample, bins in zip(samples, self._compute_bins(samples), strict=True)
            if (label := predict_pseudo_label(self.ensemble, self.thresholds, bins)) is not None
        ]

    def _compute_bins(self, samples: list[Sample]) -> Array:
        return self.starter.coefficients.compute_sample_bins(samples)

    def train(self, examples: list[Example], version: int) -> None:
        rows = self._compute_bins([sample for sample, _ in examples])
        for (sample, label), bins in zip(examples, rows, strict=True):
            if is_useful(self.ensemble, self.thresholds, bins, label):
                self._pending[label].append(sample)
        if any(self._pending):
            replay_samples = [
                ReplaySample.from_sample(pending.popleft()) if pending else None
                for pending in self._pending
            ]
            for label, example in enumerate(replay_samples):
                if example:
                    self.add_replay_sample(example, label)
            self._learn_round(replay_samples)
            self.refresh()

    def discard_pending(self) -> None:
        for pending in self._pending:
            pending.clear()

    def relearn(self, version: int) -> None:
        for examples in zip_longest(*self.replay_buffer):
            self._learn_round(examples)
        self.refresh()

    def _learn_round(self, examples: Sequence[ReplaySample | None]) -> None:
        """Learn one of `examples` per class; None is replaced by a random starter example."""
        training = self.starter.training
        for label, example in enumerate(examples):
            if example:
                bins = example.bins
            else:
                rows = np.flatnonzero(training.labels == label).tolist()
                bins = training.bins[self._random.choice(rows)]
            update_adaboost(self.ensemble, bins, label, self._poisson)
