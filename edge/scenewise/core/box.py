"""A rectangle in frame pixels. For a few boxes, plain floats are faster than arrays."""

from typing import NamedTuple

# Box construction, `min` and `max` took 10% of analysis time. `tuple.__new__` and conditional
# expressions are twice as fast.
_new = tuple.__new__

EDGE_MARGIN = 0.012  # fraction of the frame size within which a box touches the frame's edge
SINGLE_EDGE_WEIGHT = 0.7  # applied to a shift that only one side of a clipped box shows


class Box(NamedTuple):
    x0: float
    y0: float
    x1: float
    y1: float

    @staticmethod
    def from_centre(x: float, y: float, width: float, height: float) -> "Box":
        """Return the box of `width` and `height` that is centred on (`x`, `y`)."""
        return _new(Box, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))

    @property
    def width(self) -> float:
        return self[2] - self[0]

    @property
    def height(self) -> float:
        return self[3] - self[1]

    @property
    def longer_side(self) -> float:
        width, height = self[2] - self[0], self[3] - self[1]
        return width if width > height else height

    @property
    def area(self) -> float:
        return (self[2] - self[0]) * (self[3] - self[1])

    @property
    def centre(self) -> tuple[float, float]:
        return (self[0] + self[2]) / 2, (self[1] + self[3]) / 2

    def to_xywh(self) -> tuple[int, int, int, int]:
        """Return the public format: x, y, width and height in integer pixels."""
        x0, y0, x1, y1 = map(round, self)
        return x0, y0, x1 - x0, y1 - y0

    def translate(self, dx: float, dy: float) -> "Box":
        """Return the box shifted by `dx` and `dy` pixels."""
        return _new(Box, (self[0] + dx, self[1] + dy, self[2] + dx, self[3] + dy))

    def expand(self, dx: float, dy: float) -> "Box":
        """Return the box with `dx` pixels added left and right, and `dy` above and below."""
        return _new(Box, (self[0] - dx, self[1] - dy, self[2] + dx, self[3] + dy))

    def scale(self, factor: float) -> "Box":
        """Return the box with all coordinates multiplied by `factor`."""
        return _new(Box, (self[0] * factor, self[1] * factor, self[2] * factor, self[3] * factor))

    def union(self, other: "Box") -> "Box":
        """Return the bounding box of this box and `other`."""
        (a, b, c, d), (e, f, g, h) = self, other
        return _new(
            Box, (a if a < e else e, b if b < f else f, c if c > g else g, d if d > h else h)
        )

    def clip(self, bounds: "Box") -> "Box":
        """Return the part within `bounds`, or an empty box on their edge if there is none."""
        (a, b, c, d), (e, f, g, h) = self, bounds
        if e <= a <= c <= g and f <= b <= d <= h:
            return self
        x0, y0 = min(max(a, e), g), min(max(b, f), h)
        return _new(Box, (x0, y0, max(x0, min(c, g)), max(y0, min(d, h))))

    def find_touched_edges(self, bounds: "Box") -> tuple[bool, bool, bool, bool]:
        """Return whether the left, top, right and bottom sides reach the frame's `bounds`."""
        x, y = EDGE_MARGIN * bounds[2], EDGE_MARGIN * bounds[3]
        return self[0] < x, self[1] < y, self[2] > bounds[2] - x, self[3] > bounds[3] - y

    def estimate_shift_to(self, after: "Box", bounds: "Box") -> tuple[float, float]:
        """Return a conservative displacement to `after`, in pixels.

        Occlusion moves one side alone, so both must move, unless one is clipped by `bounds`.
        """
        touched = self.union(after).find_touched_edges(bounds)
        shifts = []
        for low, high in ((0, 2), (1, 3)):
            first, second = after[low] - self[low], after[high] - self[high]
            if touched[low] != touched[high]:
                shifts.append(SINGLE_EDGE_WEIGHT * (second if touched[low] else first))
            else:
                shifts.append(min(first, second, key=abs) if first * second > 0 else 0.0)
        return shifts[0], shifts[1]

    def intersection_area(self, other: "Box") -> float:
        """Return the area shared with `other`, in square pixels."""
        ax0, ay0, ax1, ay1 = self
        bx0, by0, bx1, by1 = other
        if ax1 <= bx0 or bx1 <= ax0 or ay1 <= by0 or by1 <= ay0:
            return 0.0
        width = (ax1 if ax1 < bx1 else bx1) - (ax0 if ax0 > bx0 else bx0)
        return width * ((ay1 if ay1 < by1 else by1) - (ay0 if ay0 > by0 else by0))

    def iou(self, other: "Box") -> float:
        """Return the intersection over union with `other`."""
        intersection = self.intersection_area(other)
        return intersection and intersection / (self.area + other.area - intersection)

    def intersection_over_smaller(self, other: "Box") -> float:
        """Return the intersection with `other` as a fraction of the smaller box."""
        intersection = self.intersection_area(other)
        return intersection and intersection / min(self.area, other.area)

    def fraction_inside(self, other: "Box") -> float:
        """Return the fraction of this box that lies in `other`."""
        intersection = self.intersection_area(other)
        return intersection and intersection / self.area


def match_greedily(candidates: list[tuple[float, int, int]]) -> dict[int, int]:
    """Return a one-to-one {left: right} map from (cost, left, right) `candidates`, by cost."""
    pairs: dict[int, int] = {}
    matched_right = set()
    for _, left, right in sorted(candidates):
        if left not in pairs and right not in matched_right:
            pairs[left] = right
            matched_right.add(right)
    return pairs
