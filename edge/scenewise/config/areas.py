"""Zones, lines, ignored areas and masks. Points are fractions of the image width and height."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from msgspec import Struct
from msgspec.structs import force_setattr

AREA_KEYS = ("zones", "lines", "ignore", "masks", "regions")
DIRECTIONS = ("in", "out")
MAX_AREAS = 32  # per key in AREA_KEYS
MAX_POINTS = 100
MAX_NAME_LENGTH = 40
MAX_DWELL_SECONDS = 3600
MAX_STATES = 6
MAX_NOTIFY_MINUTES = 10_080
RESERVED_STATES = ("unknown", "unavailable", "none")  # Home Assistant interprets these

Point = tuple[float, float]


def normalise_name(name: str) -> str:
    """Return `name` in the form in which names and labels are compared."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def compute_cross_product(start: Point, end: Point, point: Point) -> float:
    """Return a value that is positive if `point` is right of the direction `start` to `end`."""
    (x0, y0), (x1, y1), (x, y) = start, end, point
    return (x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)


class Area(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    needs_name: ClassVar[bool] = False

    name: str = ""
    points: tuple[Point, ...]

    def __post_init__(self) -> None:
        force_setattr(self, "name", unicodedata.normalize("NFC", self.name.strip()))
        if self.needs_name and not self.name:
            raise ValueError("it needs a name")
        if len(self.name) > MAX_NAME_LENGTH or re.search(
            r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", self.name
        ):
            raise ValueError(f"a name is one line of at most {MAX_NAME_LENGTH} characters")
        if not all(0 <= value <= 1 for point in self.points for value in point):
            raise ValueError("points are fractions of the picture, from 0 to 1, not pixels")
        self._validate_points()

    def _validate_points(self) -> None:
        if not 3 <= len(self.points) <= MAX_POINTS:
            raise ValueError(f"an area takes 3 to {MAX_POINTS} points")
        first, *remaining = self.points
        other = next((point for point in remaining if point != first), first)
        if all(abs(compute_cross_product(first, other, point)) < 1e-9 for point in remaining):
            raise ValueError("its points lie on one line, so it covers nothing")

    def contains(self, x: float, y: float) -> bool:
        """Return whether the point (`x`, `y`), in fractions of the image, is in the polygon."""
        is_inside, (x0, y0) = False, self.points[-1]
        for x1, y1 in self.points:
            if (y0 > y) != (y1 > y) and x < x0 + (x1 - x0) * (y - y0) / (y1 - y0):
                is_inside = not is_inside
            x0, y0 = x1, y1
        return is_inside


class Mask(Area, frozen=True, kw_only=True):
    """A region that is blacked out before any analysis or recording."""


class LabelFilteredArea(Area, frozen=True, kw_only=True):
    labels: tuple[str, ...] = ()  # empty: every label that alerts

    def lists_label(self, label: str, object_class: str) -> bool:
        """Return whether `labels` has `label` or its `object_class`, which covers custom labels."""
        return any(
            normalise_name(entry) in (normalise_name(label), object_class) for entry in self.labels
        )

    def accepts_label(self, label: str, object_class: str) -> bool:
        """Return whether `labels` is empty, or lists `label` or `object_class`."""
        return not self.labels or self.lists_label(label, object_class)


class IgnoredArea(LabelFilteredArea, frozen=True, kw_only=True):
    """A region in which no event starts."""


class Zone(LabelFilteredArea, frozen=True, kw_only=True):
    needs_name: ClassVar[bool] = True

    seconds: float = 0.0  # minimum dwell time
    parcels: bool = False  # whether to report objects that visitors leave and take

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.seconds <= MAX_DWELL_SECONDS:
            raise ValueError(f"seconds must be from 0 to {MAX_DWELL_SECONDS}")


class Line(LabelFilteredArea, frozen=True, kw_only=True):
    """A counting line. `in` is to the right of the direction from its first point to its second."""

    needs_name: ClassVar[bool] = True

    def _validate_points(self) -> None:
        if not len(self.points) == len(set(self.points)) == 2:
            raise ValueError("a line takes two different points")


class Region(Area, frozen=True, kw_only=True):
    """An area that is always in one of `states`, which the owner teaches."""

    needs_name: ClassVar[bool] = True

    states: tuple[str, ...]
    notify_state: str = ""  # empty: never notify
    notify_minutes: float = 10.0  # for which `notify_state` must last

    def __post_init__(self) -> None:
        super().__post_init__()
        states = {normalise_name(s): unicodedata.normalize("NFC", s.strip()) for s in self.states}
        if not 2 <= len(states) == len(self.states) <= MAX_STATES:
            raise ValueError(f"it needs 2 to {MAX_STATES} different states")
        for key, state in states.items():
            if not 0 < len(state) <= MAX_NAME_LENGTH or re.search(
                r"[,;\x00-\x1f\x7f-\x9f\ud800-\udfff]", state
            ):
                raise ValueError(f"a state has 1 to {MAX_NAME_LENGTH} characters, without , or ;")
            if key in RESERVED_STATES:
                raise ValueError(f"a state cannot be named {state!r}")
        if self.notify_state and normalise_name(self.notify_state) not in states:
            raise ValueError(f"notify_state must be one of {', '.join(states.values())}")
        if not 0 <= self.notify_minutes <= MAX_NOTIFY_MINUTES:
            raise ValueError(f"notify_minutes must be from 0 to {MAX_NOTIFY_MINUTES}")
        force_setattr(self, "states", tuple(states.values()))
        force_setattr(self, "notify_state", states.get(normalise_name(self.notify_state), ""))


@dataclass(frozen=True)
class Areas:
    zones: tuple[Zone, ...] = ()
    lines: tuple[Line, ...] = ()
    ignore: tuple[IgnoredArea, ...] = ()
    masks: tuple[Mask, ...] = ()
    regions: tuple[Region, ...] = ()

    @classmethod
    def from_settings(cls, settings: object) -> "Areas":
        """Return the areas of `settings`. Raise ValueError for too many, or duplicate names."""
        return cls(*(getattr(settings, key) for key in AREA_KEYS))

    def __post_init__(self) -> None:
        for key in AREA_KEYS:
            if len(getattr(self, key)) > MAX_AREAS:
                raise ValueError(f"{key}: there can be at most {MAX_AREAS}")
        for key in ("zones", "lines", "regions"):
            for name, count in Counter(
                normalise_name(area.name) for area in getattr(self, key)
            ).items():
                if count > 1:
                    raise ValueError(f"{key}: {count} are named {name!r}")


def normalise_area_table(table: dict[str, Any]) -> dict[str, Any]:
    """Convert text values of lists and numbers in `table`, in place, and return it."""
    for key in ("labels", "states"):
        if isinstance(table.get(key), str):
            table[key] = [part.strip() for part in re.findall(r"[^,;\s][^,;]*", table[key])]
    for key in ("seconds", "notify_minutes"):
        if isinstance(table.get(key), str):
            with suppress(ValueError):
                table[key] = float(table[key])
    return table
