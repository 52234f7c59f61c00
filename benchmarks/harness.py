"""Shared benchmark utilities: measurement, metric output and test video."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import av
import cv2

from scenewise.core.frame import Array
from support import synthetic_video

VGA = (640, 480)
SIZES = ((320, 240), VGA, (1920, 1080), (3840, 2160))
SCENES = ("still", "ordinary", "crowded")
RATE = 10  # frames a second, as the demo clip has
# From a small parent: a child's peak starts at that of the process that it was forked from.
MEASUREMENT_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


def print_metric(name: str, value: float, unit: str) -> None:
    print(f"{name}: {value:.0f} {unit}" if value >= 100 else f"{name}: {value:.3g} {unit}")
    sys.stdout.flush()


def measure_command(
    directory: Path, command_line: str, name: str = "", stdin: bytes = b"a password"
) -> None:
    """Run `command_line` in `directory` with `stdin`; print wall time, CPU and peak memory."""
    program, *arguments = command_line.split()
    command = [
        sys.executable,
        "-c",
        MEASUREMENT_SCRIPT,
        str(Path(sys.executable).with_name(program)),
    ]
    start_time = time.perf_counter()
    process = subprocess.run(
        [*command, *arguments], cwd=directory, input=stdin, capture_output=True
    )
    if process.returncode:
        sys.exit(process.stderr.decode())
    seconds, (cpu, peak) = time.perf_counter() - start_time, map(float, process.stdout.split())
    print(
        f"{name or command_line}: {seconds:.2f} s, {cpu:.2f} s of CPU, {peak:.0f} MiB", flush=True
    )


def measure_median_ms(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median wall time of `repeat_count` calls of `function`, in ms."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations)


def run_in_temporary_directory(main: Callable[..., None]) -> None:
    """Call `main` with an empty directory and the integer command-line arguments."""
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory), *map(int, sys.argv[1:]))


def read_demo_frames() -> Iterator[Array]:
    with av.open(synthetic_video.DEMO_CLIP) as video:
        for frame in video.decode(video=0):
            yield frame.to_ndarray(width=VGA[0], height=VGA[1], format="rgb24")


def render_scene(name: str, seconds: int, size: tuple[int, int] = VGA) -> Iterator[Array]:
    """Yield `seconds` of RGB images of `size` for the scene `name`.

    `still` is empty, `ordinary` has one walker, and `crowded` is the demo clip.
    """
    draw = synthetic_video.draw_one_walker if name == "ordinary" else lambda *_: None
    images = (
        read_demo_frames()
        if name == "crowded"
        else synthetic_video.render_images(draw, seconds, RATE)
    )
    return (cv2.resize(image, size) for image in islice(images, seconds * RATE))


def make_van_photos(count: int, size: tuple[int, int]) -> list[bytes]:
    photos = []
    for number in range(count):
        photo = synthetic_video.make_background()
        synthetic_video.draw_sprite(
            photo,
            synthetic_video.get_van_sprite(),
            120 + number * 25 % 247,
            200 + number * 10 % 103,
            1.5,
        )
        photos.append(cv2.imencode(".jpg", cv2.resize(photo[..., ::-1], size))[1].tobytes())
    return photos
