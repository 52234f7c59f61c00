"""Handlers of the commands that add and undo lessons."""

import base64
import binascii
import logging
import time
from collections.abc import Sequence

from scenewise.analysis.detection.network_detector import NetworkDetector
from scenewise.analysis.factory import get_starter_directory
from scenewise.config.areas import normalise_name
from scenewise.core.errors import InputError
from scenewise.core.memory import release_free_memory
from scenewise.core.object_classes import OBJECT_CLASSES, PERSON, VEHICLE
from scenewise.learning.custom_labels.classifier import CustomClassifier
from scenewise.learning.custom_labels.lessons import (
    Lessons,
    normalise_label,
    read_lessons,
    write_lessons,
)
from scenewise.learning.custom_labels.photos import crop_subject
from scenewise.learning.custom_labels.teacher import MAX_IMAGES_PER_LESSON, LessonImage, Teacher
from scenewise.learning.model.crops import decode_image, encode_image
from scenewise.service import CommandResult, pipeline_commands, protocol
from scenewise.service.cleanup import erase_damaged_lessons
from scenewise.service.lesson_storage import rewrite_lessons
from scenewise.service.model_report import build_model_report
from scenewise.service.runtime import Service

log = logging.getLogger(__name__)

SCENE_EXAMPLES = 24  # per object class


