"""The whole service's CPU with and without idle mode, at 15 frames a second."""

import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import VGA, print_metric, run_in_temporary_directory
from benchmarks.service_process import ServiceProcess, create_broker
from scenewise.core.frame import Array
from support import servers, synthetic_video
from support.ip_camera import write_encoded_frames

RATE, LOOP_SECONDS, WARMUP_SECONDS = 15, 10, 8
BITS_PER_PIXEL = 0.13  # 4 Mbit/s at 1080p, as cameras are usually set
IDLE_RATIO = 0.95  # of a day


def render_images(is_still: bool, size: tuple[int, int]) -> Iterator[Array]:
    """Yield images of `size` with sensor noise and a timestamp overlay, like an IP camera's."""
    draw = (lambda *_: None) if is_still else synthetic_video.draw_one_walker
    noise = np.random.default_rng(0).normal(0, 3, (size[1] + 50, size[0], 1)).astype(np.int16)
    noise, scale = noise.repeat(3, 2), size[0] / 1500
    for number, small in enumerate(
        synthetic_video.render_images(draw, LOOP_SECONDS, RATE, noise=0)
    ):
        top = number * 17 % 50
        image = cv2.add(cv2.resize(small, size), noise[top : top + size[1]], dtype=cv2.CV_8U)
        clock = f"2026-01-01 21:30:{(5 + number // RATE):02}"
        cv2.putText(image, clock, (10, size[1] // 20), cv2.FONT_HERSHEY_SIMPLEX, scale, (255,) * 3)
        yield image


def write_idle_frames(directory: Path, is_still: bool, size: tuple[int, int]) -> Path:
    encoder_parameters = (
        f":fps={RATE}:bitrate={round(BITS_PER_PIXEL * size[0] * size[1] * RATE / 1000)}"
    )
    write_encoded_frames(
        directory, render_images(is_still, size), keyint=RATE, extra_parameters=encoder_parameters
    )
    return directory


def main(directory: Path, seconds: int = 20) -> None:
    with create_broker(directory) as broker:
        for size in (VGA, (1920, 1080)):
            costs: dict[tuple[bool, int], float] = {}
            for is_still in (True, False):
                description = f"{size[1]}p, {'still' if is_still else 'someone walking'}"
                frames = write_idle_frames(directory / description, is_still, size)
                for limit, mode in enumerate(("every frame decoded", "idle mode")):
                    with servers.RtspCamera(frames, RATE) as camera:
                        settings = {"source": camera.url, "broker": broker.url, "export_minutes": 0}
                        state = directory / f"{description}, {mode}"
                        with ServiceProcess(
                            state, keyframes_only_seconds=limit, **settings
                        ) as service:
                            costs[is_still, limit] = measure_cpu(service, seconds)
                    print_metric(f"run, {description}, {mode}", costs[is_still, limit], "ms/s")
            day = IDLE_RATIO * costs[True, 1] + (1 - IDLE_RATIO) * costs[False, 1]
            print_metric(f"run, {size[1]}p, those weighted as a day that is 95% still", day, "ms/s")


def measure_cpu(service: ServiceProcess, seconds: int = 20) -> float:
    time.sleep(WARMUP_SECONDS)
    before = service.read_cpu_ms()
    time.sleep(seconds)
    return (service.read_cpu_ms() - before).total() / seconds


if __name__ == "__main__":
    run_in_temporary_directory(main)
