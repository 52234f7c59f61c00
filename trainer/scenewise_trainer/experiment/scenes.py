"""Videos with truth, as halves to learn on and to test on."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from scenewise.analysis.factory import open_pipeline
from scenewise.config.settings import Settings
from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.core.frame import Frame
from scenewise.core.object_classes import ANIMAL, get_object_class
from scenewise.sources.video import Video
from scenewise_trainer.datasets.videos import (
    GroundTruth,
    GroundTruthObject,
    find_ground_truth_file,
    read_ground_truth,
)

MIN_SECONDS = 10


@dataclass
class Scene:
    path: Path
    truth: GroundTruth
    labelled_range: range  # the frames that the truth covers
    rate: float

    @property
    def name(self) -> str:
        return self.path.parent.name if self.path.stem == "video" else self.path.stem

    @property
    def halves(self) -> tuple[range, range]:
        middle = max(self.labelled_range.stop // 2, self.labelled_range.start)
        return range(middle), range(middle, self.labelled_range.stop)

    @property
    def object_classes(self) -> set[int]:
        return {
            target.object_class
            for objects in self.truth.values()
            for target in objects
            if target.object_class < ANIMAL
        }

    @cached_property
    def bounds(self) -> Box:
        return next(self.read_frames(range(1))).bounds

    def read_frames(self, span: range) -> Iterator[Frame]:
        """Yield the frames whose numbers are in `span`."""
        with Video(str(self.path)) as video:
            for frame in video:
                if frame.number >= span.stop:
                    return
                if frame.number in span:
                    yield frame


def read_scene(path: Path, is_empty: bool, labeller: Path | None) -> Scene:
    """Load the video `path` and its ground truth, which has no objects if `is_empty`.

    Without a ground-truth file, the detector `labeller` provides the labels.
    """
    with Video(str(path)) as video:
        frame_count, rate = sum(1 for _ in video), float(video.rate)
    if frame_count < MIN_SECONDS * rate:
        raise InputError(f"{path} is shorter than {MIN_SECONDS} s")
    if is_empty:
        return Scene(path, {}, range(frame_count), rate)
    try:
        truth_path = find_ground_truth_file(path)
    except InputError as error:
        if labeller is None:
            raise InputError(f"{error}; or give --labeller") from None
        return Scene(path, _label_with_model(path, labeller), range(frame_count), rate)
    truth = read_ground_truth(truth_path)
    # Published truth often starts late, after a stretch meant for learning the background.
    return Scene(path, truth, range(min(truth, default=0), frame_count), rate)


def _label_with_model(path: Path, labeller: Path) -> GroundTruth:
    truth: GroundTruth = defaultdict(list)
    settings, observations = Settings(detector=str(labeller), frozen=True, looks_per_second=5), []
    with Video(str(path)) as video, open_pipeline(settings) as pipeline:
        for frame in video:
            if result := pipeline.process_frame(frame):
                observations = result.observations
            for observation in observations:
                truth[frame.number].append(
                    GroundTruthObject(
                        str(observation.event_id),
                        get_object_class(observation.object_class),
                        observation.box,
                    )
                )
    return dict(truth)
