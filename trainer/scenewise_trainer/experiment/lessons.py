"""Evaluate lessons made from ten photos, from one event, and from incorrect corrections."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from random import Random

import numpy as np

from scenewise.analysis.detection.network_detector import NetworkDetector
from scenewise.cli.teach import list_image_files
from scenewise.core.errors import InputError
from scenewise.core.frame import Array, Frame
from scenewise.core.object_classes import ANIMAL, OBJECT_CLASSES, PERSON
from scenewise.learning.custom_labels.classifier import CustomClassifier
from scenewise.learning.custom_labels.embedder import Embedder, ReferenceSet
from scenewise.learning.custom_labels.lessons import Lessons
from scenewise.learning.custom_labels.photos import crop_subject
from scenewise.learning.custom_labels.teacher import LessonImage, Teacher
from scenewise.learning.learner import Learner
from scenewise.learning.model.crops import (
    crop_object,
    decode_image,
    encode_image,
    encode_object_crop,
)
from scenewise.learning.model.starter import Starter
from scenewise_trainer.experiment.scenes import Scene
from scenewise_trainer.experiment.trials import create_pipeline

PHOTO_COUNT, MAX_CORRECTIONS, CROPS_PER_EVENT = 10, 20, 6
LABEL = "taught"


def evaluate_photo_lessons(
    positive_directory: Path,
    negative_directory: Path,
    scenes: Sequence[Scene],
    detector: NetworkDetector,
    runs: int,
) -> dict[str, list[float]]:
    """Return the fraction of each image set that gets the taught label, in each of `runs` runs.

    Each run teaches PHOTO_COUNT random images from `positive_directory`. The negatives are
    `negative_directory` and the objects of `scenes`.
    """
    teacher, reference = Teacher(), ReferenceSet.load()
    embedder = Embedder(reference.network)
    positive_crops, negative_crops = (
        [
            crop_subject(decode_image(path.read_bytes()), detector)
            for path in list_image_files(directory)
        ]
        for directory in (positive_directory, negative_directory)
    )
    if len(positive_crops) <= PHOTO_COUNT:
        raise InputError(f"{positive_directory} must hold more than {PHOTO_COUNT} images")
    scene_crops = [
        crop_object(target.box, frame)
        for scene in scenes
        for frame in scene.read_frames(scene.labelled_range[::20])
        for target in scene.truth.get(frame.number, [])
        if target.object_class < ANIMAL and min(target.box.width, target.box.height) >= 12
    ]
    sets: dict[str, Array] = {
        name: reference.normalise_features(
            np.array([embedder.extract_features(image) for image in images])
        )
        for name, images in {
            "the rest": positive_crops,
            "others": negative_crops,
            "people and vehicles": scene_crops,
        }.items()
        if images
    }
    rates = defaultdict(list)
    for seed in range(runs):
        indices = Random(seed).sample(range(len(positive_crops)), PHOTO_COUNT)
        _, classifier = teacher.teach(
            Lessons(), LABEL, [LessonImage(encode_image(positive_crops[i])) for i in indices]
        )
        for name, directions in sets.items():
            unseen = np.delete(directions, indices, axis=0) if name == "the rest" else directions
            rates[name].append(classifier.predict(unseen).count(LABEL) / len(unseen))
    return dict(rates)


def evaluate_event_lesson(scene: Scene, starter: Starter) -> list[str]:
    """Teach the first animal event of `scene`, and return the labels of later events."""
    events = _collect_events(scene.read_frames(scene.labelled_range), starter, None)
    if not (animals := [event for event in events if event[0] == OBJECT_CLASSES[ANIMAL]]):
        return []
    crops = animals[0][1]
    _, classifier = Teacher().teach(
        Lessons(), LABEL, [LessonImage(item, "1") for item in crops], ["1"]
    )
    first = events.index(animals[0])
    return [
        label
        for label, _ in _collect_events(
            scene.read_frames(scene.labelled_range), starter, classifier
        )[first + 1 :]
    ]


def evaluate_clutter_lessons(scene: Scene, starter: Starter) -> tuple[int, int, int, int]:
    """Label the people in the first half of `scene` as clutter.

    Return the counts of corrections, of those that generalise beyond their event, and of person
    alerts in the second half without and with them.
    """
    first, second = scene.halves
    person_events = [
        item
        for label, item in _collect_events(scene.read_frames(first), starter, None)
        if label == OBJECT_CLASSES[PERSON]
    ]
    corrections = [
        [crop]
        for crop_index in range(CROPS_PER_EVENT)
        for item in person_events
        for crop in item[crop_index : crop_index + 1]
    ][:MAX_CORRECTIONS]
    teacher, lessons, classifier = Teacher(), Lessons(), None
    for number, [crop] in enumerate(corrections):
        event = str(number)
        lessons, classifier = teacher.teach(lessons, "clutter", [LessonImage(crop, event)], [event])
    generalised_count = sum(
        not lesson.effect.startswith("Only this event") for lesson in lessons.lessons
    )
    before, after = (
        sum(
            label == OBJECT_CLASSES[PERSON]
            for label, _ in _collect_events(scene.read_frames(second), starter, candidate)
        )
        for candidate in (None, classifier)
    )
    return len(corrections), generalised_count, before, after


def _collect_events(
    frames: Iterable[Frame], starter: Starter, classifier: CustomClassifier | None
) -> list[tuple[str, list[bytes]]]:
    """Return the label and crops of each event in `frames`, cropped as the service does."""
    pipeline = create_pipeline(Learner(starter), frozen=True)
    events: dict[int, tuple[str, list[bytes]]] = {}
    pipeline.events.labels = OBJECT_CLASSES
    pipeline.set_custom_classifier(classifier)
    for frame in frames:
        for update in ((result := pipeline.process_frame(frame)) and result.updates) or ():
            observation = update.observation
            _, crops = events.setdefault(observation.event_id, (observation.label, []))
            if update.type != "end" and len(crops) < CROPS_PER_EVENT:
                crops.append(encode_object_crop(frame, observation.box))
    return list(events.values())
