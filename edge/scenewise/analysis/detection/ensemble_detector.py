"""The paper's detector: the ensemble itself searches the foreground, with no network."""

from collections.abc import Callable

import cv2
import numpy as np

from scenewise.analysis.detection.detector import suppress_non_maxima
from scenewise.analysis.detection.region_geometry import RegionGeometry
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import Detection, Region
from scenewise.core.box import Box
from scenewise.core.frame import PADDING_COLOUR, Array
from scenewise.core.object_classes import PERSON, VEHICLE
from scenewise.learning.model.crops import get_crop_square
from scenewise.learning.model.examples import COLUMN_OF_CLASS, WINDOW_SIDE
from scenewise.learning.model.scene import SceneModel

OBJECT_SIDES = (36, 52, 76)  # region pixels
SHAPES: dict[int, tuple[float, float]] = {PERSON: (0.4, 1.0), VEHICLE: (1.0, 0.75)}
MIN_FILL = 0.45
MAX_WINDOWS = 48


class EnsembleDetector:
    geometry = RegionGeometry(
        object_sides=(44, 56, 76), step=32, side_limits=(64, 192), overhead=7000
    )

    def __init__(self, scene: Callable[[], SceneModel]) -> None:
        """`scene` returns the current scene model."""
        self._get_scene = scene

    def detect(self, image: Array, region: Region, foreground: Foreground) -> list[Detection]:
        """Classify the windows of `image` that `foreground` proposes in `region`."""
        candidates = _propose_candidates(region, foreground)
        if not candidates:
            return []
        pad = OBJECT_SIDES[-1]
        padded = cv2.copyMakeBorder(
            image, pad, pad, pad, pad, cv2.BORDER_CONSTANT, value=PADDING_COLOUR
        )
        squares = np.array([get_crop_square(box) for box, _ in candidates], int) + pad
        windows = [
            cv2.resize(padded[y0:y1, x0:x1], (WINDOW_SIDE, WINDOW_SIDE))
            for x0, y0, x1, y1 in squares
        ]
        scene = self._get_scene()
        bins = scene.coefficients.compute_bins({"window": np.array(windows)})
        classes = [object_class for _, object_class in candidates]
        scores = scene.ensemble.predict_scores(bins)[
            np.arange(len(classes)), [COLUMN_OF_CLASS[c] for c in classes]
        ]
        return [
            Detection(candidates[i][0], [float(scores[i]) * (classes[i] == k) for k in range(3)])
            for i in suppress_non_maxima(np.array([box for box, _ in candidates]), scores)
        ]


def _propose_candidates(region: Region, foreground: Foreground) -> list[tuple[Box, int]]:
    """Return the person- and vehicle-shaped boxes that the foreground fills best."""
    mask = cv2.resize(
        foreground.mask[foreground.get_cells(region.window)], (region.width, region.height)
    )
    candidates = []
    for side in OBJECT_SIDES:
        step = side // 5
        for object_class, (width_ratio, height_ratio) in SHAPES.items():
            width, height = int(side * width_ratio), int(side * height_ratio)
            fills, surrounding_fills = (
                cv2.blur(mask, (width + extra, height + extra), borderType=cv2.BORDER_CONSTANT)[
                    ::step, ::step
                ]
                / 255
                for extra in (0, side // 2)
            )
            for row, column in np.argwhere(fills > MIN_FILL).tolist():
                box = Box.from_centre(column * step, row * step, width, height)
                candidates.append(
                    (fills[row, column] - surrounding_fills[row, column], box, object_class)
                )
    return [
        (box, object_class)
        for _, box, object_class in sorted(candidates, reverse=True)[:MAX_WINDOWS]
    ]
