"""A real service with its web page, and HTTP and browser clients for it."""

import http.client
import json
import shutil
import signal
import socket
import ssl
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from playwright.sync_api import expect, sync_playwright

from scenewise.config import config_file
from support import extended_timeouts, synthetic_video
from support.servers import HOST, TIMEOUT_SECONDS, find_free_port, wait_until

PASSWORD = "correct horse ñ"
HOSTILE_NAME = '<img src=x>"門'
ROAD_ZONE = {"name": HOSTILE_NAME, "points": [[0, 0.2], [1, 0.2], [1, 0.7], [0, 0.7]]}
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
OFFLINE_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
)

expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


class HttpResponse(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class WebCamera:
    """`scenewise run`, on the loopback address even when it has a password."""

    def __init__(
        self,
        directory,
        text="",
        flags=(),
        constants=extended_timeouts.EXTENDED_TIMEOUTS,
        **settings,
    ):
        self._command = [
            *extended_timeouts.build_command(constants),
            "run",
            "--state",
            directory,
            *flags,
        ]
        directory.mkdir(exist_ok=True)
        self.directory, self.config, self._log = (
            directory,
            directory / "scenewise.toml",
            directory / "log",
        )
        settings = {
            "name": "Front door",
            "web_port": find_free_port(),
            "web_address": HOST,
        } | settings
        self.port, self.headers, self.tls = settings["web_port"], {}, None
        self.config.write_text(text)
        plain = {key: str(v) if isinstance(v, Path) else v for key, v in settings.items()}
        config_file.edit_config(self.config, plain)

    def __enter__(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log)
        wait_until(lambda: "web page" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        return self

    def __exit__(self, *_):
        self.process.terminate()
        assert self.process.wait(TIMEOUT_SECONDS) == 0, self.log
        assert "Traceback" not in self.log, self.log

    @property
    def log(self):
        return self._log.read_text()

    @property
    def url(self):
        return f"http://{HOST}:{self.port}/"

    def get_proc_path(self, name):
        return Path("/proc", str(self.process.pid), name)

    def is_listening(self, host=HOST):
        with socket.socket() as probe:
            return probe.connect_ex((host, self.port)) == 0

    def send_request(self, method, path, body=None, host=HOST, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers = {"Content-Type": "application/json"} | self.headers | headers
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        if self.tls:
            link = http.client.HTTPSConnection(
                host, self.port, timeout=TIMEOUT_SECONDS, context=self.tls
            )
        else:
            link = http.client.HTTPConnection(host, self.port, timeout=TIMEOUT_SECONDS)
        with closing(link):
            link.request(method, path, content, {k: v for k, v in headers.items() if v is not None})
            response = link.getresponse()
            return HttpResponse(response.status, response.headers, response.read())

    def call_api(self, method, path, body=None):
        response = self.send_request(method, f"/api/{path}", body)
        assert response.status == 200, response.body
        return response.json

    def get(self, path):
        return self.call_api("GET", path)

    def sign_in(self, password=PASSWORD):
        response = self.send_request("POST", "/api/session", {"password": password})
        assert response.status == 200, response.body
        self.headers["Cookie"] = response.headers["Set-Cookie"].partition(";")[0]
        return response

    def trust_certificate(self, certificate):
        self.tls = ssl.create_default_context(cafile=certificate)
        self.tls.check_hostname = False  # it names localhost

    def wait_for_event(self, has="has_picture"):
        return wait_until(lambda: next((e for e in self.get("events")["events"] if e[has]), None))


def write_visitors_video(path):
    """Eight seconds in which one person crosses, to be played again and again."""
    return synthetic_video.write_video(
        path, synthetic_video.render_images(draw_one_crossing, 8, 5), 5
    )


def draw_one_crossing(image, time):
    synthetic_video.draw_crossing_walker(image, time, 1, speed=110)


@contextmanager
def launch_chromium():
    program = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    )
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program, args=OFFLINE_FLAGS)) as browser,
    ):
        yield browser


@contextmanager
def open_tab(browser, **options):
    """Open a tab in `browser` that fails on script errors and content-policy violations."""
    faults = []
    with closing(browser.new_context(**options)) as context:
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on(
            "console",
            lambda entry: "Security Policy" in entry.text and faults.append(entry.text),
        )
        yield page
    assert not faults


@contextmanager
def suspend_process(process):
    """Suspend `process`: its connections stay open but send nothing."""
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def get_screen_point(page, x, y):
    """Convert the fractions `x`, `y` of the live image to screen pixels on `page`."""
    image = page.get_by_alt_text("The camera's view")
    image.scroll_into_view_if_needed()
    box = image.bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def approximate_points(points):
    return [pytest.approx(point, abs=0.01) for point in points]


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def fits_viewport(page):
    """Return whether `page` has no horizontal overflow."""
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