class LessonCommands:
    """Lessons are read from disk for each command, because their images can take 6 MB."""

    def __init__(self, service: Service) -> None:
        self._service, self._owner, self._store = service, service.owner, service.store

    def register_commands(self) -> None:
        """Register the handlers with the service."""
        self._service.register_command(protocol.Teach, self._add_lesson)
        self._service.register_command(protocol.Unteach, self._undo_lesson)
        self._service.register_command(protocol.ExportLessons, self._export_lessons)
        self._service.register_command(protocol.ImportLessons, self._import_lessons)

    def _add_lesson(self, request: protocol.Teach) -> CommandResult:
        label, images = normalise_label(request.label), request.images
        events = list(dict.fromkeys(request.events))
        if not 0 < len(events) + len(images) <= MAX_IMAGES_PER_LESSON:
            raise InputError(f"a lesson needs 1 to {MAX_IMAGES_PER_LESSON} pictures or events")
        with self._service.lessons_lock:
            crops = [LessonImage(photo) for photo in self._crop_images(images)]
            crops_per_event = (MAX_IMAGES_PER_LESSON - len(crops)) // max(len(events), 1)
            crops += [
                LessonImage(crop, event_id)
                for event_id in events
                for crop in self._read_event_crops(event_id)[:crops_per_event]
            ]
            lessons, classifier = self._create_teacher().teach(
                self._read_lessons(),
                label,
                crops,
                events,
                self._read_scene_examples(events),
                time.time(),
            )
            write_lessons(self._service.state_directory, lessons)
            self._set_classifier(classifier)
            self._store.relabel(events, label)
        self._service.saver.save_user_change()
        effect = lessons.lessons[-1].effect
        return {
            "lesson": lessons.count,
            "label": label,
            "pictures": len(crops),
            "effect": effect,
        }

    def _export_lessons(self, _: protocol.ExportLessons) -> CommandResult:
        with self._service.lessons_lock:
            content = self._create_teacher().export_lessons(self._read_lessons())
        return {"content": base64.b64encode(content).decode()}

    def _import_lessons(self, request: protocol.ImportLessons) -> CommandResult:
        with self._service.lessons_lock:
            teacher, original = self._create_teacher(), self._read_lessons()
            lessons = teacher.import_lessons(
                original, request.content, self._read_scene_examples([]), time.time()
            )
            if lessons is original:
                return {"added": 0}
            classifier = teacher.fit_classifier(lessons)
            write_lessons(self._service.state_directory, lessons)
            self._set_classifier(classifier)
        self._service.saver.save_user_change()
        return {"added": lessons.count - original.count}

    def _undo_lesson(self, request: protocol.Unteach) -> CommandResult:
        """Labels that the undone lesson had overridden apply again."""
        number = request.lesson
        with self._service.lessons_lock:
            lessons = self._read_lessons()
            if not (
                matches := [lesson for lesson in lessons.lessons if number in (None, lesson.number)]
            ):
                raise InputError(f"there is no lesson {number or 'to undo'}")
            undone = matches[-1]
            lessons = lessons.with_lessons(
                [lesson for lesson in lessons.lessons if lesson is not undone]
            )
            self._apply_reduced_lessons(lessons)
            erase_damaged_lessons(self._service.state_directory)
            latest_by_event = lessons.latest_by_event
            for event in filter(None, map(self._store.get_event, undone.events)):
                original_label = event.announced_label or event.kind
                self._store.relabel(
                    [event.id],
                    latest_by_event[event.id].label
                    if event.id in latest_by_event
                    else original_label,
                )
        self._service.saver.save_user_change()
        report = build_model_report(self._service, lessons)
        return {**report, "undone": {"lesson": undone.number, "label": undone.label}}

    def erase_event(self, event_id: str, erase_lessons: bool) -> None:
        """Remove the event `event_id` from the scene examples and, if `erase_lessons`, from every
        lesson. A lesson that becomes empty is removed. The caller holds `lessons_lock`."""
        lessons = original = self._read_lessons()
        if erase_lessons:
            erase_damaged_lessons(self._service.state_directory)
            if event_id in lessons.latest_by_event:
                remaining = [lesson.without_event(event_id) for lesson in lessons.lessons]
                lessons = lessons.with_lessons(
                    [lesson for lesson in remaining if lesson.events or lesson.images]
                )
        if lessons.lessons:
            crops = self._store.read_crops(event_id)[:1]
            lessons = self._create_teacher().remove_scene_examples(lessons, crops)
        if lessons is not original:
            self._apply_reduced_lessons(lessons)

    def _read_lessons(self) -> Lessons:
        return read_lessons(self._service.state_directory, is_owner=True)

    def _create_teacher(self) -> Teacher:
        starter_directory = get_starter_directory(self._service.settings)
        teacher = Teacher(
            self._owner.execute(pipeline_commands.get_custom_classifier), starter_directory
        )
        release_free_memory()  # left by loading the embedder, before fitting allocates more
        return teacher

    def _apply_reduced_lessons(self, lessons: Lessons) -> None:
        """Apply `lessons`, from which data was removed that no file may retain."""
        previous_labels = {lesson.label for lesson in self._read_lessons().lessons}
        classifier = self._create_teacher().fit_classifier(lessons) if lessons.lessons else None
        rewrite_lessons(self._service.state_directory, lessons)
        self._set_classifier(classifier)
        self._unmute_labels(previous_labels - {lesson.label for lesson in lessons.lessons})

    def _unmute_labels(self, forgotten_labels: set[str]) -> None:
        """Remove custom `forgotten_labels` from `silent_labels`, so they alert if taught again."""
        silent_labels = self._service.settings.silent_labels
        removed = set(map(normalise_name, forgotten_labels)).difference(OBJECT_CLASSES)
        if removed.intersection(silent_labels):
            remaining = [label for label in silent_labels if label not in removed]
            try:
                self._service.handle_request(protocol.Configure({"silent_labels": remaining}))
            except InputError as error:  # the lesson is already erased
                log.warning("a forgotten label stays in silent_labels: %s", error)

    def _set_classifier(self, classifier: CustomClassifier | None) -> None:
        self._owner.execute(pipeline_commands.set_custom_classifier, classifier)

    def _crop_images(self, images: Sequence[str]) -> list[bytes]:
        network = self._owner.execute(pipeline_commands.get_detector_path)
        detector = NetworkDetector(network) if images and network else None
        crops = []
        for image in images:
            try:
                photo = decode_image(base64.b64decode(image))
            except (binascii.Error, ValueError):
                raise InputError("pictures must be in base 64") from None
            crops.append(encode_image(crop_subject(photo, detector)))
        return crops

    def _read_event_crops(self, event: str) -> list[bytes]:
        if not self._store.get_event(event):
            raise InputError(f"there is no event {event[:40]!r}")
        return self._store.read_crops(event)

    def _read_scene_examples(self, events: list[str]) -> list[tuple[bytes, int]]:
        """Return (crop, object class) of recent events without a custom label, except `events`."""
        return [
            (image, object_class)
            for object_class in (PERSON, VEHICLE)
            for event in self._store.query_events(
                OBJECT_CLASSES[object_class], limit=SCENE_EXAMPLES
            )
            if event.id not in events and event.label == OBJECT_CLASSES[object_class]
            for image in self._store.read_crops(event.id)[:1]
        ]
