"""Network cameras and how they fail, against a real RTSP server: field faults 6 to 11, and 15."""

import gc
import http.server
import os
import shutil
import signal
import socket
import statistics
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from urllib.parse import quote

import cv2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.config.credentials import split_credentials
from scenewise.config.settings import Settings
from scenewise.core.memory import release_free_memory
from scenewise.service.system_metrics import read_resident_mib
from scenewise.sources import frame_reader
from scenewise.sources.base import CaptureRequest
from scenewise.sources.frame_reader import FrameReader
from scenewise.sources.video import Video
from support.commands import run_service, start_command
from support.extended_timeouts import EXTENDED_TIMEOUTS, UNLIMITED_READ_TIMEOUTS
from support.in_process_service import check_contract, get_stored_messages, run_in_process
from support.servers import (
    HOST,
    TIMEOUT_SECONDS,
    RtspCamera,
    find_free_port,
    wait_until,
    write_h264_frames,
)
from support.synthetic_video import draw_one_walker, render_images

PASSWORD = "p@ss:/#%!secret"


def assert_clean_termination(service):
    """SIGTERM must not wait for FFmpeg. The benchmark checks the 2 s limit."""
    service.terminate()
    assert service.wait(TIMEOUT_SECONDS) == 0


@pytest.mark.parametrize("frozen_for", [0, pytest.param(60, marks=pytest.mark.slow)])
def test_a_camera_that_is_down_comes_up_freezes_and_resumes(frozen_for, walk_frames, broker):
    inbox, camera = broker.subscribe(), RtspCamera(walk_frames)
    constants = (
        EXTENDED_TIMEOUTS if frozen_for else EXTENDED_TIMEOUTS | UNLIMITED_READ_TIMEOUTS
    )  # or it counts as hung
    with run_service(
        "--source", camera.url, "--broker", broker.url, constants=constants
    ) as service:
        wait_until(lambda: inbox.get_camera_state() == "offline")
        with camera:
            wait_until(lambda: inbox.get_events("new"))
            assert inbox.get_camera_state() == "ok"
            camera.process.send_signal(signal.SIGSTOP)
            wait_until(lambda: inbox.get_camera_state() == "offline" and inbox.get_events("end"))
            time.sleep(frozen_for)
            camera.process.send_signal(signal.SIGCONT)
            wait_until(lambda: inbox.get_camera_state() == "ok")
            camera.process.send_signal(signal.SIGSTOP)
            assert_clean_termination(service)
    wait_until(lambda: inbox.get_statuses()[-1] == "offline")
    assert all(events[-1]["type"] == "end" for events in check_contract(inbox))


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_sigterm_is_a_clean_exit_while_the_camera_never_answers(scheme):
    with socket.create_server((HOST, 0)) as camera:
        camera.settimeout(TIMEOUT_SECONDS)
        url = f"{scheme}://{HOST}:{camera.getsockname()[1]}/live"
        with (
            run_service("--source", url, constants=UNLIMITED_READ_TIMEOUTS) as service,
            camera.accept()[0],
        ):
            assert_clean_termination(service)


def test_a_camera_that_stays_connected_but_sends_nothing_is_reopened(walk_frames, tmp_path):
    with RtspCamera(walk_frames) as camera, run_in_process(tmp_path, source=camera.url) as service:
        wait_until(lambda: service.camera_state == "ok")
        camera.process.send_signal(signal.SIGUSR1)
        time.sleep(2)
        received = service.camera_input.frame_counts["received"]
        wait_until(lambda: service.camera_state == "offline")
        time.sleep(0.7)
        assert (
            service.camera_input.frame_counts["received"] == received
        )  # not the frame that FFmpeg held back
        assert "stopped sending" in service.get_health()["camera_problem"]
        camera.process.send_signal(signal.SIGUSR2)  # only a new connection gets frames
        wait_until(lambda: service.camera_state == "ok")
        assert service.get_health()["reconnections"] == 1


