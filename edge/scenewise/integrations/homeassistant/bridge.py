"""Connects a running service to Home Assistant, on dedicated threads."""

import logging
import math
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic

import msgspec

from scenewise.analysis.pipeline import FrameResult
from scenewise.core.frame import Frame
from scenewise.core.threads import SupervisedThread
from scenewise.integrations.homeassistant import schedule_text
from scenewise.integrations.homeassistant.alerts import AlertSender, list_alert_locations
from scenewise.integrations.homeassistant.commands import CommandListener
from scenewise.integrations.homeassistant.discovery import DiscoveryPublisher
from scenewise.integrations.homeassistant.snapshots import SnapshotPublisher
from scenewise.integrations.homeassistant.state import HomeAssistantState
from scenewise.mqtt.message import EventMessage
from scenewise.service import protocol
from scenewise.service.arming import get_arming_state, is_snoozed
from scenewise.service.runtime import Service

log = logging.getLogger(__name__)

MAX_PENDING_IMAGES = 16  # images whose messages the broker has not acknowledged yet
IMAGE_WAIT_SECONDS = 2.0  # maximum time for which an acknowledged message waits for its image
SHUTDOWN_TIMEOUT_SECONDS = 0.2


@contextmanager
def attach_home_assistant(service: Service) -> Iterator[None]:
    """Run the Home Assistant integration for `service` while the context is open."""
    bridge = Bridge(service)
    CommandListener(service).start()
    thread = SupervisedThread(bridge.run_tasks, "home assistant")
    thread.start()
    try:
        yield
    finally:
        bridge.task_queue.put(None)
        thread.join(SHUTDOWN_TIMEOUT_SECONDS)


def _filter_page_url(page_url: str | None) -> str | None:
    """Return `page_url` if it is well-formed and not loopback, else None.

    Home Assistant rejects the whole device if its URL is malformed.
    """
    is_remote_url = re.fullmatch(
        r"https?://(?!localhost|127\.)[\w.-]+(:\d+)?/?", page_url or "", re.ASCII
    )
    return page_url if is_remote_url else None


