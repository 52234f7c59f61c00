"""Executes the owner's orders sequentially, and reports each result."""

import logging
import threading
from typing import TYPE_CHECKING

import msgspec

from scenewise.core.errors import InputError
from scenewise.core.threads import SupervisedThread
from scenewise.integrations.fleet import tasks
from scenewise.integrations.fleet.protocol import (
    MAX_ORDERS_BYTES,
    MAX_PENDING_ORDERS,
    FileManifest,
    Order,
    OrderResult,
    Report,
    get_camera_topic,
)
from scenewise.integrations.fleet.state import FleetState

if TYPE_CHECKING:
    from scenewise.service.runtime import Service

log = logging.getLogger(__name__)

INTERRUPTED = "the camera stopped while it was carrying this out"
UNSIGNED = "refused: not signed for this camera with its fleet_key"


class FleetAgent:
    """Creates its thread, key pair and subscription only once `fleet_key` is set."""

    _state: FleetState

    def __init__(self, service: "Service") -> None:
        self._service, self._name = service, service.settings.name
        self._orders_payload = b""
        self._rejections: tuple[OrderResult, ...] = ()  # not persisted: any client can cause one
        self._starter_description = ""
        self._last_report: tuple[object, Report] | None = None
        self._wake_event, self._is_closed = threading.Event(), False
        self._thread = SupervisedThread(self._run_worker, "fleet")
        self._start_lock = threading.Lock()

    def wake_worker(self, *_: object) -> None:
        """Wake the worker thread, starting it first if `fleet_key` is newly set."""
        self._wake_event.set()
        if self._service.settings.fleet_key and self._start_lock.acquire(blocking=False):
            self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        self._wake_event.set()

    def _on_orders(self, _topic: str, payload: bytes, _retained: bool) -> None:
        self._orders_payload = payload if len(payload) <= MAX_ORDERS_BYTES else b""
        self._wake_event.set()

    def _run_worker(self) -> None:
        while not hasattr(self, "_state"):
            self._wake_event.wait()
            self._wake_event.clear()
            try:
                self._state = FleetState.open(self._service.state_directory)
            except (InputError, OSError) as error:
                log.error("cannot open the fleet state, so pushes are disabled: %s", error)
        self._service.mqtt_client.subscribe(get_camera_topic(self._name, "orders"), self._on_orders)
        self._starter_description = tasks.describe_starter(self._service.settings)
        while not self._is_closed:
            self._publish_report()
            self._wake_event.wait()
            self._wake_event.clear()
            orders, self._orders_payload = self._orders_payload, b""
            for order in _decode_orders(orders):
                if order.serial > self._state.serial and not self._is_closed:
                    self._process_order(order)
                    self._publish_report()

    def _process_order(self, order: Order) -> None:
        if not (key := self._service.settings.fleet_key):
            return
        from scenewise.integrations.fleet.encryption import (
            has_valid_signature,  # imported late: cryptography uses megabytes of memory
        )

        if not has_valid_signature(order, self._name, self._state.identity, key):
            if not self._rejections:
                log.warning("an order was %s", UNSIGNED)
            self._rejections = (OrderResult(order.serial, UNSIGNED),)
            return
        self._rejections = ()
        try:
            # Saved first, so that an order which crashes the service is not retried at startup.
            self._save_result(OrderResult(order.serial, INTERRUPTED))
            self._save_result(OrderResult(order.serial, model=self._execute_order(order)))
        except Exception as error:  # every failure must be reported to the owner
            is_expected = isinstance(error, InputError | OSError)
            log.warning("an order from the fleet failed: %s", error, exc_info=not is_expected)
            result = OrderResult(order.serial, str(error) or type(error).__name__)
            self._state = self._state.with_result(result)
            try:
                self._save_result(result)
            except OSError:
                log.warning("the order's result could not be saved")

    def _execute_order(self, order: Order) -> FileManifest | None:
        from scenewise.integrations.fleet.encryption import decrypt_order

        def report_success() -> None:
            self._state = self._state.with_result(OrderResult(order.serial))
            self._publish_report()

        task = decrypt_order(order, self._state.secret)
        if task.kind == "export":
            return tasks.send_model(self._service)
        if task.kind == "export_lessons":
            return tasks.send_lessons(self._service)
        if task.kind == "settings":
            tasks.change_settings(self._service, task.settings, report_success)
        elif task.kind == "import_lessons" and order.starter:
            tasks.import_lessons(self._service, order.starter)
        else:
            tasks.apply_starter(self._service, order.starter)
            self._starter_description = tasks.describe_starter(self._service.settings)
        return None

    def _save_result(self, result: OrderResult) -> None:
        self._state = self._state.with_result(result).save(self._service.state_directory)

    def _publish_report(self) -> None:
        state, client, fleet_key = (
            self._state,
            self._service.mqtt_client,
            self._service.settings.fleet_key,
        )
        report = Report(
            fleet_key or "",
            state.identity,
            state.serial,
            state.results + self._rejections,
            starter=self._starter_description,
        )
        if (current_report := (client.connection, report)) != self._last_report:
            client.publish(
                get_camera_topic(self._name, "report"), msgspec.json.encode(report), True
            )
            self._last_report = current_report


def _decode_orders(payload: bytes) -> list[Order]:
    try:
        orders = msgspec.json.decode(payload, type=list[Order])
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return []
    return sorted(orders[:MAX_PENDING_ORDERS], key=lambda order: order.serial)
