"""Labelled images, loaded for training."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from scenewise.cli.teach import SUFFIXES
from scenewise.core.errors import InputError
from scenewise.core.frame import Array
from scenewise.core.object_classes import ANIMAL, OTHER, get_object_class
from scenewise_trainer.datasets import boxes
from scenewise_trainer.datasets.formats import Annotation, read_annotations

log = logging.getLogger(__name__)

MAX_IMAGE_SIDE = 640  # pixels; limits memory, and the network needs no more
CROP_SIDE = 160  # pixels; a smaller image is a single-object crop, without exhaustive labels

LabelledBoxes = list[tuple[int, list[float]]]


@dataclass
class LabelledImage:
    name: str
    image: Array  # RGB
    boxes: Array
    object_classes: Array
    others: Array  # boxes of class OTHER
    complete: Array  # per class: whether every instance has a box
    is_wildlife: bool = False

    @property
    def is_grey(self) -> bool:
        sample = self.image[::32, ::32]
        return bool((sample[..., 0] == sample[..., 2]).all())

    @property
    def is_crop(self) -> bool:
        return bool(max(self.image.shape) <= CROP_SIDE)


def make_labelled_image(
    name: str, image: Array, objects: LabelledBoxes, is_normalised: bool = False
) -> LabelledImage:
    """Return `image`, downscaled, with `objects` (in fractions if `is_normalised`, else pixels)."""
    corners = np.array([box for _, box in objects], float).reshape(-1, 4)
    if not is_normalised:
        corners /= np.tile(image.shape[1::-1], 2)
    if (scale := MAX_IMAGE_SIDE / max(image.shape)) < 1:
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    corners = corners.clip(0, 1) * np.tile(image.shape[1::-1], 2)
    object_classes = np.array([object_class for object_class, _ in objects], int)
    is_valid = boxes.get_areas(corners) > 0
    is_target, others = is_valid & (object_classes != OTHER), is_valid & (object_classes == OTHER)
    return LabelledImage(
        name,
        image,
        corners[is_target],
        object_classes[is_target],
        corners[others],
        np.ones(OTHER, bool),
    )


def _load_image(annotation: Annotation) -> LabelledImage:
    content = np.fromfile(annotation.path, np.uint8)
    image = cv2.imdecode(content, cv2.IMREAD_COLOR_RGB) if content.size else None
    if image is None:
        raise InputError(f"{annotation.path} cannot be decoded as an image")
    objects = [(get_object_class(name), box) for name, box in annotation.objects]
    return make_labelled_image(str(annotation.path), image, objects, annotation.is_normalised)


def read_images(source: Path) -> list[LabelledImage]:
    """Load the data set `source`. A class with no box in a directory is unlabelled there."""
    if not (annotations := read_annotations(source)):
        raise InputError(f"{source} holds no labelled images")
    names = {name for annotation in annotations for name, _ in annotation.objects}
    if others := sorted(name for name in names if get_object_class(name) == OTHER):
        log.warning("%s: labels that are not a person, vehicle or animal: %s", source, others)
    photos = [_load_image(annotation) for annotation in annotations]
    classes_by_directory: dict[Path, set[int]] = defaultdict(set)
    for photo in photos:
        classes_by_directory[Path(photo.name).parent].update(photo.object_classes.tolist())
    for photo in photos:
        object_classes = classes_by_directory[Path(photo.name).parent]
        if photo.is_crop:
            photo.complete[:] = False
        elif object_classes:  # a directory without any boxes is a set of negatives
            photo.complete = np.isin(np.arange(OTHER), list(object_classes))
    return photos


def read_wildlife(directory: Path) -> list[LabelledImage]:
    """Load photos from `directory` that have no person or vehicle, and unlabelled animals."""
    paths = sorted(path for path in directory.iterdir() if path.suffix.lower() in SUFFIXES)
    complete = np.arange(OTHER) != ANIMAL
    return [
        replace(_load_image(Annotation(path, [])), complete=complete, is_wildlife=True)
        for path in paths
    ]


def split_dataset(
    photos: list[LabelledImage], holdout_fraction: float
) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Split off the last `holdout_fraction` of `photos` in each directory.

    The split is by name, because consecutive files may be frames of one video.
    """
    directories = defaultdict(list)
    for photo in sorted(photos, key=lambda photo: photo.name):
        directories[Path(photo.name).parent].append(photo)
    training, holdout = [], []
    for members in directories.values():
        split_index = len(members) - round(holdout_fraction * len(members))
        training += members[:split_index]
        holdout += members[split_index:]
    return training, holdout
