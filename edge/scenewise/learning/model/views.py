"""Views: feature extractors that map a batch of inputs to one row per example."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from scenewise.core.frame import Array
from scenewise.learning.model.examples import WINDOW_SIDE, Inputs

HALF_SIDE = WINDOW_SIDE // 2
GRADIENT_SIDE = HALF_SIDE - 2  # 30, as in the paper
CELL_SIDE = 6
GRADIENT_FLOOR = 2.0  # added to the mean gradient, so that normalisation does not amplify noise
SCORE_FLOOR = 0.02

_ANGLES = np.arange(6) * np.pi / 6
DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1).astype(np.float32)


class Batch:
    """A batch of inputs, with cached intermediate results that several views share."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs

    @cached_property
    def gradients(self) -> Array:
        """Horizontal and vertical gradients of the windows at half size: (N, 2, 900)."""
        windows = self.inputs["window"]
        grey = cv2.cvtColor(
            windows.reshape(-1, WINDOW_SIDE, 4).astype(np.float32), cv2.COLOR_RGBA2GRAY
        )
        grey = cv2.resize(grey, (HALF_SIDE, len(grey) // 2)).reshape(-1, HALF_SIDE, HALF_SIDE)
        gradients = np.empty((len(grey), 2, GRADIENT_SIDE, GRADIENT_SIDE), np.float32)
        np.subtract(grey[:, 1:-1, 2:], grey[:, 1:-1, :-2], out=gradients[:, 0])
        np.subtract(grey[:, 2:, 1:-1], grey[:, :-2, 1:-1], out=gradients[:, 1])
        return gradients.reshape(len(grey), 2, -1)


class View(NamedTuple):
    required_input: str  # the view abstains if this input is missing
    extract_features: Callable[[Batch], Array]

    @property
    def is_cheap(self) -> bool:
        return self.required_input not in ("scores", "embedding")


def _normalise_contrast(features: Array) -> Array:
    return features / (
        features.sum(axis=1, keepdims=True) / features.shape[1] + np.float32(GRADIENT_FLOOR)
    )


def _extract_gradient(batch: Batch) -> Array:
    squares = batch.gradients * batch.gradients
    return _normalise_contrast(np.sqrt(squares[:, 0] + squares[:, 1]))


def _extract_orientation(batch: Batch) -> Array:
    projections = np.abs(DIRECTIONS @ batch.gradients)
    cells = cv2.resize(
        projections.reshape(-1, GRADIENT_SIDE),
        None,
        None,
        1 / CELL_SIDE,
        1 / CELL_SIDE,
        cv2.INTER_AREA,
    )
    return _normalise_contrast(cells.reshape(len(projections), -1))


def _extract_silhouette(batch: Batch) -> Array:
    masks = batch.inputs["mask"]
    return masks.reshape(len(masks), -1) / np.float32(255)


VIEWS = {
    "gradient": View("window", _extract_gradient),
    "orientation": View("window", _extract_orientation),
    "silhouette": View("mask", _extract_silhouette),
    "geometry": View("context", lambda batch: batch.inputs["context"]),
    "scores": View(
        "scores", lambda batch: np.log(batch.inputs["scores"] + np.float32(SCORE_FLOOR))
    ),
    "embedding": View("embedding", lambda batch: batch.inputs["embedding"]),
}
PRESETS = {"default": tuple(VIEWS), "paper": ("gradient",)}
