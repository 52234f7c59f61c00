"""Queues notifications on disk, and delivers them on one thread per address."""

import hashlib
import logging
import math
import threading
import time
from copy import deepcopy
from functools import partial
from urllib.parse import urlsplit

from scenewise.config.listener import is_loopback
from scenewise.config.schedule import to_local_time
from scenewise.core.errors import InputError
from scenewise.core.threads import SupervisedThread
from scenewise.integrations.notifications.backlog import Backlog, Notification
from scenewise.integrations.notifications.delivery import Destination
from scenewise.integrations.notifications.selection import EventSelector, describe_unknown_zones
from scenewise.mqtt.message import EventMessage, SceneMessage
from scenewise.recording.images import encode_jpeg, mask_jpeg, render_bgr
from scenewise.service import CommandResult, configuration, protocol
from scenewise.service.runtime import Service
from scenewise.storage.json_file import JsonFile

log = logging.getLogger(__name__)

BACKLOG_FILE_NAME = ".notifications.json"  # backups exclude dot files, so a restore resends nothing
RETRY_SECONDS = (2.0, 60.0)  # initial and maximum delay
SHUTDOWN_TIMEOUT_SECONDS = 0.5
MAX_UNSTORED_IMAGES = 8  # kept in memory, for events that have no image file
TEST_IMAGE_PIXELS, TEST_IMAGE_QUALITY = 1280, 80
VISITOR_GROUP = "visitor"


