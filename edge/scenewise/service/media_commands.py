"""Handlers of the commands on events and stored media."""

from scenewise.core.errors import InputError
from scenewise.mqtt.check import erase_retained
from scenewise.service import CommandResult, event_deletion, protocol
from scenewise.service.cleanup import erase_quarantined_files
from scenewise.service.runtime import Service
from scenewise.storage.events import StoredEvent

FLUSH_TIMEOUT_SECONDS = 5.0


class MediaCommands:
    def __init__(self, service: Service) -> None:
        self._service, self._store = service, service.store

    def register_commands(self) -> None:
        """Register the handlers with the service."""
        self._service.register_command(protocol.KeepEvent, self._keep_event)
        self._service.register_command(protocol.PreviewDeletion, self._preview_deletion)
        self._service.register_command(protocol.DeleteEvent, self._delete_event)
        self._service.register_command(protocol.Forget, self._erase_media)

    def _keep_event(self, request: protocol.KeepEvent) -> CommandResult:
        self._store.set_kept(self._require_event(request.event), request.kept)
        self._service.change_callbacks()
        return {"kept": request.kept}

    def _preview_deletion(self, request: protocol.PreviewDeletion) -> CommandResult:
        return event_deletion.preview_deletion(self._service, self._require_event(request.event))

    def _delete_event(self, request: protocol.DeleteEvent) -> CommandResult:
        event = self._require_event(request.event)
        return event_deletion.delete_event(
            self._service, event, request.erase_lessons, request.erase_shared_clip
        )

    def _erase_media(self, _: protocol.Forget) -> CommandResult:
        """A failure to erase one item does not prevent erasing the others."""
        service, file_count, errors = self._service, 0, []
        service.reset_clips()
        service.clips.flush().wait(FLUSH_TIMEOUT_SECONDS)
        service.event_writer.flush(FLUSH_TIMEOUT_SECONDS)
        erase_quarantined_files(service.state_directory)
        try:
            file_count = self._store.media.erase_all()
        except InputError as error:
            errors.append(str(error))
        service.event_writer.erased_callbacks()
        service.parcels.erase_descriptors(service.owner)
        service.handle_request(protocol.ForgetExamples())
        broker_problem = self._erase_retained()
        if errors:
            raise InputError("; ".join(filter(None, [*errors, broker_problem])))
        return {"files": file_count, "broker_problem": broker_problem}

    def _erase_retained(self) -> str:
        """Return the error message, if any. A running service erases the image on connecting."""
        service = self._service
        if service.settings.broker and not service.is_running:
            try:
                erase_retained(service.settings, f"{service.mqtt_client.prefix}/picture")
            except InputError as error:
                return str(error)
        return "" if service.mqtt_client.is_connected else service.mqtt_client.error_message

    def _require_event(self, event_id: str) -> StoredEvent:
        if not (event := self._store.get_event(event_id)):
            raise InputError(f"there is no event {event_id[:40]!r}")
        return event
