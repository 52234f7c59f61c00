"""What zones, masks and Home Assistant's discovery cost, at a usual size and at the limits."""

import math
import tempfile
import time
import timeit
from collections.abc import Callable
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import print_metric
from scenewise.analysis.events.lifecycle import EventManager
from scenewise.analysis.privacy_masks import apply_masks
from scenewise.analysis.track import CONFIRMED, ClassificationResult, Detection, Track
from scenewise.config.areas import MAX_AREAS, MAX_POINTS, Areas, Line, Mask, Point, Zone
from scenewise.config.settings import Settings
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from scenewise.core.object_classes import PERSON
from scenewise.integrations.homeassistant.discovery import DiscoveryPublisher
from scenewise.integrations.homeassistant.state import HomeAssistantState
from support.door_camera import FakeMqttClient


def measure_cpu_ms(name: str, function: Callable[[], object], number: int = 100) -> None:
    best = min(timeit.repeat(function, timer=time.process_time, number=number, repeat=5))
    print_metric(name, 1000 * best / number, "ms")


def make_polygon(index: int, vertex_count: int) -> tuple[Point, ...]:
    x, y = 0.2 + 0.6 * (index * 0.37 % 1), 0.2 + 0.6 * (index * 0.61 % 1)
    angles = (math.tau * corner / vertex_count for corner in range(vertex_count))
    return tuple((x + 0.2 * math.cos(angle), y + 0.2 * math.sin(angle)) for angle in angles)


def make_settings(area_count: int, vertex_count: int) -> Settings:
    shapes = {f"place {index}": make_polygon(index, vertex_count) for index in range(area_count)}
    return Settings(
        zones=tuple(Zone(name=name, points=shape) for name, shape in shapes.items()),
        lines=tuple(Line(name=name, points=shape[:2]) for name, shape in shapes.items()),
    )


def measure_events(name: str, settings: Settings, object_count: int) -> None:
    events, numbers = EventManager(settings.labels, Areas.from_settings(settings)), count()
    results = dict.fromkeys(range(object_count), ClassificationResult(PERSON))
    blank = Frame.from_rgb(0, 0, np.zeros((480, 640, 3), np.uint8))

    def process_frame() -> None:
        blank.time = (number := next(numbers)) / 5
        positions = (30 + (number * 5 + index * 70) % 580 for index in results)
        tracks = [
            Track(index, CONFIRMED, box, box, detection=Detection(box, [1.0, 0.0, 0.0]))
            for index, box in enumerate(Box.from_centre(x, 250, 40, 90) for x in positions)
        ]
        events.update(tracks, results, blank)

    measure_cpu_ms(f"events a frame, {object_count} objects, {name}", process_frame)


def measure_masks(width: int, height: int) -> None:
    frame = Frame.from_rgb(0, 0, np.zeros((height, width, 3), np.uint8))
    masks = tuple(Mask(points=make_polygon(index, 6)) for index in range(2))
    measure_cpu_ms(f"two masks a frame, {width}x{height}", lambda: apply_masks(frame, masks).planes)


def measure_discovery(name: str, settings: Settings, labels: list[str]) -> None:
    client = FakeMqttClient()
    with tempfile.TemporaryDirectory() as directory:
        discovery = DiscoveryPublisher(client, HomeAssistantState(Path(directory)))
        measure_cpu_ms(
            f"discovery, {name}", lambda: discovery.publish(settings, labels, force=True), 5
        )
    print_metric(f"discovery message, {name}", len(client.sent[-1][1]) / 1000, "kB")


def main() -> None:
    cv2.setNumThreads(1)
    typical_settings, max_settings = make_settings(3, 6), make_settings(MAX_AREAS, MAX_POINTS)
    measure_events("no areas", Settings(), 3)
    measure_events("3 zones and 3 lines", typical_settings, 3)
    measure_events("the most zones, points and lines", max_settings, 30)
    measure_masks(640, 480)
    measure_masks(1920, 1080)
    measure_discovery("3 zones, 3 lines, 2 labels", typical_settings, [*typical_settings.labels])
    measure_discovery(
        "the most zones and lines, 27 labels", max_settings, [f"label {n}" for n in range(27)]
    )


if __name__ == "__main__":
    main()
