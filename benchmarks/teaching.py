"""Teaching a service that watches 640x480 RTSP, keeps clips and has its page open."""

import base64
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import (
    make_van_photos,
    measure_median_ms,
    print_metric,
    read_demo_frames,
    run_in_temporary_directory,
)
from benchmarks.service_process import MASK, ServiceProcess, create_broker, serve_rtsp
from scenewise.learning.custom_labels.teacher import MAX_IMAGES, MAX_IMAGES_PER_LESSON


def main(directory: Path) -> None:
    state, photos = directory / "state", directory / "photos"
    photos.mkdir()
    for number, photo in enumerate(make_van_photos(10, (4000, 3000))):
        (photos / f"{number}.jpg").write_bytes(photo)
    teach = [sys.executable, "-m", "scenewise", "teach", "van", str(photos), f"--state={state}"]
    encoded_photos = [
        base64.b64encode(photo).decode()
        for photo in make_van_photos(MAX_IMAGES_PER_LESSON, (240, 180))
    ]

    def measure(description: str, function: Callable[[], object]) -> None:
        service.read_peak_mib()
        print_metric(f"{description}, time", measure_median_ms(function) / 1000, "s")
        print_metric(f"{description}, peak resident", service.read_peak_mib(), "MiB")
        time.sleep(3)
        service.send_request("GET /api/live")
        print_metric(f"{description}, resident afterwards", service.read_memory_mib(), "MiB")

    def post_lesson(**body: object) -> None:
        service.send_request("POST /api/lessons", body)

    def measure_restart(description: str, **settings: object) -> None:
        with ServiceProcess(state, **settings) as restarted:
            print_metric(
                f"start with {description}, to first analysed frame", restarted.start_seconds, "s"
            )
            restarted.send_request("GET /api/model")
            time.sleep(6)
            print_metric(
                f"start with {description}, peak resident with the page",
                restarted.read_peak_mib(),
                "MiB",
            )

    with (
        serve_rtsp(directory / "video", read_demo_frames()) as camera,
        create_broker(directory) as broker,
    ):
        with ServiceProcess(
            state, source=camera.url, broker=broker.url, export_minutes=0
        ) as service:
            event = service.wait_for_finished_event()
            print_metric("before any lesson, resident", service.read_memory_mib(), "MiB")
            measure("teach from an event", lambda: post_lesson(label="person", events=[event]))
            measure(
                "teach from ten phone photos",
                lambda: subprocess.run(teach, check=True, capture_output=True),
            )
        measure_restart("two lessons")
        measure_restart("two lessons and a mask", masks=MASK)
        with ServiceProcess(state, masks=[]) as service:
            for _ in range(MAX_IMAGES // MAX_IMAGES_PER_LESSON - 2):  # the first lessons take some
                post_lesson(label="van", pictures=encoded_photos)
            measure(
                f"teach {MAX_IMAGES_PER_LESSON} pictures, near the limit of {MAX_IMAGES}",
                lambda: post_lesson(label="van", pictures=encoded_photos),
            )
            measure("undo a lesson", lambda: service.send_request("DELETE /api/lessons/5"))
        measure_restart(f"over {MAX_IMAGES - 2 * MAX_IMAGES_PER_LESSON} pictures")


if __name__ == "__main__":
    run_in_temporary_directory(main)
