"""The camera's health, as JSON and for Prometheus."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from aiohttp import web

from scenewise.config.areas import DIRECTIONS
from scenewise.integrations.web.route_helpers import get_context, get_service, make_json_response
from scenewise.service.runtime import Service

routes = web.RouteTableDef()

Series = list[tuple[dict[str, str], Any]]

MIB = 2**20
STATES = ("ok", "starting", "offline", "too dark", "covered", "moved")
# Metric name: (health report key, multiplier, help text).
HEALTH_METRICS = {
    "uptime_seconds": ("uptime", 1, "Time since the service started"),
    "model_version": ("model_version", 1, "Version of the learned model"),
    "frame_rate": ("frame_rate", 1, "Frames received a second"),
    "analysis_rate": ("analysis_rate", 1, "Frames analysed a second"),
    "looks_per_second": ("looks_per_second", 1, "The detector's budget; it falls under load"),
    "dropped_frames_total": ("dropped_frames", 1, "Frames that came too fast to be offered"),
    "corrupt_frames_total": ("corrupt_frames", 1, "Frames that were damaged"),
    "reconnections_total": ("reconnections", 1, "Times that the source was opened again"),
    "resident_memory_bytes": ("memory_mib", MIB, "Resident memory"),
    "temperature_celsius": ("temperature", 1, "Temperature of the processor"),
    "disk_free_bytes": ("disk_free_mib", MIB, "Free space for the state directory"),
    "broker_connected": ("broker", 1, "1 while the broker is connected"),
    "outbox_messages": ("outbox", 1, "Messages that wait for the broker"),
    "alerts_enabled": ("alerts", 1, "1 while alerts are on"),
    "learning_frozen": ("frozen", 1, "1 while learning is off"),
}


@routes.get("/api/health")
async def get_health(request: web.Request) -> web.Response:
    """Return the health report."""
    return make_json_response(await asyncio.to_thread(get_service(request).get_health))


@routes.get("/metrics")
async def get_metrics(request: web.Request) -> web.Response:
    """Return the metrics in the Prometheus text format."""
    service, events = get_service(request), get_context(request).relay.events.copy()
    headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    return web.Response(
        body=await asyncio.to_thread(_render_metrics, service, events), headers=headers
    )


def _render_metrics(service: Service, events: dict[str, int]) -> bytes:
    from prometheus_client import Metric, generate_latest

    families = []
    for name, help_text, series in _collect_families(service, service.get_health(), events):
        name, metric_type = f"scenewise_{name}", "counter" if name.endswith("_total") else "gauge"
        families.append(family := Metric(name.removesuffix("_total"), help_text, metric_type))
        for tags, value in series:
            family.add_sample(name, {"camera": service.settings.name, **tags}, value)
    return generate_latest(SimpleNamespace(collect=lambda: families))


def _collect_families(
    service: Service, report: dict[str, Any], events: dict[str, int]
) -> Iterator[tuple[str, str, Series]]:
    yield "info", "The release", [({"version": report["version"]}, 1)]
    states = [({"state": state}, state == report["camera"]) for state in STATES]
    yield "camera_state", "1 for the state that the camera is in", states
    yield "cpu_seconds_total", "Processor time used", [({}, round(time.process_time(), 3))]
    for name, (key, factor, help_text) in HEALTH_METRICS.items():
        if report[key] is not None:
            yield name, help_text, [({}, report[key] * factor)]

    counts, labels = service.get_counts(), service.snapshot.alert_labels
    yield "events_total", "Events begun", _build_label_series(events, labels)
    yield "objects", "Objects in view", _build_label_series(counts["labels"], labels)
    zone_series = [
        row
        for zone, n in counts["zones"].items()
        for row in _build_label_series(n, labels, zone=zone)
    ]
    yield "zone_objects", "Objects in a zone", zone_series
    crossings = [
        ({"line": line, "direction": direction}, count[direction])
        for line, count in counts["lines"].items()
        for direction in DIRECTIONS
    ]
    yield "line_crossings_total", "Crossings of a line since midnight", crossings


def _build_label_series(counts: dict[str, int], labels: Sequence[str], **tags: str) -> Series:
    return [
        ({**tags, "label": label}, n) for label, n in (dict.fromkeys(labels, 0) | counts).items()
    ]
