"""Each view and API call of a service that watches 640x480 RTSP and has 200,000 events."""

import json
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.harness import (
    measure_median_ms,
    print_metric,
    read_demo_frames,
    run_in_temporary_directory,
)
from benchmarks.service_process import (
    HOST,
    ServiceProcess,
    create_broker,
    measure_alert_delays_ms,
    serve_rtsp,
)
from benchmarks.storage import FILTERS, fill_store
from scenewise.integrations.web.passwords import hash_password
from scenewise.storage.events import MAX_EVENTS
from support import web_client

PASSWORD = "for the benchmark"
SECONDS = 10.0
VIEWS = ("live", "events", "zones", "learning", "settings")
READY_SELECTORS = {"events": ".event", "learning": ".figure"}  # these views fetch after they open
READ_PATHS = (
    *("/", "/static/app.js", "/metrics", "/api/session", "/api/health", "/api/settings"),
    *("/api/live", "/api/live.jpg", "/api/model", "/api/examples", "/api/events?limit=1000"),
    *("/api/activity", "/api/lines", "/api/cameras", "/api/events/ID/clip.mp4?part=1"),
    *(f"/api/events/ID{suffix}" for suffix in ("", "/picture.jpg", "/thumbnail.jpg", "/clip.mp4")),
)
ZONES = [{"name": "gate", "points": [[0, 0], [1, 0], [1, 1]]}]
# Once each, in this order. Lessons have a benchmark of their own.
WRITE_REQUESTS = {
    "POST /api/session": {"password": PASSWORD},
    "DELETE /api/session": None,
    "PATCH /api/settings": {"zones": ZONES},
    "POST /api/areas/zones": {"old": ZONES[0]},
    "POST /api/snooze": {"minutes": 0},
    "POST /api/test/source": {},
    "POST /api/test/broker": {},
    "POST /api/model/export": {},
    "GET /api/model.onnx": None,
    "POST /api/model/reset": {},
    "POST /api/password": {"current": PASSWORD, "password": PASSWORD},
}


def main(directory: Path) -> None:
    fill_store(state := directory / "state", MAX_EVENTS)
    with (
        serve_rtsp(directory / "video", read_demo_frames()) as camera,
        create_broker(directory) as broker,
    ):
        settings = {"source": camera.url, "broker": broker.url}
        with ServiceProcess(
            state, **settings, web_password=hash_password(PASSWORD), export_minutes=0
        ) as service:
            time.sleep(SECONDS)
            print_metric("resident before a visit", service.read_memory_mib(), "MiB")
            print_metric(
                "first request", measure_median_ms(partial(service.send_request, "GET /")), "ms"
            )
            measure_reads(service)
            measure_views(service)
            print_metric(
                "the page's CPU, unwatched", measure_web_cpu(service, is_watched=False), "ms/s"
            )
            with open_state_stream(service):
                print_metric(
                    "the page's CPU, open on Settings",
                    measure_web_cpu(service, is_watched=False),
                    "ms/s",
                )
            print_metric(
                "the page's CPU, with a live viewer",
                measure_web_cpu(service, is_watched=True),
                "ms/s",
            )
            with open_stalled_viewers(service):
                inbox = broker.subscribe()
                print_metric(
                    "live view traffic", poll_live_view(service) * 8 / SECONDS / 1e6, "Mbit/s"
                )
            print_metric(
                "decision to subscriber, with 8 stalled viewers",
                max(measure_alert_delays_ms(inbox)),
                "ms",
            )
            for request, body in WRITE_REQUESTS.items():
                print_metric(
                    request, measure_median_ms(partial(service.send_request, request, body)), "ms"
                )
            print_metric("POST /api/token", measure_median_ms(partial(renew_token, service)), "ms")
            print_metric(
                "DELETE /api/token",
                measure_median_ms(partial(service.send_request, "DELETE /api/token")),
                "ms",
            )
            print_metric("peak resident", service.read_peak_mib(), "MiB")


def renew_token(service: ServiceProcess) -> None:
    service.token = service.request_json("POST /api/token", {})["token"]


def measure_reads(service: ServiceProcess) -> None:
    def measure_get_ms(path: str) -> float:
        return measure_median_ms(partial(service.send_request, f"GET {path}"), 11)

    event = service.wait_for_finished_event()
    for path in READ_PATHS:
        print_metric(f"GET {path}", measure_get_ms(path.replace("ID", event)), "ms")
    queries = ("&".join(f"{key}={value}" for key, value in filters.items()) for filters in FILTERS)
    print_metric(
        "GET /api/events, slowest filter",
        max(measure_get_ms(f"/api/events?{q}") for q in queries),
        "ms",
    )


def measure_views(service: ServiceProcess) -> None:
    """From an empty tab until the view is drawn."""
    headers = {"Authorization": f"Bearer {service.token}"}

    def load_view(name: str) -> None:
        page.goto("about:blank")
        page.goto(f"http://{HOST}:{service.port}/#{name}")
        page.wait_for_selector(READY_SELECTORS.get(name, "h1"))

    with (
        web_client.launch_chromium() as browser,
        web_client.open_tab(browser, extra_http_headers=headers) as page,
    ):
        for name in VIEWS:
            print_metric(
                f"view {name} in Chromium", measure_median_ms(partial(load_view, name), 3), "ms"
            )


def measure_web_cpu(service: ServiceProcess, is_watched: bool) -> float:
    before = service.read_cpu_ms()
    poll_live_view(service) if is_watched else time.sleep(SECONDS)
    cpu_ms = service.read_cpu_ms() - before
    return sum(ms for thread, ms in cpu_ms.items() if thread.startswith("web")) / SECONDS


def poll_live_view(service: ServiceProcess) -> int:
    """Poll the live view like the page does, and return the bytes received."""
    serial, size, deadline = 0, 0, time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        size += len(response := service.send_request(f"GET /api/live?after={serial}"))
        serial = json.loads(response).get("serial", 0)
    return size


@contextmanager
def open_state_stream(service: ServiceProcess) -> Iterator[None]:
    """The stream of the service's state, which every open page holds."""
    with socket.create_connection((HOST, service.port)) as page:
        page.sendall(build_raw_request(service, "/api/state"))
        yield


def build_raw_request(service: ServiceProcess, path: str) -> bytes:
    headers = f"Host: a\r\nAuthorization: Bearer {service.token}\r\n"
    return f"GET {path} HTTP/1.1\r\n{headers}\r\n".encode()


@contextmanager
def open_stalled_viewers(service: ServiceProcess) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(8):
            viewer = stack.enter_context(socket.create_connection((HOST, service.port)))
            viewer.sendall(build_raw_request(service, "/api/live") * 200)
        yield


if __name__ == "__main__":
    run_in_temporary_directory(main)
