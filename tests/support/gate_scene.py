"""A gate on a photographed background, through days of changing light, weather and passers-by.

A simulated day is compressed to DAY_SECONDS, so its light changes faster than a real day's.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from scenewise.analysis.regions.monitor import RegionMonitor
from scenewise.config.areas import Area
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from support import synthetic_video

WIDTH, HEIGHT = 160, 120
GATE = Area(name="gate", points=((0.3, 0.35), (0.7, 0.35), (0.7, 0.75), (0.3, 0.75)))
DAY_SECONDS, STEP_SECONDS, SWING_SECONDS = 4 * 3600, 2, 8
SETTLING_SECONDS = 20  # after the gate starts to move; not scored


def draw_gate(image, openness):
    """Draw a barred gate in GATE, folded to its left post by `openness` from 0 to 1."""
    height, width = image.shape[:2]
    left, top, bottom = round(0.32 * width), round(0.38 * height), round(0.72 * height)
    right, thickness = left + round(0.36 * width * (1 - 0.9 * openness)), max(2, width // 80)
    cv2.rectangle(image, (left, top), (right, bottom), (60,) * 3, thickness)
    for x in np.linspace(left, right, 6).astype(int).tolist():
        cv2.line(image, (x, top), (x, bottom), (60,) * 3, thickness)


def draw_plain_door(image, openness):
    """Draw a featureless door beyond GATE, raised from a dark garage by `openness` from 0 to 1."""
    height, width = image.shape[:2]
    doorway = image[round(0.3 * height) : round(0.8 * height), width // 4 : 3 * width // 4]
    doorway[:] = 35
    doorway[: round(len(doorway) * (1 - openness))] = 170


class GateScene:
    def __init__(self, seed=0, draw=draw_gate):
        self._draw = draw
        self._random = np.random.default_rng(seed)
        size, background = (WIDTH, HEIGHT), synthetic_video.make_background()
        background = background[:, :: -1 if seed % 2 else 1]
        small = cv2.resize(background, size, interpolation=cv2.INTER_AREA).astype(np.float32)
        self._daylight = small @ np.float32([0.3, 0.6, 0.1])
        self._infrared = (small @ np.float32([-0.6, 1.9, -0.4]) + 10).clip(5, 255)  # bright grass
        self._y, self._x = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
        self._spotlight = 0.2 + 0.7 * np.exp(-((self._x - 80) ** 2 + (self._y - 90) ** 2) / 4000)
        self._noise = self._random.normal(0, 1, (2 * HEIGHT, 2 * WIDTH)).astype(np.float32)
        self._chroma = np.full((HEIGHT // 2, WIDTH // 2), 128, np.uint8)

    def render(self, time, openness, person_x=None, gain=1.0):
        """Return the frame at `time` in seconds from noon."""
        random, sun = self._random, math.cos(2 * math.pi * time / DAY_SECONDS) + 0.2
        is_night = sun < 0
        image = (self._infrared if is_night else self._daylight).copy()
        self._draw(image, openness)
        for index in range(12):  # leaves in the wind, over a corner of the region
            x = 100 + index * 7 % 22 + 4 * math.sin(1.3 * time) + random.normal(0, 1.5)
            cv2.circle(image, (round(x), 36 + index * 5 % 16), 2, 45 + 6 * index, -1)
        if person_x is not None:
            cv2.ellipse(image, (round(person_x), 68), (9, 30), 0, 0, 360, 35, -1)
        if is_night:
            image *= self._spotlight
        else:
            image *= 0.2 + 0.8 * min(1, 2 * sun)
            if math.sin(time / 170) > -0.3:  # sunshine: a hard shadow that moves with the sun
                edge = 80 + 70 * math.sin(2 * math.pi * time / DAY_SECONDS)
                image *= 1 - 0.45 * ((self._x + 0.5 * self._y - 30 - edge) / 2).clip(0, 1)
        if math.sin(time / 900) > 0.8:  # rain: haze and streaks
            image = 0.85 * image + 0.15 * image.mean()
            for x, y in random.integers(0, (WIDTH, HEIGHT), (15, 2)).tolist():
                cv2.line(image, (x, y), (x + 1, y + 7), float(image[y, x]) + 25)
        x, y = random.integers(0, (WIDTH, HEIGHT))
        noise = self._noise[y : y + HEIGHT, x : x + WIDTH] * (4 if sun < 0.1 else 2)
        luma = (16 + 0.86 * gain * image + noise).clip(0, 255).astype(np.uint8)
        return Frame(0, time, WIDTH, HEIGHT, lambda: (luma, self._chroma, self._chroma))


class SimulationResult(NamedTuple):
    correct: float  # fractions of the scored time
    unknown: float
    wrong: float
    false_change_count: int
    change_count: int  # of the real state


def simulate_days(days, seed, mean_change_seconds=900, draw=draw_gate):
    """Score a monitor for `days`, after two taps a state at noon. Passers-by are not tracked."""
    scene, monitor = GateScene(seed, draw), RegionMonitor(GATE)
    random = np.random.default_rng(seed)
    for time, state in enumerate(("open", "open", "closed", "closed"), -4):
        monitor.set_state(state, scene.render(time, state == "open"))
    is_open, changed_at, visit_at, reported = False, -math.inf, 100, "closed"
    outcomes, false_change_count, change_count = [], 0, 0
    for time in range(0, round(days * DAY_SECONDS), STEP_SECONDS):
        if time > changed_at + 60 and random.random() < STEP_SECONDS / mean_change_seconds:
            is_open, changed_at, change_count = not is_open, time, change_count + 1
        progress, truth = (
            min(1, (time - changed_at) / SWING_SECONDS),
            "open" if is_open else "closed",
        )
        # Every fourth visitor is tracked, and stands in front for 90 s.
        is_standing = visit_at // 300 % 4 == 0
        person_x = (80 if is_standing else 14 * (time - visit_at)) if time >= visit_at else None
        if time >= visit_at + (90 if is_standing else 12):
            visit_at += 300
        boxes = [Box(71, 38, 89, 98)] if is_standing and person_x else []
        frame = scene.render(time, progress if is_open else 1 - progress, person_x)
        monitor.update(frame, boxes.copy)
        if monitor.state not in (None, reported):
            reported = monitor.state
            false_change_count += reported != truth
        if time - changed_at >= SETTLING_SECONDS:
            outcomes.append(0 if monitor.state == truth else 1 if monitor.state is None else 2)
    fractions = np.bincount(outcomes, minlength=3) / len(outcomes)
    return SimulationResult(*fractions.tolist(), false_change_count, change_count)
