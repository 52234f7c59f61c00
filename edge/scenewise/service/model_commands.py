"""Handlers of the commands on the learned model."""

from pathlib import Path

import msgspec

from scenewise.analysis.factory import (
    create_classifier,
    create_custom_classifier,
    create_detector,
    create_learner,
)
from scenewise.core.errors import InputError
from scenewise.core.object_classes import ObjectClass
from scenewise.learning.custom_labels.lessons import Lessons, read_lessons, serialise_lessons
from scenewise.learning.model.starter import DETECTOR_FILE, EMBEDDER_FILE, resolve_model_file
from scenewise.service import CommandResult, pipeline_commands, protocol
from scenewise.service.model_report import build_example_gallery, build_model_report
from scenewise.service.runtime import Service
from scenewise.service.starter_installation import install_starter, remove_starter, validate_starter
from scenewise.service.state_saver import rewrite_state
from scenewise.storage.model_exports import NO_DETECTOR_MESSAGE
from scenewise.storage.state_directory import LESSON_FILES, PUSHED_STARTER_DIRECTORY


class ModelCommands:
    def __init__(self, service: Service) -> None:
        self._service, self._saver = service, service.saver
        self._owner = service.owner

    def register_commands(self) -> None:
        """Register the handlers with the service."""
        self._service.register_command(protocol.GetModel, self._get_model)
        self._service.register_command(protocol.GetExamples, self._get_examples)
        self._service.register_command(protocol.RollBack, self._roll_back)
        self._service.register_command(protocol.ResetModel, self._reset_model)
        self._service.register_command(protocol.NameObjects, self._name_objects)
        self._service.register_command(protocol.SaveModel, self._save_model)
        self._service.register_command(protocol.ExportModel, self._export_model)
        self._service.register_command(protocol.ForgetExamples, self._forget_examples)
        self._service.register_command(protocol.UseStarter, self._use_starter)

    def _get_model(self, _: protocol.GetModel) -> CommandResult:
        return build_model_report(self._service, self._read_lessons())

    def _get_examples(self, _: protocol.GetExamples) -> CommandResult:
        return build_example_gallery(self._service, self._read_lessons())

    def _roll_back(self, request: protocol.RollBack) -> CommandResult:
        self._owner.execute(pipeline_commands.roll_back, request.version)
        self._saver.save_user_change()
        return self._get_model(protocol.GetModel())

    def _reset_model(self, _: protocol.ResetModel) -> CommandResult:
        self._owner.execute(pipeline_commands.reset_learner)
        self._saver.save(is_erasing=True)
        self._saver.export_detector()  # deletes the file, even if `export_minutes` is 0
        self._saver.save_user_change()
        return self._get_model(protocol.GetModel())

    def _name_objects(self, request: protocol.NameObjects) -> CommandResult:
        name = "clutter" if request.label == "nothing" else request.label
        object_class = ObjectClass[name.upper()]
        self._owner.execute(pipeline_commands.name_objects, request.lighting, object_class)
        self._saver.save()
        return self._get_model(protocol.GetModel())

    def _save_model(self, _: protocol.SaveModel) -> CommandResult:
        return {"version": self._saver.save()}

    def _export_model(self, request: protocol.ExportModel) -> CommandResult:
        if request.kind == "detector":
            if not (digest := self._saver.export_detector()):
                raise InputError(NO_DETECTOR_MESSAGE)
            return {"digest": digest}
        return {"version": self._saver.export()}

    def _forget_examples(self, _: protocol.ForgetExamples) -> CommandResult:
        with self._service.lessons_lock:
            self._owner.execute(pipeline_commands.erase_images)
            lessons = self._read_lessons()
            for lesson in lessons.lessons:
                lesson.images = [b""] * len(lesson.images)
            self._saver.save(is_erasing=True)
            if lessons.count:
                rewrite_state(
                    self._service.state_directory, serialise_lessons(lessons), LESSON_FILES
                )
        return {}

    def _use_starter(self, request: protocol.UseStarter) -> CommandResult:
        """Validate the starter model, retrain it on the stored examples, and switch to it."""
        settings, state_directory = self._service.settings, self._service.state_directory
        if settings.starter:
            raise InputError("this camera's settings name a starter of their own")
        pushed_directory = state_directory / PUSHED_STARTER_DIRECTORY
        if not (request.directory or pushed_directory.exists()):
            return self._get_model(protocol.GetModel())
        # Without `state`, the factories cannot fall back to the pushed starter.
        new_settings = msgspec.structs.replace(settings, starter=request.directory, state=None)
        with self._service.lessons_lock:
            state = self._owner.execute(pipeline_commands.copy_state, settings)
            try:
                learner = create_learner(new_settings, state)
                detector = create_detector(new_settings, learner)
                custom_classifier = create_custom_classifier(new_settings, self._read_lessons())
                classifier = create_classifier(new_settings, learner.starter)
                validate_starter(learner.starter)
            except Exception as error:  # after any failure, the current model stays in use
                raise InputError(f"that starter model cannot be used: {error}") from None
            if request.directory:
                install_starter(Path(request.directory), pushed_directory)
                if learner.starter.detector:
                    learner.starter.detector = resolve_model_file(pushed_directory, DETECTOR_FILE)
                if custom_classifier:
                    custom_classifier.reference.network = resolve_model_file(
                        pushed_directory, EMBEDDER_FILE
                    )
            else:
                remove_starter(pushed_directory)
            self._owner.execute(
                pipeline_commands.switch_models, detector, classifier, learner, custom_classifier
            )
        self._saver.save_user_change()
        return self._get_model(protocol.GetModel())

    def _read_lessons(self) -> Lessons:
        return read_lessons(self._service.state_directory, is_owner=True)
