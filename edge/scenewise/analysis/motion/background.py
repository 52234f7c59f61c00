"""A background model on colour and gradient, at reduced resolution."""

import math
from collections.abc import Iterable

import cv2
import numpy as np

from scenewise.analysis.motion.camera_motion import estimate_camera_shift, translate_image
from scenewise.analysis.motion.foreground import Foreground, get_cell_slices
from scenewise.analysis.motion.parameters import MotionParameters
from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame, resize_into

TARGET_CELL_COUNT = 160 * 120
BLACK_LEVEL = 12  # the brightness that exposure changes do not scale
_SQUARE = np.ones((3, 3), np.uint8)
_SPARSE = np.s_[3::7, 3::7]


def estimate_contrast_factor(image: Array) -> float:
    """Return the fraction of contrast that objects retain in a dark or hazy grey `image`."""
    brightness, deviation = (value.item() for value in cv2.meanStdDev(image))
    return min(1.0, 0.3 + min(brightness / 120, deviation / 50))


class BackgroundModel:
    def __init__(self, frame: Frame, parameters: MotionParameters | None = None) -> None:
        """Initialise the background from `frame`, with `parameters`."""
        self._parameters = parameters or MotionParameters()
        self.scale = max(1.0, math.sqrt(frame.width * frame.height / TARGET_CELL_COUNT))
        power_of_two = 2.0 ** round(math.log2(self.scale))  # the cheapest ratio to resize by
        self.scale = power_of_two if abs(self.scale / power_of_two - 1) < 0.18 else self.scale
        self._shape = (round(frame.height / self.scale), round(frame.width / self.scale))
        self._deviation = np.full(self._shape, 1.5, np.float32)
        self._initialise(*self._downscale(frame), frame.time)

    def _initialise(self, image: Array, colour: Array, time: float) -> None:
        self._mean: Array = image.astype(np.float32)
        self._mean_colour: Array = colour.astype(np.float32)
        self._previous = self._last_learned = image  # `_previous`: last analysed
        self._still_steps: Array = np.zeros(self._shape, np.uint8)  # model updates
        self._has_moved: Array = np.zeros(self._shape, np.uint8)
        self._started_at = self._learned_at = time
        self._quantise_model()

    def _quantise_model(self) -> None:
        """Round the model to uint8, which makes the per-frame work several times faster."""
        self._background = cv2.convertScaleAbs(self._mean)
        self._background_colour = cv2.convertScaleAbs(self._mean_colour)
        self._sparse_background = np.maximum(self._mean[_SPARSE] - BLACK_LEVEL, 2)
        self._noise = cv2.convertScaleAbs(self._deviation)
        contrast = cv2.morphologyEx(self._background, cv2.MORPH_GRADIENT, _SQUARE)
        self._checked_brightness = self._brightness = cv2.mean(self._background)[0]
        min_change = self._parameters.min_change * estimate_contrast_factor(self._background)
        noise_tolerance = cv2.convertScaleAbs(self._deviation, alpha=self._parameters.deviations)
        self._tolerance = cv2.max(
            noise_tolerance,
            cv2.convertScaleAbs(contrast, None, self._parameters.shake_tolerance, min_change),
        )
        self._colour_tolerance = cv2.max(
            self._resize_to_chroma(self._tolerance), self._parameters.min_change
        )
        self._min_change = min_change

    def _downscale(self, frame: Frame) -> tuple[Array, Array]:
        image = np.empty(self._shape, np.uint8)
        resize_into(frame.planes[0], image)
        return image, cv2.vconcat([self._resize_to_chroma(plane) for plane in frame.planes[1:]])

    def _resize_to_chroma(self, plane: Array) -> Array:
        """Resize `plane` to the chroma grid, which has half the cells on each axis."""
        half = ((self._shape[1] + 1) // 2, (self._shape[0] + 1) // 2)
        return cv2.resize(plane, half, None, 0, 0, cv2.INTER_NEAREST)

    def update(self, frame: Frame, occupied: Iterable[Box] = ()) -> Foreground:
        """Return the foreground of `frame`, and update the model outside the `occupied` boxes."""
        image, colour = self._downscale(frame)
        unoccupied = np.full(self._shape, 255, np.uint8)
        for box in occupied:
            unoccupied[get_cell_slices(box, self.scale, self._shape)] = 0
        self._compensate_exposure(image, unoccupied)
        difference, mask = self._subtract(image, colour)
        dx, dy = self._compensate_camera_motion(image, colour, cv2.bitwise_and(mask, unoccupied))
        if dx or dy:
            difference, mask = self._subtract(image, colour)
        count, is_due = (
            cv2.countNonZero(mask),
            frame.time - self._learned_at >= self._parameters.update_seconds,
        )
        # Slow movement is visible only over the longer interval between model updates.
        moving = self._detect_movement(image, mask, is_due) if count else mask
        result = Foreground(
            self.scale, image, self._previous, self._background, mask, moving, self._noise,
            is_still=not (count and cv2.countNonZero(moving)), parameters=self._parameters,
            camera_shift=(dx * self.scale, dy * self.scale),
        )  # fmt: skip
        self._previous = image
        max_count = self._parameters.restart_share * mask.size
        if count > max_count and cv2.countNonZero(cv2.bitwise_and(mask, unoccupied)) > max_count:
            self._initialise(image, colour, frame.time)
        elif is_due:
            self._update_model(result, colour, difference, unoccupied, frame.time)
        return result

    def _subtract(self, image: Array, colour: Array) -> tuple[Array, Array]:
        """Return the difference in brightness from the model, and the foreground mask."""
        difference = cv2.absdiff(image, self._background)
        mask = cv2.compare(difference, self._tolerance, cv2.CMP_GT)
        mask = cv2.bitwise_or(mask, self._detect_colour_change(colour))
        return difference, cv2.medianBlur(mask, 3)

    def _compensate_camera_motion(
        self, image: Array, colour: Array, unexplained: Array
    ) -> tuple[int, int]:
        """Shift the model if that accounts for the `unexplained` mask. Return the cells moved."""
        parameters = self._parameters
        if cv2.countNonZero(unexplained) < parameters.min_camera_motion_ratio * image.size:
            return 0, 0
        shift = estimate_camera_shift(
            self._background, image, self._tolerance, parameters.max_camera_motion_residual
        )
        if not shift:
            return 0, 0
        dx, dy = shift
        self._mean, self._previous, self._last_learned = (
            translate_image(old, dx, dy, image)
            for old in (self._mean, self._previous, self._last_learned)
        )
        self._deviation = translate_image(self._deviation, dx, dy, self._deviation)
        planes = zip(np.split(self._mean_colour, 2), np.split(colour, 2), strict=True)
        self._mean_colour = cv2.vconcat(
            [translate_image(old, dx / 2, dy / 2, new) for old, new in planes]
        )
        self._quantise_model()
        return shift

    def _compensate_exposure(self, image: Array, unoccupied: Array) -> None:
        """Scale the model by the median gain, which is robust to local objects."""
        brightness = cv2.mean(image)[0]
        if abs(brightness - self._checked_brightness) < self._parameters.min_exposure_change * (
            self._brightness - BLACK_LEVEL
        ):
            return
        self._checked_brightness = brightness  # the cause may be gain or objects
        ratios = ((image[_SPARSE] - np.float32(BLACK_LEVEL)) / self._sparse_background)[
            unoccupied[_SPARSE] > 0
        ]
        if not len(ratios):
            return
        ratios.partition(len(ratios) // 2)
        gain = float(ratios[len(ratios) // 2])
        if abs(gain - 1) > self._parameters.min_gain_change and gain > 0:
            self._mean = ((self._mean - BLACK_LEVEL) * gain + BLACK_LEVEL).clip(0, 255)
            self._previous, self._last_learned = (
                cv2.convertScaleAbs(old, None, gain, BLACK_LEVEL - BLACK_LEVEL * gain)
                for old in (self._previous, self._last_learned)
            )
            self._quantise_model()

    def _detect_colour_change(self, colour: Array) -> Array:
        change = cv2.absdiff(colour, self._background_colour)
        total = cv2.add(change[: len(change) // 2], change[len(change) // 2 :])
        changed = cv2.compare(total, self._colour_tolerance, cv2.CMP_GT)
        return cv2.resize(changed, self._shape[::-1], None, 0, 0, cv2.INTER_NEAREST)

    def _detect_movement(self, image: Array, mask: Array, use_last_learned: bool) -> Array:
        """Return the foreground whose gradients changed. Soft light and shadows change none."""
        step = cv2.addWeighted(
            image, 0.5, self._last_learned if use_last_learned else self._previous, -0.5, 128
        )
        edges = cv2.morphologyEx(step, cv2.MORPH_GRADIENT, _SQUARE)
        moving = cv2.bitwise_and(cv2.threshold(edges, self._min_change / 2, 255, 0)[1], mask)
        self._has_moved = cv2.bitwise_or(self._has_moved, moving)
        return moving

    def _update_model(
        self,
        result: Foreground,
        colour: Array,
        difference: Array,
        unoccupied: Array,
        time: float,
    ) -> None:
        elapsed, age = time - self._learned_at, time - self._started_at
        self._learned_at, self._last_learned = time, result.image
        foreground = cv2.bitwise_and(result.mask, unoccupied)
        empty = cv2.subtract(unoccupied, cv2.dilate(result.mask, _SQUARE))
        follow_rate = min(1.0, elapsed / min(self._parameters.follow_seconds, age + elapsed))
        absorb_rate = min(
            1.0, elapsed / min(self._parameters.absorb_seconds, 2 * age + 4 * elapsed)
        )
        cv2.accumulateWeighted(result.image, self._mean, follow_rate, empty)
        cv2.accumulateWeighted(result.image, self._mean, absorb_rate, unoccupied)
        # The cap limits the effect of a passing object, but not of persistent swaying.
        capped = cv2.min(difference, cv2.add(self._tolerance, self._tolerance))
        cv2.accumulateWeighted(
            capped, self._deviation, absorb_rate * 2 if absorb_rate < 0.5 else 1, unoccupied
        )

        motionless = cv2.subtract(foreground, cv2.dilate(self._has_moved, _SQUARE))
        self._still_steps = cv2.bitwise_and(cv2.add(self._still_steps, 1), motionless)
        self._has_moved = np.zeros(self._shape, np.uint8)
        ghost = cv2.threshold(self._still_steps, self._parameters.ghost_seconds / elapsed, 255, 0)[
            1
        ]
        cv2.accumulateWeighted(result.image, self._mean, 1.0, ghost)

        background_cells = self._resize_to_chroma(cv2.bitwise_or(empty, ghost))
        cv2.accumulateWeighted(colour, self._mean_colour, 0.3, cv2.vconcat([background_cells] * 2))
        cv2.accumulateWeighted(colour, self._mean_colour, absorb_rate)
        self._quantise_model()
