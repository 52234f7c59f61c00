"""Objects segmented from labelled photos, for compositing onto other backgrounds."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from scenewise.analysis.detection.network_detector import NetworkDetector
from scenewise.core.box import Box
from scenewise.core.frame import PADDING_COLOUR, Array
from scenewise.core.object_classes import OTHER, PERSON
from scenewise_trainer.datasets.pictures import LabelledImage
from scenewise_trainer.synthesis.nuisances import blend

SIDE, MIN_SIDE = 104, 44  # pixels
MIN_DETECTOR_SCORE = 0.35
MIN_CUTOUT_COUNT = 20  # with fewer recognisable cutouts, all are used


class CutOut(NamedTuple):
    object_class: int
    image: Array  # RGBA

    def get_box_at(self, centre: tuple[float, float], side: float) -> Box:
        """Return the cutout's box at `centre`, with a longer side of `side` pixels."""
        height, width = self.image.shape[:2]
        zoom = side / max(height, width)
        return Box.from_centre(*centre, width * zoom, height * zoom)

    def apply_infrared_lighting(self, level: float, contrast: float) -> "CutOut":
        """Return a grey copy with mean `level` (0 to 255) and its contrast scaled by `contrast`."""
        grey, alpha = cv2.cvtColor(self.image, cv2.COLOR_RGBA2GRAY), self.image[..., 3]
        offset = level - contrast * cv2.mean(grey, alpha)[0]
        grey = cv2.addWeighted(grey, contrast, grey, 0, offset)
        return CutOut(self.object_class, np.dstack([grey, grey, grey, alpha]))

    def draw(self, image: Array, box: Box, shadow: Array | None = None) -> None:
        """Draw into `box` of `image`. `shadow` is the shear and length of a ground shadow."""
        size, extent = (max(2, round(box.width)), max(2, round(box.height))), image.shape[1::-1]
        method = cv2.INTER_AREA if size[1] < len(self.image) else cv2.INTER_LINEAR
        resized = cv2.resize(self.image, size, interpolation=method)
        if shadow is not None:
            shear, length = shadow
            warp = [[1, -shear, box.x0 + shear * size[1]], [0, length, box.y1 - length * size[1]]]
            shade = cv2.warpAffine(resized[..., 3], np.array(warp), extent)
            blend(image, image // 2, shade / np.float32(255))
        drawn = cv2.warpAffine(resized, np.array([[1, 0, box.x0], [0, 1, box.y0]]), extent)
        blend(image, cv2.cvtColor(drawn, cv2.COLOR_RGBA2RGB), drawn[..., 3] / np.float32(255))


def simulate_infrared(scene: Array, cutout: CutOut, rng: Generator) -> tuple[Array, CutOut]:
    """Return `scene` in dim grey, and `cutout` at a random brightness relative to it."""
    grey = cv2.cvtColor(cv2.cvtColor(scene, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    scene = cv2.convertScaleAbs(grey, alpha=rng.uniform(0.25, 0.9))
    level = float(scene.mean() + rng.choice([-45, -25, 25, 50, 100, 160]))
    return scene, cutout.apply_infrared_lighting(max(level, 5), rng.uniform(0.15, 0.8))


def extract_cutouts(
    photos: list[LabelledImage], detector: NetworkDetector, max_count: int, rng: Generator
) -> list[list[CutOut]]:
    """Return up to `max_count` cutouts per class from `photos`, filtered by `detector`."""
    candidates: list[list[CutOut]] = [[] for _ in range(OTHER + 1)]
    for index in rng.permutation(len(photos)):
        photo = photos[index]
        objects = [*zip(photo.boxes.tolist(), photo.object_classes.tolist(), strict=True)]
        for corners, object_class in objects + [(box, OTHER) for box in photo.others[:1].tolist()]:
            box = Box(*corners)
            # Subsample seated and half-length people, since cameras mostly see people walking.
            is_eligible = (
                object_class != PERSON or box.height > 1.5 * box.width or rng.random() < 0.3
            )
            is_eligible = (
                is_eligible and object_class <= OTHER and len(candidates[object_class]) < max_count
            )
            if is_eligible and (cutout := _segment_object(photo, box, object_class)):
                candidates[object_class].append(cutout)
    recognisable = [
        [cutout for cutout in cutouts if _is_recognisable(cutout, detector)]
        for cutouts in candidates
    ]
    return [
        preferred if len(preferred) >= MIN_CUTOUT_COUNT else fallback
        for preferred, fallback in zip(recognisable, candidates, strict=True)
    ]


def _segment_object(photo: LabelledImage, box: Box, object_class: int) -> CutOut | None:
    """Separate an object from its surroundings with GrabCut, if that gives a plausible shape."""
    extent = Box(0, 0, *photo.image.shape[1::-1])
    if box.longer_side < MIN_SIDE or box.expand(2, 2).fraction_inside(extent) < 1:
        return None
    if (
        sum(box.intersection_area(Box(*other)) for other in photo.boxes)
        > (0.3 + (object_class < OTHER)) * box.area
    ):
        return None
    x0, y0, x1, y1 = map(int, box.expand(box.longer_side / 8, box.longer_side / 8).clip(extent))
    zoom = min(1.0, SIDE / box.longer_side)
    image = cv2.resize(photo.image[y0:y1, x0:x1], None, None, zoom, zoom, cv2.INTER_AREA)
    left, top, right, bottom = (int(c * zoom) for c in box.translate(-x0, -y0))
    if min(right - left, bottom - top) < 8:
        return None
    regions = np.zeros(image.shape[:2], np.uint8)
    regions[top:bottom, left:right] = cv2.GC_PR_FGD
    core = ((right - left) // 6, (bottom - top) // (3 if object_class == PERSON else 5))
    cv2.ellipse(
        regions, ((left + right) // 2, (top + bottom) // 2), core, 0, 0, 360, (cv2.GC_FGD,), -1
    )
    if regions.all():
        return None
    cv2.setRNGSeed(0)
    models = np.zeros((2, 1, 65))
    cv2.grabCut(image, regions, (0, 0, 0, 0), models[0], models[1], 2, cv2.GC_INIT_WITH_MASK)
    alpha = (regions[top:bottom, left:right] % 2 * 255).astype(np.uint8)
    _, _, width, height = cv2.boundingRect(alpha)
    if width * height < 0.8 * alpha.size or alpha.mean() < 0.3 * 255:
        return None
    return CutOut(object_class, np.dstack([image[top:bottom, left:right], cv2.blur(alpha, (2, 2))]))


def _is_recognisable(cutout: CutOut, detector: NetworkDetector) -> bool:
    """Return whether `detector` finds `cutout`. GrabCut often removes a head or wheels."""
    if cutout.object_class == OTHER:
        return True
    image = np.full((96, 96, 3), PADDING_COLOUR[0], np.uint8)
    cutout.draw(image, box := cutout.get_box_at((48, 48), 72))
    return any(
        detection.scores[cutout.object_class] > MIN_DETECTOR_SCORE and detection.box.iou(box) > 0.6
        for detection in detector.detect_objects(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA))
    )
