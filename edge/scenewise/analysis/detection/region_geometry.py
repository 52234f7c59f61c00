"""The shape and cost of regions. Several objects share a region if that is cheaper."""

import math
from dataclasses import dataclass
from functools import cached_property

from scenewise.analysis.track import Region
from scenewise.core.box import Box
from scenewise.core.frame import Frame

STANDARD_SIDE = 96  # of a region around one object, which is the unit of cost
MIN_AREA_SIDE = 4  # frame pixels


@dataclass(slots=True)
class SearchTarget:
    """An area to search, and the zoom range in which its objects are detectable."""

    area: Box
    min_zoom: float
    best_zoom: float
    max_zoom: float
    cost: float = 0.0


@dataclass(frozen=True)
class RegionGeometry:
    """The region shapes that a detector accepts."""

    object_sides: tuple[float, float, float]  # minimum, optimum and maximum, in region pixels
    step: int  # the sides of a region are multiples of this
    side_limits: tuple[int, int]  # minimum and maximum side of a region
    overhead: int  # the fixed cost of a region, in pixels
    max_zoom: float = 3.2

    def compute_cost(self, width: int, height: int) -> float:
        """Return the cost of a region of `width` by `height` pixels, in standard runs."""
        return (self.overhead + width * height) / self._standard_cost

    @cached_property
    def _standard_cost(self) -> int:
        return self.overhead + max(self.side_limits[0], STANDARD_SIDE) ** 2

    def create_target(self, area: Box, side: float, frame: Frame) -> SearchTarget | None:
        """Return a target for an object of `side` pixels in `area`; None if outside `frame`."""
        area = area.clip(frame.bounds)
        if min(area.width, area.height) < MIN_AREA_SIDE:
            return None
        min_side, best_side, max_side = self.object_sides
        max_zoom = min(self.max_zoom, max_side / side, self.side_limits[1] / area.longer_side)
        return SearchTarget(
            area, min(min_side / side, max_zoom), min(best_side / side, max_zoom), max_zoom
        )

    def add_target(
        self, target: SearchTarget, planned: list[SearchTarget], limit: float = math.inf
    ) -> float | None:
        """Append `target` to `planned`, or merge it into an entry if that is cheaper.

        Return the added cost in runs, or None, with no change, if it exceeds `limit`.
        """
        target.cost = added_cost = self.compute_cost(
            *self._compute_shape(target.area, target.min_zoom)
        )
        merge_target = None
        for other in planned:
            zoom = max(target.min_zoom, other.min_zoom)
            if zoom <= target.max_zoom and zoom <= other.max_zoom:
                shape = self._compute_shape(target.area.union(other.area), zoom)
                merged_cost = self.compute_cost(*shape) - other.cost
                if merged_cost <= added_cost and max(shape) <= self.side_limits[1]:
                    merge_target, added_cost = other, merged_cost
        if added_cost > limit:
            return None
        if merge_target is None:
            planned.append(target)
        else:
            merge_target.area = merge_target.area.union(target.area)
            merge_target.min_zoom = max(merge_target.min_zoom, target.min_zoom)
            merge_target.best_zoom = max(merge_target.best_zoom, target.best_zoom)
            merge_target.max_zoom = min(merge_target.max_zoom, target.max_zoom)
            merge_target.cost += added_cost
        return added_cost

    def create_region(self, target: SearchTarget, frame: Frame) -> Region:
        """Return the region that covers `target`, shifted to lie inside `frame`."""
        area = target.area
        width, height = self._compute_shape(area, target.min_zoom)
        zoom = min(width / area.width, height / area.height, target.best_zoom, target.max_zoom)
        x, y = area.centre
        window_width, window_height = width / zoom, height / zoom
        x0 = round(max(0, min(x - window_width / 2, frame.width - window_width)))
        y0 = round(max(0, min(y - window_height / 2, frame.height - window_height)))
        min_side, _, max_side = self.object_sides
        sides = (
            0.7 * min_side / zoom if zoom < 0.9 * self.max_zoom else 0.0,
            1.15 * max_side / zoom,
        )
        return Region(Box(x0, y0, x0 + window_width, y0 + window_height), width, height, sides)

    def _compute_shape(self, area: Box, zoom: float) -> tuple[int, int]:
        """Round up to `step`, but drop some margin if that saves a whole step."""
        step, min_side = self.step, self.side_limits[0]
        x0, y0, x1, y1 = area
        width = math.ceil((x1 - x0) * zoom / step - 0.15) * step
        height = math.ceil((y1 - y0) * zoom / step - 0.15) * step
        return width if width > min_side else min_side, height if height > min_side else min_side
