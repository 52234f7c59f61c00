"""A parcel that is present, and the descriptors by which its absence is recognised."""

from collections.abc import Iterable

import cv2
import numpy as np
from msgspec import Struct, field

from scenewise.analysis.lighting import classify_lighting
from scenewise.analysis.parcels.parameters import ParcelParameters
from scenewise.config.areas import Zone
from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame

DESCRIPTOR_SIDE = 12  # cells, of which the outer ring is the surrounding ground
_MARGIN = 0.2  # of the box, on each side
_RING = np.pad(np.zeros((DESCRIPTOR_SIDE - 2,) * 2, bool), 1, constant_values=True)


class Parcel(Struct, frozen=True):
    """Stored in `parcels.json`."""

    box: Box = field(name="box")  # in fractions of the frame
    present: bytes = field(name="present")  # RGB descriptor with the parcel
    absent: bytes = field(name="absent")  # the same, before it was left
    lighting: str = field(name="lighting")

    def __post_init__(self) -> None:
        if not len(self.present) == len(self.absent) == 3 * DESCRIPTOR_SIDE**2:
            raise ValueError(f"a descriptor must have {3 * DESCRIPTOR_SIDE**2} bytes")

    @classmethod
    def from_frames(cls, box: Box, before: Frame, after: Frame) -> "Parcel":
        """Return the parcel at `box` (fractions) that is in `after` and not in `before`."""
        present, absent = _compute_descriptor(after, box), _compute_descriptor(before, box)
        return cls(box, present.tobytes(), absent.tobytes(), _get_lighting(after, present))

    def erase_descriptors(self) -> "Parcel":
        """Return a copy with zeroed descriptors, for which `check_presence` is always None."""
        zeros = bytes(len(self.present))
        return Parcel(self.box, zeros, zeros, self.lighting)

    def check_presence(self, frame: Frame, parameters: ParcelParameters) -> bool | None:
        """Return True if `frame` shows the parcel, and False if it shows the empty ground.

        Return None if it shows neither, or if its light is not comparable.
        """
        current = _compute_descriptor(frame, self.box)
        present, absent = (
            np.frombuffer(content, np.uint8).reshape(current.shape)
            for content in (self.present, self.absent)
        )
        darker, brighter = sorted(image[_RING].mean() + 1 for image in (current, present))
        if (
            _get_lighting(frame, current) != self.lighting
            or brighter > parameters.max_brightness_ratio * darker
        ):
            return None
        to_absent, to_present = (
            np.abs(_normalise_gain(current) - _normalise_gain(image)).mean()
            for image in (absent, present)
        )
        if min(to_absent, to_present) >= parameters.max_match_ratio * max(to_absent, to_present):
            return None
        return bool(to_present < to_absent)


def is_in_zone(box: Box, zone: Zone) -> bool:
    """Return whether the centre or the base of `box` (fractions) is in `zone`."""
    x, y = box.centre
    return zone.contains(x, y) or zone.contains(x, y + 0.45 * box.height)


def count_parcels(parcels: Iterable[Parcel], zones: Iterable[Zone]) -> dict[str, int]:
    """Return the number of `parcels` by name, for each of `zones` that detects parcels."""
    boxes = [parcel.box for parcel in parcels]
    return {
        zone.name: sum(is_in_zone(box, zone) for box in boxes) for zone in zones if zone.parcels
    }


def scale_box(box: Box, x_factor: float, y_factor: float) -> Box:
    """Return `box` with its coordinates multiplied by `x_factor` and `y_factor`."""
    return Box(box.x0 * x_factor, box.y0 * y_factor, box.x1 * x_factor, box.y1 * y_factor)


def crop_rgb(frame: Frame, box: Box, width: int, height: int) -> Array:
    """Return `box` (pixels) of `frame` as RGB of `width` x `height`, both even."""
    return cv2.cvtColor(frame.crop_and_resize(box, width, height), cv2.COLOR_RGBA2RGB)


def _compute_descriptor(frame: Frame, box: Box) -> Array:
    box = scale_box(box, frame.width, frame.height)
    window = box.expand(_MARGIN * box.width, _MARGIN * box.height).clip(frame.bounds)
    crop = crop_rgb(frame, window, 4 * DESCRIPTOR_SIDE, 4 * DESCRIPTOR_SIDE)
    return cv2.resize(crop, (DESCRIPTOR_SIDE,) * 2, interpolation=cv2.INTER_AREA)


def _get_lighting(frame: Frame, descriptor: Array) -> str:
    return classify_lighting(frame, float(descriptor[_RING].mean()))


def _normalise_gain(descriptor: Array) -> Array:
    normalised: Array = descriptor / (descriptor[_RING].mean(axis=0) + 1)
    return normalised
