"""Listing, exporting and backing up events, at their usual number and at ten times that."""

from contextlib import closing
from functools import partial
from pathlib import Path

import cv2
from msgspec.structs import replace

from benchmarks.harness import (
    measure_command,
    measure_median_ms,
    print_metric,
    render_scene,
    run_in_temporary_directory,
)
from benchmarks.service_process import ServiceProcess, serve_rtsp
from benchmarks.storage import EVENTS, fill_store
from scenewise.storage.events import MAX_KEPT, MAX_PAGE_SIZE, EventStore

COMMANDS = (
    *("events", "events --label animal --zone gate", "events --daily"),
    *("events --format csv", "events --format json", "backup backup.zip --media"),
)
API_PATHS = (
    *("events", "events?limit=1000", "events?kept=true", "activity?since=0&until=86400"),
    "events/ID/thumbnail.jpg",
)


def main(directory: Path, *scales: int) -> None:
    with serve_rtsp(directory / "video", render_scene("still", 1)) as camera:
        for scale in scales or (1, 10):
            description, state = f"{scale * EVENTS} events", directory / str(scale)
            fill_store(state, scale * EVENTS)
            event = add_media(state, kept_count=min(scale * 100, MAX_KEPT))
            with ServiceProcess(state, source=camera.url, export_minutes=0) as service:
                for path in API_PATHS:
                    send_request = partial(
                        service.send_request, f"GET /api/{path.replace('ID', event)}"
                    )
                    print_metric(
                        f"{description}, GET /api/{path}", measure_median_ms(send_request, 5), "ms"
                    )
                for line in COMMANDS:
                    measure_command(
                        directory, f"scenewise {line} --state {state}", f"{description}, {line}"
                    )
            measure_command(
                directory,
                f"scenewise restore backup.zip --state {state}-new",
                f"{description}, restore",
            )


def add_media(state: Path, kept_count: int) -> str:
    """Add a 1080p image to the newest events and keep `kept_count`; return one event's id."""
    jpeg = cv2.imencode(".jpg", next(render_scene("still", 1, (1920, 1080))), (1, 80))[1].tobytes()
    with closing(EventStore(state)) as store:
        events = store.query_events(limit=MAX_PAGE_SIZE)
        for number, event in enumerate(events):
            name = store.media.make_name(store.clock.get_running_time(), f"{event.id}.jpg")
            store.media.write(name, jpeg)
            store.update(replace(event, picture=name, box=(900, 300, 200, 500)))
            if number < kept_count:
                store.media.set_kept(event.id, None, True)
        store.clock.save()
    return events[0].id


if __name__ == "__main__":
    run_in_temporary_directory(main)
