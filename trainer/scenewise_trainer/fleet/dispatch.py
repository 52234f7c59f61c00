"""Publishes signed orders and waits for the cameras' results.

A camera's pending orders are one retained message, so it receives all of them in sequence however
long it has been offline.
"""

import logging
import time
from collections.abc import Callable, Sequence

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from scenewise.core.errors import InputError
from scenewise.integrations.fleet.encryption import (
    encode_fleet_key,
    encrypt_order,
    has_valid_signature,
)
from scenewise.integrations.fleet.protocol import (
    MAX_ORDERS_BYTES,
    MAX_PENDING_ORDERS,
    STARTERS_TOPIC,
    FileManifest,
    Order,
    OrderResult,
    Task,
    get_camera_topic,
)
from scenewise_trainer.fleet.session import Camera, Session

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, session: Session, owner: Ed25519PrivateKey, timeout: float) -> None:
        self.session, self._owner, self._timeout = session, owner, timeout
        self._key = encode_fleet_key(owner)
        self._starters = self._find_referenced_starters()
        # Serials of the orders to withdraw on exit, by camera name.
        self._transient_serials: dict[str, int] = {}

    def __enter__(self) -> "Dispatcher":
        return self

    def __exit__(self, *_: object) -> None:
        """Withdraw completed orders, and those interrupted by a failure or Ctrl-C."""
        if not self.session.is_connected:
            return
        cameras = [
            c
            for c in self.session.cameras.values()
            if self._is_managed(c) or c.name in self._transient_serials
        ]
        updates = {}
        for camera in cameras:
            withdrawn = self._transient_serials.get(camera.name)
            remaining = [order for order in camera.pending_orders if order.serial != withdrawn]
            if remaining != camera.orders:
                updates[camera.name] = remaining
        self._publish_orders(updates)
        for starter in self._starters - self._find_referenced_starters():
            self.session.publish_retained(
                dict.fromkeys(starter.get_chunk_slices(STARTERS_TOPIC), b"")
            )

    def select_managed_cameras(self, names: Sequence[str]) -> list[Camera]:
        """Return the cameras that match `names` and have the owner's fleet key or are unseen."""
        selected = self.session.select_cameras(names)
        unmanaged = [
            camera.name for camera in selected if camera.is_seen and not self._is_managed(camera)
        ]
        message = f"{', '.join(unmanaged)}: not set up with this fleet_key (see `fleet key`)"
        if len(unmanaged) == len(selected) or set(unmanaged) & set(names):
            raise InputError(message)
        if unmanaged:
            log.warning("leaving out %s", message)
        return [camera for camera in selected if camera.name not in unmanaged]

    def upload_starter(self, content: bytes) -> FileManifest:
        """Publish the archive `content` as retained chunks and return its manifest."""
        manifest = FileManifest.from_content(content)
        self._starters.add(manifest)
        self.session.publish_retained(
            {
                topic: content[chunk_slice]
                for topic, chunk_slice in manifest.get_chunk_slices(STARTERS_TOPIC).items()
            }
        )
        return manifest

    def queue_task(
        self, cameras: Sequence[Camera], task: Task, starter: FileManifest | None
    ) -> dict[str, int]:
        """Queue `task` and `starter` for `cameras`. Return each order's serial, by camera name."""
        orders_by_camera = {
            camera.name: self._append_order(camera, task, starter) for camera in cameras
        }
        self._publish_orders(orders_by_camera)
        return {name: orders[-1].serial for name, orders in orders_by_camera.items()}

    def run_task(
        self, cameras: Sequence[Camera], task: Task, starter: FileManifest | None = None,
        should_stop: Callable[[OrderResult], object] = lambda _: False,
    ) -> dict[str, OrderResult]:  # fmt: skip
        """Send `task` and `starter` to `cameras`, and return their results by name.

        Wait for all results, for one that satisfies `should_stop`, or for the timeout.
        """
        serials = self.queue_task(cameras, task, starter)
        self._transient_serials.update(serials)

        def collect_results() -> dict[str, OrderResult]:
            lookups = (
                (c.name, c.report and c.report.find_result(serials[c.name])) for c in cameras
            )
            return {name: result for name, result in lookups if result}

        def is_finished() -> bool:
            return len(received := collect_results()) == len(cameras) or any(
                map(should_stop, received.values())
            )

        if self.session.wait_until(is_finished, self._timeout):
            return collect_results()
        timeout_result = OrderResult(
            0, f"no answer in {self._timeout:.0f} s; see `fleet status` later"
        )
        return {**dict.fromkeys(serials, timeout_result), **collect_results()}

    def _append_order(
        self, camera: Camera, task: Task, starter: FileManifest | None
    ) -> list[Order]:
        assert camera.report
        name, identity = camera.name, camera.report.identity
        pending_orders = [
            order
            for order in camera.pending_orders
            if has_valid_signature(order, name, identity, self._key)
        ]
        last_serial = max([camera.report.serial, *(order.serial for order in pending_orders)])
        serial = max(time.time_ns() // 1_000_000, last_serial + 1)
        try:
            orders = [
                *pending_orders,
                encrypt_order(task, starter, serial, name, identity, self._owner),
            ]
        except ValueError:
            raise InputError(f"{name} reports an identity that is not a key") from None
        if len(orders) > MAX_PENDING_ORDERS or len(msgspec.json.encode(orders)) > MAX_ORDERS_BYTES:
            raise InputError(
                f"too much is waiting for {name}: {MAX_PENDING_ORDERS} pushes or 1 MB at most"
            )
        return orders

    def _publish_orders(self, orders_by_camera: dict[str, list[Order]]) -> None:
        self.session.publish_retained({
            get_camera_topic(name, "orders"): msgspec.json.encode(orders) if orders else b""
            for name, orders in orders_by_camera.items()
        })  # fmt: skip
        # A broker silently drops writes that its ACL denies, so read the topic back.
        cameras = self.session.cameras
        if not self.session.wait_until(
            lambda: all(cameras[n].orders == orders_by_camera[n] for n in orders_by_camera)
        ):
            raise InputError("the broker dropped the orders: use an account that may write them")

    def _is_managed(self, camera: Camera) -> bool:
        return camera.report is not None and camera.report.owner == self._key

    def _find_referenced_starters(self) -> set[FileManifest]:
        cameras = self.session.cameras.values()
        return {order.starter for camera in cameras for order in camera.orders if order.starter}
