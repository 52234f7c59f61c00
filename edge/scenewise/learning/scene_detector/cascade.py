"""The detector of one class: a cascade of two ensembles that searches the moving foreground."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from scenewise.core.frame import Array
from scenewise.learning.model.coefficients import to_bins
from scenewise.learning.model.ensemble import sum_votes
from scenewise.learning.scene_detector.features import MotionFeatures
from scenewise.learning.scene_detector.size_model import SizeModel

WINDOW_MARGIN = 1.4  # a window's side, in the longer side of its object
ANCHORS_PER_WINDOW = 11  # positions that are searched across one window's side
MIN_ANCHOR_STEP = 1.5  # grid pixels
COARSE_CELL_COUNT = 4
MIN_MOTION = 26  # on the motion map, for a position to be searched
MAX_CANDIDATES = 4000  # more is a change of light or a moving camera, and is not searched
MIN_PEAK_LOGIT = -1.0
MAX_PEAK_CANDIDATES = 600  # bounds the pairwise comparison
PEAK_RADII = (0.5, 0.3)  # object widths and heights within which a peak is the maximum


class WindowEnsemble(NamedTuple):
    """PCA coefficients of a window, and a boosted histogram of votes for each coefficient."""

    axes: Array
    offsets: Array
    votes: Array

    def predict_logits(self, windows: Array) -> Array:
        """Return, for each row of `windows`, the logit that it is centred on an object."""
        return sum_votes(self.votes, to_bins(windows @ self.axes + self.offsets))[:, 0]


class Anchors(NamedTuple):
    """The positions that can be searched, spaced in proportion to the object's size there."""

    centres: Array
    extents: Array  # width and height
    window_sides: Array
    pixel_indices: Array  # in the flattened feature grid


def get_window_sides(extents: Array) -> Array:
    """Return the window's side for each row of `extents` (an object's width and height)."""
    return np.maximum(extents[:, 0], extents[:, 1]) * np.float32(WINDOW_MARGIN)


def create_anchors(size_model: SizeModel, grid_shape: tuple[int, int]) -> Anchors:
    """Return the anchors for `size_model` on a feature grid of `grid_shape` (rows, columns)."""
    row_count, column_count = grid_shape
    pixels = np.zeros((column_count, 2), np.float32)
    pixels[:, 0], rows = np.arange(column_count), []
    while pixels[0, 1] < row_count:
        sides = get_window_sides(size_model.predict_extents(pixels))
        steps = np.maximum(sides / ANCHORS_PER_WINDOW, MIN_ANCHOR_STEP)
        step_counts = np.cumsum(1 / steps)
        xs = np.interp(np.arange(step_counts[0], step_counts[-1]), step_counts, pixels[:, 0])
        rows.append(np.column_stack([xs, np.full_like(xs, pixels[0, 1])]))
        pixels[:, 1] += steps.mean()
    centres = np.concatenate(rows).astype(np.float32)
    extents = size_model.predict_extents(centres)
    indices = centres.astype(np.intp) @ (1, column_count)
    return Anchors(centres, extents, get_window_sides(extents), indices)


@dataclass(eq=False)
class Cascade:
    """It never changes after it is fitted, so that a state file can be written from any thread."""

    size_model: SizeModel
    coarse: WindowEnsemble
    coarse_threshold: float
    fine: WindowEnsemble
    _anchors: dict[tuple[int, int], Anchors] = field(default_factory=dict, repr=False)

    def detect_objects(self, features: MotionFeatures) -> list[list[float]]:
        """Return centre x, centre y, width, height and logit of each object in `features`."""
        if features.shape not in self._anchors:
            self._anchors = {features.shape: create_anchors(self.size_model, features.shape)}
        centres, extents, sides, pixel_indices = self._anchors[features.shape]
        indices = np.flatnonzero(features.motion_map.take(pixel_indices) > MIN_MOTION)
        if not 0 < len(indices) <= MAX_CANDIDATES:
            return []
        windows = features.extract_windows(centres[indices], sides[indices], COARSE_CELL_COUNT)
        indices = indices[self.coarse.predict_logits(windows) > self.coarse_threshold]
        if not len(indices):
            return []
        logits = self.fine.predict_logits(
            features.extract_windows(centres[indices], sides[indices])
        )
        best = np.argsort(-logits, kind="stable")[:MAX_PEAK_CANDIDATES]
        best = best[logits[best] > MIN_PEAK_LOGIT]
        candidates = np.column_stack([centres[indices[best]], extents[indices[best]], logits[best]])
        return _keep_local_maxima(candidates).tolist()


def _keep_local_maxima(candidates: Array) -> Array:
    """Return the rows of `candidates`, which are sorted by logit, with no earlier row nearby.

    Greedy suppression would keep the flanks of a broad peak as objects of their own.
    """
    if not len(candidates):
        return candidates
    x, y, width, height, _ = candidates.T
    is_near = np.abs(x[:, None] - x) < PEAK_RADII[0] * width[:, None]
    is_near &= np.abs(y[:, None] - y) < PEAK_RADII[1] * height[:, None]
    return candidates[is_near.argmax(axis=1) == np.arange(len(candidates))]
