"""Writes the stored model as one validated ONNX file.

The service runs this module as a child process, with the kind of model and its state directory as
the arguments.
"""

import sys
from pathlib import Path

import cv2
import msgspec
import numpy as np

from scenewise.analysis.detection.runtimes import open_session
from scenewise.analysis.factory import (
    create_input_completer,
    create_learner,
    get_starter_directory,
)
from scenewise.config.paths import run_as_owner
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically
from scenewise.core.object_classes import CLASS_NAMES
from scenewise.learning.custom_labels.lessons import read_lessons
from scenewise.learning.custom_labels.teacher import Teacher
from scenewise.learning.export.builder import build_onnx_model
from scenewise.learning.export.detector import build_detector_model
from scenewise.learning.learner import Learner
from scenewise.learning.model.examples import CONTEXT_FEATURES, MASK_SIDE, WINDOW_SIDE, stack_inputs
from scenewise.storage.model_exports import (
    NO_DETECTOR_MESSAGE,
    publish_detector_export,
    publish_export,
)
from scenewise.storage.state_directory import StateSnapshot, read_state

VALIDATION_EXAMPLE_COUNT = 4  # replay examples per class
SCORE_TOLERANCE = 0.15  # a coefficient at the edge of a bin may fall on either side


def write_export(settings: Settings, output_path: Path | None) -> None:
    """Export the model of `settings` to `output_path`, or to its state directory if None."""
    snapshot = read_state(Path(settings.state)) if settings.state else None
    if settings.state and not snapshot:
        raise InputError(f"{settings.state} holds no learned state")
    settings = _use_stored_starter(settings, snapshot)
    learner, lessons = create_learner(settings, snapshot), read_lessons(settings.state)
    classifier = None
    if lessons.lessons or learner.starter.detector:  # the paper preset has no network of its own
        directory = get_starter_directory(settings)
        classifier = Teacher(starter_directory=directory).fit_classifier(lessons)
    model = build_onnx_model(learner, classifier)
    del classifier  # frees its network before validation loads others
    _validate_export(model, learner)
    if output_path:
        with write_atomically(output_path) as temporary_path:
            temporary_path.write_bytes(model)
    else:
        with run_as_owner(Path(settings.state or "")):
            output_path = publish_export(Path(settings.state or ""), learner.version, model)
    description = f"version {learner.version}, with {sum(learner.learned_counts)} examples learned"
    print(f"Wrote {output_path}: {description if snapshot else 'the starter model'}.")


def write_detector_export(settings: Settings, output_path: Path | None) -> None:
    """Export the scene detector of `settings` to `output_path`, or to its state directory."""
    state_directory = Path(settings.state or "")
    if not settings.state:
        raise InputError(NO_DETECTOR_MESSAGE)
    if not (snapshot := read_state(state_directory)):
        raise InputError(f"{settings.state} holds no learned state")
    learner = create_learner(_use_stored_starter(settings, snapshot), snapshot)
    model = build_detector_model(learner)
    assert learner.frame_size and learner.detector_digest
    # A graph that cannot run raises here, before it replaces the previous export.
    open_session(model).run(None, {"frame": np.zeros((*learner.frame_size[::-1], 3), np.uint8)})
    if output_path:
        with write_atomically(output_path) as temporary_path:
            temporary_path.write_bytes(model)
    else:
        with run_as_owner(state_directory):
            output_path = publish_detector_export(state_directory, learner.detector_digest, model)
    names = (f"{CLASS_NAMES[c]} by {lighting}" for lighting, c in learner.get_trusted_cascades())
    print(f"Wrote {output_path}: {', '.join(names)}.")


def _use_stored_starter(settings: Settings, snapshot: StateSnapshot | None) -> Settings:
    if snapshot and not settings.starter:
        return msgspec.structs.replace(settings, starter=snapshot.metadata["starter_folder"])
    return settings


def _validate_export(model: bytes, learner: Learner) -> None:
    """Check that `model` scores like `learner` on replay examples and a test pattern."""
    session, starter = open_session(model), learner.starter
    complete_inputs = create_input_completer(starter)
    rings = (np.hypot(*np.indices((WINDOW_SIDE, WINDOW_SIDE))) * 16 % 256).astype(np.uint8)
    pattern = {
        "window": cv2.cvtColor(rings, cv2.COLOR_GRAY2RGBA),
        "mask": cv2.resize(rings, (MASK_SIDE, MASK_SIDE)),
        "context": np.zeros(len(CONTEXT_FEATURES), np.float32),
    }
    for lighting, trainer in learner.trainers.items():
        examples = [
            sample.to_inputs()
            for examples in trainer.replay_buffer
            for sample in examples[:VALIDATION_EXAMPLE_COUNT]
            if sample.image
        ]
        for inputs in (
            stack_inputs([complete_inputs(example)]) for example in (pattern, *examples)
        ):
            feed = {
                "window": inputs["window"][..., :3],
                "mask": inputs["mask"] / np.float32(255),
                "context": inputs["context"],
                "night": np.array([lighting == "night"], np.float32),
            }
            scores, actual = session.run(["scores", "ensemble_scores"], feed)
            expected = trainer.scene.ensemble.predict_scores(
                starter.coefficients.compute_bins(inputs)
            )
            if not (
                np.abs(actual - expected).max() < SCORE_TOLERANCE and np.isfinite(scores).all()
            ):
                raise InputError("the export does not score as the camera does, so it was not kept")


if __name__ == "__main__":
    try:
        write = write_detector_export if sys.argv[1] == "detector" else write_export
        write(Settings(state=sys.argv[2]), None)
    except (InputError, OSError) as error:
        sys.exit(str(error))
