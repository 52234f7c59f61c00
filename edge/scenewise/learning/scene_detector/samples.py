"""A bounded store of labelled feature windows. A window is 8 by 8 cells of motion."""

from collections.abc import Iterable
from random import Random
from typing import NamedTuple

import numpy as np

from scenewise.core.frame import Array
from scenewise.learning.scene_detector.features import WINDOW_LENGTH


class LabelledWindows(NamedTuple):
    windows: Array  # uint8, a row for each
    labels: Array  # True for a window that is centred on an object


class SampleStore:
    """Holds up to `capacities` negatives and positives. Then a new one replaces a random one."""

    def __init__(self, capacities: tuple[int, int]) -> None:
        self._capacities = capacities
        self.windows: tuple[list[bytes], list[bytes]] = [], []  # negatives and positives

    @property
    def positive_count(self) -> int:
        return len(self.windows[True])

    @property
    def fill_fraction(self) -> float:
        return self.positive_count / self._capacities[True]

    def add_windows(self, windows: Iterable[bytes], label: bool, random: Random) -> None:
        """Store `windows` as positives if `label` is true, else as negatives."""
        stored, capacity = self.windows[label], self._capacities[label]
        for window in windows:
            if len(stored) < capacity:
                stored.append(window)
            else:
                stored[random.randrange(capacity)] = window

    def to_arrays(self) -> LabelledWindows:
        """Return a copy of all windows, the negatives first."""
        return stack_windows(*self.windows)


def stack_windows(negatives: list[bytes], positives: list[bytes]) -> LabelledWindows:
    """Return `negatives` and then `positives` as arrays."""
    windows = np.frombuffer(b"".join([*negatives, *positives]), np.uint8)
    labels = np.repeat([False, True], [len(negatives), len(positives)])
    return LabelledWindows(windows.reshape(-1, WINDOW_LENGTH), labels)
