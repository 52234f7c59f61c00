"""The PCA coefficients of every view, as histogram bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scenewise.core.frame import Array
from scenewise.learning.model.examples import Inputs, Sample, stack_inputs
from scenewise.learning.model.views import VIEWS, Batch

BIN_COUNT = 24
ABSENT_BIN = BIN_COUNT  # the bin of a coefficient whose view had no input


def to_bins(positions: Array) -> Array:
    """Return the histogram bin of each of `positions`, and ABSENT_BIN for a NaN."""
    return np.fmin(np.minimum(np.maximum(positions, 0), BIN_COUNT - 1), ABSENT_BIN).astype(np.uint8)


@dataclass
class Coefficients:
    """PCA coefficients, scaled so that their integer part is a histogram bin index."""

    views: Array  # the name of each coefficient's view
    axes: dict[str, Array]  # per view: a projection matrix of shape (features, coefficients)
    offsets: Array

    @cached_property
    def columns(self) -> dict[str, Array]:
        return {view: np.flatnonzero(self.views == view) for view in self.axes}

    @cached_property
    def cheap_count(self) -> int:
        """The number of leading coefficients that need no detector output."""
        return int(np.cumprod([VIEWS[view].is_cheap for view in self.views.tolist()]).sum())

    def mask_detector_views(self, bins: Array) -> Array:
        """Return a copy of `bins` in which the detector's views are `ABSENT_BIN`."""
        bins = bins.copy()
        bins[:, self.cheap_count :] = ABSENT_BIN
        return bins

    def compute_bins(self, inputs: Inputs) -> Array:
        """Return the bin indices of the batch `inputs`, with shape (examples, coefficients)."""
        batch, count = Batch(inputs), len(next(iter(inputs.values())))
        parts = []
        for view, axes in self.axes.items():
            if VIEWS[view].required_input in inputs:
                parts.append(VIEWS[view].extract_features(batch) @ axes)
            elif (features := inputs.get(f"{view}_features")) is not None:
                parts.append(features @ axes)
            else:
                parts.append(np.full((count, axes.shape[1]), np.nan, np.float32))
        positions = np.concatenate(parts, axis=1).take(self._order, axis=1) + self.offsets
        return to_bins(positions)

    def compute_sample_bins(self, samples: Sequence[Sample]) -> Array:
        """Return the bins of `samples`, and cache each row in `Sample.bins`."""
        for has_detection in (False, True):
            group = [
                s for s in samples if s.bins is None and has_detection == ("scores" in s.inputs)
            ]
            rows = (
                self.compute_bins(stack_inputs([sample.inputs for sample in group]))
                if group
                else ()
            )
            for sample, row in zip(group, rows, strict=True):
                sample.bins = row
        return np.array([sample.bins for sample in samples])

    @cached_property
    def _order(self) -> Array:
        return np.concatenate(list(self.columns.values())).argsort()

    def select(self, indices: Array) -> "Coefficients":
        """Return the coefficients at `indices`."""
        views = self.views[indices]
        axes = {
            view: np.ascontiguousarray(
                axes[:, self.columns[view].searchsorted(indices[views == view])]
            )
            for view, axes in self.axes.items()
            if view in views
        }
        return Coefficients(views, axes, self.offsets[indices])
