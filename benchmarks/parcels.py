"""Parcels: correct staged scenarios at three noise levels, and the CPU time of a parcel zone."""

import time

from benchmarks.harness import print_metric
from scenewise.analysis.factory import open_pipeline
from scenewise.analysis.parcels.monitor import ParcelMonitor
from scenewise.config.settings import Settings
from support.parcel_scenes import SCENARIOS, ZONE, draw_delivery, run_scenario
from support.synthetic_video import render_frames

NOISE_LEVELS = (2, 5, 8)  # standard deviations, in 8-bit levels
CPU_SECONDS = 30  # of video, with one delivery and one collection


def main() -> None:
    for noise in NOISE_LEVELS:
        results = [run_scenario(name, noise) for name in SCENARIOS]
        correct_count = sum(labels == expected for labels, expected in results)
        print_metric(f"correct scenarios, noise {noise}", correct_count, f"of {len(results)}")
    monitor, cpu_time = ParcelMonitor(), 0.0
    with open_pipeline(Settings(zones=(ZONE,))) as pipeline:
        for frame in render_frames(draw_delivery, CPU_SECONDS):
            if result := pipeline.process_frame(frame):
                start_time = time.process_time()
                monitor.update(pipeline, result)
                cpu_time += time.process_time() - start_time
    print_metric("parcel zone, two visits", 1000 * cpu_time / CPU_SECONDS, "ms/s")


if __name__ == "__main__":
    main()
