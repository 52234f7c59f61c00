"""JSON reports of the learned model."""

import base64
from dataclasses import asdict
from itertools import chain

import numpy as np

from scenewise.analysis.pipeline import Pipeline
from scenewise.learning.custom_labels.lessons import Lessons
from scenewise.learning.model.crops import decode_image, encode_image
from scenewise.service import CommandResult, pipeline_commands
from scenewise.service.detector_report import count_unnamed_objects, describe_detectors
from scenewise.service.runtime import Service

GALLERY_LIMIT = 12  # limits both the examples per label and the lessons
UNNAMED_IMAGE_LIMIT = 6  # per lighting

GalleryItem = tuple[str, str | None, int | None, bytes]  # label, lighting, lesson number and image


def build_model_report(service: Service, lessons: Lessons) -> CommandResult:
    """Return the learning statistics of `service`, with a summary of `lessons`."""
    return service.owner.execute(_describe_learner) | lessons.build_report()


def _describe_learner(pipeline: Pipeline) -> CommandResult:
    pipeline_commands.timestamp_history(pipeline)
    learner, starter_ensemble = pipeline.learner, pipeline.learner.starter.ensemble
    latest = {
        entry.lighting: entry for entry in learner.history if entry.version >= learner.first_version
    }
    return {
        "version": learner.version,
        "preset": learner.starter.preset,
        "starter": learner.starter.identity,
        "lighting": learner.lighting,
        "outlook": pipeline.view_status,
        "is_learning": not pipeline.frozen,
        "lightings": {
            lighting: {
                "learned": dict(zip(learner.starter.labels, trainer.learned_counts, strict=True)),
                "kept": sum(map(len, trainer.replay_buffer)),
                "outlines_only": sum(
                    not (sample.image or sample.summary) for sample in chain(*trainer.replay_buffer)
                ),
                "is_starter": np.array_equal(trainer.scene.ensemble.votes, starter_ensemble.votes),
                "accuracy": getattr(latest.get(lighting), "accuracy", None),
                "starter_accuracy": getattr(latest.get(lighting), "starter_accuracy", None),
            }
            for lighting, trainer in learner.trainers.items()
        },
        "frame_size": learner.frame_size,
        "detectors": describe_detectors(learner),
        "unnamed": count_unnamed_objects(learner),
        "history": [asdict(entry) for entry in learner.history],
        "checkpoints": [
            {"version": c.version, "time": c.time, "lighting": lighting, "examples": c.examples}
            for lighting, trainer in learner.trainers.items()
            for c in trainer.checkpoints
        ],
        "labels": pipeline.get_alert_labels(),
    }


def _sample_examples(pipeline: Pipeline) -> list[GalleryItem]:
    learner = pipeline.learner
    return [
        (label, lighting, None, example.image)
        for lighting, trainer in learner.trainers.items()
        for label, examples in zip(learner.starter.labels, trainer.replay_buffer, strict=True)
        for example in examples[:: len(examples) // GALLERY_LIMIT + 1]
    ]


def _sample_unnamed_images(pipeline: Pipeline) -> list[tuple[str, bytes]]:
    return [
        (lighting, item.image)
        for lighting, trainer in pipeline.learner.scene_trainers.items()
        for item in trainer.list_unnamed_objects()[-UNNAMED_IMAGE_LIMIT:]
    ]


def build_example_gallery(service: Service, lessons: Lessons) -> CommandResult:
    """Return a sample of the example images of `service` and of `lessons`."""
    examples = service.owner.execute(_sample_examples)
    unnamed = service.owner.execute(_sample_unnamed_images) if service.settings.media_days else []
    lesson_examples: list[GalleryItem] = [
        (lesson.label, None, lesson.number, image)
        for lesson in lessons.lessons[-GALLERY_LIMIT:]
        for image in lesson.images[:4]
    ]
    return {
        "examples": [
            {
                "label": label,
                "lighting": lighting,
                "lesson": lesson,
                "jpeg": _encode_base64_jpeg(image),
            }
            for label, lighting, lesson, image in examples + lesson_examples
            if image
        ],
        "unnamed": [
            {"lighting": lighting, "jpeg": base64.b64encode(image).decode()}
            for lighting, image in unnamed
        ],
    }


def _encode_base64_jpeg(image: bytes) -> str:
    """Re-encode `image`, because state format 1 stored PNG."""
    return base64.b64encode(encode_image(decode_image(image))).decode()
