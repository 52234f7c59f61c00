"""Simulate a day: one learner processes each scene's first half, looped with varied lighting."""

import io
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from random import Random

import cv2
import numpy as np

from scenewise.analysis.pipeline import PERIOD
from scenewise.core.frame import Frame, Planes
from scenewise.learning.learner import Learner
from scenewise.learning.model.starter import Starter
from scenewise.learning.serialisation import serialise_learner
from scenewise_trainer.experiment.halves import SceneTest
from scenewise_trainer.experiment.trials import AlertMetrics, create_pipeline

HOURS = 24
NIGHT_PROBABILITY = 0.3  # that a loop is rendered in grey


@dataclass
class SceneResult:
    scene: str
    alerts: AlertMetrics  # on the second half, after this scene's period
    growth_mib: float  # of resident memory, over the second half of the period
    state_kb: int


def simulate_day(
    tests: Sequence[SceneTest], starter: Starter, hours: float = HOURS
) -> tuple[list[SceneResult], Learner]:
    """Train from `starter` for `hours`, split equally among `tests`; return each result."""
    learner, rng, results = Learner(starter), Random(0), []
    frame_count = round(hours * 3600 / len(tests) / PERIOD)
    for test in tests:
        scene, pipeline = test.scene, create_pipeline(learner, frozen=False)
        span = scene.halves[0][:: max(1, round(scene.rate * PERIOD))]
        loop = [deepcopy(frame.planes) for frame in scene.read_frames(span)]
        for number, planes in zip(
            range(frame_count), _generate_varied_frames(loop, rng), strict=False
        ):
            height, width = planes[0].shape
            frame = Frame(number, number * PERIOD, width, height, lambda p=planes: p)  # type: ignore[misc]
            pipeline.process_frame(frame)
            if number == frame_count // 2:
                midpoint_mib = _read_resident_mib()
        growth, file = _read_resident_mib() - midpoint_mib, io.BytesIO()
        np.savez_compressed(file, **serialise_learner(learner, None).arrays)  # type: ignore[arg-type]
        results.append(
            SceneResult(scene.name, test.evaluate_spliced(learner), growth, file.tell() // 1000)
        )
    return results, learner


def _generate_varied_frames(loop: list[Planes], rng: Random) -> Iterator[Planes]:
    """Loop forwards then backwards, for continuity, with new gain and gamma each time."""
    while True:
        gain, gamma = rng.uniform(0.6, 1.15), rng.uniform(0.8, 1.25)
        levels = (16 + 219 * gain * ((np.arange(256) - 16).clip(0) / 219) ** gamma).clip(0, 255)
        table, is_night = levels.astype(np.uint8), rng.random() < NIGHT_PROBABILITY
        grey = np.full_like(loop[0][1], 128)
        for y, u, v in loop + loop[-2:0:-1]:
            yield (cv2.LUT(y, table), grey, grey) if is_night else (cv2.LUT(y, table), u, v)


def _read_resident_mib() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1024
