"""Features of a region, without pixels: edge strengths on a grid, then its mean colour."""

import math

import cv2
import numpy as np

from scenewise.config.areas import Area
from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame

PATCH_SIZE, GRID_SIZE = (32, 32), (8, 8)
EDGE_DIRECTIONS = np.float32([(math.cos(a), math.sin(a)) for a in np.arange(4) * math.pi / 4])
EDGE_COUNT = GRID_SIZE[0] * GRID_SIZE[1] * len(EDGE_DIRECTIONS)
FEATURE_COUNT = EDGE_COUNT + 3
COLOUR_WEIGHT = 0.4 * math.sqrt(FEATURE_COUNT)  # makes one value comparable to all the edges
LUMA_OFFSET = -8  # black is 16; the remainder limits the amplification of noise by the logarithm
HALF_SATURATION = 0.06  # log luma per patch pixel, at which an edge has half the maximum strength
MAX_DARK_LUMA = 26  # a region with no brighter cell shows only sensor noise


class RegionSampler:
    """Samples one area in frames of one size."""

    def __init__(self, area: Area, bounds: Box) -> None:
        """Sample the polygon of `area` in frames with `bounds`."""
        size = np.array((bounds.width, bounds.height))
        outline = np.multiply(area.points, size)
        start = np.minimum(outline.min(axis=0), size - 2).astype(int)
        end = np.maximum(np.ceil(outline.max(axis=0)), start + 2).astype(int)
        self.bounds, self.box = bounds, Box(*start.tolist(), *end.tolist())
        self._slices = slice(start[1], end[1]), slice(start[0], end[0])
        polygon = ((outline - start) / (end - start) * PATCH_SIZE).astype(np.int32)
        mask = cv2.fillPoly(np.zeros(PATCH_SIZE, np.uint8), [polygon], (1,))
        coverage = float(
            np.mean(
                cv2.resize(mask.astype(np.float32), GRID_SIZE, interpolation=cv2.INTER_AREA) ** 2
            )
        )
        # Scaled, so that distances do not depend on how much of its box the polygon fills.
        self._mask = mask
        self._weights = mask[..., None].astype(np.float32) / math.sqrt(max(coverage, 0.1))
        (x0, y0), (x1, y1) = (
            (start / size * GRID_SIZE).astype(int),
            np.ceil(end / size * GRID_SIZE).astype(int),
        )
        self._is_outside = np.ones(GRID_SIZE, bool)
        self._is_outside[y0:y1, x0:x1] = False

    def create_thumbnail(self, frame: Frame, has_chroma: bool) -> Array:
        """Return the region's luma in `frame` at GRID_SIZE, and with `has_chroma` also U and V.

        Its cost is independent of the region's size.
        """
        patch = (
            self._sample_yuv(frame)
            if has_chroma
            else cv2.resize(frame.planes[0][self._slices], PATCH_SIZE)
        )
        return cv2.resize(patch, GRID_SIZE, interpolation=cv2.INTER_AREA)

    def extract_features(self, frame: Frame) -> Array | None:
        """Return FEATURE_COUNT values for the region in `frame`, or None if it is too dark."""
        patch = _compute_log_luma(frame.planes[0][self._slices], PATCH_SIZE)
        if patch.max() <= math.log(MAX_DARK_LUMA + LUMA_OFFSET):
            return None
        gradient = cv2.merge([cv2.Sobel(patch, -1, dx, 1 - dx, scale=1 / 8) for dx in (1, 0)])
        # Squared, because infrared can invert the contrast of an edge.
        energy = np.square(gradient @ EDGE_DIRECTIONS.T)
        strength = energy / (energy + HALF_SATURATION**2) * self._weights
        edges = cv2.resize(strength, GRID_SIZE, interpolation=cv2.INTER_AREA).ravel()
        return np.concatenate([edges, self._measure_colour(frame)], dtype=np.float32)

    def _measure_colour(self, frame: Frame) -> Array:
        """Return the log luma relative to the surroundings, and U and V relative to the luma."""
        luma, u, v, _ = cv2.mean(self._sample_yuv(frame), self._mask)
        level, surroundings = max(luma, 16) + LUMA_OFFSET, self.measure_surroundings(frame)
        reference = np.median(surroundings) if surroundings.size else math.log(128)
        ratios = math.log(level) - reference, (u - 128) / level, (v - 128) / level
        colour: Array = COLOUR_WEIGHT * 2 * np.tanh(np.divide(ratios, 2))
        return colour

    def _sample_yuv(self, frame: Frame) -> Array:
        y, u, v = frame.planes
        rows, columns = (slice(part.start // 2, (part.stop + 1) // 2) for part in self._slices)
        planes = y[self._slices], u[rows, columns], v[rows, columns]
        return cv2.merge([cv2.resize(plane, PATCH_SIZE) for plane in planes])

    def measure_surroundings(self, frame: Frame) -> Array:
        """Return the log luma of each grid cell of `frame` that is outside the region."""
        return _compute_log_luma(cv2.resize(frame.planes[0], PATCH_SIZE), GRID_SIZE)[
            self._is_outside
        ]


def _compute_log_luma(luma: Array, size: tuple[int, int]) -> Array:
    if luma.shape[0] > 4 * size[1] and luma.shape[1] > 4 * size[0]:  # bounds the CPU time
        luma = cv2.resize(luma, (4 * size[0], 4 * size[1]))
    small = cv2.resize(luma.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    return np.log(np.maximum(small, 16) + LUMA_OFFSET)


def compute_distances(features: Array, others: Array) -> Array:
    """Return the RMS difference between `features` and `others`, or each row of `others`."""
    return np.sqrt(np.square(others - features).mean(axis=-1))
