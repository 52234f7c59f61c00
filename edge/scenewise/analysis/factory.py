"""Building a pipeline from the settings and the stored state."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path

import cv2

from scenewise.analysis.classification.classifier import Classifier
from scenewise.analysis.classification.decision import DecisionModel
from scenewise.analysis.detection.detector import Detector
from scenewise.analysis.detection.ensemble_detector import EnsembleDetector
from scenewise.analysis.detection.external_detector import ExternalDetector
from scenewise.analysis.detection.network_detector import NetworkDetector
from scenewise.analysis.detection.verifier import Verifier
from scenewise.analysis.pipeline import Pipeline
from scenewise.config.areas import Areas
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.files import resume_directory_replacement
from scenewise.core.memory import release_free_memory
from scenewise.learning.custom_labels.classifier import CustomClassifier
from scenewise.learning.custom_labels.lessons import Lessons, read_lessons
from scenewise.learning.custom_labels.teacher import Teacher
from scenewise.learning.learner import Learner
from scenewise.learning.model.examples import Inputs
from scenewise.learning.model.starter import (
    DECISION_FILE,
    VERIFIER_FILE,
    Starter,
    resolve_model_file,
)
from scenewise.learning.serialisation import restore_learner
from scenewise.storage.state_directory import (
    PUSHED_STARTER_DIRECTORY,
    StateSnapshot,
    lock_state_directory,
    read_state,
)

log = logging.getLogger(__name__)


def get_starter_directory(settings: Settings) -> Path | None:
    """Return the starter directory of `settings`, or a pushed one; None for the bundled one."""
    if settings.starter:
        return Path(settings.starter)
    pushed = Path(settings.state, PUSHED_STARTER_DIRECTORY) if settings.state else None
    return pushed if pushed and pushed.is_dir() else None


def create_learner(settings: Settings, saved: StateSnapshot | None) -> Learner:
    """Create the learner for `settings`, restored from `saved` if there is one."""
    preset = saved.metadata["preset"] if saved else settings.preset or "default"
    if settings.preset not in (None, preset):
        raise InputError(
            f"{settings.state} was learned with the {preset} preset; "
            f"give the {settings.preset} preset a state directory of its own"
        )
    learner = Learner(Starter.load(preset, get_starter_directory(settings)))
    if saved:
        restore_learner(learner, saved, create_input_completer(learner.starter))
    return learner


def create_input_completer(starter: Starter) -> Callable[[Inputs], Inputs]:
    """Return a function that adds the detector views of `starter`, loading it on first use."""
    network, load_detector = starter.detector, cache(NetworkDetector)
    return lambda example: load_detector(network).complete_inputs(example) if network else example


def create_custom_classifier(settings: Settings, lessons: Lessons) -> CustomClassifier | None:
    """Fit a classifier to `lessons` with the starter of `settings`; None if there are none."""
    if not lessons.lessons:
        return None
    return Teacher(starter_directory=get_starter_directory(settings)).fit_classifier(lessons)


def create_detector(settings: Settings, learner: Learner) -> Detector:
    """Create the external detector of `settings`, or that of the starter of `learner`."""
    if settings.detector:
        path = Path(settings.detector)
        return ExternalDetector(path, settings.provider, settings.detector_classes)
    if network := learner.starter.detector:
        return NetworkDetector(network)
    return EnsembleDetector(lambda: learner.scene)


def create_classifier(settings: Settings, starter: Starter) -> Classifier:
    """Create the classifier for `settings`. A `starter` without a network has no verifier."""
    directory = get_starter_directory(settings)
    verifier = Verifier(resolve_model_file(directory, VERIFIER_FILE)) if starter.detector else None
    return Classifier(
        DecisionModel.load(resolve_model_file(directory, DECISION_FILE)),
        verifier,
        settings.sensitivity,
    )


@contextmanager
def open_pipeline(settings: Settings) -> Iterator[Pipeline]:
    """Yield a pipeline for `settings`. Unless it is frozen, it locks its state directory."""
    cv2.setNumThreads(1)
    directory = Path(settings.state) if settings.state else None
    is_owner = not settings.frozen
    with lock_state_directory(directory) if directory and is_owner else nullcontext():
        if directory:
            resume_directory_replacement(directory)
        learner = create_learner(settings, read_state(directory, is_owner) if directory else None)
        detector = create_detector(settings, learner)
        pipeline = Pipeline(
            detector,
            create_classifier(settings, learner.starter),
            learner,
            settings.labels,
            settings.looks_per_second,
            settings.frozen,
        )
        pipeline.events.areas, pipeline.events.silent_labels = (
            Areas.from_settings(settings),
            settings.silent_labels,
        )
        if learner.starter.preset == "paper":
            log.warning("the paper preset is for study: it makes many false alerts")
        pipeline.set_custom_classifier(
            create_custom_classifier(settings, read_lessons(directory, is_owner))
        )
        release_free_memory()
        yield pipeline
