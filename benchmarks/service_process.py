"""`scenewise run` in a process of its own, between a real RTSP server and a real broker."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks.harness import RATE
from scenewise.config import config_file
from scenewise.core.frame import Array
from scenewise.integrations.web.passwords import generate_token
from support import servers

HOST = "127.0.0.1"
MASK = [{"points": [[0, 0], [0.2, 0], [0, 0.2]]}]  # with one, clips are encoded and not copied
# Before 3.14, Python does not tell the kernel what its threads are called.
NAMED_THREADS_SCRIPT = """
import sys, threading
def name(*_):
    sys.setprofile(None)
    with open("/proc/thread-self/comm", "w") as comm:
        comm.write(threading.current_thread().name)
threading.setprofile(name)
from scenewise.cli import main
main()
"""


class ServiceProcess:
    """The service, from its first analysed frame on."""

    def __init__(self, state: Path, **settings: object) -> None:
        self.state, self.port = state, servers.find_free_port()
        self.token, token_hash = generate_token()
        web_settings = {"web_port": self.port, "web_address": HOST, "web_token": token_hash}
        state.mkdir(exist_ok=True)
        config_file.edit_config(state / "scenewise.toml", web_settings | settings)

    def __enter__(self) -> "ServiceProcess":
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:  # as systemd listens
            manager.bind("")
            manager.settimeout(60)
            environment = {**os.environ, "NOTIFY_SOCKET": f"@{manager.getsockname()[1:].decode()}"}
            command = [sys.executable, "-c", NAMED_THREADS_SCRIPT, "run", f"--state={self.state}"]
            start_time = time.monotonic()
            self._process = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
            self._proc = Path("/proc", str(self._process.pid))
            try:
                while manager.recv(99) != b"STATUS=camera: ok":
                    pass
            except TimeoutError:
                self._process.kill()
                raise
            self.start_seconds = time.monotonic() - start_time
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()

    def send_request(self, request: str, body: object = None) -> bytes:
        """Send `request`, such as `GET /api/health`, with the JSON `body`; return the response."""
        method, path = request.split()
        headers = {"Authorization": f"Bearer {self.token}"}
        with closing(http.client.HTTPConnection(HOST, self.port)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            if response.status != 200:
                raise RuntimeError(f"{request}: {response.read()!r}")
            return response.read()

    def request_json(self, request: str, body: object = None) -> Any:
        return json.loads(self.send_request(request, body))

    def wait_for_finished_event(self) -> str:
        def list_finished_events() -> list[str]:
            events = self.request_json("GET /api/events?limit=20")["events"]
            return [event["id"] for event in events if event["duration"] and event["has_clip"]]

        return servers.wait_until(list_finished_events)[0]

    def read_memory_mib(self, field: str = "VmRSS") -> float:
        return int(re.findall(rf"{field}:\s+(\d+)", (self._proc / "status").read_text())[0]) / 1024

    def read_peak_mib(self) -> float:
        """Return the peak resident memory since the previous call, in MiB."""
        peak = self.read_memory_mib("VmHWM")
        (self._proc / "clear_refs").write_text("5")
        return peak

    def read_cpu_ms(self) -> Counter[str]:
        """Return the cumulative CPU ms by thread name."""
        return self._sum_by_thread("schedstat", r"^(\d+)\d{6} ")

    def count_wake_ups(self) -> Counter[str]:
        return self._sum_by_thread("status", r"\nvoluntary_ctxt_switches:\s+(\d+)")

    def _sum_by_thread(self, file_name: str, pattern: str) -> Counter[str]:
        totals: Counter[str] = Counter()
        for task in self._proc.glob("task/*"):
            with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
                is_main = task.name == self._proc.name
                name = "frame loop" if is_main else (task / "comm").read_text().strip()
                totals[name] += sum(map(int, re.findall(pattern, (task / file_name).read_text())))
        return totals


@contextmanager
def serve_rtsp(directory: Path, images: Iterable[Array]) -> Iterator[Any]:
    with servers.RtspCamera(servers.write_h264_frames(directory, images, RATE), RATE) as camera:
        yield camera


def create_broker(directory: Path) -> Any:
    return servers.Mosquitto(directory)


def measure_alert_delays_ms(inbox: Iterable[Any]) -> list[float]:
    """Return the delay from decision to subscriber of each alert in `inbox`, in ms."""
    offset = time.time() - time.monotonic()
    events = [(m.timestamp, json.loads(m.payload)) for m in inbox if m.topic.endswith("/events")]
    return [
        1000 * (received_at + offset - event["time"])
        for received_at, event in events
        if event["type"] == "new"
    ]
