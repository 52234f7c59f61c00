"""Parameters of the motion stage. A `level` is an 8-bit step, a `cell` a motion map pixel."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class MotionParameters:
    # Foreground detection.
    min_change: int = 11  # levels of brightness or colour, in an image of full contrast
    deviations: float = 2.6  # required difference, in multiples of the cell's mean deviation
    shake_tolerance: float = 0.12  # fraction of the local contrast
    min_blob_cells: int = 6
    max_blobs: int = 6
    min_edge_ratio: float = 0.1  # foreground fraction of a box's border that reaches an edge

    # Background updates.
    update_seconds: float = 0.99  # interval between updates
    follow_seconds: float = 4.0  # time constant for background cells
    absorb_seconds: float = 25.0  # time constant for foreground cells
    ghost_seconds: float = 2.0  # untracked foreground that is still for this long is absorbed
    restart_share: float = 0.55  # changed fraction of the cells that resets the model
    min_exposure_change: float = 0.015  # relative brightness change that triggers a gain estimate
    min_gain_change: float = 0.025  # relative gain that is applied to the model
    min_camera_motion_ratio: float = 0.08  # changed fraction of the cells that may be a pan
    max_camera_motion_residual: float = 0.5  # fraction of those that a pan may leave unexplained

    # Frame skipping.
    gate_pixels: int = 2  # changed samples that trigger the analysis of a still scene
    max_skip_seconds: float = 1.99  # so that the background is still updated
    skip_tolerance_seconds: float = 0.05  # by which the next analysed frame may be late
