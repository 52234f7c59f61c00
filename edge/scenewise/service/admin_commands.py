"""Handlers of the commands that change and test the settings."""

import threading

from msgspec.structs import replace

from scenewise.config.config_file import normalise_key
from scenewise.config.settings import Settings, is_device
from scenewise.core.errors import InputError
from scenewise.mqtt import check
from scenewise.service import (
    CommandResult,
    area_alignment,
    configuration,
    protocol,
)
from scenewise.service.configuration import find_changed_keys
from scenewise.service.runtime import Service
from scenewise.sources.camera_input import SOURCE_KEYS, STREAM_KEYS
from scenewise.sources.check import check_main_stream, check_source
from scenewise.sources.factory import find_attached_camera


class AdminCommands:
    def __init__(self, service: Service) -> None:
        self._service, self._configure_lock = service, threading.Lock()

    def register_commands(self) -> None:
        """Register the handlers with the service."""
        self._service.register_command(protocol.Configure, self._configure)
        self._service.register_command(protocol.CheckSource, self._check_source)
        self._service.register_command(protocol.CheckBroker, self._check_broker)

    def _configure(self, request: protocol.Configure) -> CommandResult:
        """The result lists the changed keys that need a restart."""
        changes = request.changes
        service = self._service
        with self._configure_lock:
            old = service.settings
            requested = configuration.validate_changes(old, changes)
            if request.persist:
                configuration.save_settings(requested, changes, old)
            area_alignment.save_area_views(requested)
            restart_values = {key: getattr(old, key) for key in configuration.RESTART_KEYS}
            new = replace(requested, **restart_values)
            service.apply_settings(new)
            # Changed values reopen the streams anyway; a retry would repeat the old login.
            is_resaved = not (
                find_changed_keys(old, new, "source")
                or find_changed_keys(old, new, "record_source")
            )
            if is_resaved and any("source" in normalise_key(key) for key in changes):
                service.camera_input.retry_login()
        service.change_callbacks()
        return {
            "restart": [
                key
                for key in map(normalise_key, changes)
                if key in find_changed_keys(new, requested)
            ]
        }

    def _check_source(self, request: protocol.CheckSource) -> CommandResult:
        requested = self._override_settings("source", request.source, request.changes)
        return self._check_analysed_stream(requested) | {
            "record_problem": self._check_main_stream(requested)
        }

    def _check_main_stream(self, requested: Settings) -> str:
        if not requested.record_source:
            return ""
        camera = self._service.camera_input
        changed_keys = find_changed_keys(self._service.settings, requested)
        is_same = not changed_keys & {"record_source", *STREAM_KEYS}
        if is_same and (camera.main_stream_error or camera.is_main_stream_receiving):
            return camera.main_stream_error  # another attempt could trigger a login lockout
        return check_main_stream(requested, camera.codecs)

    def _check_analysed_stream(self, requested: Settings) -> CommandResult:
        """The source in use is not reopened, because most attached cameras allow one client."""
        current = self._service.settings
        new, old = (settings.source or find_attached_camera() for settings in (requested, current))
        is_in_use = new is not None and new == old and is_device(new)
        is_same = is_in_use or not find_changed_keys(current, requested) & set(SOURCE_KEYS)
        if not (is_same and self._service.is_running):
            return check_source(requested)
        if self._service.camera_input.reader.backoff.is_waiting:  # the login may be valid now
            result = check_source(requested)
            self._service.camera_input.retry_login()
            return result
        health = self._service.get_health()
        if not health["frame_size"]:
            error = self._service.camera_input.reader.last_error
            if error and str(error) == health["camera_problem"]:
                raise error.with_traceback(None)  # with its code and details
            raise InputError(health["camera_problem"] or "the camera has sent no picture yet")
        width, height = health["frame_size"]
        return {
            "width": width,
            "height": height,
            "rate": round(health["frame_rate"]),
            "keyframe_seconds": self._service.camera_input.reader.stream_info.keyframe_seconds,
        }

    def _check_broker(self, request: protocol.CheckBroker) -> CommandResult:
        return check.check_broker(
            self._override_settings("broker", request.broker, request.changes)
        )

    def _override_settings(
        self, key: str, value: str | None, changes: CommandResult | None
    ) -> Settings:
        override = {key: value} if value else {}
        return configuration.validate_changes(
            self._service.settings, {**(changes or {}), **override}
        )
