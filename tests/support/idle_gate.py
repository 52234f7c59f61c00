"""An idle gate for tests of the decoder."""

import numpy as np

from scenewise.sources.base import IDLE_GRID_SIZE, IdleGate


def create_keyframe_gate(is_unchanged=lambda frame: True):
    """Return a gate that ignores all motion between keyframes, so only `is_unchanged` decides."""
    return IdleGate(is_unchanged, np.ones(IDLE_GRID_SIZE[::-1], bool), 8.0)
