"""Fitting a cascade in steps of a few milliseconds, so that the frame loop never waits long."""

from collections.abc import Generator
from random import Random
from typing import NamedTuple

import numpy as np

from scenewise.core.frame import Array
from scenewise.learning.model.coefficients import to_bins
from scenewise.learning.pca import compute_bin_scaling, compute_principal_axes
from scenewise.learning.rated_boosting import boost_binary_votes
from scenewise.learning.scene_detector.cascade import COARSE_CELL_COUNT, Cascade, WindowEnsemble
from scenewise.learning.scene_detector.features import CELL_COUNT, CHANNEL_COUNT
from scenewise.learning.scene_detector.samples import LabelledWindows
from scenewise.learning.scene_detector.size_model import SizeModel

FINE_AXIS_COUNTS, COARSE_AXIS_COUNTS = (8, 16), (3, 6)  # for each channel: negatives, positives
EPOCH_COUNT = 8
MAX_PCA_ROWS = 1500
COARSE_MISS_RATE = 0.012  # of the positives that it was fitted to
CHUNK_ROWS = 600
AUGMENTED_ROWS, MAX_COPIES = 7500, 6
CONTRAST_GAINS = (0.55, 1.15)  # of companded features: a third of the contrast, to a third more
SWAP_PROBABILITY = 0.3


class Validation(NamedTuple):
    """Positives and negatives count equally in both figures."""

    loss: float  # logistic
    error_rate: float


def fit_cascade(
    samples: LabelledWindows, size_model: SizeModel, random: Random
) -> Generator[None, None, Cascade]:
    """Return a cascade for `samples` and `size_model`. `random` orders the boosting rounds."""
    windows, labels = augment_windows(samples, random)
    fine = yield from _fit_ensemble(windows, labels, FINE_AXIS_COUNTS, random)
    merge = np.eye(COARSE_CELL_COUNT).repeat(CELL_COUNT // COARSE_CELL_COUNT, axis=0)
    pooling = np.kron(np.kron(merge, merge), np.eye(CHANNEL_COUNT, dtype=np.float32))
    pooling = (pooling / pooling.sum(axis=0)).astype(np.float32)
    windows = np.concatenate([chunk @ pooling for chunk in _split_rows(windows)])
    coarse = yield from _fit_ensemble(windows, labels, COARSE_AXIS_COUNTS, random)
    threshold = np.quantile(coarse.predict_logits(windows[labels]), COARSE_MISS_RATE)
    return Cascade(size_model, coarse, float(threshold), fine)


def validate_cascade(cascade: Cascade, samples: LabelledWindows) -> Validation:
    """Return how well `cascade` labels `samples`, which it must not have been fitted to."""
    windows, labels = samples
    margins = cascade.fine.predict_logits(windows) * np.where(labels, 1, -1)
    weights = 1 / np.bincount(labels)[labels.astype(int)]
    loss, error_rate = np.average([np.logaddexp(0, -margins), margins < 0], 1, weights)
    return Validation(float(loss), float(error_rate))


def augment_windows(samples: LabelledWindows, random: Random) -> LabelledWindows:
    """Return `samples` with varied copies, if they are few. `random` chooses each variation.

    The networks find the objects that stand out best. Copies that are fainter, mirrored, or
    brighter than the background where the original is darker, stand in for the others.
    """
    windows, labels = samples
    copy_count = min(MAX_COPIES * len(labels), max(AUGMENTED_ROWS - len(labels), 0))
    rows = [
        index % len(labels) for index in random.sample(range(MAX_COPIES * len(labels)), copy_count)
    ]
    copies = windows[rows].reshape(-1, CELL_COUNT, CELL_COUNT, CHANNEL_COUNT)
    copies[::2] = copies[::2, :, ::-1]
    swapped = copies[: round(SWAP_PROBABILITY * copy_count)]
    swapped[..., :2] = swapped[..., 1::-1]
    for chunk in _split_rows(copies):
        gains = np.array([random.uniform(*CONTRAST_GAINS) for _ in chunk], np.float32)
        chunk[:] = np.minimum(chunk * gains[:, None, None, None], 255)
    windows = np.concatenate([windows, copies.reshape(-1, windows.shape[1])])
    return LabelledWindows(windows, np.append(labels, labels[rows]))


def _fit_ensemble(
    windows: Array, labels: Array, axis_counts: tuple[int, int], random: Random
) -> Generator[None, None, WindowEnsemble]:
    """Each channel and label has its own subspace, as each view and class has in the paper."""
    blocks = []
    for label, axis_count in enumerate(axis_counts):
        rows = windows[np.flatnonzero(labels == label)[:MAX_PCA_ROWS]]
        for channel in range(CHANNEL_COUNT):
            axes = compute_principal_axes(rows[:, channel::CHANNEL_COUNT])[:, :axis_count]
            blocks.append(np.zeros((windows.shape[1], axes.shape[1]), np.float32))
            blocks[-1][channel::CHANNEL_COUNT] = axes
            yield
    axes = np.hstack(blocks)
    scales, offsets = compute_bin_scaling(windows[:: len(windows) // CHUNK_ROWS + 1] @ axes)
    axes *= scales
    bins = np.concatenate([to_bins(chunk @ axes + offsets) for chunk in _split_rows(windows)])
    yield
    votes = yield from boost_binary_votes(bins, labels, EPOCH_COUNT, random)
    return WindowEnsemble(axes, offsets, votes)


def _split_rows(windows: Array) -> list[Array]:
    """A product converts its bytes to floats, which for all rows at once takes megabytes."""
    return np.split(windows, range(CHUNK_ROWS, len(windows), CHUNK_ROWS))
