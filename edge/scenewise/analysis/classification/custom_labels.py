"""Applying the owner's lessons to classification results, before events start."""

import math
from collections.abc import Container
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scenewise.analysis.track import ClassificationResult, ClassificationResults, Track
from scenewise.core.frame import Array, Frame
from scenewise.core.object_classes import OBJECT_CLASSES, PERSON
from scenewise.learning.custom_labels.classifier import SUPPRESSING_LABELS, CustomClassifier
from scenewise.learning.model.crops import crop_object, encode_object_crop


class _LabelState(NamedTuple):
    label: str = ""
    next_check_at: float = -math.inf  # when the track is next compared with the lessons
    mismatch_count: int = 0  # consecutive comparisons that found a person and no lesson
    person_since: float | None = None  # when the pipeline first classified the track as a person
    is_deferred: bool = False  # its alert waits for the next comparison


class CustomLabeller:
    def __init__(self) -> None:
        self.classifier: CustomClassifier | None = None
        self._states: dict[int, _LabelState] = {}

    def set_classifier(
        self, classifier: CustomClassifier | None, active_track_ids: Container[int]
    ) -> None:
        """Switch to `classifier`. Only the tracks in `active_track_ids` keep their labels."""
        self.classifier = classifier
        self._states = {
            track: state for track, state in self._states.items() if track in active_track_ids
        }

    def update(
        self,
        tracks: list[Track],
        results: ClassificationResults,
        frame: Frame,
        active_track_ids: Container[int],
    ) -> ClassificationResults:
        """Return `results` with custom labels for the confirmed `tracks` of `frame`.

        Tracks in `active_track_ids` already have an event, and keep their labels.
        """
        if not (self.classifier or self._states):
            return results
        previous_states, self._states, labelled = self._states, {}, dict(results)
        for track in tracks:
            if track.confirmed_at is None:
                continue
            state, result = previous_states.get(track.id), results[track.id]
            is_due = not state or (track.seen_at >= state.next_check_at and track.in_view)
            is_due &= track.id not in active_track_ids
            is_new_person = result.object_class == PERSON and (
                not state or state.person_since is None
            )
            is_due |= is_new_person and state is not None and not state.label
            state = state or _LabelState()
            if is_new_person:
                state = state._replace(person_since=frame.time)
            if self.classifier and is_due:
                state = _compare_with_lessons(self.classifier, state, track, result, frame)
                if not state.label and _is_entering(self.classifier, track, result, frame):
                    labelled[track.id] = replace(result, is_pending=True)
                    continue
            self._states[track.id] = state
            if state.label in OBJECT_CLASSES:
                object_class = OBJECT_CLASSES.index(state.label)
                labelled[track.id] = replace(
                    result,
                    object_class=object_class,
                    is_corrected=object_class != result.object_class,
                )
            elif state.label:
                labelled[track.id] = replace(
                    result, label=state.label, is_corrected=state.label == "clutter"
                )
            elif state.is_deferred and self.classifier:
                labelled[track.id] = replace(result, is_pending=True)
        return labelled


def _is_entering(
    classifier: CustomClassifier, track: Track, result: ClassificationResult, frame: Frame
) -> bool:
    """A partly visible object matches no lesson, so it may be delayed, unless it is a person."""
    is_new = frame.time - (track.confirmed_at or 0.0) < classifier.parameters.recheck_seconds
    return (
        is_new and result.object_class != PERSON and any(track.box.find_touched_edges(frame.bounds))
    )


def _compare_with_lessons(
    classifier: CustomClassifier,
    state: _LabelState,
    track: Track,
    result: ClassificationResult,
    frame: Frame,
) -> _LabelState:
    """A track keeps its label when it turns or the light changes, unless it becomes a person."""
    parameters, embeddings = classifier.parameters, _embed_track(classifier, track, frame)
    nearest_label, similarity = classifier.find_nearest_image(embeddings[0])
    if similarity > parameters.duplicate_similarity:  # the corrected footage itself
        return _LabelState(nearest_label, math.inf, person_since=state.person_since)
    [label] = classifier.predict(embeddings, np.array([result.object_class]))
    [probability] = classifier.predict_person_probability(embeddings)
    is_person = result.object_class == PERSON and probability > parameters.release_probability
    mismatch_count = state.mismatch_count + 1 if is_person and not label else 0
    if not label and mismatch_count < parameters.release_count:
        label = state.label
    is_deferred = (
        not (label or state.label)
        and result.object_class == PERSON
        and nearest_label in SUPPRESSING_LABELS
        and (state.is_deferred or similarity > parameters.deferral_similarity)
        and probability < parameters.person_probability
        and frame.time - (state.person_since or 0.0) < parameters.max_deferral_seconds
        and not _is_leaving(track, frame, parameters.recheck_seconds)
    )
    if is_deferred:
        seconds = parameters.deferral_recheck_seconds
    elif mismatch_count:
        seconds = parameters.recheck_seconds / 2
    else:
        seconds = max(parameters.recheck_seconds, (frame.time - (track.confirmed_at or 0.0)) / 10)
    return _LabelState(label, frame.time + seconds, mismatch_count, state.person_since, is_deferred)


def _embed_track(classifier: CustomClassifier, track: Track, frame: Frame) -> Array:
    """Return one normalised embedding.

    A lesson's image is a JPEG, averaged with its flip. That lowers its similarity to the raw crop
    by up to 0.1, so a possible match is embedded in the same way, at twice the CPU time.
    """
    box, normalise = track.box.clip(frame.bounds), classifier.reference.normalise_features
    box = box if box.area else track.box
    embeddings = normalise(classifier.embedder.extract_features(crop_object(box, frame))[None])
    if classifier.find_nearest_image(embeddings[0])[1] < classifier.parameters.reencode_similarity:
        return embeddings
    image = encode_object_crop(frame, box)
    return normalise(classifier.embedder.extract_lesson_features(image)[None])


def _is_leaving(track: Track, frame: Frame, seconds: float) -> bool:
    """Return whether half of the visible part of `track` leaves `frame` within `seconds`."""
    inside = track.box.fraction_inside(frame.bounds)
    return track.predict_box(seconds).fraction_inside(frame.bounds) < inside / 2
