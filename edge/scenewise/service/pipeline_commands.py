"""The commands that change or copy the pipeline's state. Pass them to `PipelineOwner.execute`."""

import time
from pathlib import Path

from scenewise.analysis.classification.classifier import Classifier
from scenewise.analysis.detection.detector import Detector
from scenewise.analysis.pipeline import Pipeline
from scenewise.config.areas import Areas
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.object_classes import ObjectClass
from scenewise.learning.custom_labels.classifier import CustomClassifier
from scenewise.learning.learner import Learner
from scenewise.learning.model.time_span import TimeSpan
from scenewise.learning.serialisation import snapshot_learner
from scenewise.storage.state_directory import StateSnapshot

# Each erasure rewrites the whole state, so images that expire this soon are erased with it.
EXPIRY_LOOKAHEAD_SECONDS = 8 * 3600.0


def apply_settings(pipeline: Pipeline, old: Settings, new: Settings) -> None:
    """Change the pipeline's settings from `old` to `new`."""
    pipeline.frozen, pipeline.classifier.sensitivity = new.frozen, new.sensitivity
    is_throttled = pipeline.scheduler.budget < pipeline.configured_budget
    if not is_throttled or pipeline.scheduler.budget > new.looks_per_second:
        pipeline.scheduler.budget = new.looks_per_second
    pipeline.configured_budget = new.looks_per_second
    pipeline.events.labels, pipeline.events.silent_labels = new.labels, new.silent_labels
    pipeline.events.areas = Areas.from_settings(new)
    if new.alerts and not old.alerts:
        pipeline.events.restart_events()


def timestamp_history(pipeline: Pipeline) -> None:
    """Give new tracks, history entries and checkpoints a Unix time; the pipeline has no clock."""
    learner, now = pipeline.learner, time.time()
    learner.timestamp_tracks(now)
    if learner.history and learner.history[-1].time is None:
        for entry in learner.history:
            entry.time = now if entry.time is None else entry.time
        for trainer in learner.trainers.values():
            for checkpoint in trainer.checkpoints:
                checkpoint.time = now if checkpoint.time is None else checkpoint.time


def expire_images(pipeline: Pipeline, running_time: float, max_age: float) -> bool:
    """Erase images older than `max_age` at `running_time` (seconds). Return whether any were."""
    learner = pipeline.learner
    learner.timestamp_images(time.time(), running_time)
    if not learner.expire_images(running_time, max_age):
        return False
    learner.expire_images(running_time, max(max_age - EXPIRY_LOOKAHEAD_SECONDS, max_age / 2))
    return True


def erase_images(pipeline: Pipeline) -> None:
    """Erase the image of every learning example."""
    pipeline.learner.erase_images()


def erase_examples(pipeline: Pipeline, spans: list[TimeSpan]) -> None:
    """Erase the learning examples that were collected during `spans`."""
    pipeline.learner.erase_examples(spans)


def copy_state(pipeline: Pipeline, settings: Settings) -> StateSnapshot:
    """Return the learned state, as it is stored under `settings`."""
    return snapshot_learner(settings, pipeline.learner)


def roll_back(pipeline: Pipeline, version: int | None) -> None:
    """Revert to checkpoint `version`: 0 is the starter model, None the second newest."""
    learner = pipeline.learner
    versions = sorted(c.version for t in learner.trainers.values() for c in t.checkpoints)
    if not versions:
        raise InputError("there is nothing to roll back: the starter is live")
    version = [0, *versions][-2] if version is None else version
    if version not in (0, *versions):
        choices = ", ".join(map(str, [0, *versions]))
        raise InputError(f"there is no checkpoint {version}, only {choices}")
    for lighting, trainer in learner.trainers.items():
        checkpoint_count = sum(c.version <= version for c in trainer.checkpoints)
        if trial := trainer.revert(checkpoint_count):
            learner.record_trial(lighting, trial)


def reset_learner(pipeline: Pipeline) -> None:
    """Discard what was learned from the scene, and its history."""
    pipeline.learner.reset()
    pipeline.learner.history.clear()
    pipeline.learner.version += 1


def name_objects(pipeline: Pipeline, lighting: str, object_class: ObjectClass) -> None:
    """Label the unnamed objects of `lighting` as `object_class`. CLUTTER dismisses them."""
    trainer = pipeline.learner.scene_trainers[lighting]
    if not trainer.list_unnamed_objects():
        raise InputError(f"no objects seen by {lighting} are waiting for a label")
    trainer.name_objects(object_class)


def get_detector_digest(pipeline: Pipeline) -> str | None:
    """Return the digest of the scene detector's trusted cascades, or None if there are none."""
    return pipeline.learner.detector_digest


def get_detector_path(pipeline: Pipeline) -> Path | None:
    """Return the path of the starter model's detector network, if it has one."""
    return pipeline.learner.starter.detector


def get_custom_classifier(pipeline: Pipeline) -> CustomClassifier | None:
    """Return the classifier of custom labels, or None if there are no lessons."""
    return pipeline.custom_labeller.classifier


def set_custom_classifier(pipeline: Pipeline, classifier: CustomClassifier | None) -> None:
    """Use `classifier` for custom labels, and increment the model version."""
    pipeline.set_custom_classifier(classifier)
    pipeline.learner.version += 1


def switch_models(
    pipeline: Pipeline,
    detector: Detector,
    classifier: Classifier,
    learner: Learner,
    custom_classifier: CustomClassifier | None,
) -> None:
    """Replace the pipeline's models with the arguments, and increment the model version."""
    learner.version = pipeline.learner.version + 1
    pipeline.switch_models(detector, classifier, learner)
    pipeline.set_custom_classifier(custom_classifier)
