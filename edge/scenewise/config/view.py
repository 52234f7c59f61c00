"""Transforms areas, which are in fractions of the image, when `rotation` or `flip` changes."""

from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from scenewise.config.areas import AREA_KEYS, Area, Line, Point
from scenewise.config.settings import Settings

A = TypeVar("A", bound=Area)


class View(Struct, frozen=True):
    """The sensor image, rotated clockwise by `rotation` degrees and then flipped."""

    rotation: int = field(name="rotation")
    flip: str = field(name="flip")
    size: tuple[int, int] | None = field(name="size")
    is_whole: bool = field(default=True, name="is_whole")  # false: the cropped view of 0.3.0

    @classmethod
    def from_settings(cls, settings: Settings) -> "View":
        """Return the view that `settings` produce."""
        size = None if settings.keeps_sensor_shape else settings.size
        return cls(settings.rotation, settings.flip, size, settings.whole_view is not False)

    def sensor_to_image(self, point: Point) -> Point:
        """Map `point` from fractions of the sensor image to fractions of the output image."""
        return self._flip_point(_rotate_point(point, self.rotation))

    def image_to_sensor(self, point: Point) -> Point:
        """Map `point` from fractions of the output image to fractions of the sensor image."""
        return _rotate_point(self._flip_point(point), -self.rotation)

    def _flip_point(self, point: Point) -> Point:
        x, y = point
        return 1 - x if self.flip == "horizontal" else x, 1 - y if self.flip == "vertical" else y


def _rotate_point(point: Point, degrees: int) -> Point:
    x, y = point
    for _ in range(degrees // 90 % 4):
        x, y = 1 - y, x
    return x, y


def transform_area(area: A, old: View, new: View) -> A:
    """Return `area` moved from the view `old` to the same part of the scene in `new`."""
    if (old.rotation, old.flip) == (new.rotation, new.flip):
        return area
    points = [
        (round(x, 9), round(y, 9))
        for x, y in map(new.sensor_to_image, map(old.image_to_sensor, area.points))
    ]
    if isinstance(area, Line) and (old.flip == "none") != (new.flip == "none"):
        points.reverse()  # a flip would otherwise swap `in` and `out`
    return replace(area, points=tuple(points))


def transform_areas(settings: Settings, get_original_view: Callable[[Area], View]) -> Settings:
    """Return `settings` with each area moved from `get_original_view(area)` to their view."""
    view = View.from_settings(settings)
    return replace(
        settings,
        **{
            key: tuple(
                transform_area(area, get_original_view(area), view)
                for area in getattr(settings, key)
            )
            for key in AREA_KEYS
        },
    )


def list_areas(settings: Settings) -> list[Area]:
    """Return all areas of `settings`, in the order of AREA_KEYS."""
    return [area for key in AREA_KEYS for area in getattr(settings, key)]
