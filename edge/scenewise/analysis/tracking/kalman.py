"""A constant-velocity Kalman filter for a box.

Both axes share one covariance, in units of the box's size. It uses plain floats, because a 2x2
matrix is ten times slower as a NumPy array."""

from scenewise.analysis.track import Vector
from scenewise.analysis.tracking.parameters import FilterParameters
from scenewise.core.box import Box


class BoxFilter:
    __slots__ = (
        "_parameters", "box", "covariance", "position_variance", "speed_variance", "velocity",
    )  # fmt: skip

    def __init__(
        self, box: Box, parameters: FilterParameters, velocity: Vector = (0.0, 0.0)
    ) -> None:
        """Start at `box` with `velocity` (pixels per second) and the noise of `parameters`."""
        self.box, self.velocity, self._parameters = box, velocity, parameters
        self.position_variance = parameters.detection_error**2
        self.covariance = 0.0
        self.speed_variance = parameters.initial_speed_error**2

    def set_state(self, box: Box, velocity: Vector) -> None:
        """Adopt the `box` and `velocity` of a scene detection, which are already filtered."""
        position_error, speed_error = self._parameters.scene_errors
        self.box, self.velocity, self.covariance = box, velocity, 0.0
        self.position_variance, self.speed_variance = position_error**2, speed_error**2

    def predict(self, seconds: float, is_moving: bool) -> None:
        """Advance by `seconds`. Position noise is added only if the object `is_moving`."""
        noise = self._parameters.acceleration**2 * seconds
        self.box = self.box.translate(self.velocity[0] * seconds, self.velocity[1] * seconds)
        spread = self.speed_variance * seconds
        self.position_variance += seconds * (2 * self.covariance + spread + noise * seconds / 3)
        self.position_variance += seconds * self._parameters.position_noise**2 * is_moving
        self.covariance += spread + noise * seconds / 2
        self.speed_variance += noise

    def update_velocity(self, velocity: Vector, error: float) -> None:
        """Apply a measured `velocity` (pixels/s) with deviation `error` (sizes/s).

        It is the mean over the next step, so it does not correct the current position.
        """
        prior_weight = error**2 / (self.speed_variance + error**2)
        (x, y), (old_x, old_y) = velocity, self.velocity
        self.velocity = x + prior_weight * (old_x - x), y + prior_weight * (old_y - y)
        self.covariance *= prior_weight
        self.speed_variance *= prior_weight

    def update_box(self, box: Box, error: float, bounds: Box) -> None:
        """Apply a measured `box` with deviation `error` (sizes), in a frame of `bounds`.

        A side that moves alone indicates occlusion or the frame edge, and changes no velocity.
        """
        expected, variance = self.box.clip(bounds), self.position_variance + error**2
        gain, speed_gain = self.position_variance / variance, self.covariance / variance
        dx, dy = expected.estimate_shift_to(box, bounds)
        self.velocity = self.velocity[0] + speed_gain * dx, self.velocity[1] + speed_gain * dy
        self.box = Box(*[a + gain * (b - a) for a, b in zip(expected, box, strict=True)])
        self.speed_variance -= speed_gain * self.covariance
        self.position_variance *= 1 - gain
        self.covariance *= 1 - gain
