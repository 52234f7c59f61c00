"""Random training windows, cropped from labelled photos as detection regions are from frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from scenewise.core.box import Box
from scenewise.core.contrast import stretch_contrast
from scenewise.core.errors import InputError
from scenewise.core.frame import Array
from scenewise.core.object_classes import ANIMAL, IGNORE, OTHER, PERSON, VEHICLE
from scenewise_trainer.datasets import boxes
from scenewise_trainer.datasets.pictures import LabelledImage
from scenewise_trainer.detector.network import STRIDE
from scenewise_trainer.synthesis.cutouts import CutOut, simulate_infrared
from scenewise_trainer.synthesis.degrade import (
    add_debris,
    apply_false_colour,
    apply_infrared_lighting,
    degrade_image,
)
from scenewise_trainer.synthesis.nuisances import choose_nuisance

BACKGROUND = -1
UPRIGHT_RATIOS: dict[int, float] = {PERSON: 1.7, ANIMAL: 1.2}  # of height to width
CLASS_PROBABILITIES = {
    PERSON: 0.33,
    VEHICLE: 0.27,
    ANIMAL: 0.15,
    OTHER: 0.1,
    BACKGROUND: 0.15,
}  # of windows, by their subject
_CUMULATIVE_PROBABILITIES = np.cumsum(list(CLASS_PROBABILITIES.values())[:-1])
SUBJECT_SIDES = (22, 135)  # pixels in the window
MIN_OBJECT_SIDE = 16  # pixels; smaller objects are excluded from the loss
MAX_ZOOM = 2.2
INFRARED_PROBABILITY = 0.1
CUTOUT_PROBABILITY = 0.2  # of subjects
WILDLIFE_PROBABILITY = 0.12  # of backgrounds


class Placement(NamedTuple):
    photo: LabelledImage
    centre: Array  # in photo pixels
    zoom: float
    rotation: float = 0.0  # radians


@dataclass
class Window:
    image: Array
    boxes: Array
    object_classes: Array
    complete: Array  # per cell and class: whether the labels are exhaustive
    placement: Placement
    original: Array | None = None  # the image before infrared simulation and degradation


class Sampler:
    def __init__(
        self, photos: list[LabelledImage], rng: Generator, cutouts: Sequence[list[CutOut]] = ()
    ) -> None:
        self.rng, self._cutouts = rng, cutouts
        self.backgrounds = [p for p in photos if not p.is_crop and p.complete[:ANIMAL].all()]
        self._wildlife = [p for p in self.backgrounds if p.is_wildlife]
        self.subjects = {
            object_class: [
                (photo, box)
                for photo in photos
                for box in _get_boxes(photo, object_class)
                if boxes.get_sizes(box).max() >= MIN_OBJECT_SIDE
            ]
            for object_class in (PERSON, VEHICLE, ANIMAL, OTHER)
        }
        if not (self.subjects[PERSON] and self.subjects[VEHICLE] and self.backgrounds):
            raise InputError(
                "training needs uncropped images from a data set with people and vehicles"
            )
        self._cumulative_weights = {
            object_class: np.cumsum(
                [_compute_sampling_weight(photo, box, object_class) for photo, box in subjects]
            )
            for object_class, subjects in self.subjects.items()
        }
        self._pyramid_cache: dict[tuple[int, int], Array] = {}

    def sample_window(self, width: int, height: int) -> Window:
        """Return an augmented window of `width` by `height` pixels, with its labels."""
        rng, sides = self.rng, np.array([width, height])
        object_class = list(CLASS_PROBABILITIES)[
            _CUMULATIVE_PROBABILITIES.searchsorted(rng.random())
        ]
        cutout = (
            self.sample_cutout(object_class)
            if object_class != BACKGROUND and rng.random() < CUTOUT_PROBABILITY
            else None
        )
        if self.subjects.get(object_class) and not cutout:
            placement = self._place_on_subject(object_class, sides)
        else:
            placement = self._place_randomly(sides)
        window = Window(
            np.full((height, width, 3), 114, np.uint8),
            boxes.EMPTY_BOXES,
            np.zeros(0, int),
            np.ones((height // STRIDE, width // STRIDE, OTHER), bool),
            placement,
        )
        if placement.zoom * min(placement.photo.image.shape[:2]) < 1.1 * sides.max():
            self._fill_background(window, object_class, sides)
        self._paste(window, placement)
        if not cutout and rng.random() < 0.2:
            self._add_occlusion(window)
        window.original = window.image.copy()
        if cutout:
            self._draw_cutout(window, cutout)
        if rng.random() < (0.6 if object_class == BACKGROUND else 0.06):
            side = rng.uniform(16, 80 if object_class == BACKGROUND else 40)
            x, y = rng.uniform(0.15, 0.85, 2) * sides
            choose_nuisance(rng)(window.image, Box.from_centre(x, y, side, side), rng)
        elif rng.random() < (0.4 if object_class == BACKGROUND else 0.1):
            window.image = add_debris(window.image, window.boxes, rng)
        if not cutout and rng.random() < INFRARED_PROBABILITY:
            window.image = apply_infrared_lighting(
                window.image, window.boxes[window.object_classes == object_class], rng
            )
        elif placement.photo.is_grey and rng.random() < 0.6:
            window.image = apply_false_colour(window.image, rng)
        window.image = degrade_image(window.image, rng)
        stretch_contrast(window.image)
        return window

    def sample_cutout(self, object_class: int) -> CutOut | None:
        """Return a randomly mirrored cutout of `object_class`, or None if there is none."""
        if not (self._cutouts and (cutouts := self._cutouts[object_class])):
            return None
        cutout = cutouts[self.rng.integers(len(cutouts))]
        return cutout._replace(image=cutout.image[:, :: self.rng.choice([-1, 1])].copy())

    def _draw_cutout(self, window: Window, cutout: CutOut) -> None:
        assert window.original is not None
        rng, sides = self.rng, np.array(window.image.shape[1::-1])
        side = np.exp(rng.uniform(np.log(28), np.log(min(110, 1.2 * sides.max()))))
        box = cutout.get_box_at(rng.uniform(0.15, 0.85, 2) * sides, side)
        cutout.draw(window.original, box)
        if rng.random() < 0.75:
            window.image, cutout = simulate_infrared(window.image, cutout, rng)
        cutout.draw(window.image, box)
        visible, mask = box.clip(Box(0, 0, *sides)), np.zeros(window.image.shape[:2], np.uint8)
        mask[int(visible.y0) : int(visible.y1), int(visible.x0) : int(visible.x1)] = 1
        _update_occluded_boxes(window, mask)
        if cutout.object_class != OTHER:
            window.boxes = np.concatenate([window.boxes, [visible]])
            window.object_classes = np.append(window.object_classes, cutout.object_class)

    def sample_subject(self, object_class: int) -> tuple[LabelledImage, Array]:
        """Return a weighted random photo and box of `object_class`."""
        cumulative_weights = self._cumulative_weights[object_class]
        return self.subjects[object_class][
            cumulative_weights.searchsorted(self.rng.uniform(0, cumulative_weights[-1]))
        ]

    def sample_background(self) -> LabelledImage:
        """Return a background. Wildlife photos, the only real infrared, are oversampled."""
        use_wildlife = self._wildlife and self.rng.random() < WILDLIFE_PROBABILITY
        photos = self._wildlife if use_wildlife else self.backgrounds
        return photos[self.rng.integers(len(photos))]

    def warp_photo(
        self, photo: LabelledImage, linear: Array, shift: Array, size: tuple[int, int]
    ) -> Array:
        """Return `photo` mapped by the matrix `linear` and `shift` into `size` (width, height)."""
        zoom = np.sqrt(abs(np.linalg.det(linear)))
        source = self._downscale(photo, max(0, int(np.log2(1.3 / zoom))))
        step = linear * np.divide(photo.image.shape[1::-1], source.shape[1::-1])
        warp = np.column_stack([step, shift + step.sum(axis=1) / 2 - 0.5])
        return cv2.warpAffine(source, warp, size, borderMode=cv2.BORDER_REPLICATE)

    def _place_on_subject(self, object_class: int, sides: Array) -> Placement:
        photo, box = self.sample_subject(object_class)
        longest = boxes.get_sizes(box).max()
        max_side = min(SUBJECT_SIDES[1], MAX_ZOOM * longest, 1.5 * sides.max())
        log_side = self.rng.triangular(
            np.log(SUBJECT_SIDES[0]), np.log(min(50, max_side)), np.log(max_side)
        )
        zoom = float(np.exp(log_side) / longest)
        centre = boxes.get_centres(box) + self.rng.uniform(-0.42, 0.42, 2) * sides / zoom
        # keep inside the photo where possible, as a detection region does
        if self.rng.random() < 0.7:
            extent = np.array(photo.image.shape[1::-1])
            half = np.minimum(sides / zoom, extent) / 2
            centre = np.where(half < extent / 2, centre.clip(half, extent - half), centre)
        # Vehicles seen from above have any orientation, which few photos show.
        is_rotated = object_class == VEHICLE and self.rng.random() < (
            0.25 if photo.is_crop or photo.is_grey else 0.05
        )
        return Placement(photo, centre, zoom, is_rotated * self.rng.integers(1, 4) * np.pi / 2)

    def _place_randomly(self, sides: Array) -> Placement:
        photo = self.sample_background()
        extent = np.array(photo.image.shape[1::-1])
        min_zoom = 1.15 * (sides / extent).max()
        zoom = float(np.exp(self.rng.uniform(np.log(min_zoom), np.log(max(min_zoom, 2.0)))))
        half = sides / zoom / 2
        return Placement(photo, self.rng.uniform(half, extent - half), zoom)

    def _fill_background(self, window: Window, object_class: int, sides: Array) -> None:
        """Draw a background, and other subjects, behind a photo smaller than `window`."""
        photo = window.placement.photo
        if photo.is_crop and self.rng.random() < 0.6:
            border = np.concatenate([photo.image[:, 0], photo.image[:, -1], photo.image[-1]])
            ground = np.median(border, axis=0) + self.rng.normal(0, 7, (5, 5, 1))
            window.image = cv2.resize(ground.clip(0, 255).astype(np.uint8), sides.tolist())
        elif self.rng.random() < 0.85:
            self._paste(window, self._place_randomly(sides))
        for _ in range(self.rng.integers(6) if photo.is_crop and object_class != BACKGROUND else 0):
            other = self._place_on_subject(object_class, sides)
            if other.photo.is_crop:
                self._paste(window, other)

    def _paste(self, window: Window, placement: Placement) -> None:
        rng, photo = self.rng, placement.photo
        height, width = window.image.shape[:2]
        angle = placement.rotation + rng.normal(0, rng.choice([0, 0, 0.1, 0.1, 0.3]))
        stretch = np.exp(rng.normal(0, 0.11))
        cos, sin = np.cos(angle), np.sin(angle)
        linear = np.array([[cos, -sin], [sin, cos]]) * placement.zoom
        linear *= [stretch * rng.choice([-1, 1]), 1 / stretch]
        shift = np.array([width, height]) / 2 - linear @ placement.centre

        drawn = self.warp_photo(photo, linear, shift, (width, height))
        mask: Array = np.zeros((height, width), np.float32)
        outline = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * photo.image.shape[1::-1]
        cv2.fillConvexPoly(mask, (outline @ linear.T + shift).astype(np.int32), (1,))
        if photo.is_crop:  # a hard edge would be a learnable artefact
            mask = cv2.blur(mask, (5, 5))
        whole_window = mask.all()
        window.image = (
            drawn if whole_window else cv2.blendLinear(drawn, window.image, mask, 1 - mask)
        )
        window.complete[mask[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE] > 0.5] = photo.complete
        _update_occluded_boxes(window, mask)

        extent = boxes.transform_boxes(photo.boxes, linear, shift)
        visible = boxes.clip_boxes(extent, np.array([0, 0, width, height]))
        visible_fraction = boxes.get_areas(visible) / boxes.get_areas(extent)
        is_too_small = (visible_fraction < 0.25) | (
            boxes.get_sizes(visible).max(axis=1) < MIN_OBJECT_SIDE
        )
        is_too_small |= boxes.get_sizes(visible).min(axis=1) < 4
        # Exclude a barely visible object from its own class's loss; other classes stay negative.
        for box, object_class in zip(
            visible[is_too_small & (visible_fraction > 0)],
            photo.object_classes[is_too_small & (visible_fraction > 0)],
            strict=True,
        ):
            x0, y0, x1, y1 = (box // STRIDE).astype(int)
            window.complete[
                y0 : y1 + 1, x0 : x1 + 1, slice(None) if object_class == IGNORE else object_class
            ] = False
        window.boxes = np.concatenate([window.boxes, visible[~is_too_small]])
        window.object_classes = np.concatenate(
            [window.object_classes, photo.object_classes[~is_too_small]]
        )

    def _downscale(self, photo: LabelledImage, level: int) -> Array:
        if level == 0:
            return photo.image
        if (key := (id(photo), level)) not in self._pyramid_cache:
            larger = self._downscale(photo, level - 1)
            sides = [max(side // 2, 1) for side in larger.shape[1::-1]]
            self._pyramid_cache[key] = cv2.resize(larger, sides, interpolation=cv2.INTER_AREA)
        return self._pyramid_cache[key]

    def _add_occlusion(self, window: Window) -> None:
        """Draw random lines or blobs over `window`, simulating posts and foliage."""
        rng, sides = self.rng, np.array(window.image.shape[1::-1])
        mask = np.zeros(window.image.shape[:2], np.uint8)
        if rng.random() < 0.6:
            for _ in range(rng.integers(1, 3)):
                ends = rng.uniform(0, sides) + np.outer([-200, 200], rng.normal(0, [0.3, 1]))
                start, end = ends.astype(int).tolist()
                cv2.line(mask, start, end, (1,), int(rng.integers(2, 10)))
        else:
            for x, y in rng.normal(rng.uniform(0, sides), 25, (50, 2)).astype(int).tolist():
                cv2.circle(mask, (x, y), int(rng.integers(1, 5)), (1,), -1)
        cv2.copyTo(np.roll(window.image[::-1], 40, axis=1), mask, window.image)
        _update_occluded_boxes(window, mask)


def _get_boxes(photo: LabelledImage, object_class: int) -> Array:
    return (
        photo.others if object_class == OTHER else photo.boxes[photo.object_classes == object_class]
    )


def _compute_sampling_weight(photo: LabelledImage, box: Array, object_class: int) -> float:
    """Weight `box` to favour large, upright objects in uncrowded photos."""
    width, height = boxes.get_sizes(box)
    size_weight = min(1.0, max(width, height) / 48) ** 2
    # Upright animals are the ones most often misclassified as people.
    aspect_weight = 2.5 if height > UPRIGHT_RATIOS.get(object_class, np.inf) * width else 1.0
    return float(size_weight * aspect_weight / np.sqrt(len(_get_boxes(photo, object_class))))


def _update_occluded_boxes(window: Window, mask: Array) -> None:
    """Mark boxes mostly under `mask` as IGNORE, and remove those entirely under it."""
    occluded_fraction = np.array(
        [mask[y0 : y1 + 1, x0 : x1 + 1].mean() for x0, y0, x1, y1 in window.boxes.astype(int)]
    )
    window.object_classes = np.where(occluded_fraction > 0.55, IGNORE, window.object_classes)[
        occluded_fraction < 0.95
    ]
    window.boxes = window.boxes[occluded_fraction < 0.95]
