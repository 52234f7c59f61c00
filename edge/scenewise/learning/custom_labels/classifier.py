"""The classifier of custom labels.

An object gets a lesson's label if it matches one of the lesson's images closely, or matches it
loosely and IMORL votes for that label. Loose matches are disabled for lessons about a person and
for new labels taught from events: the vote would extend the label to every object with the same
lighting and background.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scenewise.core.frame import Array
from scenewise.core.object_classes import ANIMAL, OBJECT_CLASSES, PERSON, VEHICLE
from scenewise.learning.custom_labels.embedder import REFERENCE_CLASSES, Embedder, ReferenceSet
from scenewise.learning.custom_labels.imorl import (
    Chunk,
    Imorl,
    LinearClassifier,
    combine_votes,
    fit_ridge,
)
from scenewise.learning.custom_labels.lessons import Lesson, Lessons
from scenewise.learning.custom_labels.parameters import CustomLabelParameters

SUPPRESSING_LABELS = ("clutter", "animal", "vehicle")  # these can suppress a person's alert
UNREACHABLE_SIMILARITY = 2.0  # above any cosine
UNPACK_BATCH_COUNT = 8  # unpacking the reference set in batches limits peak memory
VALIDATION_STRIDE = 4  # every n-th reference person or vehicle is held out


class SimilarityThresholds(NamedTuple):
    """The minimum similarity to each lesson image at which an object gets its label."""

    close: Array
    person_penalty: Array  # added to `close`, times the person probability
    loose: Array  # shape (images, object classes)


@dataclass
class CustomClassifier:
    embedder: Embedder
    reference: ReferenceSet
    labels: list[str]  # of the classes after REFERENCE_CLASSES; names may repeat those
    base_classifier: LinearClassifier
    hypotheses: list[LinearClassifier]
    weights: list[float]
    examples: Chunk  # normalised embeddings and classes of the lessons' images
    thresholds: SimilarityThresholds
    parameters: CustomLabelParameters

    @property
    def custom_labels(self) -> list[str]:
        return [label for label in self.labels if label not in REFERENCE_CLASSES]

    def predict_person_probability(self, embeddings: Array) -> Array:
        """Return the base classifier's probability of a person for each of `embeddings`."""
        return self.base_classifier.predict_probabilities(embeddings)[:, PERSON]

    def find_nearest_image(self, embedding: Array) -> tuple[str, float]:
        """Return the label of the lesson image most like `embedding`, and their similarity."""
        if not len(self.examples.labels):
            return "", 0.0
        [similarities] = compute_similarity(embedding[None], self.examples.features)
        index = self.examples.labels[similarities.argmax()] - len(REFERENCE_CLASSES)
        return self.labels[index], float(similarities.max())

    def predict(self, embeddings: Array, object_classes: Array | None = None) -> list[str]:
        """Return the custom label of each of the normalised `embeddings`, or "" for no match.

        `object_classes` are the pipeline's predictions; the default is the base classifier's.
        """
        if not len(self.examples.labels):
            return [""] * len(embeddings)
        probabilities, thresholds = (
            self.base_classifier.predict_probabilities(embeddings),
            self.thresholds,
        )
        object_classes = (
            probabilities[:, : len(OBJECT_CLASSES)].argmax(axis=1)
            if object_classes is None
            else object_classes
        )
        person_probabilities = probabilities[:, [PERSON]]
        votes = combine_votes(self.hypotheses, self.weights, embeddings)[:, self.examples.labels]
        is_not_person = (
            person_probabilities
            < np.take(self.parameters.max_person_probabilities, object_classes)[:, None]
        )
        loose = np.where(
            (votes > self.parameters.min_vote) & is_not_person,
            thresholds.loose.T[object_classes],
            UNREACHABLE_SIMILARITY,
        )
        min_similarities = np.minimum(
            thresholds.close + person_probabilities * thresholds.person_penalty, loose
        )
        margins = compute_similarity(embeddings, self.examples.features) - min_similarities
        classes = self.examples.labels[margins.argmax(axis=1)] - len(REFERENCE_CLASSES)
        return np.where(margins.max(axis=1) > 0, np.take(self.labels, classes), "").tolist()


