"""Composite objects from one video onto another, so that every scene has both classes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame, Planes
from scenewise.core.object_classes import ANIMAL, IGNORE, PERSON, VEHICLE
from scenewise_trainer.datasets.videos import GroundTruth, GroundTruthObject
from scenewise_trainer.experiment.scenes import Scene

POSES = 8
MIN_SIDE = 45  # pixels
INTERVAL_SECONDS = 4.0
CROSSING_SECONDS: dict[int, float] = {PERSON: 5.0, VEHICLE: 3.5}
MIN_VISIBLE_FRACTION = 0.8  # for a sprite to be scored
CANDIDATE_COUNT = 30  # random crossings, of which the least overlapping is used


class Sprite(NamedTuple):
    object_class: int
    poses: list[Array]  # Y, U, V and opacity


def _stack_yuv(frame: Frame) -> Array:
    luma, *chroma = frame.planes
    return np.dstack([luma, *(cv2.resize(plane, luma.shape[::-1]) for plane in chroma)])


def extract_sprites(scene: Scene) -> list[Sprite]:
    """Segment each object of `scene` where it is largest, untruncated and unoccluded."""
    if not scene.object_classes:
        return []
    step = max(1, len(scene.labelled_range) // 25)
    median_frame = np.median(
        [_stack_yuv(f) for f in scene.read_frames(scene.labelled_range[::step])], axis=0
    ).astype(np.uint8)
    poses = defaultdict(list)
    for frame in scene.read_frames(scene.labelled_range[:: max(1, round(scene.rate / 5))]):
        objects = scene.truth.get(frame.number, [])
        for target in objects:
            is_alone = not any(
                target.box.intersection_area(other.box) for other in objects if other is not target
            )
            is_whole = not any(target.box.find_touched_edges(frame.bounds))
            if (
                target.object_class < ANIMAL
                and is_alone
                and is_whole
                and target.box.longer_side >= MIN_SIDE
            ):
                x, y, w, h = target.box.to_xywh()
                image, background = (
                    part[y : y + h, x : x + w] for part in (_stack_yuv(frame), median_frame)
                )
                differs = (cv2.absdiff(image, background).sum(axis=2) > 20).astype(np.uint8) * 255
                opacity = cv2.morphologyEx(differs, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
                contours, _ = cv2.findContours(opacity, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
                cv2.fillPoly(opacity, contours, (255,))
                if opacity.mean() > 0.35 * 255:
                    poses[target.object_id, target.object_class].append(
                        np.dstack([image, cv2.blur(opacity, (2, 2))])
                    )
    sprites = []
    for (_, object_class), object_poses in poses.items():
        largest = int(np.argmax([pose.size for pose in object_poses]))
        sprites.append(
            Sprite(object_class, object_poses[max(0, largest + 1 - POSES) : largest + 1])
        )
    return sprites


@dataclass
class _Crossing:
    sprite: Sprite
    span: range
    side: float
    start: Array
    end: Array

    def get_pose(self, number: int) -> tuple[Array, Box]:
        poses = self.sprite.poses + self.sprite.poses[-2:0:-1]
        pose = poses[number // 2 % len(poses)]
        zoom = self.side / max(pose.shape[:2])
        x, y = self.start + (self.end - self.start) * (number - self.span.start) / len(self.span)
        return pose, Box.from_centre(x, y, pose.shape[1] * zoom, pose.shape[0] * zoom)


class SplicedVideo:
    """A span of a scene, crossed by sprites of the classes that the scene lacks."""

    def __init__(self, scene: Scene, span: range, sprites: list[Sprite], rng: Generator) -> None:
        self._scene, self._span = scene, span
        self._bounds = scene.bounds
        self.truth: GroundTruth = {number: [*scene.truth.get(number, [])] for number in span}
        self._crossings: list[_Crossing] = []
        candidates = [
            sprite for sprite in sprites if sprite.object_class not in scene.object_classes
        ]
        lead, step = round(3 * scene.rate), round(INTERVAL_SECONDS * scene.rate)
        for first in range(span.start + lead, span.stop - step, step) if candidates else ():
            sprite = candidates[rng.integers(len(candidates))]
            crossings = [self._sample_crossing(sprite, first, rng) for _ in range(CANDIDATE_COUNT)]
            self._crossings.append(crossing := min(crossings, key=self._measure_overlap))
            for number in crossing.span:
                box = crossing.get_pose(number)[1]
                if visible_fraction := box.fraction_inside(self._bounds):
                    object_class = (
                        sprite.object_class if visible_fraction > MIN_VISIBLE_FRACTION else IGNORE
                    )
                    spliced_object = GroundTruthObject(
                        f"spliced {first}", object_class, box.clip(self._bounds)
                    )
                    self.truth[number].append(spliced_object)

    def _sample_crossing(self, sprite: Sprite, first: int, rng: Generator) -> _Crossing:
        width, height = self._bounds[2:]
        real = [
            target.box
            for row in self._scene.truth.values()
            for target in row
            if target.object_class < ANIMAL
        ]
        default_box = Box.from_centre(width / 2, height * rng.uniform(0.4, 0.75), 1, height / 4)
        reference_box = real[rng.integers(len(real))] if real else default_box
        side = reference_box.longer_side * (1.4 if sprite.object_class == VEHICLE else 1.1)
        side = min(max(side, height / 6), height / 2.5)
        y = min(max(reference_box.centre[1], side / 2), height - side / 2)
        rise = rng.uniform(-0.1, 0.1) * height
        ends = np.array([[-side / 2, y - rise], [width + side / 2, y + rise]])
        last = min(
            first + round(CROSSING_SECONDS[sprite.object_class] * self._scene.rate), self._span.stop
        )
        return _Crossing(sprite, range(first, last), side, *rng.permutation(ends))

    def _measure_overlap(self, crossing: _Crossing) -> float:
        boxes = [(number, crossing.get_pose(number)[1]) for number in crossing.span[::3]]
        return sum(
            box.intersection_over_smaller(target.box)
            for number, box in boxes
            for target in self.truth[number]
        )

    def __iter__(self) -> Iterator[Frame]:
        for frame in self._scene.read_frames(self._span):
            drawn = [c.get_pose(frame.number) for c in self._crossings if frame.number in c.span]
            if drawn:
                frame.load_planes = lambda load=frame.load_planes, drawn=drawn: _composite_poses(
                    load(), drawn
                )  # type: ignore[misc]
            yield frame


def _composite_poses(planes: Planes, poses: list[tuple[Array, Box]]) -> Planes:
    y, u, v = (plane.copy() for plane in planes)
    is_grey = max(u.std(), v.std()) < 2
    for pose, box in poses:
        for channel, plane in enumerate([y] if is_grey else [y, u, v]):
            left, top, width, height = Box(*(c / (2 if channel else 1) for c in box)).to_xywh()
            visible = Box(left, top, left + width, top + height).clip(Box(0, 0, *plane.shape[::-1]))
            if visible.area:
                x0, y0, x1, y1 = map(int, visible)
                resized = cv2.resize(pose, (width, height), interpolation=cv2.INTER_AREA)
                resized = resized[y0 - top : y1 - top, x0 - left : x1 - left].astype(np.float32)
                background = plane[y0:y1, x0:x1]
                background[:] = background + resized[..., 3] / 255 * (
                    resized[..., channel] - background
                )
    return y, u, v
