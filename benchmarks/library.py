"""The library: `watch` on a file, the caller's own frames, and the learner."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import cv2

from benchmarks.harness import RATE, VGA, print_metric, render_scene, run_in_temporary_directory
from scenewise import Analyser, CropClassifier, watch
from support import synthetic_video

SECONDS, CAMERA_RATE = 4, 30


def measure_cpu_ms(function: Callable[..., object], calls: Iterable[tuple[Any, ...]]) -> float:
    """Return the CPU ms of `function` over `calls`, excluding the creation of the arguments."""
    cpu_time = 0.0
    for arguments in calls:
        start_time = time.process_time()
        function(*arguments)
        cpu_time += time.process_time() - start_time
    return 1000 * cpu_time


def main(directory: Path) -> None:
    print_metric("Analyser()", measure_cpu_ms(lambda: Analyser().close(), [()]), "ms")
    cpu_time = measure_cpu_ms(lambda: list(watch(synthetic_video.DEMO_CLIP)), [()])
    print_metric("watch, the demo clip, with decoding", cpu_time / 20, "ms/s")
    for size in (VGA, (1920, 1080), (3840, 2160)):
        for name in ("still", "crowded"):
            images = (
                image
                for image in render_scene(name, SECONDS, size)
                for _ in range(CAMERA_RATE // RATE)
            )
            with Analyser() as analyser:
                cpu_time = measure_cpu_ms(
                    analyser.process, ((x, n / CAMERA_RATE) for n, x in enumerate(images))
                )
            print_metric(
                f"own frames, {CAMERA_RATE} a second, {name}, {size[1]}p",
                cpu_time / SECONDS,
                "ms/s",
            )
    for side, labels in ((100, 3), (1000, 3), (100, 30)):
        crop, learner = (
            cv2.resize(synthetic_video.make_background(), (side, side)),
            CropClassifier(pretrained=False),
        )
        description, count = f"crops of {side} pixels with {labels} labels", 300
        cpu_time = measure_cpu_ms(learner.learn_one, ((crop, n % labels) for n in range(count)))
        print_metric(f"learn_one, {description}", cpu_time / count, "ms")
        cpu_time = measure_cpu_ms(learner.predict_proba_one, [(crop,)] * count)
        print_metric(f"predict_proba_one, {description}", cpu_time / count, "ms")


if __name__ == "__main__":
    run_in_temporary_directory(main)
