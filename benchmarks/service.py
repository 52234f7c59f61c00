"""`scenewise run` on RTSP, with decoding, clips, a broker and a subscriber."""

import signal
import statistics
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import (
    SCENES,
    SIZES,
    measure_median_ms,
    print_metric,
    read_demo_frames,
    render_scene,
    run_in_temporary_directory,
)
from benchmarks.service_process import (
    MASK,
    ServiceProcess,
    create_broker,
    measure_alert_delays_ms,
    serve_rtsp,
)
from scenewise.sources import frame_reader, live_stream

SECONDS = 10  # once through each scene


def main(directory: Path) -> None:
    with create_broker(directory) as broker:
        for name in SCENES:
            for size in SIZES:
                description, length = f"{name}, {size[1]}p", 1 if name == "still" else SECONDS
                with serve_rtsp(
                    directory / f"video, {description}", render_scene(name, length, size)
                ) as camera:
                    measure_resources(
                        description,
                        ServiceProcess(directory / description, **make_settings(camera, broker)),
                    )
        with serve_rtsp(directory / "video", read_demo_frames()) as camera:
            for description, masks in {
                "clips copied": [],
                "with a mask, clips encoded": MASK,
            }.items():
                measure_alert_latency(
                    description,
                    ServiceProcess(
                        directory / description, masks=masks, **make_settings(camera, broker)
                    ),
                    broker,
                )
            measure_start_and_stop(directory / "clips copied", camera, broker)


def make_settings(camera: Any, broker: Any) -> dict[str, Any]:
    return {"source": camera.url, "broker": broker.url, "export_minutes": 0}


def measure_resources(description: str, service: ServiceProcess) -> None:
    with service:
        time.sleep(1)
        cpu, wake_ups = service.read_cpu_ms(), service.count_wake_ups()
        time.sleep(SECONDS)
        cpu, wake_ups = service.read_cpu_ms() - cpu, service.count_wake_ups() - wake_ups
        print_metric(f"run, {description}, CPU", cpu.total() / SECONDS, "ms/s")
        print_metric(
            f"run, {description}, of which receiving and decoding",
            sum_decoding_ms(cpu) / SECONDS,
            "ms/s",
        )
        print_metric(f"run, {description}, peak resident", service.read_peak_mib(), "MiB")
        if description == "still, 480p":
            for thread in service.count_wake_ups():
                print_metric(
                    f"run, {description}, wake-ups of {thread}",
                    wake_ups[thread] / SECONDS,
                    "a second",
                )


def sum_decoding_ms(cpu: dict[str, int]) -> int:
    return cpu[live_stream.THREAD_NAME] + cpu[frame_reader.THREAD_NAME]


def measure_alert_latency(description: str, service: ServiceProcess, broker: Any) -> None:
    inbox = broker.subscribe()
    with service:
        time.sleep(3 * SECONDS)
        print_metric(f"run, {description}, peak resident", service.read_peak_mib(), "MiB")
    delays = measure_alert_delays_ms(inbox)
    print_metric(
        f"run, {description}, decision to subscriber, median", statistics.median(delays), "ms"
    )
    print_metric(
        f"run, {description}, decision to subscriber, worst of {len(delays)}", max(delays), "ms"
    )


def measure_start_and_stop(state: Path, camera: Any, broker: Any) -> None:
    starts, stops = [], []
    for _ in range(3):
        with ServiceProcess(state) as service:
            starts.append(service.start_seconds)
            time.sleep(1)
            for server in (camera, broker):
                server.process.send_signal(signal.SIGSTOP)
            stops.append(measure_median_ms(service.stop) / 1000)
        for server in (camera, broker):
            server.process.send_signal(signal.SIGCONT)
    print_metric("start to first analysed frame, median of 3", statistics.median(starts), "s")
    print_metric("SIGTERM to exit with camera and broker frozen, worst of 3", max(stops), "s")


if __name__ == "__main__":
    run_in_temporary_directory(main)
