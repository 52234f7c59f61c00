"""How often new objects arrive.

In a quiet scene, a detection near a track is probably the same object. In a busy one it is often a
neighbour, which would get no alert if that track took it.
"""

import math
from collections.abc import Sequence

from scenewise.analysis.tracking.parameters import AssociationParameters
from scenewise.core.object_classes import OBJECT_CLASSES

ArrivalRatios = Sequence[float]  # by ObjectClass: multiples of a quiet scene's rate, at least 1

QUIET: ArrivalRatios = (1.0,) * len(OBJECT_CLASSES)


class ArrivalRate:
    def __init__(self, parameters: AssociationParameters) -> None:
        self._parameters = parameters
        self._counts = [0.0] * len(OBJECT_CLASSES)
        self.ratios = QUIET

    def add_arrival(self, object_class: int) -> None:
        """Count a newly confirmed object of `object_class`."""
        self._counts[object_class] += 1

    def advance(self, seconds: float) -> None:
        """Decay the counts over `seconds`, and update `ratios`."""
        retention = math.exp(-abs(seconds) / self._parameters.arrival_seconds)
        low, high = self._parameters.arrival_count_limits
        self._counts = [count * retention for count in self._counts]
        self.ratios = [min(max(count, low), high) / low for count in self._counts]
