"""PCA: for each view, one subspace fitted to people and one to vehicles."""

from collections.abc import Sequence

import numpy as np

from scenewise.core.frame import Array
from scenewise.core.object_classes import PERSON, VEHICLE
from scenewise.learning.model.coefficients import BIN_COUNT, Coefficients
from scenewise.learning.model.examples import Inputs
from scenewise.learning.model.views import VIEWS, Batch

RETAINED_VARIANCE = 0.99
HISTOGRAM_SIGMAS = 3.0  # standard deviations that a histogram covers on each side of the mean


def compute_principal_axes(features: Array) -> Array:
    """Return the fewest axes (columns) that explain `RETAINED_VARIANCE` of `features`."""
    variances, axes = np.linalg.eigh(np.cov(features.T, bias=True))  # in ascending order
    variance = np.cumsum(variances[::-1].clip(0))
    return axes[:, ::-1][:, : variance.searchsorted(RETAINED_VARIANCE * variance[-1]) + 1]


def compute_bin_scaling(values: Array) -> tuple[Array, Array]:
    """Return the scales and offsets that spread each column of `values` over the bins."""
    scales = BIN_COUNT / (2 * HISTOGRAM_SIGMAS * np.maximum(values.std(axis=0), 1e-6))
    return scales, BIN_COUNT / 2 - values.mean(axis=0) * scales


def fit_coefficients(
    inputs: Inputs, labels: Array, views: Sequence[str], max_axes: int | None = None
) -> Coefficients:
    """Fit PCA subspaces to each of `views` of `inputs`, whose classes are `labels`.

    `max_axes` limits each subspace, because low-variance axes are mostly noise.
    """
    batch, all_axes, offsets = Batch(inputs), {}, []
    for view in views:
        features = VIEWS[view].extract_features(batch)
        axes = np.hstack(
            [
                compute_principal_axes(features[labels == object_class])[:, :max_axes]
                for object_class in (PERSON, VEHICLE)
            ]
        )
        scales, view_offsets = compute_bin_scaling(features @ axes)
        all_axes[view] = (axes * scales).astype(np.float32)
        offsets.append(view_offsets)
    names = np.repeat(list(views), [len(part) for part in offsets])
    return Coefficients(names, all_axes, np.concatenate(offsets).astype(np.float32))