def compute_similarity(embeddings: Array, others: Array) -> Array:
    """Return the cosines between normalised `embeddings` (rows) and `others` (columns)."""
    return embeddings[:, :-1] @ others[:, :-1].T


def get_validation_embeddings(reference: ReferenceSet, object_class: int) -> Array:
    """Return the held-out embeddings of `object_class` in `reference`, normalised."""
    return reference.normalise_features(
        reference.get_features(_get_validation_mask(reference) & (reference.labels == object_class))
    )


def predict_subject_class(base_classifier: LinearClassifier, embeddings: Array) -> int:
    """Return the object class of `embeddings` by `base_classifier`; clutter counts as animal."""
    return min(int(base_classifier.predict_probabilities(embeddings).mean(axis=0).argmax()), ANIMAL)


def fit_custom_classifier(
    embedder: Embedder, reference: ReferenceSet, lessons: Lessons, parameters: CustomLabelParameters
) -> CustomClassifier:
    """Fit a classifier to `lessons` and `reference`, whose features are those of `embedder`."""
    active_lessons, scene = (
        _select_active_lessons(reference, lessons, parameters),
        lessons.scene_examples,
    )
    rows, count = (
        np.flatnonzero(~_get_validation_mask(reference)),
        sum(len(lesson_embeddings) for _, lesson_embeddings in active_lessons),
    )
    training_set = _TrainingBuffer(len(rows) + len(scene.labels) + count, len(reference.centre) + 1)
    for part in np.array_split(rows, UNPACK_BATCH_COUNT):
        training_set.add(
            reference.normalise_features(reference.get_features(part)), reference.labels[part]
        )
    learner = Imorl(fit_ridge, parameters.max_hypotheses)
    learner.learn(training_set.get_chunk())
    base_classifier = learner.hypotheses[0]

    others = _select_scene_examples(reference, base_classifier, scene)
    is_dissimilar = np.ones(len(others.labels), bool)
    for _, lesson_embeddings in active_lessons:
        is_dissimilar &= compute_similarity(others.features, lesson_embeddings).max(axis=1) < min(
            parameters.close_similarities
        )
    training_set.add(others.features[is_dissimilar], others.labels[is_dissimilar])
    labels = list(dict.fromkeys(lesson.label for lesson, _ in active_lessons))
    lesson_thresholds = [
        SimilarityThresholds(np.zeros(0), np.zeros(0), np.zeros((0, len(OBJECT_CLASSES))))
    ]
    # Each chunk has one lesson and all earlier data. Only the last `max_hypotheses` are fitted.
    for index, (lesson, lesson_embeddings) in enumerate(active_lessons):
        lesson_thresholds.append(
            _compute_thresholds(lesson, lesson_embeddings, base_classifier, others, parameters)
        )
        training_set.add(lesson_embeddings, len(REFERENCE_CLASSES) + labels.index(lesson.label))
        if index >= len(active_lessons) - parameters.max_hypotheses:
            learner.learn(training_set.get_chunk())
    examples = Chunk(*(part[len(part) - count :].copy() for part in training_set.get_chunk()))
    thresholds = SimilarityThresholds(
        *(np.concatenate(parts) for parts in zip(*lesson_thresholds, strict=True))
    )
    return CustomClassifier(
        embedder,
        reference,
        labels,
        base_classifier,
        learner.hypotheses,
        learner.weights,
        examples,
        thresholds,
        parameters,
    )


