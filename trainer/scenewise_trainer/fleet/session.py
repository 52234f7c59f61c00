"""A broker connection, and the camera state that its retained messages describe."""

import fnmatch
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from paho.mqtt.client import MQTTMessage

from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.integrations.fleet.protocol import Order, Report, get_camera_topic
from scenewise.mqtt.broker import create_client, describe_connect_error

BROKER_TIMEOUT_SECONDS = 15.0
KEEPALIVE_SECONDS = 60

T = TypeVar("T")


@dataclass
class Camera:
    name: str
    is_online: bool = False
    health: dict[str, Any] = field(default_factory=dict)
    source_state: str = ""
    report: Report | None = None
    orders: list[Order] = field(default_factory=list)  # as retained at the broker
    is_seen: bool = False  # whether the broker has any message from it

    @property
    def is_watching(self) -> bool:
        return self.is_online and self.source_state not in ("", "starting", "offline")

    @property
    def pending_orders(self) -> list[Order]:
        """The orders that the camera has not started."""
        report = self.report
        return [o for o in self.orders if report and o.serial > report.serial]


class Session:
    """A single-threaded MQTT client: messages are processed only inside `wait_until`."""

    def __init__(
        self, broker: str, ca_file: str | None = None, expected_names: Sequence[str] = ()
    ) -> None:
        """`cameras` includes `expected_names` even if `broker` has no message from them."""
        self.cameras = {name: Camera(name) for name in expected_names}
        self._subscription_refusals: dict[int, str] = {}  # by message ID
        self._client, self._address = create_client(Settings(broker=broker, broker_ca=ca_file))
        self._connect_reason: Any = None
        self._acknowledged: set[int] = set()

    def __enter__(self) -> "Session":
        client = self._client
        client.on_connect = lambda _c, _d, _flags, reason, _p: setattr(
            self, "_connect_reason", reason
        )
        client.on_publish = client.on_unsubscribe = self._on_acknowledgement
        client.on_subscribe = self._on_subscription_result
        try:
            client.connect(*self._address, KEEPALIVE_SECONDS)
        except OSError as error:
            raise InputError(
                f"the broker at {self._address} {describe_connect_error(error)}"
            ) from None
        self._require_response(lambda: self._connect_reason is not None)
        self.subscribe("scenewise/+/status", self._on_status)
        self.subscribe("scenewise/+/health", self._on_health)
        self.subscribe("scenewise/+/camera", self._on_source_state)
        self.subscribe(get_camera_topic("+", "report"), self._on_report)
        self.subscribe(get_camera_topic("+", "orders"), self._on_orders)
        return self

    def __exit__(self, *_: object) -> None:
        self._client.disconnect()

    @property
    def is_connected(self) -> bool:
        return self._client.is_connected()

    def select_cameras(self, names: Sequence[str]) -> list[Camera]:
        """Return the cameras that match `names` (names or glob patterns), or all if empty."""
        if not self.cameras:
            raise InputError(f"the broker at {self._address} shows this account no cameras")
        selected = set() if names else set(self.cameras)
        for pattern in names:
            matches = {pattern} & self.cameras.keys() or {
                name
                for name in self.cameras
                if fnmatch.fnmatch(name.casefold(), pattern.casefold())
            }
            if not matches:
                raise InputError(f"no camera is called {pattern!r}")
            selected |= matches
        return [self.cameras[name] for name in sorted(selected)]

    def remove(self, cameras: Sequence[Camera]) -> None:
        """Clear the retained messages of `cameras`, which must be offline."""
        if online := [camera.name for camera in cameras if camera.is_online]:
            raise InputError(f"still online, so not removed: {', '.join(online)}")
        retained: dict[str, bytes] = {}
        for camera in cameras:
            for pattern in (f"scenewise/{camera.name}/#", get_camera_topic(camera.name, "#")):
                self.subscribe(pattern, retained.__setitem__)
        self.publish_retained(dict.fromkeys(retained, b""))
        if not self.wait_until(lambda: not any(retained.values())):
            raise InputError("the broker kept them: use an account that may write their topics")

    def subscribe(self, pattern: str, callback: Callable[[str, bytes], object]) -> None:
        """Pass messages on `pattern` to `callback`. Return once retained ones have arrived."""

        def on_message(_client: object, _data: object, message: MQTTMessage) -> None:
            callback(message.topic, bytes(message.payload))

        self._client.message_callback_add(pattern, on_message)
        # QoS 0 has no in-flight limit, so retained messages precede the UNSUBACK.
        _, message_id = self._client.subscribe(pattern, 0)
        _, barrier = self._client.unsubscribe("scenewise/barrier")
        self._require_response(lambda: barrier in self._acknowledged)
        if message_id in self._subscription_refusals:
            raise InputError(f"the broker at {self._address} refuses a subscription to {pattern}")

    def publish_retained(self, messages: Mapping[str, bytes]) -> None:
        """Publish `messages` ({topic: payload}) as retained, and wait for acknowledgements."""
        for message_info in [
            self._client.publish(topic, messages[topic], 1, True) for topic in messages
        ]:
            self._require_response(lambda mid=message_info.mid: mid in self._acknowledged)  # type: ignore[misc]

    def wait_until(
        self, condition: Callable[[], bool], timeout_seconds: float = BROKER_TIMEOUT_SECONDS
    ) -> bool:
        """Process messages until `condition` holds. Return False after `timeout_seconds`."""
        deadline = time.monotonic() + timeout_seconds
        while not condition():
            if time.monotonic() > deadline:
                return False
            if self._client.loop(0.1):
                is_refused = self._connect_reason is not None and self._connect_reason.is_failure
                reason = (
                    f"refused us: {self._connect_reason}" if is_refused else "closed the connection"
                )
                raise InputError(f"the broker at {self._address} {reason}")
        return True

    def _require_response(self, condition: Callable[[], bool]) -> None:
        if not self.wait_until(condition):
            raise InputError(f"the broker at {self._address} does not answer")

    def _on_acknowledgement(self, _client: object, _data: object, mid: int, *_: object) -> None:
        self._acknowledged.add(mid)

    def _on_subscription_result(
        self, _client: object, _data: object, mid: int, reasons: Any, _: object
    ) -> None:
        if reasons[0].is_failure:
            self._subscription_refusals[mid] = str(reasons[0])

    def _get_camera(self, topic: str) -> Camera:
        name = topic.split("/")[-2]
        camera = self.cameras.setdefault(name, Camera(name))
        camera.is_seen = True
        return camera

    def _on_status(self, topic: str, payload: bytes) -> None:
        self._get_camera(topic).is_online = payload == b"online"

    def _on_health(self, topic: str, payload: bytes) -> None:
        self._get_camera(topic).health = _decode_payload(payload, dict[str, Any]) or {}

    def _on_source_state(self, topic: str, payload: bytes) -> None:
        self._get_camera(topic).source_state = payload.decode(errors="replace")

    def _on_report(self, topic: str, payload: bytes) -> None:
        self._get_camera(topic).report = _decode_payload(payload, Report)

    def _on_orders(self, topic: str, payload: bytes) -> None:
        self._get_camera(topic).orders = _decode_payload(payload, list[Order]) or []


def _decode_payload(payload: bytes, message_type: type[T]) -> T | None:
    """Return None for an invalid `payload`, so that one camera cannot hide the others."""
    try:
        return msgspec.json.decode(payload, type=message_type)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None
