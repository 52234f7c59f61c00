"""The boosted ensemble on its own, as an online learner with River's methods."""

from collections import deque
from collections.abc import Hashable

import cv2
import numpy as np

from scenewise.config.settings import PRESET_NAMES
from scenewise.core.errors import InputError
from scenewise.core.frame import Array
from scenewise.learning import adaboost, rated_boosting
from scenewise.learning.model.coefficients import ABSENT_BIN
from scenewise.learning.model.ensemble import AdaBoostEnsemble, RatedEnsemble
from scenewise.learning.model.examples import LABELS, WINDOW_SIDE
from scenewise.learning.model.starter import Starter
from scenewise.library.arguments import check_image, convert_to_rgb

MIN_SIDE = 4
MAX_LABELS = {"default": 100, "paper": 3}  # with more, none passes AdaBoost.M1's test of 50%
REPLAY_BUFFER_SIZE = 200  # examples of each label, as bins
STARTER_PRIOR_COUNT = 10  # examples of a label at which half of its replays are the starter's
BATCH_SIZE_PER_LABEL = 8  # examples of each label in a batch


class CropClassifier:
    """Learns to label crops, one at a time. A label is added when it is first seen."""

    def __init__(self, preset: str = "default", pretrained: bool = True, seed: int = 0) -> None:
        """Load the starter's `preset`; `seed` determines the replay sampling.

        If `pretrained` is False, there are no initial labels and only the starter's PCA is used.
        """
        if preset not in PRESET_NAMES:
            raise InputError(f"preset {preset!r} is not one of {', '.join(PRESET_NAMES)}")
        starter, self._preset = Starter.load(preset), preset
        self._coefficients, self._random = starter.coefficients, np.random.default_rng(seed)
        # Classifiers of a view that needs more than a crop, such as motion, are left out.
        self._is_available = (
            self._compute_bins(np.zeros((WINDOW_SIDE, WINDOW_SIDE), np.uint8)) != ABSENT_BIN
        )
        arrays = {
            name: array[self._is_available] for name, array in starter.ensemble.to_arrays().items()
        }
        self._ensemble = (AdaBoostEnsemble if preset == "paper" else RatedEnsemble).from_arrays(
            arrays
        )
        known_labels = LABELS[: self._ensemble.votes.shape[2]] if pretrained else ()
        bins, labels = starter.training.bins[:, self._is_available], starter.training.labels
        self._starter_bins: dict[Hashable, Array] = {
            label: bins[labels == index] for index, label in enumerate(known_labels)
        }
        self._replay_buffers: dict[Hashable, deque[Array]] = {
            label: deque(maxlen=REPLAY_BUFFER_SIZE) for label in known_labels
        }

    @property
    def labels(self) -> tuple[Hashable, ...]:
        return tuple(self._replay_buffers)

    def learn_one(self, x: Array, y: Hashable) -> None:
        """Learn that the RGB or grey crop `x` has label `y`; replay prevents forgetting."""
        bins = self._compute_bins(x)[self._is_available]
        if y not in self._replay_buffers:
            self._add_label(y)
        self._replay_buffers[y].append(bins)
        label_index, ensemble = self.labels.index(y), self._ensemble
        if isinstance(ensemble, AdaBoostEnsemble):
            for index, label in enumerate(self._replay_buffers):
                example = bins if index == label_index else self._sample_example(label)
                adaboost.update_adaboost(ensemble, example, index, self._random.poisson)
            ensemble.refresh()
            return
        batch = np.array(
            [
                self._sample_example(label)
                for label in self._replay_buffers
                for _ in range(BATCH_SIZE_PER_LABEL)
            ]
        )
        batch[label_index * BATCH_SIZE_PER_LABEL] = bins
        rated_boosting.update_rated_ensemble(
            ensemble,
            batch,
            np.arange(len(self._replay_buffers)).repeat(BATCH_SIZE_PER_LABEL),
            len(bins),
        )

    def predict_proba_one(self, x: Array) -> dict[Hashable, float]:
        """Return each label's probability for the crop `x` (paper preset: its vote fraction)."""
        bins = self._compute_bins(x)[self._is_available]
        if not self._replay_buffers:
            return {}
        ensemble = self._ensemble
        scores = ensemble.predict_scores(bins[None])[0].astype(float)
        if isinstance(ensemble, AdaBoostEnsemble) and not scores.any():  # all weights are 0
            scores = ensemble.posteriors[ensemble.member_indices, bins].sum(axis=0)
        return dict(zip(self._replay_buffers, (scores / scores.sum()).tolist(), strict=True))

    def predict_one(self, x: Array) -> Hashable | None:
        """Return the most probable label of the crop `x`, or None if there are no labels."""
        scores = self.predict_proba_one(x)
        return max(scores, key=scores.__getitem__, default=None)

    def _sample_example(self, label: Hashable) -> Array:
        """Return a random example of `label`; mostly the starter's while the buffer is small."""
        buffer = self._replay_buffers[label]
        uses_buffer = label not in self._starter_bins or self._random.random() < len(buffer) / (
            len(buffer) + STARTER_PRIOR_COUNT
        )
        pool = buffer if uses_buffer else self._starter_bins[label]
        return pool[self._random.integers(len(pool))]

    def _add_label(self, label: Hashable) -> None:
        if (label_count := len(self._replay_buffers)) == MAX_LABELS[self._preset]:
            raise InputError(f"the {self._preset} preset takes at most {label_count} labels")
        old, padding = self._ensemble, ((0, 0), (0, 0), (0, 1))
        if isinstance(old, RatedEnsemble):
            self._ensemble = RatedEnsemble(np.pad(old.votes[..., :label_count], padding))
        else:  # the old error rates do not apply to the new label set
            counts, unit_weights = (
                np.pad(old.counts[..., :label_count], padding),
                np.ones(len(old.counts)),
            )
            self._ensemble = AdaBoostEnsemble(counts, unit_weights, unit_weights)
        self._replay_buffers[label] = deque(maxlen=REPLAY_BUFFER_SIZE)

    def _compute_bins(self, crop: Array) -> Array:
        """Return the bins of `crop`, padded to a square by replicating its edges."""
        check_image(crop, MIN_SIDE)
        image = convert_to_rgb(crop)
        height, width = (
            max(1, round(s * WINDOW_SIDE / max(image.shape[:2]))) for s in image.shape[:2]
        )
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        top, left = (WINDOW_SIDE - height) // 2, (WINDOW_SIDE - width) // 2
        margins = top, WINDOW_SIDE - height - top, left, WINDOW_SIDE - width - left
        square = cv2.copyMakeBorder(image, *margins, cv2.BORDER_REPLICATE)
        return self._coefficients.compute_bins(
            {"window": cv2.cvtColor(square, cv2.COLOR_RGB2RGBA)[None]}
        )[0]
