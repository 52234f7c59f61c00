"""Comparison of a zone's crops before and after a visit, without changes of light."""

from dataclasses import dataclass

import cv2
import numpy as np

from scenewise.analysis.parcels.parameters import ParcelParameters
from scenewise.core.box import Box
from scenewise.core.frame import Array

_KERNEL = np.ones((3, 3), np.uint8)
_QUANTILES = np.linspace(0.1, 0.9, 9)
_LOG_OFFSET = 8.0  # levels; limits the effect of noise in dark cells
_MIN_INTERIOR_CELLS = 12
_GAIN_GRID_SIDE = 24  # samples per axis, to which the gain is fitted
_GAIN_FIT_STEPS = 4
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
_SHIFT_RANGE = (0.4, 8.0)  # cells; camera movements that are compensated


@dataclass(eq=False)
class Change:
    """A connected region whose surface differs."""

    box: Box  # in cells
    mask: Array  # boolean, of the crop's size
    outline_ratio: float  # the strength of its outline after, over that before
    is_shifted: bool  # one object has left a part of it, and covers another part
    colours_before: Array  # quantiles of each channel, relative to the crop's mean level
    colours_after: Array

    @property
    def is_added(self) -> bool:
        return self.outline_ratio > 1

    @property
    def cell_count(self) -> int:
        return int(np.count_nonzero(self.mask))


def find_changes(
    before: Array, after: Array, min_cell_count: float, parameters: ParcelParameters
) -> list[Change]:
    """Return the regions of at least `min_cell_count` cells that differ between two RGB crops."""
    before, after = _match_lighting(_align_crop(before, after), after)
    excess = _measure_excess(before, after, parameters)
    if (excess > 1).mean() > parameters.max_changed_fraction:
        return []
    changed: Array = (excess > parameters.hysteresis_ratio).astype(np.uint8)
    changed = cv2.morphologyEx(changed, cv2.MORPH_OPEN, _KERNEL)
    changed = cv2.morphologyEx(changed, cv2.MORPH_CLOSE, _KERNEL, iterations=2)
    # Logarithmic, so that a dark object in the shade has an outline too.
    log_before, log_after = np.log(before + _LOG_OFFSET), np.log(after + _LOG_OFFSET)
    changes, level = [], float(after.mean()) + _LOG_OFFSET
    for contour in cv2.findContours(changed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        filled = cv2.drawContours(np.zeros_like(changed), [contour], -1, (1,), cv2.FILLED)
        mask = filled > 0
        if (
            filled.sum() < min_cell_count
            or (excess[mask] > 1).mean() < parameters.min_distinct_fraction
            or _is_illumination(log_before, log_after, filled, parameters)
        ):
            continue
        x, y, width, height = cv2.boundingRect(contour)
        changes.append(
            Change(
                Box(x, y, x + width, y + height),
                mask,
                _measure_outline(log_after, filled) / _measure_outline(log_before, filled),
                is_shifted=_is_shifted(before[mask] / level, after[mask] / level, parameters),
                colours_before=np.quantile(before[mask], _QUANTILES, axis=0) / level,
                colours_after=np.quantile(after[mask], _QUANTILES, axis=0) / level,
            )
        )
    return changes


def find_moving_cells(first: Array, second: Array, parameters: ParcelParameters) -> Array:
    """Return the boolean mask of cells that differ between the RGB crops `first` and `second`."""
    return _measure_excess(*_match_lighting(first, second), parameters) > 1


def find_origin(
    change: Change, changes: list[Change], parameters: ParcelParameters
) -> Change | None:
    """Return the member of `changes` that the object now in `change` came from, if it has moved.

    A short movement can give one region, which is then its own origin.
    """
    limit = parameters.max_moved_outline_ratio
    has_both_outlines = 1 / limit < change.outline_ratio < limit
    if change.is_shifted and change.outline_ratio < parameters.max_shifted_outline_ratio:
        return change
    for other in changes:
        smaller, larger = sorted((change.cell_count, other.cell_count))
        if (
            (has_both_outlines if other is change else change.is_added)
            and larger <= parameters.max_moved_area_ratio * smaller
            and np.abs(change.colours_after - other.colours_before).mean()
            < parameters.max_colour_distance
        ):
            return other
    return None


def _is_shifted(before: Array, after: Array, parameters: ParcelParameters) -> bool:
    """Return whether the darkened and the brightened cells have exchanged a colour."""
    is_darker = after.sum(axis=1) < before.sum(axis=1)
    smaller, larger = sorted((is_darker.sum(), (~is_darker).sum()))
    return bool(larger <= parameters.max_moved_area_ratio * smaller) and any(
        np.abs(np.median(after[part], axis=0) - np.median(before[~part], axis=0)).mean()
        < parameters.max_colour_distance / 2
        for part in (is_darker, ~is_darker)
    )


def _align_crop(before: Array, after: Array) -> Array:
    """Return `before`, translated onto `after` if the camera has moved by a few cells."""
    template, image = (cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) for crop in (before, after))
    translation: Array = np.eye(2, 3, dtype=np.float32)
    try:
        cv2.findTransformECC(template, image, translation, cv2.MOTION_TRANSLATION, _ECC_CRITERIA)
    except cv2.error:  # no texture in common
        return before
    if not _SHIFT_RANGE[0] < np.hypot(*translation[:, 2]) < _SHIFT_RANGE[1]:
        return before
    size = before.shape[1::-1]
    shifted = cv2.warpAffine(before, translation, size, borderMode=cv2.BORDER_REPLICATE)
    return min(before, shifted, key=lambda crop: cv2.norm(crop, after, cv2.NORM_L1))


