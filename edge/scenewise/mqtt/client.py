"""Maintains the connection to the MQTT broker, and reports its errors."""

import logging
import threading
import time
from collections.abc import Callable

from paho.mqtt.client import topic_matches_sub

from scenewise.config.settings import Settings
from scenewise.core.callbacks import Callbacks
from scenewise.core.errors import InputError
from scenewise.core.threads import SupervisedThread
from scenewise.mqtt.broker import get_topic_prefix
from scenewise.mqtt.connection import MAX_PACKET_BYTES, Connection, MessageCallback, connect
from scenewise.mqtt.refusals import NOT_AUTHORIZED, DisconnectingRefusals

log = logging.getLogger(__name__)

RETRY_SECONDS = (1.0, 5.0)  # initial and maximum delay
RECHECK_SECONDS = 60.0  # between ACL probes, while messages are accepted
DISCONNECT_TIMEOUT_SECONDS = 0.5
MIN_STABLE_SECONDS = 15.0  # a client with the same ID takes over sooner than this
MAX_SHORT_CONNECTIONS = 3  # consecutive, before a duplicate name is reported
SAFE_PACKET_BYTES = 4096  # accepted by any broker


class SizeLimit:
    """Estimates the packet size limit of a broker that declares none and just disconnects."""

    def __init__(self) -> None:
        self.max_bytes = MAX_PACKET_BYTES
        self._max_accepted_bytes, self._suspected_bytes = SAFE_PACKET_BYTES, 0

    def update_from_disconnect(self, connection: Connection) -> bool:
        """Return whether packet size may have ended `connection`. Lower the limit on a repeat."""
        self._max_accepted_bytes = max(self._max_accepted_bytes, connection.max_accepted_bytes)
        if (size := connection.max_unacknowledged_bytes) <= self._max_accepted_bytes:
            return False
        if self._suspected_bytes > self._max_accepted_bytes:
            self.max_bytes = max(self._max_accepted_bytes, size * 2 // 3)
            log.warning("the broker hangs up on large messages; trying %d bytes", self.max_bytes)
        self._suspected_bytes = size
        return True


class MqttClient:
    """Does nothing without a broker. Callbacks run on network threads, and must not block."""

    def __init__(self, settings: Settings) -> None:
        self.prefix = get_topic_prefix(settings)
        self.connection: Connection | None = None
        self._online: Connection | None = None  # `connection`, after `online` was published
        self.ready_callbacks = Callbacks[[Connection]]()  # when online, and to retry rejections
        # by topic, for messages that cannot be made to fit
        self.oversize_errors: dict[str, str] = {}
        self._settings, self._connection_error, self._logged_error = settings, "", ""
        self._status_topic, self.check_topic = f"{self.prefix}/status", f"{self.prefix}/check"
        self._size_limit, self._short_connection_count = SizeLimit(), 0
        self._refusals, self._is_throttled = DisconnectingRefusals(self.prefix), False
        self._connect_callbacks = Callbacks[[]]()
        self._subscriptions: dict[str, Callbacks[[str, bytes, bool]]] = {}
        self._wake_event, self._is_closed = threading.Event(), False
        self._thread = SupervisedThread(self._maintain_connection, "mqtt client")

    @property
    def is_connected(self) -> bool:
        return self.connection is not None

    @property
    def error_message(self) -> str:
        """The current error, or "". There can be one while connected."""
        if self._refusals.error_message:
            return self._refusals.error_message
        if self._short_connection_count >= MAX_SHORT_CONNECTIONS:
            return (
                "the broker keeps dropping this camera, as it does when another camera is also "
                f"named {self._settings.name!r}; give each a name of its own"
            )
        if connection := self.connection:
            return connection.error_message or "; ".join(
                filter(None, list(self.oversize_errors.values()))
            )
        return self._connection_error

    def start(self) -> None:
        """Start the thread that connects and reconnects."""
        self._thread.start()

    def apply_settings(self, settings: Settings) -> None:
        """Disconnect, and connect to the broker in `settings`."""
        self._settings, self._connection_error = settings, ""
        self._size_limit, self._short_connection_count = SizeLimit(), 0
        self._refusals, self._is_throttled = DisconnectingRefusals(self.prefix), False
        self._wake_event.set()

    def close(self) -> None:
        """Publish `offline` and disconnect, waiting at most DISCONNECT_TIMEOUT_SECONDS."""
        self._is_closed, was_connected = True, self.is_connected
        self._wake_event.set()
        if was_connected:
            self._thread.join(DISCONNECT_TIMEOUT_SECONDS)

    def get_max_payload_bytes(self, topic: str) -> int:
        """Return the maximum payload size on `topic`, in bytes."""
        return (
            connection.get_max_payload_bytes(topic)
            if (connection := self.connection)
            else MAX_PACKET_BYTES
        )

    def publish(self, topic: str, payload: bytes | str, retain: bool = False) -> bool:
        """Publish `payload` on `topic` at QoS 1, with `retain`. Return False if it is dropped."""
        connection = self.connection
        return (
            connection is not None
            and not connection.publish(topic, payload, retain).rejection_reason
        )

    def publish_and_wait(self, topic: str, payload: bytes | str) -> bool:
        """Publish `payload` on `topic`, and return whether the broker acknowledged it."""
        connection = self._online
        return connection is not None and connection.is_accepted(connection.publish(topic, payload))

    def subscribe(self, topic: str, callback: MessageCallback) -> None:
        """Call `callback` for each message on `topic`, also after reconnecting.

        Messages that are published while disconnected are not delivered.
        """
        self._subscriptions.setdefault(topic, Callbacks()).add(callback)
        if connection := self.connection:
            connection.subscribe(topic)

    def unsubscribe(self, topic: str) -> None:
        """Remove all callbacks for `topic`."""
        if self._subscriptions.pop(topic, None) and (connection := self.connection):
            connection.unsubscribe(topic)

    def on_connect(self, callback: Callable[[], object]) -> None:
        """Call `callback` after each connection, and when rejected topics are retried."""
        self._connect_callbacks.add(callback)

    def _maintain_connection(self) -> None:
        delay = RETRY_SECONDS[0]
        while True:
            self._wake_event.clear()
            if self._is_closed:
                return
            settings = self._settings
            if settings.broker and (next_delay := self._run_connection(settings)):
                delay = next_delay
            self._log_error()
            self._wake_event.clear()
            if settings is self._settings and not self._is_closed:
                self._wake_event.wait(delay if settings.broker else RETRY_SECONDS[1])
                delay = min(2 * delay, RETRY_SECONDS[1])

    def _run_connection(self, settings: Settings) -> float | None:
        """Run one connection. Return the reconnect delay in seconds, or None if it was refused."""
        try:
            # With a fixed client ID, the broker first drops a stale connection and sends its will.
            connection = connect(settings, f"scenewise-{settings.name}", self._status_topic)
        except InputError as error:
            self._connection_error, self._size_limit, self._short_connection_count = (
                str(error),
                SizeLimit(),
                0,
            )
            self._refusals.clear_error()
            return None
        connection.blocked_topics = self._refusals.blocked_topics
        connection.is_throttled |= self._is_throttled
        if (
            not self._refusals.error_message
            and self._short_connection_count < MAX_SHORT_CONNECTIONS
        ):
            log.info("connected to the broker at %s", connection.address)
        connection.max_packet_bytes = min(connection.max_packet_bytes, self._size_limit.max_bytes)
        connection.on_message, connection.on_end = self._dispatch_message, self._wake_event.set
        self._connection_error = ""
        self._monitor_connection(connection)
        self.connection = self._online = connection.on_end = None
        if not connection.ended.is_set():
            receipt = connection.publish(self._status_topic, b"offline", retain=True)
            connection.close(is_clean=connection.is_accepted(receipt, DISCONNECT_TIMEOUT_SECONDS))
            return RETRY_SECONDS[0]
        self._connection_error = f"the broker at {connection.address} has gone away"
        connection.close()
        self._is_throttled = connection.is_throttled
        is_denied = connection.disconnect_reason == NOT_AUTHORIZED
        if not is_denied and self._size_limit.update_from_disconnect(connection):
            return RETRY_SECONDS[0] / 10
        if self._refusals.update_from_disconnect(connection):
            self._size_limit, self._short_connection_count = SizeLimit(), 0
            return RETRY_SECONDS[1 if self._refusals.error_message else 0]
        self._short_connection_count += 1
        return RETRY_SECONDS[0]

    def _monitor_connection(self, connection: Connection) -> None:
        if not connection.has_reason_codes:
            connection.probe_topic(self.check_topic)
        if connection.ended.is_set() or self._wake_event.is_set():
            return
        self._publish_online_status(connection)
        start_time = last_check_time = time.monotonic()
        while not self._wake_event.wait(RETRY_SECONDS[1]):
            now = time.monotonic()
            if now - start_time > MIN_STABLE_SECONDS:
                self._short_connection_count = 0
                self._refusals.clear_error()
            self._log_error()
            is_due = now - last_check_time >= RECHECK_SECONDS
            if is_due:
                self._retry_refusals(connection)
            is_denied = (
                self._status_topic if connection.has_reason_codes else self.check_topic
            ) in connection.rejections
            if is_denied and connection.probe_topic(self.check_topic):
                connection.clear_rejections(before=now)
                self._publish_online_status(connection)
            elif is_due and not connection.has_reason_codes:
                connection.probe_topic(self.check_topic)
            elif is_due and connection.rejections:
                connection.clear_rejections(before=last_check_time)
                self._publish_online_status(connection)
            elif connection.rejections:
                self.ready_callbacks(connection)
            last_check_time = now if is_due else last_check_time

    def _retry_refusals(self, connection: Connection) -> None:
        for topic in connection.refused_subscriptions:
            connection.subscribe(topic)
        if self._refusals.retry_blocked_topics(self._settings):
            self._publish_online_status(connection)

    def _publish_online_status(self, connection: Connection) -> None:
        self.connection = connection
        for topic in list(self._subscriptions):
            connection.subscribe(topic)
        self._connect_callbacks()  # first, so that retained state is current when `online` appears
        connection.publish(self._status_topic, b"online", retain=True)
        self._online = connection
        self.ready_callbacks(connection)

    def _dispatch_message(self, topic: str, payload: bytes, is_retained: bool) -> None:
        for pattern, callbacks in list(self._subscriptions.items()):
            if topic_matches_sub(pattern, topic):
                callbacks(topic, payload, is_retained)

    def _log_error(self) -> None:
        if (message := self.error_message) not in ("", self._logged_error):
            log.warning("%s; still trying", message)
        self._logged_error = message
