"""Analysis and `replay` on still, ordinary and crowded video of every size; and learning."""

import time
from pathlib import Path

from benchmarks.harness import (
    RATE,
    SCENES,
    SIZES,
    measure_command,
    measure_median_ms,
    print_metric,
    render_scene,
    run_in_temporary_directory,
)
from scenewise.analysis.factory import open_pipeline
from scenewise.analysis.pipeline import Pipeline
from scenewise.config.settings import Settings
from scenewise.learning.expiry import save_learner
from scenewise.learning.export.builder import build_onnx_model
from scenewise.learning.learner import Learner
from scenewise.learning.pseudo_labels import Example
from scenewise.sources.video import Video
from support import synthetic_video

SECONDS, REPEATS = 20, 5
PASSES = 10  # over the crowded video, to learn it


def measure_analysis_ms(video: Path, pipeline: Pipeline) -> float:
    """Return the CPU ms that `pipeline` takes per second of `video`, excluding decoding."""
    cpu_seconds = 0.0
    with Video(str(video)) as frames:
        for frame in frames:
            start_time = time.thread_time()
            pipeline.process_frame(frame)
            cpu_seconds += time.thread_time() - start_time
    pipeline.interrupt()
    return 1000 * cpu_seconds / (frame.time + 1 / RATE)


def measure_untrained_ms(video: Path) -> float:
    with open_pipeline(Settings()) as pipeline:
        return measure_analysis_ms(video, pipeline)


class TimedLearner(Learner):
    max_update_seconds = 0.0

    def train(self, examples: list[Example]) -> None:
        start_time = time.thread_time()
        super().train(examples)
        self.max_update_seconds = max(self.max_update_seconds, time.thread_time() - start_time)


def main(directory: Path) -> None:
    write_video = synthetic_video.write_video
    for name in SCENES:
        videos = {
            f"{name}, {size[1]}p": write_video(
                directory / f"{name}-{size[1]}.mp4", render_scene(name, SECONDS, size), RATE
            )
            for size in SIZES
        }
        # Interleave the sizes, so that a change in machine speed affects all equally.
        rounds = [
            [measure_untrained_ms(video) for video in videos.values()] for _ in range(REPEATS)
        ]
        for (description, video), *times in zip(videos.items(), *rounds, strict=True):
            print_metric(f"analysis, {description}", min(times), "ms/s")
            measure_command(
                directory,
                f"scenewise replay {video.name} --out tracks.csv",
                f"replay, {description}",
            )
    settings = Settings(state=str(directory / "state"))
    with open_pipeline(settings) as pipeline:
        learner = pipeline.learner = TimedLearner(pipeline.learner.starter)
        times = [
            measure_analysis_ms(directory / "crowded-480.mp4", pipeline) for _ in range(PASSES)
        ]
        save_learner(settings, pipeline.learner)
    print_metric("analysis, crowded, 480p, once learned", min(times[PASSES // 2 :]), "ms/s")
    print_metric("longest learning update", 1000 * learner.max_update_seconds, "ms")
    print_metric(
        "building an export", measure_median_ms(lambda: build_onnx_model(learner), REPEATS), "ms"
    )
    measure_command(directory, "scenewise model rollback 0 --state state", "model rollback")


if __name__ == "__main__":
    run_in_temporary_directory(main)
