"""The size of one class as a function of position, in pixels of the feature grid."""

from typing import NamedTuple

import numpy as np

from scenewise.core.frame import Array

# Ridge penalties on the intercept and on the slopes in x and y. Perspective acts mainly in y.
SLOPE_PENALTIES = np.array([0.0, 50_000.0, 12_000.0])
OUTLIER_LOG_RATIO = 0.2  # from which a box, such as one around a group, loses its weight
EXTRAPOLATION_FACTORS = (0.85, 1.15)  # beyond the sizes at the positions that were observed
WEIGHT_EXPONENTS = (0, 1, 1, 2, 2, 2)  # by iteration: outliers count less once the fit is close


class SizeModel(NamedTuple):
    """Over a ground plane, size (the square root of a box's area) is linear in position."""

    intercept: float
    x_slope: float
    y_slope: float
    min_size: float
    max_size: float
    width_factor: float  # a box's width in sizes; its height is the inverse
    log_deviation: float  # the median absolute log ratio of observed to predicted size

    def predict_extents(self, centres: Array) -> Array:
        """Return the width and height of an object at each of `centres` (rows of x and y)."""
        sizes = self.intercept + centres[:, :1] * self.x_slope + centres[:, 1:] * self.y_slope
        factors = np.array([self.width_factor, 1 / self.width_factor], np.float32)
        return sizes.clip(self.min_size, self.max_size) * factors


def fit_size_model(boxes: Array) -> SizeModel:
    """Fit robustly to `boxes`, which are rows of centre x, centre y, width and height."""
    mean_centre, sizes = boxes[:, :2].mean(axis=0), np.sqrt(boxes[:, 2] * boxes[:, 3])
    design = np.column_stack([np.ones(len(boxes)), boxes[:, :2] - mean_centre])
    predicted = np.full(len(boxes), np.median(sizes))
    for exponent in WEIGHT_EXPONENTS:
        weighted = design.T / (1 + (np.log(sizes / predicted) / OUTLIER_LOG_RATIO) ** 2) ** exponent
        solution = np.linalg.solve(weighted @ design + np.diag(SLOPE_PENALTIES), weighted @ sizes)
        predicted = np.maximum(design @ solution, sizes.min())
    min_size, max_size = np.percentile(predicted, [2, 98]) * EXTRAPOLATION_FACTORS
    values = (
        solution[0] - solution[1:] @ mean_centre,
        *solution[1:],
        min_size,
        max_size,
        np.sqrt(np.median(boxes[:, 2] / boxes[:, 3])),
        np.median(np.abs(np.log(sizes / predicted))),
    )
    return SizeModel(*map(float, values))