def test_with_too_little_cpu_frames_are_dropped_and_latency_stays_low(tmp_path, monkeypatch):
    frames, lags = (
        write_h264_frames(tmp_path / "h264", render_images(draw_one_walker, 9, 30), 30),
        [],
    )
    convert_frame = (
        Video.convert_frame
    )  # decoding manages half of the frames, and analysis three a second
    monkeypatch.setattr(
        Video, "convert_frame", lambda *args: time.sleep(0.06) or convert_frame(*args)
    )

    def prepare(service):
        def delay_analysis(result):
            time.sleep(0.3)
            lags.append((service.camera_input.frame_counts["received"] - result.frame.number) / 30)

        service.on_frame(delay_analysis)

    with (
        RtspCamera(frames, 30) as camera,
        run_in_process(tmp_path, prepare, source=camera.url) as service,
    ):
        wait_until(
            lambda: (
                get_stored_messages(service, "new")
                and service.camera_input.frame_counts["received"] > 240
            )
        )
        assert service.get_health()["dropped_frames"] > 100
    # With nothing dropped it would be 3. One frame can always be held up by the machine.
    assert statistics.median(lags[len(lags) // 2 :]) < 2


def test_a_hundred_reconnections_leak_no_resources(walk_frames, monkeypatch):
    monkeypatch.setattr(frame_reader, "RETRY_SECONDS", 0)
    measurements = {}

    def measure(_packet):  # in the reader, so that each mark finds it at the same point
        if len(measurements) < 2 and frame_counts["openings"] >= (
            opening := (10, 110)[len(measurements)]
        ):
            gc.collect()
            release_free_memory()  # or what earlier tests freed would come and go in the figure
            threads, files = (len(os.listdir(f"/proc/self/{n}")) for n in ("task", "fd"))  # noqa: PTH208
            measurements[opening] = threads, files, read_resident_mib()

    with RtspCamera(walk_frames, rate=400, max_frames=15) as camera:
        reader = FrameReader(
            CaptureRequest(
                Settings(source=camera.url),
                on_packet=measure,
                frame_counts=(frame_counts := Counter()),
            )
        )
        reader.start()
        wait_until(lambda: (reader.read_frame(0.05), 110 in measurements)[1], 240)
        assert reader.stop(20)
    threads, files, memory = (
        after - before for before, after in zip(*measurements.values(), strict=True)
    )
    assert threads <= 0 and files <= 0 and memory < 5


@pytest.mark.usefixtures("lossless_capture")
def test_a_damaged_frame_is_counted_and_left_out_and_the_next_are_used(walk_frames, tmp_path):
    frames, numbers = shutil.copytree(walk_frames, tmp_path / "h264"), []
    damaged = frames / "00033"
    damaged.write_bytes(damaged.read_bytes()[: damaged.stat().st_size // 2])

    def prepare(service):
        service.on_frame(lambda result: numbers.append(result.frame.number))

    with (
        RtspCamera(frames) as camera,
        run_in_process(tmp_path, prepare, source=camera.url) as service,
    ):
        wait_until(lambda: numbers and numbers[-1] > 42)
        assert service.get_health()["corrupt_frames"] == 1
    assert (
        min(numbers) < 33 and 33 not in numbers and set(numbers) & set(range(34, 40))
    )  # 40 is a key


@pytest.mark.parametrize("form", ["typed", "encoded", "file"])
def test_a_password_full_of_punctuation_connects(form, walk_frames, tmp_path):
    (tmp_path / "password").write_text(f"{PASSWORD}\r\n", "utf-8-sig")
    with RtspCamera(walk_frames, login=("admin", PASSWORD)) as camera:
        settings = {
            "typed": {"source": camera.url.replace("//", f"//admin:{PASSWORD}@")},
            "encoded": {"source": camera.url.replace("//", f"//admin:{quote(PASSWORD, '')}@")},
            "file": {"source_user": "admin", "source_password_file": str(tmp_path / "password")},
        }[form]
        with run_in_process(tmp_path / "state", **{"source": camera.url, **settings}) as service:
            assert (
                wait_until(lambda: service.camera_state != "starting" and service.camera_state)
                == "ok"
            )


@given(st.text("aZ9@:/#%!? é&", min_size=1), st.sampled_from(["cam", "10.0.0.9:554", "[::1]"]))
def test_any_password_is_found_in_a_url(password, host):
    expected = (f"rtsp://{host}/live?a=1", "admin", password)
    assert split_credentials(f"rtsp://admin:{quote(password, '')}@{host}/live?a=1") == expected
    if "%" not in password:
        assert split_credentials(f"rtsp://admin:{password}@{host}/live?a=1") == expected
    assert split_credentials("rtsp://10.0.0.9:554/a@b") == ("rtsp://10.0.0.9:554/a@b", "", "")


def test_a_refused_or_mistyped_password_is_shown_nowhere(walk_frames, broker):
    inbox, output = broker.subscribe(), ""
    with RtspCamera(walk_frames, login=("admin", "other")) as camera:
        url = camera.url.replace("//", f"//admin:{PASSWORD}@") + "?pwd=secret"
        with run_service("--source", url, "--broker", broker.url):
            wait_until(lambda: any(b"401" in health for health in inbox.get_payloads("health")))
        for wrong in (url.replace("//", "/", 1), url.replace("rtsp", "rstp")):
            with run_service("--source", wrong) as service:
                wait_until(lambda: service.poll() or "trying again" in "".join(service.log))
            output += "".join(service.log)
        output += start_command("doctor", "--source", url).communicate()[0]
    assert "source_password" in output and "secret" not in output
    assert not any(b"secret" in message.payload for message in inbox)


class MjpegCamera(http.server.BaseHTTPRequestHandler):
    """Disconnects while a person is in view."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
        self.end_headers()
        began = time.monotonic()
        for number, image in enumerate(render_images(draw_one_walker, 4.5, 10)):
            jpeg = cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            time.sleep(max(0, began + number / 10 - time.monotonic()))
            with suppress(OSError):
                self.wfile.write(head.encode() + jpeg + b"\r\n")


@pytest.mark.usefixtures("lossless_capture")
def test_an_mjpeg_camera_that_drops_ends_its_event_and_is_reopened(tmp_path):
    port, clock = find_free_port(), []

    def prepare(service):
        service.on_frame(lambda result: clock.append((result.frame.number, result.frame.time)))

    with http.server.ThreadingHTTPServer((HOST, port), MjpegCamera) as camera:
        threading.Thread(target=camera.serve_forever, daemon=True).start()
        with run_in_process(tmp_path, prepare, source=f"http://{HOST}:{port}/video") as service:
            wait_until(lambda: len(get_stored_messages(service, "new")) == 2)
        camera.shutdown()
    number, seconds = next(last for last, after in pairwise(clock) if after[0] < last[0])
    assert seconds > 0.07 * number  # by the camera's own pace, not at FFmpeg's assumed 25 a second
    assert [m.type for m in service.stored_messages if m.type != "update"] == [
        "new",
        "end",
        "new",
        "end",
    ]