def _match_lighting(before: Array, after: Array) -> tuple[Array, Array]:
    """Return both crops smoothed, with `before` under the exposure and lamps of `after`.

    Each channel's log gain is a robust quadratic in the position, so objects are outliers.
    """
    before, after = (cv2.GaussianBlur(i.astype(np.float32), (3, 3), 0) for i in (before, after))
    log_gains = np.log((after + 1) / (before + 1))
    samples = cv2.resize(log_gains, (_GAIN_GRID_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    samples = samples.reshape(-1, 3)
    x, y = np.meshgrid(*[np.linspace(-1, 1, _GAIN_GRID_SIDE)] * 2)
    terms = np.stack([x**0, x, y, x * y, x * x, y * y], axis=-1).reshape(len(samples), -1)
    fitted = np.median(samples, axis=0)
    for _ in range(_GAIN_FIT_STEPS):
        residuals = np.abs(samples - fitted).max(axis=1)
        is_inlier = residuals <= 2.5 * np.median(residuals)
        fitted = terms @ np.linalg.lstsq(terms[is_inlier], samples[is_inlier], rcond=None)[0]
    gains = np.exp(fitted, dtype=np.float32).reshape(_GAIN_GRID_SIDE, _GAIN_GRID_SIDE, 3)
    return np.clip((before + 1) * cv2.resize(gains, before.shape[1::-1]) - 1, 0, 255), after


def _measure_excess(before: Array, after: Array, parameters: ParcelParameters) -> Array:
    """Return each cell's difference, as a multiple of the threshold for a distinct change."""
    difference = np.maximum.reduce(cv2.split(cv2.absdiff(before, after)))
    brightness = cv2.cvtColor(np.maximum(before, after), cv2.COLOR_RGB2GRAY)
    threshold = np.maximum(
        parameters.min_relative_difference * np.minimum(brightness, after.mean()),
        max(parameters.min_difference, parameters.noise_factor * float(np.median(difference))),
    )
    excess: Array = difference / threshold
    return excess


def _measure_outline(image: Array, filled: Array) -> float:
    """Return the mean gradient of `image` across the outline of the region `filled`.

    The ground's texture has no common direction along that outline, so it contributes little.
    """
    x, y, width, height = cv2.boundingRect(filled)
    window = np.s_[max(y - 6, 0) : y + height + 6, max(x - 6, 0) : x + width + 6]
    region = cv2.GaussianBlur(filled[window].astype(np.float32), (0, 0), 1.2)
    horizontal, vertical = (
        cv2.Sobel(image[window], -1, *order) * cv2.Sobel(region, -1, *order)[..., None]
        for order in ((1, 0), (0, 1))
    )
    return float(np.abs(cv2.blur(horizontal + vertical, (5, 5))).sum()) + 1e-6


def _is_illumination(
    log_before: Array, log_after: Array, filled: Array, parameters: ParcelParameters
) -> bool:
    """Return whether the region `filled` shows the same surface under a shadow or a light."""
    interior = cv2.erode(filled, _KERNEL, iterations=4) > 0
    if interior.sum() < _MIN_INTERIOR_CELLS:
        interior = filled > 0
    grey_before, grey_after = (cv2.cvtColor(i, cv2.COLOR_RGB2GRAY) for i in (log_before, log_after))
    texture_before, texture_after = (
        (grey - cv2.blur(grey, (5, 5)))[interior] for grey in (grey_before, grey_after)
    )
    covariance = np.cov(texture_before, texture_after)
    if covariance[0, 1] > parameters.min_shadow_correlation * np.sqrt(covariance.diagonal().prod()):
        return True
    # Flat ground has no texture to compare. Light changes it uniformly, with little tint.
    log_gain = grey_after - grey_before
    step = float(np.median(log_gain[interior]))
    if (
        log_gain[interior].std() > parameters.max_shadow_deviation
        or np.ptp((log_after - log_before)[interior].mean(axis=0)) > parameters.max_shadow_tint
        or abs(step) > -np.log(parameters.min_shadow_gain)
    ):
        return False
    slopes = cv2.morphologyEx(log_gain, cv2.MORPH_GRADIENT, _KERNEL)
    has_penumbra = np.quantile(slopes[filled > 0], 0.95) < parameters.max_penumbra_slope * abs(step)
    return bool(has_penumbra or (step < 0 and texture_before.std() < parameters.max_flat_texture))
