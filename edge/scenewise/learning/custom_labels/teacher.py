"""Creation of lessons from images, their safety checks, and the description of their effect."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenewise.core.errors import InputError
from scenewise.core.frame import Array
from scenewise.core.object_classes import OBJECT_CLASSES, PERSON, VEHICLE
from scenewise.learning.custom_labels.classifier import (
    SUPPRESSING_LABELS,
    CustomClassifier,
    compute_similarity,
    fit_custom_classifier,
    get_validation_embeddings,
    predict_subject_class,
)
from scenewise.learning.custom_labels.embedder import REFERENCE_CLASSES, Embedder, ReferenceSet
from scenewise.learning.custom_labels.imorl import Chunk
from scenewise.learning.custom_labels.lessons import Lesson, Lessons
from scenewise.learning.custom_labels.parameters import CustomLabelParameters
from scenewise.learning.custom_labels.transfer import decode_lessons, encode_lessons

MAX_LABELS, MAX_IMAGES, MAX_IMAGES_PER_LESSON = 24, 600, 100
PLURALS = ("people", "vehicles")

PARCEL_LABELS = ("parcel", "parcels", "package", "packages")
PARCEL_ADVICE = (
    "A lesson only renames people, vehicles and animals, so it finds no parcels. Undo it, and "
    'switch on "Report parcels" for a zone (`parcels = true` in the settings file).'
)


class LessonImage(NamedTuple):
    image: bytes
    event: str = ""  # the event id; empty for a photo


class Teacher:
    def __init__(
        self,
        classifier: CustomClassifier | None = None,
        starter_directory: Path | None = None,
        parameters: CustomLabelParameters | None = None,
    ) -> None:
        """Share the embedder of `classifier`, or else load that of `starter_directory`."""
        self._parameters = parameters or CustomLabelParameters()
        self._reference = (
            classifier.reference if classifier else ReferenceSet.load(starter_directory)
        )
        self._embedder = classifier.embedder if classifier else Embedder(self._reference.network)

    def teach(
        self,
        lessons: Lessons,
        label: str,
        images: Sequence[LessonImage],
        events: Sequence[str] = (),
        scene_examples: Sequence[tuple[bytes, int]] = (),
        time: float = 0.0,
    ) -> tuple[Lessons, CustomClassifier]:
        """Return `lessons` plus one that assigns `label` to `images`, and the refitted classifier.

        `events` are event ids, `scene_examples` are (JPEG, object class) pairs, and `time` is in
        Unix seconds. Raise `InputError` if a limit is exceeded, or if photos fail the safety
        checks.
        """
        _check_limits(lessons, label, len(images))
        encoded_images, sources = (
            [image.image for image in images],
            [image.event for image in images],
        )
        features = self._extract_features(encoded_images)
        lesson = Lesson(
            lessons.count + 1, label, time, list(events), encoded_images, features, sources
        )
        scene_chunk = self._embed_scene_examples(scene_examples)
        extended = [*self._update_embeddings(lessons).lessons, lesson]
        lessons = Lessons(extended, scene_chunk, self._reference.identity, lesson.number)
        classifier = fit_custom_classifier(
            self._embedder, self._reference, lessons, self._parameters
        )
        if not all(sources):
            _check_photos(classifier, lesson)
        lesson.effect = _describe_effect(classifier, lesson)
        return lessons, classifier

    def export_lessons(self, lessons: Lessons) -> bytes:
        """Return the labels and features of `lessons`, for another camera's `import_lessons`."""
        return encode_lessons(self._update_embeddings(lessons))

    def import_lessons(
        self,
        lessons: Lessons,
        content: bytes,
        scene_examples: Sequence[tuple[bytes, int]],
        time: float,
    ) -> Lessons:
        """Return `lessons` plus those in the exported `content` that it lacks; itself if none.

        `scene_examples` and `time` are as for `teach`. Raise `InputError` if a limit is exceeded.
        """
        extended = self._update_embeddings(lessons)
        known = {(lesson.label, lesson.features.tobytes()) for lesson in extended.lessons}
        for label, features in decode_lessons(content, self._reference):
            if (label, features.tobytes()) in known:
                continue
            _check_limits(extended, label, count := len(features))
            lesson = Lesson(
                extended.count + 1, label, time, [], [b""] * count, features, [""] * count
            )
            lesson.effect = "Copied from another camera."
            extended = replace(extended, lessons=[*extended.lessons, lesson], count=lesson.number)
        if extended.count == lessons.count:
            return lessons
        return replace(extended, scene_examples=self._embed_scene_examples(scene_examples))

    def fit_classifier(self, lessons: Lessons) -> CustomClassifier:
        """Return the classifier for `lessons`."""
        return fit_custom_classifier(
            self._embedder, self._reference, self._update_embeddings(lessons), self._parameters
        )

    def remove_scene_examples(self, lessons: Lessons, images: Sequence[bytes]) -> Lessons:
        """Return `lessons` without the scene examples that match `images`; itself if none do."""
        features, object_classes = lessons.scene_examples
        if not (len(object_classes) and images):
            return lessons
        stored, removed = map(
            self._reference.normalise_features, (features, self._extract_features(images))
        )
        is_retained = (
            compute_similarity(stored, removed).max(axis=1) < self._parameters.duplicate_similarity
        )
        if is_retained.all():
            return lessons
        return replace(
            lessons, scene_examples=Chunk(features[is_retained], object_classes[is_retained])
        )

    def _embed_scene_examples(self, scene_examples: Sequence[tuple[bytes, int]]) -> Chunk:
        return Chunk(
            self._extract_features([encoded_image for encoded_image, _ in scene_examples]),
            np.array([object_class for _, object_class in scene_examples], int),
        )

    def _update_embeddings(self, lessons: Lessons) -> Lessons:
        """Recompute features that are from another embedder. Lessons with erased images keep
        theirs, which are compatible: all released embedders are exports of one network.
        """
        if lessons.embedder == self._reference.identity:
            return lessons
        updated = [
            replace(lesson, features=self._extract_features(lesson.images))
            if all(lesson.images)
            else lesson
            for lesson in lessons.lessons
        ]
        return replace(lessons, lessons=updated, embedder=self._reference.identity)

    def _extract_features(self, images: Sequence[bytes]) -> Array:
        features = np.zeros((len(images), len(self._reference.centre)), np.float16)
        for row, encoded_image in zip(features, images, strict=True):
            row[:] = self._embedder.extract_lesson_features(encoded_image)
        return features


