"""A day of the whole service, on a clock that runs as fast as the machine can.

A 640x480 H.264 camera at 5 frames a second sees someone pass every three minutes. While the scene
is empty, the analysis is offered one frame in ten. An argument is the number of hours.
"""

import os
import resource
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import av
import cv2

from benchmarks.harness import VGA, print_metric, run_in_temporary_directory
from scenewise.cli.run import ATTACHMENTS
from scenewise.config.paths import load_service_settings
from scenewise.core.frame import Array, Frame, split_i420
from scenewise.core.memory import configure_malloc
from scenewise.core.packets import VideoPacket
from scenewise.service.factory import open_service
from scenewise.service.loop import run_frame_loop
from scenewise.service.runtime import Service
from scenewise.service.system_metrics import read_resident_mib
from scenewise.sources.base import CapturedFrame, CaptureRequest
from support import servers, synthetic_video

RATE, PERIOD = 5, 180  # frames a second, and seconds between walkers
FRAMES = 50  # per scene
WRITEBACK_SECONDS = 30  # after which Linux writes what nobody has flushed


class DaySimulator:
    def __init__(self, directory: Path, hours: int) -> None:
        self.seconds, self.hours = 0.0, hours
        self.memory: list[float] = []  # each hour
        self.written: list[dict[str, int]] = []  # at the start and the end

        def encode_scene(name: str, draw: Any) -> list[tuple[bytes, Array]]:
            images = (
                cv2.resize(image, VGA)
                for image in synthetic_video.render_images(draw, FRAMES / RATE, RATE)
            )
            files = sorted(servers.write_h264_frames(directory / name, images, RATE).iterdir())
            decoder = av.CodecContext.create("h264", "r")
            decoder.thread_count = 1
            packets = (path.read_bytes() for path in files)
            return [(data, decoder.decode(av.Packet(data))[0].to_ndarray()) for data in packets]

        self._empty = encode_scene("empty", lambda *_: None)
        self._walks = [
            encode_scene(
                f"walk{i}",
                partial(
                    synthetic_video.draw_crossing_walker, start=1, walker_index=i % 3, speed=speed
                ),
            )
            for i, speed in enumerate((70, -70, 90, -80, 65, -100))
        ]

    def capture_frames(self, service: Service, request: CaptureRequest) -> Iterator[CapturedFrame]:
        last = self.hours * 3600 * RATE
        for number in range(last + 1):
            self.seconds, (visit, step) = number / RATE, divmod(number, PERIOD * RATE)
            video = self._walks[visit % len(self._walks)] if step < FRAMES else self._empty
            data, pixels = video[step % FRAMES]
            if request.on_packet:
                request.on_packet(VideoPacket(data, self.seconds, step % RATE == 0))
            request.frame_counts["received"] += 1
            if (is_active := step < 1.5 * FRAMES) or step % 10 == 0:
                frame = Frame(number, self.seconds, *VGA, partial(split_i420, pixels))
                yield CapturedFrame(frame, is_live=False)
            if is_active or number % (WRITEBACK_SECONDS * RATE) == 0:
                self._wait_for_workers(service)
            if number % (WRITEBACK_SECONDS * RATE) == 0:
                with (service.state_directory / "events.db-wal").open("rb") as log:
                    os.fsync(log.fileno())
            if number % (3600 * RATE) == 0:
                self.memory.append(read_resident_mib())
            if number in (0, last):
                self.written.append(read_written_bytes())

    def _wait_for_workers(self, service: Service) -> None:
        """Wait for the worker threads, which would have this time at real speed."""
        service.event_writer.flush(60)
        service.clips.flush().wait()
        while len(service.store.outbox):
            time.sleep(0.001)


def read_written_bytes() -> dict[str, int]:
    """Bytes so far. The kernel adds ended threads and children to the count of the process."""

    def read_write_bytes(path: str) -> int:
        return int(Path(path, "io").read_text().split("write_bytes:")[1].split()[0])

    threads = {
        thread.name: f"/proc/self/task/{thread.native_id}" for thread in threading.enumerate()
    }
    parts = {
        "events and outbox": read_write_bytes(threads["event writer"])
        + read_write_bytes(threads["publisher"]),
        "Home Assistant's notes": read_write_bytes(threads["home assistant"]),
        "exports": resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock * 512,
    }
    total = read_write_bytes("/proc/self")
    return {**parts, "learned state": total - sum(parts.values()), "in all": total}


def main(directory: Path, hours: int = 24) -> None:
    configure_malloc()
    with ExitStack() as stack:
        broker = stack.enter_context(servers.Mosquitto(directory))
        day, state = DaySimulator(directory, hours), directory / "state"
        state.mkdir()  # with its media in memory, where the kernel does not count them as written
        media = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
        (state / "media").symlink_to(media)
        for clock in ("time.time", "time.monotonic", "scenewise.storage.clock.get_uptime"):
            now = time.time() if clock == "time.time" else time.monotonic()
            stack.enter_context(patch(clock, lambda now=now: now + day.seconds))
        flags = {"state": str(state), "broker": broker.url, "source": "simulated"}
        service = stack.enter_context(open_service(load_service_settings(None, flags)))
        for attach in ATTACHMENTS:
            stack.enter_context(attach(service))
        stack.enter_context(
            patch(
                "scenewise.sources.frame_reader.capture_frames",
                partial(day.capture_frames, service),
            )
        )
        run_frame_loop(service, threading.Event())
        [(events,)] = service.store.database.read("SELECT count(*) FROM events")
        media_bytes = sum(path.stat().st_size for path in Path(media).rglob("*"))

    print_metric(f"events in {hours} hours", events, "events")
    print_metric(
        "growth from the first hour to the highest", max(day.memory) - day.memory[1], "MiB"
    )
    for part, before in day.written[0].items():
        print_metric(f"written besides media, {part}", (day.written[1][part] - before) / 1e6, "MB")
    print_metric("media", media_bytes / 1e6, "MB")


if __name__ == "__main__":
    run_in_temporary_directory(main)
