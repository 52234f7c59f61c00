"""Cutting training windows around an object, from the features of the current frame."""

import math
from dataclasses import dataclass, field
from random import Random

import numpy as np

from scenewise.core.box import Box
from scenewise.core.frame import Array
from scenewise.learning.scene_detector.cascade import MIN_MOTION, get_window_sides
from scenewise.learning.scene_detector.features import MotionFeatures
from scenewise.learning.scene_detector.parameters import TrainingParameters
from scenewise.learning.scene_detector.size_model import SizeModel

OFFSET_ATTEMPTS = 10
OFFSET_WIDTH_FACTOR = 1.2  # arms and legs swing beyond a box's width
INTERIOR_COUNT = 3


@dataclass
class ObjectSamples:
    """Windows of one object, which wait for its label."""

    centred: list[bytes] = field(default_factory=list)
    misaligned: list[bytes] = field(default_factory=list)  # negatives, if it is an object
    sampled_at: float = -math.inf


class WindowSampler:
    """Foreground far from any known object is never a negative: it is often an unlabelled one."""

    def __init__(
        self, features: MotionFeatures, object_boxes: list[Box], parameters: TrainingParameters,
        random: Random,
    ) -> None:  # fmt: skip
        """`object_boxes` are all that are known in the frame of `features`, in frame pixels."""
        self.features, self._parameters, self._random = features, parameters, random
        self._object_centres = [self.to_grid(box)[:2] for box in object_boxes]

    def to_grid(self, box: Box) -> tuple[float, ...]:
        """Return centre x, centre y, width and height of `box` in grid pixels."""
        return tuple(value / self.features.scale for value in (*box.centre, box.width, box.height))

    def sample_object(self, grid_box: tuple[float, ...], samples: ObjectSamples) -> None:
        """Add to `samples` the window of `grid_box` (see `to_grid`), and negatives near it."""
        x, y, width, height = grid_box
        parameters, random = self._parameters, self._random
        unit_x, unit_y = OFFSET_WIDTH_FACTOR * width, height
        points = []
        for _ in range(OFFSET_ATTEMPTS):
            angle = random.uniform(0, math.tau)
            offset = random.uniform(*parameters.misaligned_offsets)
            u, v = x + offset * unit_x * math.cos(angle), y + offset * unit_y * math.sin(angle)
            if self._get_motion(u, v) > MIN_MOTION and all(
                math.hypot((u - a) / unit_x, (v - b) / unit_y) > parameters.misaligned_offsets[0]
                for a, b in self._object_centres
            ):
                points.append((u, v))
        del points[parameters.misaligned_count :]
        if random.random() < parameters.background_probability:
            v, u = (random.uniform(0, side) for side in self.features.shape)
            points += [(u, v)] if self._get_motion(u, v) <= MIN_MOTION else []
        centres = np.array([(x, y), *points], np.float32)
        centred, *misaligned = self._extract(centres, np.array([(width, height)] * len(centres)))
        samples.centred.append(centred)
        samples.misaligned += misaligned

    def sample_interior(self, box: Box, size_model: SizeModel) -> list[bytes]:
        """Return windows of `size_model`'s size inside `box`, if that is over twice as large."""
        x0, y0, x1, y1 = grid_box = box.scale(1 / self.features.scale)
        uniform = self._random.uniform
        centres = np.array([(uniform(x0, x1), uniform(y0, y1)) for _ in range(INTERIOR_COUNT)])
        extents = size_model.predict_extents(centres)
        return self._extract(centres, extents) if grid_box.longer_side > 2 * extents.max() else []

    def _get_motion(self, x: float, y: float) -> int:
        row_count, column_count = self.features.shape
        is_inside = 0 <= x < column_count and 0 <= y < row_count
        return self.features.motion_map.item(int(y), int(x)) if is_inside else 0

    def _extract(self, centres: Array, extents: Array) -> list[bytes]:
        windows = self.features.extract_windows(centres, get_window_sides(extents))
        return [row.tobytes() for row in np.rint(windows).astype(np.uint8)]
