"""Measure the effect of learning: train on a video's first half, and test frozen on the second."""

import numpy as np

from scenewise.learning.learner import Learner
from scenewise.learning.model.starter import Starter
from scenewise_trainer.experiment.scenes import Scene
from scenewise_trainer.experiment.splicing import SplicedVideo, Sprite
from scenewise_trainer.experiment.trials import (
    AlertMetrics,
    RecordingLearner,
    create_pipeline,
    measure_alerts,
)


class SceneTest:
    """A scene's second half, unmodified and with sprites of other classes spliced in."""

    def __init__(self, scene: Scene, sprites: list[Sprite], splices: int) -> None:
        self.scene = scene
        self.plain = SplicedVideo(scene, scene.halves[1], [], np.random.default_rng(0))
        generators = map(np.random.default_rng, range(splices))
        self.spliced = [SplicedVideo(scene, scene.halves[1], sprites, rng) for rng in generators]

    def evaluate_spliced(self, learner: Learner) -> AlertMetrics:
        """Return the total metrics of `learner` over the spliced videos."""
        return AlertMetrics.add_up([measure_alerts(learner, video) for video in self.spliced])


def train_on_first_half(scene: Scene, starter: Starter) -> RecordingLearner:
    """Train from `starter` on the first half of `scene`."""
    pipeline = create_pipeline(learner := RecordingLearner(starter), frozen=False)
    for frame in scene.read_frames(scene.halves[0]):
        pipeline.process_frame(frame)
    return learner
