"""Publishes images for the camera entity, at a higher rate while objects are in view."""

import math

from scenewise.core.frame import Frame
from scenewise.mqtt.client import MqttClient
from scenewise.mqtt.connection import Connection, PublishReceipt
from scenewise.mqtt.images import shrink_jpeg_to_fit
from scenewise.recording.images import encode_jpeg, render_bgr

ACTIVE_INTERVAL_SECONDS = 2.0
IDLE_INTERVAL_SECONDS = 60.0
MAX_SIDE_PIXELS = 640
JPEG_QUALITY = 70


class SnapshotPublisher:
    """Publishes non-retained snapshots. `now` is always in monotonic seconds."""

    def __init__(self, client: MqttClient) -> None:
        self._client, self._topic = client, f"{client.prefix}/ha/camera"
        self._sent_at, self._is_stale = -math.inf, False
        self._last_publish: tuple[Connection, PublishReceipt] | None = None

    def refresh(self, now: float) -> None:
        """Schedule a snapshot shortly after `now`, when Home Assistant will have subscribed."""
        if not self._is_stale:
            self._sent_at, self._is_stale = now, True

    def is_due(self, now: float, has_objects: bool) -> bool:
        """Return True once per snapshot that is due at `now`, given the frame's `has_objects`."""
        self._is_stale |= has_objects  # one more snapshot then shows the empty scene
        if now < self._sent_at + (
            ACTIVE_INTERVAL_SECONDS if self._is_stale else IDLE_INTERVAL_SECONDS
        ):
            return False
        self._sent_at, self._is_stale = now, has_objects
        return True

    def publish(self, frame: Frame | None) -> None:
        """Publish `frame` as a JPEG, or clear the image if `frame` is None."""
        if not (connection := self._client.connection):
            return
        if frame is None:
            if self._last_publish:
                connection.publish(self._topic, b"")
            self._last_publish = None
        # Skip while the previous snapshot is unacknowledged, so that none delays an alert.
        elif not (
            self._last_publish
            and self._last_publish[0] is connection
            and self._last_publish[1].rejection_reason is None
        ):
            image = shrink_jpeg_to_fit(
                encode_jpeg(render_bgr(frame, MAX_SIDE_PIXELS), JPEG_QUALITY),
                connection.get_max_payload_bytes(self._topic),
            )
            self._last_publish = connection, connection.publish(self._topic, image)
