"""The built-in detector: a small network, which gives boxes, class scores and an embedding."""

from functools import cache
from pathlib import Path

import numpy as np

from scenewise.analysis.detection.detector import suppress_non_maxima
from scenewise.analysis.detection.parameters import MIN_DETECTION_SCORE
from scenewise.analysis.detection.region_geometry import RegionGeometry
from scenewise.analysis.detection.runtimes import open_session
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import Detection, Region
from scenewise.core.box import Box
from scenewise.core.contrast import stretch_contrast
from scenewise.core.frame import Array
from scenewise.learning.model.examples import CENTRAL_CELLS, Inputs

STRIDE = 8
_CORNER_SIGNS = np.array([-1, -1, 1, 1], np.float32)


class NetworkDetector:
    geometry = RegionGeometry(
        object_sides=(32, 60, 125), step=32, side_limits=(64, 256), overhead=11000
    )

    def __init__(self, model: bytes | Path) -> None:
        self._session = open_session(model)

    def detect(self, image: Array, region: Region, foreground: Foreground) -> list[Detection]:
        """Stretch the contrast of `image`, and detect. `region` and `foreground` are unused."""
        stretch_contrast(stretched := image.copy())
        return self.detect_objects(stretched)

    def detect_objects(self, image: Array) -> list[Detection]:
        """Return the objects in the RGBA `image`, with boxes in its pixels."""
        scores, distances, embedding = self._session.run(None, {"image": image[None]})
        scores = scores.reshape(-1, 3)
        candidates = (scores.ravel() > MIN_DETECTION_SCORE).nonzero()[0]
        if not len(candidates):
            return []
        cells = candidates // 3
        corners = distances.reshape(-1, 4).take(cells, 0) * _CORNER_SIGNS
        corners += _get_cell_centres(*distances.shape[1:3]).take(cells, 0)
        embedding = embedding.reshape(-1, embedding.shape[-1])
        return [
            Detection(Box(*corners[i].tolist()), scores[cells[i]].tolist(), embedding[cells[i]])
            for i in suppress_non_maxima(corners, scores.take(candidates))
        ]

    def complete_inputs(self, inputs: Inputs) -> Inputs:
        """Return `inputs` plus the scores and embedding of the object centred in its window."""
        scores, _, embedding = self._session.run(None, {"image": inputs["window"][None]})
        scores, embedding = (
            part[0, CENTRAL_CELLS, CENTRAL_CELLS].reshape(-1, part.shape[-1])
            for part in (scores, embedding)
        )
        best = scores.max(axis=1).argmax()
        return {**inputs, "scores": scores[best], "embedding": embedding[best]}


@cache
def _get_cell_centres(rows: int, columns: int) -> Array:
    """Return the centre of each output cell, as a box of zero size."""
    return (np.indices((rows, columns), np.float32)[[1, 0, 1, 0]].reshape(4, -1).T + 0.5) * STRIDE
