"""A benchmark of the analysis, on a synthetic scene with several moving figures."""

import time
import timeit

import cv2
import numpy as np
from msgspec.structs import replace

from scenewise.analysis.detection.verifier import Verifier
from scenewise.analysis.factory import get_starter_directory, open_pipeline
from scenewise.config.settings import Settings
from scenewise.core.frame import Frame
from scenewise.learning.model.starter import VERIFIER_FILE, resolve_model_file

DURATION_SECONDS, FRAME_RATE = 4, 5
ROWS, COLUMNS = 3, 2  # about as many figures as walk in the demo clip


def measure_verifier_seconds(settings: Settings) -> float:
    """Return the fastest of three verifier calls, which excludes initialisation."""
    verifier = Verifier(resolve_model_file(get_starter_directory(settings), VERIFIER_FILE))
    frame = Frame.from_rgb(
        0, 0, np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)
    )
    return min(timeit.repeat(lambda: verifier.verify(frame, frame.bounds), number=1, repeat=3))


def measure_analysis_load(settings: Settings, width: int, height: int) -> float:
    """Return the fraction of a core used at `width` x `height`, with learning frozen."""
    generator, cpu_seconds = np.random.default_rng(0), 0.0
    scene = cv2.resize(generator.integers(90, 160, (24, 32, 3), np.uint8), (width, height))
    figure = cv2.resize(generator.integers(0, 70, (9, 4, 3), np.uint8), (width // 16, height // 5))
    figure_height, figure_width = figure.shape[:2]
    with open_pipeline(replace(settings, frozen=True)) as pipeline:
        for number in range(DURATION_SECONDS * FRAME_RATE):
            image, progress = scene.copy(), number / (DURATION_SECONDS * FRAME_RATE)
            for row, column in np.ndindex(ROWS, COLUMNS):
                top, left = (
                    row * height // ROWS,
                    int((column + progress) / COLUMNS * (width - figure_width)),
                )
                image[top : top + figure_height, left : left + figure_width] = figure
            frame, start_time = (
                Frame.from_rgb(number, number / FRAME_RATE, image),
                time.thread_time(),
            )
            pipeline.process_frame(frame)
            cpu_seconds += time.thread_time() - start_time
    return cpu_seconds / DURATION_SECONDS