class Bridge:
    """Publishes the service's state. Callbacks only enqueue tasks, so they do not block."""

    def __init__(self, service: Service) -> None:
        self.task_queue: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._service, self._client = service, service.mqtt_client
        client, state, enqueue = (
            service.mqtt_client,
            HomeAssistantState(service.state_directory),
            self.task_queue.put,
        )
        self._discovery = DiscoveryPublisher(client, state)
        self._alerts = AlertSender(client, service.settings.name, state)
        self._snapshots = SnapshotPublisher(client)
        self._published_payloads: dict[str, bytes] = {}
        self._parked: dict[str, int] = {}
        self._subscribed_topics: set[str] = set()
        self._pending_images: dict[tuple[str, int], bytes | None] = {}
        self._image_stored = threading.Condition()

        self._subscribe_to_status()
        client.on_connect(self._on_connect)
        service.on_change(lambda: enqueue(self._refresh))
        service.event_writer.count_callbacks.add(lambda: enqueue(self._publish_state))
        service.on_frame(self._on_frame)
        service.on_stored(self._on_stored)
        service.on_image(self._on_image)
        service.on_delivered(
            lambda message, is_late: enqueue(lambda: self._queue_alert(message, is_late))
        )

    def run_tasks(self) -> None:
        """Run tasks from `task_queue` and send due alerts, until None is dequeued."""
        due_at = math.inf
        while True:
            try:
                with suppress(queue.Empty):
                    timeout = None if due_at == math.inf else max(0.0, due_at - monotonic())
                    if (task := self.task_queue.get(timeout=timeout)) is None:
                        self._process_alerts(is_stopping=True)
                        return
                    task()
                due_at = self._process_alerts()
            except Exception:  # one failure must not stop later notifications
                log.exception("publishing to Home Assistant failed")
                due_at = math.inf

    def _process_alerts(self, is_stopping: bool = False) -> float:
        self._alerts.masks = self._service.settings.masks
        return self._alerts.process_pending(monotonic(), is_stopping)

    def _on_connect(self) -> None:
        # Publish before `online`, so that stale retained state is never treated as current.
        for subtopic, payload in self._encode_state().items():
            self._client.publish(f"{self._client.prefix}/{subtopic}", payload, True)
        self.task_queue.put(lambda: self._alerts.missed.handle_connect(monotonic()))
        self.task_queue.put(lambda: self._refresh(force=True))

    def _subscribe_to_status(self) -> None:
        if (topic := self._get_status_topic()) not in self._subscribed_topics:
            self._subscribed_topics.add(topic)
            self._client.subscribe(topic, self._on_status)

    def _get_status_topic(self) -> str:
        return f"{self._service.settings.discovery_prefix}/status"

    def _on_status(self, topic: str, status: bytes, is_retained: bool) -> None:
        if (
            is_retained
            or topic != self._get_status_topic()
            or status not in (b"online", b"offline")
        ):
            return
        is_online = status == b"online"
        self.task_queue.put(lambda: self._alerts.missed.handle_status(is_online, monotonic()))
        if is_online:
            self.task_queue.put(lambda: self._refresh(force=True, is_after_birth=True))

    def _on_frame(self, result: FrameResult) -> None:
        parked = self._service.snapshot.parked_counts
        if (result.updates or parked != self._parked) and self._client.is_connected:
            self._parked = dict(parked)
            self.task_queue.put(self._publish_state)
        if self._client.is_connected and self._snapshots.is_due(
            monotonic(), bool(result.observations)
        ):
            self.task_queue.put(self._publish_snapshot)

    def _get_snapshot_frame(self) -> Frame | None:
        settings, latest = self._service.settings, self._service.latest_result
        is_enabled = settings.home_assistant and settings.mqtt_pictures and settings.alerts
        return latest.frame if latest and is_enabled else None

    def _publish_snapshot(self) -> None:
        self._snapshots.publish(self._get_snapshot_frame())

    def _refresh(self, force: bool = False, is_after_birth: bool = False) -> None:
        service = self._service
        self._subscribe_to_status()
        self._alerts.page_url = page_url = _filter_page_url(service.page_url)
        if not self._client.is_connected:
            return
        self._snapshots.refresh(monotonic())
        if not self._get_snapshot_frame():
            self._snapshots.publish(None)
        self._publish_state(force)
        labels = list(service.snapshot.alert_labels)
        self._discovery.publish(service.settings, labels, page_url, force, is_after_birth)

    def _encode_state(self) -> dict[str, bytes]:
        settings = self._service.settings
        controls = {
            "alerts": settings.alerts,
            "learning": not settings.frozen,
            "armed": settings.armed,
            "snooze": is_snoozed(settings, now := time.time()),
            "schedule": schedule_text.format_schedule(settings.schedule),
            "arming": get_arming_state(settings, now),
        }
        payloads = {
            "counts": msgspec.json.encode(self._service.get_counts()),
            "controls": msgspec.json.encode(controls),
        }
        if settings.regions or "regions" in self._published_payloads:
            regions = self._service.handle_request(protocol.GetRegions())
            payloads["regions"] = msgspec.json.encode(regions)
        return payloads

    def _publish_state(self, force: bool = False) -> None:
        for subtopic, payload in self._encode_state().items():
            if force or payload != self._published_payloads.get(subtopic):
                self._published_payloads[subtopic] = payload
                self._client.publish(f"{self._client.prefix}/{subtopic}", payload, True)

    def _is_alert(self, message: EventMessage) -> bool:
        return (
            self._service.settings.home_assistant
            and message.armed
            and any(list_alert_locations(message))
        )

    def _on_stored(self, message: EventMessage, image: bytes | None) -> None:
        if self._is_alert(message) and self._service.settings.broker:
            with self._image_stored:
                self._pending_images[message.id, message.seq] = image
                if len(self._pending_images) > MAX_PENDING_IMAGES:
                    del self._pending_images[next(iter(self._pending_images))]
                self._image_stored.notify()

    def _on_image(self, event_id: str, image: bytes, is_final: bool) -> None:
        settings = self._service.settings
        if is_final and settings.home_assistant and settings.mqtt_pictures:
            self.task_queue.put(lambda: self._alerts.update_image(event_id, image))

    def _queue_alert(self, message: EventMessage, is_late: bool) -> None:
        if not self._is_alert(message):
            return
        key = message.id, message.seq
        with self._image_stored:  # the broker's acknowledgement can precede _on_stored
            self._image_stored.wait_for(
                lambda: is_late or key in self._pending_images, IMAGE_WAIT_SECONDS
            )
            image = self._pending_images.pop(key, None)
        if not self._service.settings.mqtt_pictures:
            image = None
        self._alerts.add(message, image, is_late, monotonic())
