"""A real Home Assistant on the loopback address, and a phone that is registered with it."""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

from support import ROOT
from support.servers import HOST, find_free_port, wait_until

BLUEPRINT = ROOT / "homeassistant" / "scenewise-notification.yaml"
INTEGRATIONS = ("api", "config", "media_source", "mobile_app", "mqtt", "image", "notify")


class HomeAssistant:
    def __init__(self, directory, broker):
        self.directory, self._broker, self._port = directory, broker, find_free_port()
        self.media = directory / "media"
        for path in (self.media, directory / "blueprints" / "automation"):
            path.mkdir(parents=True)
        shutil.copy(BLUEPRINT, directory / "blueprints" / "automation")
        (directory / "automations.yaml").write_text("[]")
        (directory / "configuration.yaml").write_text(
            f"homeassistant: {{media_dirs: {{local: '{self.media}'}}, time_zone: UTC}}\n"
            f"http: {{server_host: {HOST}, server_port: {self._port}}}\n"
            "automation: !include automations.yaml\n"
            + "".join(f"{name}:\n" for name in INTEGRATIONS)
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        script = Path(__file__).with_name("home_assistant_core.py")
        command = [os.environ["HOME_ASSISTANT_PYTHON"], "-P", script, self.directory]
        with (self.directory / "output").open("a") as output:
            self._process = subprocess.Popen(
                [*command, str(self._broker.port)], stdout=output, stderr=output
            )
        wait_until(self._is_running, 300)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def _is_running(self):
        assert self._process.poll() is None, self.log
        try:
            return self.request_json("/api/config")["state"] == "RUNNING"
        except (URLError, FileNotFoundError, ConnectionError):
            return False

    @property
    def log(self):
        return (self.directory / "output").read_text()

    def fetch(self, path, body=None, is_logged_in=True):
        request = Request(f"http://{HOST}:{self._port}{path}", body and json.dumps(body).encode())
        request.add_header("Content-Type", "application/json")
        if is_logged_in:
            request.add_header("Authorization", f"Bearer {(self.directory / 'token').read_text()}")
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            return response.read()

    def request_json(self, path, body=None):
        return json.loads(self.fetch(path, body) or "null")

    def render(self, template):
        return self.fetch("/api/template", {"template": template}).decode()

    def get_entities(self, camera):
        """The states of one camera's entities, by the names that the user sees."""
        return {
            name.removeprefix(f"{camera} "): state
            for state in self.request_json("/api/states")
            if (name := state["attributes"].get("friendly_name", "")).startswith(f"{camera} ")
        }

    def add_automation(self, name, **inputs):
        """Create the automation `name` from the blueprint, as its form does."""
        use = {"path": BLUEPRINT.name, "input": {"media_folder": str(self.media), **inputs}}
        self._add(name, use_blueprint=use)

    def watch_state(self, entity, to):
        """Return a function that reports whether `entity` has entered the state `to` since now."""
        self._add(
            "witness", triggers={"trigger": "state", "entity_id": entity, "to": to}, actions=[]
        )
        fired = "{{ state_attr('automation.witness', 'last_triggered') }}"
        return lambda: self.render(fired) != "None"

    def _add(self, name, **automation):
        self.request_json(f"/api/config/automation/config/{name}", {"alias": name, **automation})
        wait_until(lambda: self.render(f"{{{{ states('automation.{name}') }}}}") == "on")


class Phone(list):
    """Simulates the companion app and its push service, as a list of notifications.

    Notifications that silently replace another are in `silent`.
    """

    def __init__(self, home):
        phone, self._home, self.silent = self, home, []

        class Push(BaseHTTPRequestHandler):
            def do_POST(self):
                push = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                (phone.silent if push.get("data", {}).get("alert_once") else phone).append(push)
                self.send_response(201)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(b"{}")

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((HOST, 0), Push)
        push = {"push_token": "test", "push_url": f"http://{HOST}:{self._server.server_port}/"}
        details = ("app_id", "app_name", "app_version", "manufacturer", "model", "os_name")
        registration = dict.fromkeys((*details, "os_version", "device_id", "device_name"), "phone")
        response = home.request_json(
            "/api/mobile_app/registrations", {**registration, "app_data": push}
        )
        self._webhook = f"/api/webhook/{response['webhook_id']}"
        self.device = home.render("{{ device_id('phone') }}")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def fetch_image(self, notification):
        return self._home.fetch(notification["data"]["image"])

    def tap(self, notification):
        (button,) = notification["data"]["actions"]
        event = {"event_type": "mobile_app_notification_action", "event_data": button}
        self._home.request_json(self._webhook, {"type": "fire_event", "data": event})
