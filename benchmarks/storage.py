"""The event store and the outbox, at their usual size and at ten times that."""

import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import (
    measure_median_ms,
    print_metric,
    render_scene,
    run_in_temporary_directory,
)
from benchmarks.service_process import ServiceProcess, create_broker, serve_rtsp
from scenewise.config.settings import Settings
from scenewise.mqtt.message import EventMessage, pack_message
from scenewise.service.control import run_command
from scenewise.storage.events import EventStore, StoredEvent, build_upsert_statements

# At one event every three minutes: six weeks of them, and a day's messages with no broker.
EVENTS, MESSAGES = 20_000, 2_500
FILTERS: tuple[dict[str, Any], ...] = (
    *({}, {"label": "animal"}, {"zone": "gate"}, {"label": "animal", "zone": "gate"}),
    *({"until": 9000}, {"before": "e500"}, {"kind": "animal"}, {"kept": True}),
    *({"line": "kerb", "zone": "gate"}, {"kept": True, "zone": "gate"}),
)
MESSAGE = EventMessage(
    "end", "1798862400-5f3a9c01", 1, "door", "person", 0.8, (1, 2, 3, 4), (5, 6), 7, 0
)


def main(directory: Path, *scales: int) -> None:
    with (
        serve_rtsp(directory / "video", render_scene("still", 1)) as camera,
        create_broker(directory) as broker,
    ):
        for scale in scales or (1, 10):
            fill_store(state := directory / str(scale), scale * EVENTS, scale * MESSAGES)
            measure_store(f"{scale * EVENTS} events", state)
            with ServiceProcess(
                state, source=camera.url, broker=broker.url, export_minutes=0
            ) as service:
                print_metric(f"{scale * EVENTS} events, start", service.start_seconds, "s")
                measure_outbox_drain(f"{scale * MESSAGES} waiting messages", service)


def fill_store(state: Path, events: int, messages: int = 0) -> None:
    def make_event(n: int) -> StoredEvent:
        label = "person" if n % 501 else "animal"
        zones, crossed = ("gate",) * (n % 2), (("kerb", "in"),) * (n % 3 == 0)
        return StoredEvent(
            f"e{n}", 60.0 * n, label, label, duration=5.0, zones=zones, crossed=crossed
        )

    state.mkdir()
    with closing(EventStore(state)) as store:
        store.add(map(make_event, range(events)))
        store.outbox.add([pack_message(MESSAGE)] * messages, 0, [], is_durable=False)


def measure_store(description: str, state: Path) -> None:
    def store_alert() -> None:
        event = StoredEvent(str(time.time()), time.time(), "person", zones=("gate",))
        store.outbox.add(
            [pack_message(MESSAGE)], 0, build_upsert_statements(event), is_durable=True
        )

    print_metric(f"{description}, on disk", (state / "events.db").stat().st_size / 1e6, "MB")
    with closing(EventStore(state)) as store:
        print_metric(f"{description}, storing an alert", measure_median_ms(store_alert, 21), "ms")
        slowest = max(
            measure_median_ms(partial(store.query_events, **filters), 11) for filters in FILTERS
        )
        print_metric(f"{description}, a page with the slowest filter", slowest, "ms")


def measure_outbox_drain(description: str, service: ServiceProcess) -> None:
    start_time = time.monotonic()
    while run_command(Settings(state=str(service.state)), "health")["outbox"]:
        time.sleep(0.1)
    print_metric(f"{description}, sending", time.monotonic() - start_time, "s")
    print_metric(f"{description}, peak resident", service.read_peak_mib(), "MiB")


if __name__ == "__main__":
    run_in_temporary_directory(main)
