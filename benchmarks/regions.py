"""Region states: accuracy on simulated days, false changes, and CPU time on a still scene."""

import math
import time
from pathlib import Path

import cv2

from benchmarks.harness import RATE, print_metric, render_scene, run_in_temporary_directory
from scenewise.analysis.factory import open_pipeline
from scenewise.analysis.regions.monitor import RegionMonitor
from scenewise.config.settings import Settings
from scenewise.sources.video import Video
from support import synthetic_video
from support.gate_scene import DAY_SECONDS, GATE, draw_gate, draw_plain_door, simulate_days

SCENES = (("gate", 1, draw_gate), ("gate", 2, draw_gate), ("plain door", 3, draw_plain_door))
STILL_SECONDS, STILL_REPEATS = 10, 12


def measure_cpu(directory: Path) -> None:
    """Print one region's CPU time, relative to decoding and analysing a still VGA video."""
    path = synthetic_video.write_video(
        directory / "still.mp4", render_scene("still", STILL_SECONDS), RATE
    )
    monitor, region_seconds = RegionMonitor(GATE), 0.0
    with open_pipeline(Settings()) as pipeline:
        started_at = time.process_time()
        for repeat in range(STILL_REPEATS):
            with Video(str(path)) as frames:
                for frame in frames:
                    frame.time += repeat * STILL_SECONDS
                    if not (result := pipeline.process_frame(frame)):
                        continue
                    if not monitor.state:
                        monitor.set_state("closed", result.frame)
                    update_started_at = time.thread_time()
                    monitor.update(result.frame, pipeline.tracker.get_occupied_boxes)
                    region_seconds += time.thread_time() - update_started_at
        other_seconds = time.process_time() - started_at - region_seconds
    print_metric(
        "one region, still scene", 1000 * region_seconds / (STILL_SECONDS * STILL_REPEATS), "ms/s"
    )
    print_metric(
        "that, relative to decoding and analysis", 100 * region_seconds / other_seconds, "%"
    )


def main(directory: Path, days: int = 2) -> None:
    cv2.setNumThreads(1)
    measure_cpu(directory)
    for subject, seed, draw in SCENES:
        result = simulate_days(days, seed, draw=draw)
        name = f"{subject} {seed}, {days} days, {result.change_count} changes"
        for outcome in ("correct", "unknown", "wrong"):
            print_metric(f"{name}, {outcome}", 100 * getattr(result, outcome), "%")
        print_metric(f"{name}, false", result.false_change_count, "changes")
    result = simulate_days(86_400 / DAY_SECONDS, 3, mean_change_seconds=math.inf)
    print_metric(
        "24 h of wind, shadows and passers-by, false", result.false_change_count, "changes"
    )
    print_metric("24 h of wind, shadows and passers-by, unknown", 100 * result.unknown, "%")


if __name__ == "__main__":
    run_in_temporary_directory(main)
