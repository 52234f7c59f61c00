"""One broker connection, with the outcome of each published message.

MQTT 5 reports rejections and the maximum packet size. MQTT 3.1.1 also acknowledges messages that it
drops, so delivery is verified by subscribing and waiting for an echo.
"""

import secrets
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage, MQTTv5, MQTTv311
from paho.mqtt.reasoncodes import ReasonCode

from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.mqtt.broker import (
    BrokerAddress,
    create_client,
    describe_connect_error,
    describe_no_response,
)

KEEPALIVE_SECONDS = 30
FAST_CONNACK_SECONDS = 0.5
RESPONSE_TIMEOUT_SECONDS = 5.0
ECHO_SECONDS = 2.0
MAX_IN_FLIGHT = 20  # messages that await their acknowledgement
MAX_QUEUED = 1000
MAX_PACKET_BYTES = 2**28 - 1  # the protocol's limit
HEADER_BYTES = 10  # packet overhead in addition to topic and payload
# AWS IoT allows 100 publishes a second. The rest are left for topics other than the outbox's.
THROTTLED_PUBLISH_RATE = 80
THROTTLED_HOST_SUFFIXES = (".amazonaws.com", ".amazonaws.com.cn")
RATE_LIMIT_REASONS = ("Quota exceeded", "Message rate too high")
NO_ECHO = "a message did not come back"

MessageCallback = Callable[[str, bytes, bool], object]  # topic, payload, whether it was retained


@dataclass
class PublishReceipt:
    topic: str
    size: int  # bytes, including the header
    rejection_reason: str | None = None  # None until acknowledged; "" if accepted


class BlockedMessage(NamedTuple):
    payload: bytes
    retain: bool


class Rejection(NamedTuple):
    reason: str
    timestamp: float  # monotonic seconds


def connect(settings: Settings, client_id: str, will_topic: str | None = None) -> "Connection":
    """Connect to the broker in `settings` as `client_id`, or raise InputError.

    If `will_topic` is set, the last will is a retained `offline` on it.
    """
    is_version_5, in_flight = True, MAX_IN_FLIGHT
    while True:
        # paho's automatic reconnection would resend stale messages.
        client, address = create_client(
            settings, client_id, False, MQTTv5 if is_version_5 else MQTTv311
        )
        client.max_inflight_messages_set(in_flight)
        client.max_queued_messages_set(MAX_QUEUED)
        if will_topic:
            client.will_set(will_topic, "offline", qos=1, retain=True)
        connection = Connection(client, address)
        connection.open()
        # Some 3.1.1 brokers misparse an MQTT 5 will and never reply. Skip the timeout for those.
        is_slow = (
            will_topic and is_version_5 and not connection.wait_for_connack(FAST_CONNACK_SECONDS)
        )
        connack = connection.wait_for_connack(
            0 if is_slow and _is_mqtt_311_broker(settings) else RESPONSE_TIMEOUT_SECONDS
        )
        is_connected = connack is not None and not connack.is_failure
        if is_connected and in_flight <= connection.max_in_flight:
            return connection
        connection.close(is_clean=True)
        if is_connected:  # paho cannot lower it once connected
            in_flight = connection.max_in_flight
        elif is_version_5 and (connack is None or connack == "Unsupported protocol version"):
            is_version_5 = False
        else:
            cause = (
                f"refused the connection: {connack}" if connack else describe_no_response(settings)
            )
            code = "broker_login" if connack else "broker_no_response"
            raise InputError(f"the broker at {address} {cause}", code=code)


@contextmanager
def open_temporary_connection(settings: Settings) -> Iterator["Connection"]:
    """Yield a connection for `settings` with a random client ID, and close it afterwards."""
    connection = connect(settings, f"scenewise-check-{secrets.token_hex(3)}")
    try:
        yield connection
    finally:
        connection.close(is_clean=True)


def _is_mqtt_311_broker(settings: Settings) -> bool:
    with suppress(InputError), open_temporary_connection(settings) as connection:
        return not connection.has_reason_codes
    return False


