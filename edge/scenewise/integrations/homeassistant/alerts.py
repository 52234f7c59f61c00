"""Publishes event messages as Home Assistant events, and late messages as a summary."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import msgspec

from scenewise.config.areas import Mask
from scenewise.integrations.homeassistant.entities import (
    CAMERA_KEY,
    SUMMARY_EVENT_TYPE,
    make_area_key,
)
from scenewise.integrations.homeassistant.missed_alerts import (
    AlertCounts,
    AlertGroup,
    AlertSpan,
    MissedAlerts,
)
from scenewise.integrations.homeassistant.state import HomeAssistantState
from scenewise.mqtt.client import MqttClient
from scenewise.mqtt.images import shrink_jpeg_to_fit
from scenewise.mqtt.message import EventMessage, SceneMessage
from scenewise.recording.images import mask_jpeg

IMAGE_HOLD_SECONDS = 0.5  # minimum time between images, so that an automation can save each
IMAGE_TIMEOUT_SECONDS = 3.0  # maximum wait for the hold; the alert is then sent without an image
RETRY_SECONDS = 15.0  # an alert that is unacknowledged for this long counts as missed
SAVE_INTERVAL_SECONDS = 1.0  # minimum time between writes of the backlog
MAX_UPDATABLE_EVENTS = 16  # events whose notification image can still be replaced
SLOT_COUNT = 500  # number of distinct file names that the blueprint writes
SLOT_BLOCK_SIZE = 20  # slots reserved by each write of the state file


class AlertLocation(NamedTuple):
    key: str
    name: str | None
    direction: str | None = None


def list_alert_locations(message: EventMessage) -> Iterator[AlertLocation]:
    """Yield the camera, zones and lines for which `message` raises an alert."""
    if message.type == "new" or (isinstance(message, SceneMessage) and message.notify):
        yield AlertLocation(CAMERA_KEY, None)
    for zone in message.entered:
        yield AlertLocation(make_area_key("zone", zone), zone)
    for crossing in message.crossed:
        yield AlertLocation(make_area_key("line", crossing.line), crossing.line, crossing.direction)


def _count_alerts(message: EventMessage) -> AlertCounts:
    span, label = AlertSpan(1, message.time, message.time), message.label
    if isinstance(message, SceneMessage):
        label = f"{message.zones[0]} {label}"
    return {
        AlertGroup(location.key, location.name, label, message.kind): span
        for location in list_alert_locations(message)
    }


class AlertSender:
    """Queues and publishes alerts. `now` is always in monotonic seconds."""

    def __init__(self, client: MqttClient, camera: str, state: HomeAssistantState) -> None:
        self.missed, self._save_at = MissedAlerts(state.entries.backlog), -math.inf
        self._client, self._camera, self._state = client, camera, state
        self.page_url: str | None = None  # URL of the web page, if other hosts can reach it
        self.masks: tuple[Mask, ...] = ()  # current masks; queued images may predate them
        self._queue: deque[tuple[float, EventMessage, bytes | None]] = deque()
        self._alerted_event_ids: deque[str] = deque(maxlen=MAX_UPDATABLE_EVENTS)
        self._image_updates: deque[tuple[str, bytes]] = deque(maxlen=MAX_UPDATABLE_EVENTS)
        self._slot = state.entries.next_slot
        # ID of the event whose image was published last
        self._image_event_id, self._image_published_at = "", -math.inf

    def add(self, message: EventMessage, image: bytes | None, is_late: bool, now: float) -> None:
        """Queue `message` with its JPEG `image` at `now`; if `is_late`, count it as missed."""
        if is_late:
            self.missed.mark_unsent(_count_alerts(message), now)
        else:
            self._queue.append((now, message, image))

    def update_image(self, event_id: str, image: bytes) -> None:
        """Queue the JPEG `image` to replace that in the notifications for `event_id`."""
        if event_id in self._alerted_event_ids or any(
            event_id == message.id for _, message, _ in self._queue
        ):
            self._image_updates.append((event_id, image))

    def process_pending(self, now: float, is_stopping: bool = False) -> float:
        """Send what is due at `now` and return the next due time.

        With `is_stopping`, skip the delays and retries.
        """
        return min(self._send_due_alerts(now, is_stopping), self._save_backlog(now, is_stopping))

    def _save_backlog(self, now: float, is_stopping: bool) -> float:
        if (backlog := self.missed.backlog) != self._state.entries.backlog:
            if now < self._save_at and not is_stopping:
                return self._save_at
            self._state.entries.backlog, self._save_at = backlog, now + SAVE_INTERVAL_SECONDS
            self._state.save()
        return math.inf

    def _send_due_alerts(self, now: float, is_stopping: bool) -> float:
        while self._queue:
            queued_at, message, image = self._queue[0]
            if (
                image
                and message.id != self._image_event_id
                and now < self._image_published_at + IMAGE_HOLD_SECONDS
            ):
                if now < queued_at + IMAGE_TIMEOUT_SECONDS and not is_stopping:
                    return min(
                        self._image_published_at + IMAGE_HOLD_SECONDS,
                        queued_at + IMAGE_TIMEOUT_SECONDS,
                    )
                image = None
            if self._publish_alert(message, self._publish_image(message.id, image, now)):
                self.missed.mark_sent(_count_alerts(message), now)
                if message.id not in self._alerted_event_ids:
                    self._alerted_event_ids.append(message.id)
            elif now < queued_at + RETRY_SECONDS and not is_stopping:
                # Retry without the image, which may have made the broker disconnect.
                self._queue[0] = queued_at, message, None
                return now + IMAGE_HOLD_SECONDS
            else:
                self.missed.mark_unsent(_count_alerts(message), now)
            self._queue.popleft()
        if not self._client.is_connected:
            return math.inf
        self._publish_summary(self.missed.pop_summary(now), now)
        if self._image_updates and now >= self._image_published_at + IMAGE_HOLD_SECONDS:
            self._publish_image_update(*self._image_updates.popleft(), now)
        return min(
            self.missed.due_at,
            self._image_published_at + IMAGE_HOLD_SECONDS if self._image_updates else math.inf,
        )

    def _publish_image_update(self, event_id: str, image: bytes, now: float) -> None:
        self._image_event_id = ""
        if (slot := self._publish_image(event_id, image, now)) is not None:
            self._publish_image_attributes(id=event_id, slot=slot)
            self._state.save()

    def _publish_image_attributes(self, **attributes: object) -> None:
        self._client.publish(
            f"{self._client.prefix}/ha/picture/about", msgspec.json.encode(attributes)
        )

    def _publish_image(self, event_id: str, image: bytes | None, now: float) -> int | None:
        """Publish `image`. Return its slot, or None if `event_id` has no current image."""
        topic = f"{self._client.prefix}/ha/picture"
        if image := image and shrink_jpeg_to_fit(
            mask_jpeg(image, self.masks), self._client.get_max_payload_bytes(topic)
        ):
            # Publish the ID first, so that the blueprint never attaches another event's image.
            self._publish_image_attributes(id=event_id)
            self._image_event_id = event_id if self._client.publish_and_wait(topic, image) else ""
        if event_id != self._image_event_id:
            return None
        self._image_published_at = now
        slot, self._slot = self._slot, (self._slot + 1) % SLOT_COUNT
        if slot == self._state.entries.next_slot:
            self._state.entries.next_slot = (slot + SLOT_BLOCK_SIZE) % SLOT_COUNT
        return slot

    def _publish_alert(self, message: EventMessage, slot: int | None) -> bool:
        attributes: dict[str, object] = {
            "id": message.id,
            "label": message.label,
            "kind": message.kind,
            "score": message.score,
            "time": message.time,
        }
        attributes |= {"key": f"{message.id}/{message.seq}", "slot": slot}
        attributes["url"] = self.page_url and f"{self.page_url}#events/{message.id}"
        event_type = message.label
        if isinstance(message, SceneMessage):
            event_type, attributes["text"] = message.kind, message.text
        is_published = all(
            self._publish_event(key, event_type, place=area_name, direction=direction, **attributes)
            for key, area_name, direction in list_alert_locations(message)
        )
        self._state.save()  # after publishing, because an SD card write can take a second
        return is_published

    def _publish_summary(self, counts: AlertCounts, now: float) -> None:
        for key, groups in groupby(sorted(counts), lambda group: group.key):
            spans = {group: counts[group] for group in groups}
            missed = [
                {"label": group.label, "kind": group.object_class, "count": span.alert_count}
                for group, span in spans.items()
            ]
            first = min(span.first for span in spans.values())
            last = max(span.last for span in spans.values())
            details = {"key": f"{first}-{last}", "first": first, "last": last, "missed": missed}
            is_sent = self._publish_event(
                key, SUMMARY_EVENT_TYPE, place=next(iter(spans)).area_name, **details
            )
            (self.missed.mark_sent if is_sent else self.missed.mark_unsent)(spans, now)

    def _publish_event(self, entity: str, event_type: str, /, **details: object) -> bool:
        payload = msgspec.json.encode({"event_type": event_type, "camera": self._camera, **details})
        return self._client.publish_and_wait(f"{self._client.prefix}/ha/alert/{entity}", payload)
