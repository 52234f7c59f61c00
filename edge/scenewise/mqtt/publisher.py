"""The thread that publishes the outbox to the broker, in order."""

import threading
import time

import msgspec

from scenewise.config.areas import Mask
from scenewise.core.callbacks import Callbacks
from scenewise.core.threads import SupervisedThread
from scenewise.mqtt.client import MqttClient
from scenewise.mqtt.connection import Connection, PublishReceipt
from scenewise.mqtt.images import shrink_jpeg_to_fit
from scenewise.mqtt.message import EventMessage, SceneMessage, encode_message, unpack_message
from scenewise.recording.images import mask_jpeg
from scenewise.storage.events import EventStore
from scenewise.storage.outbox import QueuedMessage

LATE_SECONDS = 5.0
BATCH_SIZE = 200
ECHO_RETRY_SECONDS = 60.0  # between repeats of an alert that an MQTT 3.1.1 broker did not echo


class Publisher:
    """Also retains the latest event's image on the broker, for as long as that image is stored."""

    def __init__(self, store: EventStore, client: MqttClient, sends_images: bool) -> None:
        self.delivered_callbacks = Callbacks[[EventMessage, bool]]()
        self.sends_images = sends_images
        self.masks: tuple[Mask, ...] = ()  # the current masks; a stored image may predate them
        self._store, self._client = store, client
        self._events_topic, self._image_topic = (
            f"{client.prefix}/events",
            f"{client.prefix}/picture",
        )
        self._changes_topic = f"{client.prefix}/changes"
        self._connection: Connection | None = None
        self._retained_image_key: tuple[object, ...] | None = (
            None  # identifies what the broker retains
        )
        self._last_sent_number = 0
        self._wake_event, self._is_closed = threading.Event(), False
        self._progress = threading.Condition()
        self._thread = SupervisedThread(self._run_publisher, "publisher")
        client.ready_callbacks.add(self._set_connection)
        client.on_connect(self.republish_image)

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        """Start the publishing thread."""
        self._thread.start()

    def wake(self) -> None:
        """Make the thread check the outbox."""
        self._wake_event.set()

    def republish_image(self) -> None:
        """Mark the retained image as outdated, so that it is published again."""
        self._retained_image_key = None

    def close(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for the outbox to empty, then stop publishing."""
        with self._progress:
            self._progress.wait_for(lambda: not len(self._store.outbox), timeout)
            self._is_closed = True
        self._wake_event.set()

    def _set_connection(self, connection: Connection) -> None:
        self._connection = connection
        self._wake_event.set()

    def _run_publisher(self) -> None:
        while self._wake_event.wait() and not self._is_closed:
            self._wake_event.clear()
            if connection := self._connection:
                self._drain_outbox(connection)

    def _drain_outbox(self, connection: Connection) -> None:
        while not (connection.ended.is_set() or self._is_closed):
            self._retry_unconfirmed(connection)
            # After a rejection, send one message at a time to preserve the order.
            is_blocked = (
                self._events_topic in connection.rejections
                or self._changes_topic in connection.rejections
                or self._client.oversize_errors.get(self._events_topic)
            )
            limit, is_unverified = (
                1 if is_blocked else BATCH_SIZE,
                connection.is_delivery_unverified,
            )
            if not (batch := self._store.outbox.read_oldest(limit)):
                self._publish_latest_image(connection)
                return
            if not self._deliver_batch(connection, batch, is_unverified):
                return

    def _retry_unconfirmed(self, connection: Connection) -> None:
        """Queue the unconfirmed messages again, if `connection` now delivers them.

        On MQTT 3.1.1 the oldest is the test, because consumers expect only alerts on its topic.
        """
        outbox, rejections = self._store.outbox, connection.rejections.copy()
        if not connection.has_reason_codes:
            retry_threshold = time.monotonic() - ECHO_RETRY_SECONDS
            if (
                self._client.check_topic in rejections
                or any(rejection.timestamp > retry_threshold for rejection in rejections.values())
                or not (queued := outbox.read_oldest_unconfirmed())
            ):
                return
            message, receipt = self._send_message(connection, queued, expects_echo=True)
            is_accepted = not receipt or self._is_accepted(connection, receipt)
            if not (is_accepted and connection.verify_echoes()):
                return
            connection.clear_rejections(before=retry_threshold)
            if message:
                self.delivered_callbacks(message, message.late)
            self._dequeue_message(queued, is_confirmed=True)
        outbox.requeue_unconfirmed()

    def _deliver_batch(
        self, connection: Connection, batch: list[QueuedMessage], is_unverified: bool
    ) -> bool:
        # MQTT 3.1.1 acknowledges denied messages too, and access can be revoked at any time.
        expects_echo = not (connection.has_reason_codes or is_unverified)
        sent = [self._send_message(connection, queued, expects_echo) for queued in batch]
        for queued, (message, receipt) in zip(batch, sent, strict=True):
            if receipt and not self._is_accepted(connection, receipt):
                return False
            if message:
                self.delivered_callbacks(message, message.late)
            if not expects_echo:
                self._dequeue_message(queued, is_confirmed=not is_unverified)
        if expects_echo:
            # If `check` is denied too, the client detects the recovery without repeating an alert.
            if not (is_confirmed := connection.verify_echoes()):
                connection.probe_topic(self._client.check_topic)
                if connection.ended.is_set():
                    return False
            self._dequeue_message(batch[-1], is_confirmed)
        with self._progress:
            if not self._is_closed:
                self._store.outbox.flush_acknowledgements(more_than=BATCH_SIZE // 2)
        return True

    def _dequeue_message(self, queued: QueuedMessage, is_confirmed: bool) -> None:
        outbox = self._store.outbox
        with self._progress:
            if not self._is_closed:
                (outbox.acknowledge if is_confirmed else outbox.mark_unconfirmed)(queued)
            self._progress.notify_all()

    def _send_message(
        self, connection: Connection, queued: QueuedMessage, expects_echo: bool
    ) -> tuple[EventMessage, PublishReceipt] | tuple[None, None]:
        is_first_attempt, self._last_sent_number = (
            queued.number > self._last_sent_number,
            max(self._last_sent_number, queued.number),
        )
        if not (message := unpack_message(queued.body)):
            return None, None
        connection.wait_for_publish_quota()
        if self._store.clock.get_running_time() - queued.running_time > LATE_SECONDS:
            message = msgspec.structs.replace(message, late=True)
        elif message.is_first and is_first_attempt:  # the image may have caused a failure
            self._publish_image(connection, message.picture)
        topic = self._changes_topic if isinstance(message, SceneMessage) else self._events_topic
        return message, connection.publish(
            topic, encode_message(message), expects_echo=expects_echo
        )

    def _is_accepted(self, connection: Connection, receipt: PublishReceipt) -> bool:
        is_accepted = connection.is_accepted(receipt)
        oversize_message = (
            f"the broker takes {connection.max_packet_bytes} bytes at most, too few for an alert"
        )
        self._client.oversize_errors[self._events_topic] = (
            oversize_message if receipt.size > connection.max_packet_bytes else ""
        )
        if not (is_accepted or receipt.size > connection.max_packet_bytes or connection.rejections):
            connection.abort()
        return is_accepted

    def _publish_latest_image(self, connection: Connection) -> None:
        with self._progress:
            if self._is_closed:
                return
            latest = self._store.query_events(limit=1)
        self._publish_image(connection, latest[0].picture if latest else None)

    def _publish_image(self, connection: Connection, name: str | None) -> None:
        media, masks = self._store.media, self.masks
        name = name if self.sends_images and media.find_path(name) else None
        if self._retained_image_key != (connection, name, masks):
            self._retained_image_key = connection, name, masks
            jpeg = shrink_jpeg_to_fit(
                mask_jpeg(media.read(name) or b"", masks),
                connection.get_max_payload_bytes(self._image_topic),
            )
            connection.publish(self._image_topic, jpeg, retain=True)