def _select_active_lessons(
    reference: ReferenceSet, lessons: Lessons, parameters: CustomLabelParameters
) -> list[tuple[Lesson, Array]]:
    """Return each lesson with its embeddings, except those that a later lesson overrides."""
    latest_by_event, active_lessons = lessons.latest_by_event, []
    later_embeddings = np.zeros((0, len(reference.centre) + 1), np.float32)
    for lesson in reversed(lessons.lessons):
        lesson_embeddings = reference.normalise_features(lesson.features)
        is_active = np.array(
            [latest_by_event.get(source, lesson) is lesson for source in lesson.sources], bool
        )
        is_active &= (
            compute_similarity(lesson_embeddings, later_embeddings).max(axis=1, initial=0)
            < parameters.duplicate_similarity
        )
        if is_active.any():
            active_lessons.append((lesson, lesson_embeddings[is_active]))
            later_embeddings = np.concatenate([later_embeddings, lesson_embeddings])
    return active_lessons[::-1]


def _select_scene_examples(
    reference: ReferenceSet, base_classifier: LinearClassifier, scene: Chunk
) -> Chunk:
    """Return the examples of `scene` whose label `base_classifier` confirms."""
    embeddings = reference.normalise_features(scene.features.reshape(-1, len(reference.centre)))
    is_consistent = base_classifier.predict_probabilities(embeddings).argmax(axis=1) == scene.labels
    return Chunk(embeddings[is_consistent], scene.labels[is_consistent])


def _compute_thresholds(
    lesson: Lesson,
    lesson_embeddings: Array,
    base_classifier: LinearClassifier,
    others: Chunk,
    parameters: CustomLabelParameters,
) -> SimilarityThresholds:
    subject, is_suppressing = (
        predict_subject_class(base_classifier, lesson_embeddings),
        lesson.label in SUPPRESSING_LABELS,
    )
    close = parameters.close_similarities[subject]
    similarities = compute_similarity(others.features, lesson_embeddings).max(axis=1)
    if len(similarities := similarities[similarities < parameters.same_object_similarity]):
        close = max(close, float(np.quantile(similarities, 1 - parameters.max_scene_match_ratio)))
    loose = np.tile(parameters.loose_similarities, (len(lesson_embeddings), 1))
    if subject == PERSON or (lesson.events and lesson.label not in REFERENCE_CLASSES):
        loose[:] = UNREACHABLE_SIMILARITY
    elif lesson.events:
        loose[:, VEHICLE] = UNREACHABLE_SIMILARITY
    probabilities = (
        is_suppressing * base_classifier.predict_probabilities(lesson_embeddings)[:, PERSON]
    )
    is_disabled = probabilities > parameters.person_probability
    # A blurred image of a distant animal also resembles a distant person.
    is_ambiguous = probabilities > parameters.suspected_person_probability
    closes = np.where(is_ambiguous, max(close, parameters.close_similarities[PERSON]), close)
    loose[is_disabled] = UNREACHABLE_SIMILARITY
    person_penalty = parameters.person_penalty if is_suppressing or subject != PERSON else 0.0
    return SimilarityThresholds(
        np.where(is_disabled, UNREACHABLE_SIMILARITY, closes),
        np.full(len(lesson_embeddings), person_penalty),
        loose,
    )


def _get_validation_mask(reference: ReferenceSet) -> Array:
    return (np.arange(len(reference.labels)) % VALIDATION_STRIDE == 0) & (
        reference.labels <= VEHICLE
    )


class _TrainingBuffer:
    """A preallocated array of examples; each chunk is a prefix of it."""

    def __init__(self, capacity: int, width: int) -> None:
        self._buffer, self._end = (
            Chunk(np.empty((capacity, width), np.float32), np.empty(capacity, int)),
            0,
        )

    def add(self, embeddings: Array, labels: Array | int) -> None:
        rows = slice(self._end, self._end + len(embeddings))
        self._buffer.features[rows], self._buffer.labels[rows], self._end = (
            embeddings,
            labels,
            rows.stop,
        )

    def get_chunk(self) -> Chunk:
        return Chunk(*(part[: self._end] for part in self._buffer))