class Notifier:
    """Starts no thread and imports no library until `notify` is set."""

    def __init__(self, service: Service) -> None:
        self._service, self._clock, self._selector = service, service.store.clock, EventSelector()
        self._file = JsonFile(
            service.state_directory / BACKLOG_FILE_NAME, Backlog, "queued notifications are lost"
        )
        self._backlog = self._file.load() or Backlog()
        self._condition = threading.Condition()  # guards the fields below, and the backlog
        self._images: dict[str, bytes] = {}  # by event id
        self._errors: dict[str, str] = {}  # by address key
        self._sender_keys: set[str] = set()
        self._is_closed = False
        self._wake_event = threading.Event()
        self._scheduler = SupervisedThread(self._run_scheduler, "notifications")
        service.register_command(protocol.CheckNotify, self._send_test)
        service.on_stored(self._on_stored)
        service.on_change(self._apply_settings)
        service.event_writer.erased_callbacks.add(self._images.clear)
        self._apply_settings()

    def submit(
        self, text: str, event_id: str, image_name: str | None, jpeg: bytes | None, group: str
    ) -> None:
        """Queue `text` for every address, with a link to the event `event_id`. Does not block.

        The image is the media file `image_name` or, if that is None, `jpeg`. Each `group` has its
        own cool-down. The caller checks the arming state.
        """
        with self._condition:
            if not self._backlog.queues:
                return
            if jpeg and not image_name:
                self._images[event_id] = jpeg
                for stale_id in list(self._images)[:-MAX_UNSTORED_IMAGES]:
                    self._images.pop(stale_id, None)
            now = self._clock.get_running_time()
            notification = Notification(text, event_id, image_name, time.time(), now)
            self._backlog.add(notification, group, self._get_cooldown_seconds())
            self._condition.notify_all()
        self._wake_event.set()

    def close(self) -> None:
        """Stop the threads and save the backlog, waiting at most SHUTDOWN_TIMEOUT_SECONDS."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        self._wake_event.set()
        if self._scheduler.is_alive():
            self._scheduler.join(SHUTDOWN_TIMEOUT_SECONDS)

    def _get_cooldown_seconds(self) -> float:
        return 60 * self._service.settings.notify_cooldown_minutes

    def _on_stored(self, message: EventMessage, jpeg: bytes | None) -> None:
        settings = self._service.settings
        if settings.notify and (text := self._selector.select_text(message, settings)):
            is_change = isinstance(message, SceneMessage)
            group = f"{message.kind}/{message.zones[0]}" if is_change else VISITOR_GROUP
            self.submit(text, message.id, message.picture, jpeg, group)

    def _apply_settings(self) -> None:
        with self._condition:
            addresses = {
                hashlib.sha256(address.encode()).hexdigest(): address
                for address in self._service.settings.notify
            }
            if self._is_closed or not (addresses or self._backlog.queues):
                return
            self._backlog.set_queue_keys(addresses)
            for key in addresses.keys() - self._sender_keys:
                self._sender_keys.add(key)
                target = partial(self._run_sender, key, addresses[key])
                SupervisedThread(target, "notification sender").start()
            if self._scheduler.ident is None:
                self._scheduler.start()
            self._condition.notify_all()
        self._wake_event.set()

    def _run_scheduler(self) -> None:
        """End cool-downs, update health and write the backlog, so that no caller waits for I/O."""
        service = self._service
        while True:
            self._wake_event.clear()
            with self._condition:
                now, is_closed = self._clock.get_running_time(), self._is_closed
                due_time = self._backlog.release_due(now, self._get_cooldown_seconds())
                self._condition.notify_all()
                backlog = deepcopy(self._backlog)
                errors = [self._errors.get(key) for key in backlog.queues]
            self._file.save(backlog)
            errors += [describe_unknown_zones(service.settings)] if backlog.queues else []
            service.notify_problem = "; ".join(filter(None, errors))
            service.notify_queue_length = sum(map(len, backlog.queues.values()))
            if is_closed:
                return
            self._wake_event.wait(None if due_time == math.inf else due_time - now)

    def _run_sender(self, key: str, address: str) -> None:
        def is_stopped() -> bool:
            return self._is_closed or key not in self._backlog.queues

        try:
            destination = Destination(address)
        except InputError as error:
            self._set_error(key, str(error))
            return
        delay = RETRY_SECONDS[0]
        while True:
            with self._condition:
                self._condition.wait_for(lambda: is_stopped() or self._backlog.queues[key])
                if is_stopped():
                    self._sender_keys.discard(key)
                    self._errors.pop(key, None)
                    return
                queue = self._backlog.queues[key]
                notification = queue[0]
            try:
                self._deliver(destination, notification)
            except InputError as error:
                self._set_error(key, str(error))
                with self._condition:
                    self._condition.wait_for(is_stopped, delay)
                delay = min(2 * delay, RETRY_SECONDS[1])
            else:
                with self._condition:
                    del queue[0]
                delay = RETRY_SECONDS[0]
                self._set_error(key, "")

    def _set_error(self, key: str, message: str) -> None:
        with self._condition:
            is_new, self._errors[key] = message != self._errors.get(key), message
        if message and is_new:
            log.warning("notifications are waiting: %s", message)
        self._wake_event.set()

    def _deliver(self, destination: Destination, notification: Notification) -> None:
        service = self._service
        jpeg = service.store.media.read(notification.image_name)
        jpeg = jpeg or self._images.get(notification.event_id)
        destination.send(
            service.settings.name,
            self._format_text(notification),
            self._get_link(f"#events/{notification.event_id}"),
            jpeg and mask_jpeg(jpeg, service.settings.masks),
        )

    def _format_text(self, notification: Notification) -> str:
        unix_time, time_zone = notification.unix_time, self._service.settings.time_zone
        if self._clock.is_this_boot(notification.running_time):  # the clock may have stepped since
            unix_time = self._clock.to_unix_time(notification.running_time)
        local_time = to_local_time(unix_time, time_zone)
        is_today = local_time.date() == to_local_time(time.time(), time_zone).date()
        timestamp = local_time.strftime("%H:%M" if is_today else "%d %b %H:%M")
        text = f"{notification.text.rstrip('.')}, {timestamp}."
        if count := notification.suppressed_count:
            text += f" {count} earlier {'was' if count == 1 else 'were'} held back."
        return text

    def _get_link(self, fragment: str) -> str | None:
        """Return the page's URL with `fragment`, or None if no other host can open it."""
        url = self._service.page_url
        return url + fragment if url and not is_loopback(urlsplit(url).hostname or "") else None

    def _send_test(self, request: protocol.CheckNotify) -> CommandResult:
        service = self._service
        settings = configuration.validate_changes(service.settings, request.changes or {})
        if not settings.notify:
            raise InputError("notify has no address to test")
        latest, errors = service.latest_result, []
        jpeg = latest and encode_jpeg(
            render_bgr(latest.frame, TEST_IMAGE_PIXELS), TEST_IMAGE_QUALITY
        )
        for address in settings.notify:
            try:
                Destination(address).send(
                    settings.name, "This is a test.", self._get_link(""), jpeg
                )
            except InputError as error:
                errors.append(str(error))
        if errors:
            raise InputError("; ".join(errors))
        return {"sent": len(settings.notify)}
