"""Synthetic clips: an object crosses a background with wind, shake and lighting changes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.core.frame import Array, Frame
from scenewise.core.object_classes import ANIMAL, IGNORE, OTHER, PERSON, VEHICLE
from scenewise_trainer.datasets.videos import GroundTruth, GroundTruthObject
from scenewise_trainer.detector.windows import Sampler
from scenewise_trainer.synthesis import nuisances
from scenewise_trainer.synthesis.cutouts import CutOut, simulate_infrared
from scenewise_trainer.synthesis.degrade import degrade_image

WIDTH, HEIGHT = 320, 240
FRAMES, EMPTY_FRAMES, PERIOD = 26, 9, 0.2
NUISANCE = -1
CLASS_PROBABILITIES = {PERSON: 0.3, VEHICLE: 0.2, ANIMAL: 0.18, OTHER: 0.03, NUISANCE: 0.29}
MOVING_ID, STATIC_ID = "mover", ""  # identities in the truth
BOUNDS = Box(0, 0, WIDTH, HEIGHT)

_GRID = np.indices((HEIGHT, WIDTH), np.float32)[::-1].transpose(1, 2, 0)


class Clip(NamedTuple):
    frames: list[Frame]
    truth: GroundTruth


@dataclass
class _Trajectory:
    """Passes `position` at time 0. Before `start` it is static, or absent if `appears`."""

    position: Array
    velocity: Array
    side: float
    growth: float  # log size ratio per second
    oscillation: Array  # pixels, and radians a second
    start: float
    appears: bool

    @classmethod
    def sample(cls, object_class: int, rng: Generator) -> "_Trajectory":
        side = math.exp(rng.uniform(math.log(7 if object_class == NUISANCE else 20), math.log(170)))
        speed = (
            math.exp(rng.uniform(-2, 1.2 if object_class in (VEHICLE, NUISANCE) else 0.5)) * side
        )
        heading = rng.normal(0, [1, 0.5])
        velocity = min(speed, 150) * heading / np.linalg.norm(heading)
        position, oscillation = rng.uniform(30, [WIDTH - 30, HEIGHT - 30]), np.zeros(2)
        # close to the camera, truncated by the frame
        if object_class == PERSON and rng.random() < 0.15:
            side, velocity = rng.uniform(220, 480), rng.normal(0, [12, 3])
            position[1], oscillation = side / 2 + rng.uniform(-30, 60), rng.uniform([6, 1], [30, 3])
        elif object_class == NUISANCE and rng.random() < 0.35:
            velocity, oscillation = 0 * velocity, rng.uniform([0.1 * side, 2], [0.6 * side, 7])
        elif rng.random() < 0.5:  # enters at a frame edge
            axis = int(abs(velocity[1]) > abs(velocity[0]))
            position[axis] = -0.3 * side if velocity[axis] > 0 else BOUNDS[2 + axis] + 0.3 * side
        start = -math.inf if rng.random() < 0.1 else 0.0
        growth = rng.normal(0, 0.1)
        return cls(position, velocity, side, growth, oscillation, start, rng.random() < 0.75)

    def get_pose(self, time: float) -> tuple[tuple[float, float], float] | None:
        if time < self.start and self.appears:
            return None
        time = max(time, self.start)
        amplitude, frequency = self.oscillation
        x, y = (
            self.position
            + self.velocity * time
            + amplitude * np.sin([frequency * time, frequency * time / 2]) * [1, 0.3]
        )
        return (x, y), self.side * math.exp(self.growth * time)


def generate_clips(sampler: Sampler, count: int, rng: Generator) -> Iterator[Clip]:
    """Return `count` random clips made from the cutouts and backgrounds of `sampler`."""
    sampler.rng = rng
    if not (sampler.sample_cutout(PERSON) and sampler.sample_cutout(VEHICLE)):
        raise InputError("too few images with a complete, unoccluded person or vehicle; add more")
    return (_ClipRenderer(sampler, rng).render_clip() for _ in range(count))


class _ClipRenderer:
    def __init__(self, sampler: Sampler, rng: Generator) -> None:
        self._rng, self._seed = rng, int(rng.integers(2**32))
        object_class = int(
            rng.choice(list(CLASS_PROBABILITIES), p=list(CLASS_PROBABILITIES.values()))
        )
        self._cutout = sampler.sample_cutout(object_class) if object_class != NUISANCE else None
        self._trajectory, self._nuisance = (
            _Trajectory.sample(object_class, rng),
            nuisances.choose_nuisance(rng),
        )
        self._pet = (
            sampler.sample_cutout(ANIMAL)
            if self._trajectory.side > 200 and rng.random() < 0.4
            else None
        )
        self._background, self._static_objects = _sample_background_view(sampler, rng)
        for _ in range(rng.choice([0, 0, 1, 1, 2])):  # static objects, often on the trajectory
            cutout = sampler.sample_cutout(int(rng.choice([PERSON, VEHICLE, VEHICLE])))
            assert cutout
            near = self._trajectory.position + self._trajectory.velocity * rng.uniform(0.5, 3)
            x, y = rng.normal(near, 45).clip(10, [WIDTH - 10, HEIGHT - 10])
            cutout.draw(self._background, box := cutout.get_box_at((x, y), rng.uniform(35, 150)))
            self._static_objects.append(
                GroundTruthObject(STATIC_ID, cutout.object_class, box.clip(BOUNDS))
            )
        if rng.random() < 0.35 and (cutout := self._cutout or sampler.sample_cutout(PERSON)):
            self._background, lit = simulate_infrared(self._background, cutout, rng)
            self._cutout = self._cutout and lit
        self._shadow = rng.normal(0, [1.0, 0.3]) if rng.random() < 0.3 else None
        self._wind = rng.uniform(1, 7) if rng.random() < 0.4 else 0.0
        self._shake = rng.uniform(0.5, 2) if rng.random() < 0.1 else 0.0
        self._lamp_on_time = rng.uniform(0, 2) if rng.random() < 0.1 else -math.inf

    def render_clip(self) -> Clip:
        rng, frames, truth = self._rng, [], {}
        swaying = cv2.resize((rng.random((3, 4)) < 0.35).astype(np.float32), (WIDTH, HEIGHT))
        wind_fields = [
            cv2.resize(rng.standard_normal((9, 12, 2), np.float32), (WIDTH, HEIGHT))
            * swaying[..., None] * np.float32(self._wind)
            for _ in range(3 if self._wind or self._shake else 0)
        ]  # fmt: skip
        frequencies, phases = rng.uniform([[1], [0]], [[9], [6]], (2, 3))
        noise = rng.normal(0, rng.uniform(0.5, 3), (HEIGHT + 9, WIDTH + 9, 1)).astype(np.int16)
        noise = noise.repeat(3, 2)
        for number in range(FRAMES):
            time, image = (number - EMPTY_FRAMES) * PERIOD, self._background.copy()
            if wind_fields:
                sources: Array = _GRID + rng.normal(0, self._shake, 2).astype(np.float32)
                for wind_field, weight in zip(
                    wind_fields, np.sin(frequencies * time + phases).tolist(), strict=True
                ):
                    sources = cv2.scaleAdd(wind_field, weight, sources)
                image = cv2.remap(image, sources, None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
            truth[number] = [*self._static_objects, *self._draw_moving_objects(image, time)]
            if time < self._lamp_on_time:  # until the lamp turns on, a static object is in shadow
                position = self._static_objects[-1].box if self._static_objects else BOUNDS
                for _ in range(2):
                    nuisances.draw_shadow(
                        image, position.expand(40, 40), np.random.default_rng(self._seed)
                    )
            x, y = rng.integers(9, size=2)
            image = cv2.add(image, noise[y : y + HEIGHT, x : x + WIDTH], dtype=cv2.CV_8U)
            if self._seed % 2:
                # same degradation in every frame
                image = degrade_image(image, np.random.default_rng(self._seed))
            frames.append(Frame.from_rgb(number, number * PERIOD, image))
        return Clip(frames, truth)

    def _draw_moving_objects(self, image: Array, time: float) -> list[GroundTruthObject]:
        if not (pose := self._trajectory.get_pose(time)):
            return []
        if not (cutout := self._cutout):
            box = Box.from_centre(*pose[0], pose[1], pose[1])
            self._nuisance(image, box, np.random.default_rng(self._seed))
            return [GroundTruthObject(MOVING_ID, OTHER, box.clip(BOUNDS))]
        box = cutout.get_box_at(*pose)
        if cutout.object_class in (PERSON, ANIMAL) and time > self._trajectory.start:
            cutout = _shear_legs(cutout, math.sin(6 * time))
        cutout.draw(image, box, self._shadow)
        objects = [GroundTruthObject(MOVING_ID, cutout.object_class, box.clip(BOUNDS))]
        if self._pet:
            pet_box = self._pet.get_box_at(
                (box.centre[0], box.y0 + 0.45 * box.height), 0.35 * box.longer_side
            )
            self._pet.draw(image, pet_box)
            objects.append(GroundTruthObject(MOVING_ID, ANIMAL, pet_box.clip(BOUNDS)))
        return objects


def _shear_legs(cutout: CutOut, phase: float) -> CutOut:
    """Shear the lower half of `cutout` by `phase`, so that its optical flow is not uniform."""
    image, half = cutout.image.copy(), len(cutout.image) // 2
    legs, shear = image[half:], np.array([[1, 0.25 * phase, 0], [0, 1, 0]])
    legs[:] = cv2.warpAffine(legs, shear, legs.shape[1::-1])
    return cutout._replace(image=image)


def _sample_background_view(
    sampler: Sampler, rng: Generator
) -> tuple[Array, list[GroundTruthObject]]:
    """Return the least occupied of three random views, and the objects in it."""
    views = []
    for _ in range(3):
        photo = sampler.sample_background()
        image_size = np.array(photo.image.shape[1::-1])
        zoom = (BOUNDS[2:] / image_size).max() * rng.uniform(1, 1.6)
        shift = -rng.uniform(0, image_size * zoom - BOUNDS[2:] + 1e-6)
        boxes = [Box(*box * zoom).translate(*shift).clip(BOUNDS) for box in photo.boxes]
        objects = [
            GroundTruthObject(STATIC_ID, object_class if box.longer_side > 16 else IGNORE, box)
            for object_class, box in zip(photo.object_classes.tolist(), boxes, strict=True)
            if box.area
        ]
        views.append((photo, zoom, shift, objects))
    photo, zoom, shift, objects = min(
        views, key=lambda view: sum(target.box.area for target in view[3])
    )
    return sampler.warp_photo(photo, zoom * np.eye(2), shift, (WIDTH, HEIGHT)), objects
