"""The running service: its components, commands and callbacks."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from scenewise.analysis.pipeline import FrameResult, Pipeline
from scenewise.config.settings import SETTING_KEYS, Settings
from scenewise.core.callbacks import Callbacks
from scenewise.core.errors import InputError
from scenewise.core.memory import release_free_memory
from scenewise.mqtt.client import MqttClient
from scenewise.mqtt.message import EventMessage
from scenewise.mqtt.publisher import Publisher
from scenewise.recording.best_view import BestViewSelector
from scenewise.recording.clips import ClipRecorder
from scenewise.service import CommandResult, pipeline_commands, protocol
from scenewise.service.configuration import find_changed_keys
from scenewise.service.event_writer import EventWriter
from scenewise.service.parcels import ParcelService
from scenewise.service.pipeline_owner import PipelineOwner, PipelineSnapshot
from scenewise.service.state_saver import StateSaver
from scenewise.service.system_metrics import RateMeter
from scenewise.sources.base import can_copy_stream
from scenewise.sources.camera_input import CameraInput
from scenewise.storage.events import EventStore

log = logging.getLogger(__name__)

RequestT = TypeVar("RequestT", bound=protocol.Request)


class Service:
    def __init__(self, settings: Settings, pipeline: Pipeline, store: EventStore) -> None:
        self.settings, self.store = settings, store
        self.owner = PipelineOwner(pipeline)
        self.state_directory = Path(settings.state or "")
        self.config_path = Path(settings.config or "")
        self.latest_result: FrameResult | None = None
        self.page_url: str | None = None  # the web page's address
        self.notify_problem, self.notify_queue_length = "", 0  # set by the notifier
        self.camera_state = "starting"
        self.is_running = False
        self.lessons_lock = threading.Lock()  # guards the lesson files; never in the frame loop
        self.frame_callbacks, self.change_callbacks = Callbacks[[FrameResult]](), Callbacks[[]]()

        self.mqtt_client = MqttClient(settings)
        self.clips = ClipRecorder(store.media, store.clock.get_running_time)
        self.camera_input = CameraInput(
            settings, self.clips.add_packet, self.clips.add_main_packet, ("h264", "hevc")
        )
        self.publisher = Publisher(store, self.mqtt_client, settings.mqtt_pictures)
        self.event_writer = EventWriter(settings, store, self.clips, self.publisher)
        self.event_writer.erased_callbacks.add(self.change_callbacks)
        self.saver = StateSaver(settings, self.owner, store.clock.get_running_time)
        self.parcels = ParcelService(settings, self.event_writer)
        self.best_views = BestViewSelector()
        self.rates = RateMeter(time.monotonic())
        self._commands: dict[str, tuple[type[protocol.Request], Callable[[Any], CommandResult]]]
        self._commands = {}
        self.apply_settings(settings)

    @property
    def snapshot(self) -> PipelineSnapshot:
        """The pipeline's latest state. Any thread may read it."""
        return self.owner.snapshot

    def close(self) -> None:
        """Stop the clip recorder and the MQTT client."""
        self.clips.close(0.5)
        self.mqtt_client.close()

    def get_health(self) -> CommandResult:
        """Return the health report."""
        return self.handle_request(protocol.GetHealth())

    def get_counts(self) -> CommandResult:
        """Return the current object and parcel counts, and today's line crossings."""
        today = self.store.line_counts.get_today(time.time())
        parcels = {"parcels": self.parcels.get_counts(self.settings)}
        return self.snapshot.counts._asdict() | today._asdict() | parcels

    def on_stored(self, callback: Callable[[EventMessage, bytes | None], object]) -> None:
        """Call `callback(message, jpeg)` once stored. Alerts, entries and crossings have a JPEG."""
        self.event_writer.stored_callbacks.add(callback)

    def on_delivered(self, callback: Callable[[EventMessage, bool], object]) -> None:
        """Call `callback(message, is_late)` when the broker acknowledges a message."""
        self.publisher.delivered_callbacks.add(callback)

    def on_image(self, callback: Callable[[str, bytes, bool], object]) -> None:
        """Call `callback(event_id, jpeg, is_final)` for each improved image of an event."""
        self.event_writer.image_callbacks.add(callback)

    def on_frame(self, callback: Callable[[FrameResult], object]) -> None:
        """Call `callback(result)` for each analysed frame. It blocks the frame loop."""
        self.frame_callbacks.add(callback)

    def on_change(self, callback: Callable[[], object]) -> None:
        """Call `callback()`, on any thread, when settings, labels, camera state or media change."""
        self.change_callbacks.add(callback)

    def register_command(
        self, request_type: type[RequestT], handler: Callable[[RequestT], CommandResult]
    ) -> None:
        """Make `handler` process the commands of `request_type`."""
        self._commands[protocol.get_command_name(request_type)] = request_type, handler

    def handle_request(self, request: protocol.Request) -> CommandResult:
        """Return the result of the handler of `request`."""
        _, handler = self._commands[protocol.get_command_name(type(request))]
        return handler(request)

    def run_command(self, name: str, /, origin: str, **arguments: Any) -> CommandResult:
        """Validate, log and run the command `name` with JSON `arguments`, sent by `origin`.

        Any thread but the frame loop's may call this.
        """
        if name not in self._commands:
            names = ", ".join(sorted(self._commands))
            raise InputError(f"there is no command {name[:40]!r}, only {names}")
        request = protocol.parse_request(self._commands[name][0], arguments)
        is_health = isinstance(request, protocol.GetHealth)
        # Only keys are logged, because values may be passwords.
        keys = [key for key in arguments.get("changes") or () if key in SETTING_KEYS]
        level = logging.INFO if self.is_running and not is_health else logging.DEBUG
        log.log(level, "command from %s: %s", origin, " ".join([name, *keys]))
        version = self.snapshot.model_version
        try:
            result = self.handle_request(request)
        except OSError as error:
            raise InputError(f"{name} failed: {error.strerror or error}") from None
        if not is_health:
            release_free_memory()
        if self.snapshot.model_version != version:
            self.change_callbacks()
        return result

    def apply_settings(self, settings: Settings) -> None:
        """Apply `settings` to every component, between two frames."""
        self.owner.execute(self._apply_settings, settings)

    def reset_clips(self) -> None:
        """End the current clip and discard the pre-roll, between two frames."""
        self.owner.execute(lambda _: self.clips.reset(can_copy_stream(self.settings)))

    def _apply_settings(self, pipeline: Pipeline, new: Settings) -> None:
        self.event_writer.apply_settings(new)  # first, so that later events use the new settings
        old, self.settings = self.settings, new
        pipeline_commands.apply_settings(pipeline, old, new)
        if old is new or _get_recording_key(old) != _get_recording_key(new):
            self.clips.reset(can_copy_stream(new))
            self.latest_result = None  # its frame shows what a new mask hides
        self.publisher.sends_images, self.publisher.masks = new.mqtt_pictures, new.masks
        self.saver.apply_settings(new)
        if self.owner.has_loop:  # otherwise no stream is open
            self.camera_input.apply_settings(new)
        if find_changed_keys(old, new, "broker"):
            self.mqtt_client.apply_settings(new)
        self.publisher.wake()


def _get_recording_key(settings: Settings) -> tuple[object, ...]:
    """Return the values in `settings` that determine what a clip may contain."""
    return settings.masks, can_copy_stream(settings), settings.clip_sound
