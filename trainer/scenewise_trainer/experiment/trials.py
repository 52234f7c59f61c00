"""Run video through a learner, and measure its errors and cost."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from scenewise.analysis.factory import create_classifier, create_detector
from scenewise.analysis.pipeline import Pipeline
from scenewise.analysis.track import ClassificationResults, Track
from scenewise.config.settings import Settings
from scenewise.core.box import Box
from scenewise.core.object_classes import ANIMAL, IGNORE
from scenewise.learning.learner import Learner
from scenewise.learning.model.examples import CLASS_OF_COLUMN, Sample
from scenewise.learning.model.starter import Starter
from scenewise.learning.pseudo_labels import Example
from scenewise.learning.serialisation import restore_learner, serialise_learner
from scenewise_trainer.evaluation.scoring import EvaluationCounts
from scenewise_trainer.experiment.scenes import Scene
from scenewise_trainer.experiment.splicing import SplicedVideo

DEFAULTS = Settings()


class RecordingLearner(Learner):
    """A learner that records its pseudo-labels."""

    def __init__(self, starter: Starter) -> None:
        super().__init__(starter)
        # the reference keeps id(sample) unique
        self._sample_origins: dict[int, tuple[Sample, float, Box]] = {}
        self.labels: list[tuple[float, Box, int]] = []

    def update(self, tracks: list[Track], results: ClassificationResults) -> None:
        for track in tracks:
            if sample := results[track.id].sample:
                self._sample_origins[id(sample)] = sample, track.moved_at, track.box
        super().update(tracks, results)

    def train(self, examples: list[Example]) -> None:
        self.labels += [
            (*self._sample_origins[id(sample)][1:], label) for sample, label in examples
        ]
        super().train(examples)


def create_pipeline(learner: Learner, frozen: bool) -> Pipeline:
    """Return a default pipeline around `learner`, which does not train if `frozen`."""
    learner.interrupt()
    networks = create_detector(DEFAULTS, learner), create_classifier(DEFAULTS, learner.starter)
    return Pipeline(*networks, learner, DEFAULTS.labels, DEFAULTS.looks_per_second, frozen)


class AlertMetrics(NamedTuple):
    errors: int
    missed: int
    calls: int  # of the verifier
    seconds: float  # of CPU

    @classmethod
    def add_up(cls, parts: Sequence["AlertMetrics"]) -> "AlertMetrics":
        return cls(*map(sum, zip(*parts, strict=True)))

    def __str__(self) -> str:
        return f"{self.errors} ({self.missed}) / {self.calls} / {1000 * self.seconds:.0f}"


def measure_alerts(learner: Learner, video: SplicedVideo) -> AlertMetrics:
    """Score a frozen copy of `learner` on `video`."""
    copy = Learner(learner.starter)
    restore_learner(copy, serialise_learner(learner, None), lambda inputs: inputs)
    pipeline = create_pipeline(copy, frozen=True)
    counts, cpu_seconds = EvaluationCounts(DEFAULTS.labels), 0.0
    for frame in video:
        _, start_time = frame.planes, time.thread_time()
        result = pipeline.process_frame(frame)
        cpu_seconds += time.thread_time() - start_time
        if result:
            counts.add(frame.time, frame.number, result.observations, video.truth[frame.number])
    errors = [error.error_type for error in counts.compute_errors()[0]]
    return AlertMetrics(
        len(errors), errors.count("missed"), pipeline.verifier_call_count, cpu_seconds
    )


def count_correct_pseudo_labels(learner: RecordingLearner, scene: Scene) -> tuple[int, int]:
    """Return the correct and total counts of the labels of `learner` that `scene` can check.

    Animals count as clutter, since ground truth seldom lists them.
    """
    results = []
    for timestamp, box, label in learner.labels:
        number = round(timestamp * scene.rate)
        overlapping = [
            target
            for target in scene.truth.get(number, [])
            if box.intersection_over_smaller(target.box) > 0.3
        ]
        object_classes = {target.object_class for target in overlapping} or {ANIMAL}
        if number in scene.labelled_range and (
            min(CLASS_OF_COLUMN[label], ANIMAL) in object_classes or IGNORE not in object_classes
        ):
            results.append(min(CLASS_OF_COLUMN[label], ANIMAL) in object_classes)
    return sum(results), len(results)
