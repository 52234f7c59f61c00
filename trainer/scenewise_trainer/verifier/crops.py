"""Training crops for the verifier: candidates as a camera frames them, well or badly."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from scenewise.analysis.detection.verifier import MARGIN, crop_for_verifier
from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame
from scenewise.core.object_classes import ANIMAL, IGNORE, OTHER, PERSON, VEHICLE
from scenewise_trainer.datasets import boxes
from scenewise_trainer.detector.windows import BACKGROUND, Sampler
from scenewise_trainer.synthesis.cutouts import CutOut, simulate_infrared
from scenewise_trainer.synthesis.degrade import (
    add_debris,
    add_glints,
    apply_false_colour,
    apply_infrared_lighting,
    degrade_image,
)
from scenewise_trainer.synthesis.nuisances import choose_nuisance

CLASS_PROBABILITIES = {PERSON: 0.29, VEHICLE: 0.18, ANIMAL: 0.23, OTHER: 0.08, BACKGROUND: 0.22}
CAMERA_SIDES = (32, 140)  # pixels that the camera has across a crop
UNKNOWN = -1  # label for a class that is unlabelled or barely visible

_UNIT = Box(0, 0, 1, 1)
_MIDDLE, _INNER = Box(0.42, 0.42, 0.58, 0.58), Box(0.27, 0.27, 0.73, 0.73)


class Crop(NamedTuple):
    image: Array  # RGBA
    labels: Array  # for each class: 1, 0 or UNKNOWN
    boxes: Array  # for each class, in fractions of the crop


class _Scene(NamedTuple):
    """A square of what a camera sees. Boxes are in fractions of it."""

    image: Array
    objects: list[tuple[int, Box]]
    complete: Array
    bounds: Box = _UNIT  # of the camera's frame


class CropSampler:
    def __init__(self, sampler: Sampler, side: int) -> None:
        self._sampler, self._side = sampler, side

    def sample_crop(self, rng: Generator) -> Crop:
        """Return an augmented crop drawn with `rng`, with its labels and boxes."""
        self._sampler.rng = rng
        object_class = int(
            rng.choice(list(CLASS_PROBABILITIES), p=list(CLASS_PROBABILITIES.values()))
        )
        side = 2 * round(np.exp(rng.uniform(*np.log(CAMERA_SIDES))) / 2)
        if object_class == BACKGROUND or not self._sampler.subjects[object_class]:
            scene = self._sample_background_scene(side, rng)
        elif rng.random() < 0.3 and (cutout := self._sampler.sample_cutout(object_class)):
            scene = self._sample_cutout_scene(cutout, side, rng)
        else:
            scene = self._sample_photo_scene(object_class, side, rng)
        image, extent = scene.image, _UNIT.scale(side)
        labels, corners = _compute_labels(scene)
        # Apply to people and animals equally, so that glints do not predict the class.
        if object_class in (PERSON, ANIMAL) and labels[object_class] == 1 and rng.random() < 0.15:
            image = add_glints(image, Box(*corners[object_class]).scale(side), rng)
        elif object_class == BACKGROUND and rng.random() < 0.6:
            choose_nuisance(rng)(image, _sample_jittered_box(rng).scale(side), rng)
        elif rng.random() < 0.1:
            near = Box.from_centre(*rng.uniform(0, side, 2), *[rng.uniform(0.2, 0.6) * side] * 2)
            choose_nuisance(rng)(image, near, rng)
        elif rng.random() < 0.06:
            objects = np.array([box.scale(side) for _, box in scene.objects]).reshape(-1, 4)
            image = add_debris(image, objects.clip(0, side), rng)
        x0, y0, x1, y1 = (2 * round(edge / 2) for edge in scene.bounds.scale(side).clip(extent))
        frame = Frame.from_rgb(0, 0, np.ascontiguousarray(degrade_image(image, rng)[y0:y1, x0:x1]))
        return Crop(
            crop_for_verifier(frame, extent.translate(-x0, -y0), self._side), labels, corners
        )

    def _sample_background_scene(self, side: int, rng: Generator) -> _Scene:
        photo = self._sampler.sample_background()
        extent = np.array(photo.image.shape[1::-1])
        span = np.exp(rng.uniform(np.log(min(0.6 * side, extent.min() - 1)), np.log(extent.min())))
        linear = np.diag([rng.choice([-1, 1]), 1]) / span
        shift = 0.5 - linear @ rng.uniform(span / 2, extent - span / 2)
        corners = boxes.transform_boxes(photo.boxes, linear, shift)
        objects = [
            (object_class, Box(*box))
            for object_class, box in zip(photo.object_classes, corners, strict=True)
        ]
        image = self._sampler.warp_photo(photo, linear * side, shift * side, (side, side))
        edges = list(_UNIT)
        # otherwise padding would predict an object
        for edge in np.flatnonzero(rng.random(4) < 0.13):
            edges[edge] += rng.uniform(0, 0.35) * (1 if edge < 2 else -1)
        bounds = Box(*edges)
        objects = [
            (object_class, box) for object_class, box in objects if box.intersection_area(bounds)
        ]
        return _Scene(image, objects, photo.complete, bounds)

    def _sample_cutout_scene(self, cutout: CutOut, side: int, rng: Generator) -> _Scene:
        scene = self._sample_background_scene(side, rng)
        image = scene.image
        if rng.random() < 0.65:
            image, cutout = simulate_infrared(image, cutout, rng)
        framing = _sample_jittered_box(rng)
        box = cutout.get_box_at(framing.centre, framing.longer_side)
        shadow = rng.normal(0, [1.0, 0.3]) if rng.random() < 0.2 else None
        cutout.draw(image, box.scale(side), shadow)
        # What lies behind it may be hidden.
        behind = [
            (IGNORE if other_box.fraction_inside(box) > 0.3 else k, other_box)
            for k, other_box in scene.objects
        ]
        box = box if scene.bounds == _UNIT else box.clip(scene.bounds)
        return _Scene(image, [*behind, (cutout.object_class, box)], scene.complete, scene.bounds)

    def _sample_photo_scene(self, object_class: int, side: int, rng: Generator) -> _Scene:
        photo, sample_subject = self._sampler.sample_subject(object_class)
        angle = rng.normal(0, 0.25 if rng.random() < 0.3 else 0.04)  # wide lenses tilt
        if object_class == VEHICLE and (photo.is_crop or photo.is_grey):  # from straight above
            angle += rng.choice([0, 0, 1, 2, 3]) * np.pi / 2
        shape = [rng.choice([-1, 1]), np.exp(rng.normal(-0.05, 0.14))]
        linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * shape
        extent = np.array([0, 0, *photo.image.shape[1::-1]])
        bounds, box = (
            Box(*b) for b in boxes.transform_boxes(np.array([extent, sample_subject]), linear, 0)
        )
        if photo.is_crop:
            bounds = bounds.expand(bounds.longer_side, bounds.longer_side)
        if rng.random() < 0.22:  # it is close to the camera, or just coming in
            edge, edges = rng.integers(4), list(bounds)
            edges[edge] = box[edge] + rng.uniform(0, 0.6) * (box[(edge + 2) % 4] - box[edge])
            bounds = Box(*edges)
        box, framing = box.clip(bounds), _sample_jittered_box(rng)
        zoom = framing.longer_side / box.longer_side
        shift = np.array(framing.centre) - zoom * np.array(box.centre)
        bounds = bounds.scale(zoom).translate(*shift).union(_MIDDLE)
        corners = boxes.transform_boxes(photo.boxes, linear * zoom, shift)
        objects = [
            (k, Box(*b).clip(bounds)) for k, b in zip(photo.object_classes, corners, strict=True)
        ]
        image = self._sampler.warp_photo(photo, linear * zoom * side, shift * side, (side, side))
        if rng.random() < 0.1:
            image = apply_infrared_lighting(
                image, np.array([box.scale(zoom).translate(*shift).scale(side)]), rng
            )
        elif photo.is_grey and rng.random() < 0.4:
            image = apply_false_colour(image, rng)
        return _Scene(image, objects, photo.complete, bounds)


def _sample_jittered_box(rng: Generator) -> Box:
    """Return an object's square in a crop, with the framing error of a detection or blob."""
    growth, offset = (0.1, 0.04) if rng.random() < 0.55 else (0.33, 0.14)
    side = np.exp(rng.normal(0, growth)) / MARGIN
    x, y = rng.normal(0.5, offset, 2).clip(0.2, 0.8)
    return Box.from_centre(x, y, side, side)


def _compute_labels(scene: _Scene) -> tuple[Array, Array]:
    """Return labels and boxes. A class is positive if a large, mostly visible object is central."""
    labels, corners = np.where(scene.complete, 0, UNKNOWN), np.zeros((OTHER, 4), np.float32)
    for object_class, box in sorted(scene.objects, key=lambda item: item[1].iou(_UNIT)):
        visible, visible_fraction = box.clip(_UNIT), box.fraction_inside(_UNIT)
        if (
            object_class == OTHER
            or visible.longer_side < 0.2
            or not visible.intersection_area(_INNER)
        ):
            continue
        if object_class == IGNORE:
            labels[labels == 0] = UNKNOWN
        elif (
            visible.longer_side > 0.33
            and visible_fraction > 0.35
            and visible.intersection_area(_MIDDLE)
        ):
            labels[object_class], corners[object_class] = 1, box.clip(_UNIT.expand(0.3, 0.3))
        elif labels[object_class] == 0 and (visible_fraction > 0.12 or object_class != VEHICLE):
            labels[object_class] = UNKNOWN
    return labels, corners