class Connection:
    """Messages that are unsent when the connection ends are discarded."""

    def __init__(self, client: Client, address: BrokerAddress) -> None:
        self.client, self.address, self.ended = client, address, threading.Event()
        self.has_reason_codes = client.protocol == MQTTv5
        self.max_packet_bytes, self.max_in_flight = MAX_PACKET_BYTES, MAX_IN_FLIGHT
        self.max_accepted_bytes = 0
        self.rejections: dict[str, Rejection] = {}  # by topic, until a message on it is accepted
        # Topics that make the broker disconnect, with the latest message that was not sent there.
        self.blocked_topics: dict[str, BlockedMessage | None] = {}
        self.disconnect_reason = ""  # MQTT 5 only
        self.is_throttled = address.host.endswith(THROTTLED_HOST_SUFFIXES)
        self._publish_times: deque[float] = deque(maxlen=THROTTLED_PUBLISH_RATE)
        self._subscription_ids: dict[str, int] = {}  # by topic
        self._subscription_errors: dict[int, str] = {}  # by message ID
        self.on_end: Callable[[], object] | None = None
        self.on_message: MessageCallback | None = None
        self._connack: ReasonCode | None = None
        self._unacknowledged: dict[int, PublishReceipt] = {}
        # PUBACKs that arrived before `publish` returned
        self._early_acknowledgements: dict[int, ReasonCode] = {}
        self._echoes: dict[bytes, bool] = {}
        self._echo_lock = threading.Lock()  # one echo test at a time
        self._pending_echoes: dict[bytes, str] = {}  # topic by payload; see `publish`
        self._echo_topics: set[str] = set()  # subscribed for those
        self._condition = threading.Condition()

    @property
    def max_unacknowledged_bytes(self) -> int:
        with self._condition:
            return max((receipt.size for receipt in self._unacknowledged.values()), default=0)

    @property
    def unacknowledged_topics(self) -> list[str]:
        """The topics of the messages that await acknowledgement, oldest first."""
        with self._condition:
            return [receipt.topic for receipt in self._unacknowledged.values()]

    @property
    def refused_subscriptions(self) -> dict[str, str]:
        """The broker's reason for each subscription that it refused, by topic."""
        with self._condition:
            errors, ids = self._subscription_errors, self._subscription_ids
            return {topic: errors[ids[topic]] for topic in ids if ids[topic] in errors}

    @property
    def is_delivery_unverified(self) -> bool:
        """Whether an MQTT 3.1.1 broker may be dropping messages that it acknowledges."""
        return not self.has_reason_codes and bool(self.rejections)

    @property
    def error_message(self) -> str:
        with self._condition:
            topic = min(self.rejections, key=lambda t: (not t.endswith("/events"), t), default="")
            if topic and self.rejections[topic].reason in RATE_LIMIT_REASONS:
                return f"the broker at {self.address} limits the rate, so messages are slowed"
            if topic:
                return self.describe_refusal(topic, self.rejections[topic].reason)
            if topic := min(self.blocked_topics.copy(), default=""):
                return self.describe_refusal(topic, "it disconnects", "write")
            if topic := min(refused := self.refused_subscriptions, default=""):
                return self.describe_refusal(f"a subscription to {topic}", refused[topic], "read")
            return ""

    def describe_refusal(self, subject: str, reason: str, access: str = "read and write") -> str:
        """Return the error for a `subject` that is refused with `reason` for lack of `access`."""
        return (
            f"the broker at {self.address} refuses {subject} ({reason}); "
            f"its access list must let this login {access} there, in that letter case"
        )

    def open(self) -> None:
        """Open the socket and start the network thread, or raise InputError."""
        client = self.client
        client.on_connect, client.on_disconnect = self._handle_connect, self._handle_disconnect
        client.on_publish, client.on_message = self._handle_acknowledgement, self._handle_message
        client.on_subscribe = self._handle_subscription_result
        try:
            client.connect(*self.address, KEEPALIVE_SECONDS)
        except OSError as error:
            self.close()
            raise InputError(
                f"the broker at {self.address} {describe_connect_error(error)}",
                code="broker_tls" if isinstance(error, ssl.SSLError) else None,
            ) from None
        client.loop_start()

    def wait_for_connack(self, timeout: float) -> ReasonCode | None:
        """Return the CONNACK reason code, or None if none arrives in `timeout` seconds."""
        self._wait_until(lambda: self._connack is not None, timeout)
        return self._connack

    def close(self, is_clean: bool = False) -> None:
        """Close the connection. Unless `is_clean`, the broker publishes the last will."""
        client = self.client
        if is_clean:
            client.disconnect()
            self.ended.wait(0.5)
        self.abort()
        client.loop_stop()
        self._mark_ended()
        # Break the reference cycles: paho closes its sockets only when the client is freed.
        client.on_connect = client.on_disconnect = client.on_publish = client.on_message = None
        client.on_subscribe = None

    def abort(self) -> None:
        """Shut down the socket without sending DISCONNECT."""
        if isinstance(tcp_socket := self.client.socket(), socket.socket):
            with suppress(OSError):
                socket.socket.shutdown(tcp_socket, socket.SHUT_RDWR)  # bypasses the TLS layer

    def get_max_payload_bytes(self, topic: str) -> int:
        """Return the maximum payload size on `topic`, in bytes."""
        return self.max_packet_bytes - HEADER_BYTES - len(topic.encode())

    def subscribe(self, topic: str) -> None:
        """Subscribe to `topic` at QoS 1. A refusal appears in `refused_subscriptions`."""
        if (message_id := self.client.subscribe(topic, 1)[1]) is not None:
            with self._condition:
                self._subscription_errors.pop(self._subscription_ids.get(topic, 0), None)
                self._subscription_ids[topic] = message_id

    def unsubscribe(self, topic: str) -> None:
        """Unsubscribe from `topic`."""
        with self._condition:
            self._subscription_errors.pop(self._subscription_ids.pop(topic, 0), None)
        self.client.unsubscribe(topic)

    def wait_for_publish_quota(self) -> None:
        """If `is_throttled`, block until a publish stays within THROTTLED_PUBLISH_RATE a second."""
        if self.is_throttled and len(self._publish_times) == THROTTLED_PUBLISH_RATE:
            self.ended.wait(self._publish_times[0] + 1.0 - time.monotonic())

    def publish(
        self, topic: str, payload: bytes | str, retain: bool = False, expects_echo: bool = False
    ) -> PublishReceipt:
        """Publish `payload` on `topic` at QoS 1, with `retain`, and return its receipt.

        An oversized message is rejected locally, because the broker would disconnect.
        With `expects_echo`, `verify_echoes` checks that the broker forwards the message.
        """
        payload = payload.encode() if isinstance(payload, str) else payload
        receipt = PublishReceipt(topic, HEADER_BYTES + len(topic.encode()) + len(payload))
        if receipt.size > self.max_packet_bytes:
            receipt.rejection_reason = f"it takes no message over {self.max_packet_bytes} bytes"
        elif topic in self.blocked_topics:
            self.blocked_topics[topic] = BlockedMessage(payload, retain)
            receipt.rejection_reason = "it disconnects"
        if receipt.rejection_reason:
            return receipt
        if expects_echo:
            self._expect_echo(topic, payload)
        if (message_info := self.client.publish(topic, payload, 1, retain)).rc:
            receipt.rejection_reason = "it could not be sent"
        else:
            with self._condition:
                self._publish_times.append(time.monotonic())
                self._unacknowledged[message_info.mid] = receipt
                if message_info.mid in self._early_acknowledgements:
                    self._complete_receipt(
                        message_info.mid, self._early_acknowledgements.pop(message_info.mid)
                    )
        return receipt

    def is_accepted(self, receipt: PublishReceipt, timeout: float = 2 * KEEPALIVE_SECONDS) -> bool:
        """Wait up to `timeout` seconds for `receipt`, and return whether it was accepted."""
        self._wait_until(lambda: receipt.rejection_reason is not None, timeout)
        return receipt.rejection_reason == ""

    def probe_topic(self, topic: str) -> bool:
        """Publish a random token on `topic`, and return whether the broker accepted it."""
        token = secrets.token_hex(8).encode()
        if self.has_reason_codes:
            return self.is_accepted(self.publish(topic, token), RESPONSE_TIMEOUT_SECONDS)
        with self._echo_lock:
            self._echoes = {token: False}
            self.client.subscribe(topic)
            if not self.is_accepted(self.publish(topic, token), RESPONSE_TIMEOUT_SECONDS):
                return False
            has_echo = self._wait_until(lambda: self._echoes[token], ECHO_SECONDS)
            self._set_rejection(topic, "" if has_echo else NO_ECHO)
            return has_echo

    def verify_echoes(self) -> bool:
        """Return whether all expected echoes arrive. Record a rejection for each that does not."""
        with self._condition:
            is_complete = self._wait_until(lambda: not self._pending_echoes, ECHO_SECONDS)
            for topic in self._pending_echoes.values():
                self._set_rejection(topic, NO_ECHO)
                self._echo_topics.discard(topic)  # the subscription may have been refused
            self._pending_echoes = {}
        return is_complete

    def clear_rejections(self, before: float) -> None:
        """Discard the rejections that are older than `before` (monotonic seconds)."""
        with self._condition:
            self.rejections = {
                topic: r for topic, r in self.rejections.items() if r.timestamp >= before
            }

    def _expect_echo(self, topic: str, payload: bytes) -> None:
        if topic not in self._echo_topics:
            self._echo_topics.add(topic)
            self.client.subscribe(topic)
        with self._condition:
            self._pending_echoes[payload] = topic

    def _wait_until(self, condition: Callable[[], bool], timeout: float) -> bool:
        with self._condition:
            self._condition.wait_for(lambda: condition() or self.ended.is_set(), timeout)
            return condition()

    def _set_rejection(self, topic: str, reason: str) -> None:
        with self._condition:
            if reason:
                self.rejections[topic] = Rejection(reason, time.monotonic())
            else:
                self.rejections.pop(topic, None)

    def _complete_receipt(self, message_id: int, reason: ReasonCode) -> None:
        receipt = self._unacknowledged.pop(message_id)
        receipt.rejection_reason = str(reason) if reason.is_failure else ""
        self.is_throttled |= receipt.rejection_reason in RATE_LIMIT_REASONS
        self.max_accepted_bytes = max(self.max_accepted_bytes, receipt.size)
        if self.has_reason_codes:
            self._set_rejection(receipt.topic, receipt.rejection_reason)
        self._condition.notify_all()

    def _handle_connect(
        self, _client: Client, _data: Any, _flags: Any, reason: Any, properties: Any
    ) -> None:
        with self._condition:
            self.max_packet_bytes = getattr(properties, "MaximumPacketSize", self.max_packet_bytes)
            self.max_in_flight = getattr(properties, "ReceiveMaximum", self.max_in_flight)
            self._connack = reason
            self._condition.notify_all()

    def _handle_subscription_result(
        self, _client: Client, _data: Any, message_id: int, reasons: Any, _: Any
    ) -> None:
        with self._condition:
            if reasons[0].is_failure:
                self._subscription_errors[message_id] = str(reasons[0])
            else:
                self._subscription_errors.pop(message_id, None)

    def _handle_disconnect(
        self, _client: Client, _data: Any, flags: Any, reason: Any, _: Any
    ) -> None:
        if flags.is_disconnect_packet_from_server:
            self.disconnect_reason = str(reason)
            self.is_throttled |= self.disconnect_reason in RATE_LIMIT_REASONS
        self._mark_ended()

    def _mark_ended(self) -> None:
        with self._condition:
            if self.ended.is_set():
                return
            self.ended.set()
            self._condition.notify_all()
        if self.on_end:
            self.on_end()

    def _handle_acknowledgement(
        self, _client: Client, _data: Any, message_id: int, reason: Any, _: Any
    ) -> None:
        with self._condition:
            if message_id in self._unacknowledged:
                self._complete_receipt(message_id, reason)
            else:
                self._early_acknowledgements[message_id] = reason

    def _handle_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        payload = bytes(message.payload)
        if payload in self._echoes:
            with self._condition:
                self._echoes[payload] = True
                self._condition.notify_all()
        elif payload in self._pending_echoes:
            with self._condition:
                self._pending_echoes.pop(payload, None)
                self._condition.notify_all()
        elif self.on_message:
            self.on_message(message.topic, payload, bool(message.retain))