def _check_limits(lessons: Lessons, label: str, image_count: int) -> None:
    if len({label, *(lesson.label for lesson in lessons.lessons)}) > MAX_LABELS:
        raise InputError(f"a camera can be taught {MAX_LABELS} labels; undo one first")
    stored_count = sum(max(len(lesson.images), 1) for lesson in lessons.lessons)
    if stored_count + max(image_count, 1) > MAX_IMAGES:
        raise InputError(
            f"a camera keeps {MAX_IMAGES} taught pictures, and this one has {stored_count}, so "
            "nothing was learned; undo a lesson first"
        )


def _check_photos(classifier: CustomClassifier, lesson: Lesson) -> None:
    reference, label = classifier.reference, lesson.label
    person_probabilities = classifier.predict_person_probability(
        reference.normalise_features(lesson.features)
    )
    if (
        label in SUPPRESSING_LABELS
        and np.median(person_probabilities) > classifier.parameters.suspected_person_probability
    ):
        raise InputError(
            f"that looks like a person, and learning it as {label} could hide the next stranger; "
            "nothing was learned. To silence a place, ignore that area."
        )
    for object_class in (PERSON, VEHICLE):
        embeddings = get_validation_embeddings(reference, object_class)
        match_ratio = classifier.predict(embeddings, np.full(len(embeddings), object_class)).count(
            label
        ) / len(embeddings)
        max_ratio = (
            classifier.parameters.max_suppressed_ratio
            if label in SUPPRESSING_LABELS and object_class == PERSON
            else classifier.parameters.max_relabelled_ratio
        )
        if label != OBJECT_CLASSES[object_class] and match_ratio > max_ratio:
            raise InputError(
                f"{match_ratio:.0%} of ordinary {PLURALS[object_class]} would be taken for "
                f"{label}, so nothing was learned; try clearer pictures, or events from this camera"
            )


def _describe_effect(classifier: CustomClassifier, lesson: Lesson) -> str:
    label = lesson.label
    if label in PARCEL_LABELS:
        return PARCEL_ADVICE
    prefix = f"Only {'this event has' if len(lesson.events) == 1 else 'these events have'} changed"
    if not lesson.images:
        return f"{prefix}: the pictures are gone, so later ones cannot be compared."
    embeddings = classifier.reference.normalise_features(lesson.features)
    if (
        label in SUPPRESSING_LABELS
        and (
            classifier.predict_person_probability(embeddings)
            > classifier.parameters.person_probability
        ).all()
    ):
        return f"{prefix}: that looks like a person, and hiding the like could hide a stranger."
    outcome = "will raise no event" if label == "clutter" else f"will be called {label}"
    subject = predict_subject_class(classifier.base_classifier, embeddings)
    if subject == PERSON and label not in SUPPRESSING_LABELS:
        return f"Only people who look nearly the same, clothes and all, {outcome}."
    is_narrow = subject == VEHICLE or label not in REFERENCE_CLASSES
    if subject == PERSON or (is_narrow and lesson.events):
        return f"Only what looks nearly the same {outcome}. Teach more events to widen that."
    return f"What looks like this {outcome}, unless it looks like a person."
