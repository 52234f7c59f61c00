"""The video that `evaluate` learns from, kept apart from the video that it scores."""

import filecmp
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, takewhile
from pathlib import Path

from scenewise.analysis.pipeline import Pipeline
from scenewise.cli.progress import iterate_with_progress
from scenewise.core.errors import InputError
from scenewise.core.object_classes import IGNORE
from scenewise.sources.video import Video
from scenewise_trainer.datasets.videos import GroundTruthObject


@dataclass(frozen=True)
class TrainingSplit:
    """Learn from all of `videos`, and then from the first `seconds` of the scored video."""

    videos: Sequence[Path] = ()
    seconds: float = 0.0

    def validate(self, scored_videos: Sequence[Path]) -> None:
        """Raise InputError if `seconds` is invalid, or a training video is in `scored_videos`."""
        if not 0 <= self.seconds < math.inf or not (self.seconds or self.videos):
            raise InputError(f"--learn-seconds must be above 0, not {self.seconds:g}")
        for path in self.videos:
            if not path.is_file():
                raise InputError(f"--learn-from: {path} is not a file")
        for path, scored_path in product(self.videos, scored_videos):
            if scored_path.is_file() and filecmp.cmp(path, scored_path, shallow=False):
                raise InputError(
                    f"{scored_path} cannot be both learned from and scored; "
                    "use --learn-seconds to split it"
                )

    def train_pipeline(self, pipeline: Pipeline, scored_video: Path) -> None:
        """Train `pipeline` for the scoring of `scored_video`, and then freeze it."""
        pipeline.frozen = False
        for path in self.videos:
            _process_video(pipeline, path, math.inf)
        _process_video(pipeline, scored_video, self.seconds)
        pipeline.frozen = True


def _process_video(pipeline: Pipeline, path: Path, end_seconds: float) -> None:
    with Video(str(path)) as video:
        for frame in takewhile(lambda f: f.time < end_seconds, iterate_with_progress(video)):
            pipeline.process_frame(frame)
    pipeline.interrupt()


def ignore_objects(
    targets: list[GroundTruthObject], object_ids: set[str]
) -> list[GroundTruthObject]:
    """Return `targets`, with those in `object_ids` turned into regions that are not scored."""
    return [
        target._replace(object_class=IGNORE) if target.object_id in object_ids else target
        for target in targets
    ]
