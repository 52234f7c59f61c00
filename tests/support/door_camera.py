"""A running camera with a zone and a line, to which tests play videos."""

import json
import shutil
import subprocess
from itertools import count

import tomlkit
from paho.mqtt.publish import single

from scenewise.config.paths import load_service_settings
from scenewise.service import control
from support import extended_timeouts, synthetic_video
from support.servers import HOST, wait_until

PORCH = {"name": "porch", "points": [[0.25, 0.2], [1, 0.2], [1, 0.8], [0.25, 0.8]]}
GATE = {"name": "gate", "points": [[0.3, 0.8], [0.3, 0.2]]}


def write_pair_video(path):
    """Two people side by side, who alert, enter the porch and cross the gate together."""

    def act(image, time):
        synthetic_video.draw_crossing_walker(image, time, 1, walker_index=0, foot_y=150)
        synthetic_video.draw_crossing_walker(image, time, 1, walker_index=1, foot_y=270)

    return synthetic_video.write_video(path, synthetic_video.render_images(act, 5, 5))


def publish(broker, topic, payload, retain=False):
    text = payload if isinstance(payload, str | bytes) else json.dumps(payload)
    single(topic, text, qos=1, retain=retain, hostname=HOST, port=broker.port)


class FakeMqttClient:
    """Replaces MqttClient. It accepts every payload up to its size limit."""

    prefix, is_connected = "p", True

    def __init__(self, limit=10**8):
        self.sent, self.oversize_errors, self.get_max_payload_bytes = [], {}, lambda _topic: limit

    def publish(self, topic, payload, _retain=False):
        self.sent.append((topic, payload))
        return True

    def publish_and_wait(self, topic, payload):
        return self.publish(topic, payload)


class DoorCamera:
    def __init__(self, directory, broker, name="door", **settings):
        self.directory, self.name, self._films = directory / "door", name, count()
        self.directory.mkdir()
        self.config, self._process = self.directory / "scenewise.toml", None
        fixed = {"name": name, "broker": broker.url, "state": "state", "web_port": 0}
        fixed["mqtt_commands"] = True
        self.settings = {**fixed, "zones": [PORCH], "lines": [GATE], **settings}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self, **changes):
        self.settings |= changes
        self.config.write_text(tomlkit.dumps(self.settings))
        with (self.directory / "log").open("a") as log:
            command = [*extended_timeouts.build_command(), "run", "--config", self.config]
            self._process = subprocess.Popen(command, stderr=log)
        wait_until(self._is_up)

    def _is_up(self):
        assert self._process.poll() is None, self.log
        return self.send_command("health")

    def stop(self):
        self._process.terminate()
        assert self._process.wait() == 0

    def kill(self):
        self._process.kill()
        self._process.wait()

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def send_command(self, command, **arguments):
        return control.send_command(load_service_settings(self.config, {}), command, **arguments)

    def configure(self, **changes):
        self.send_command("configure", changes=changes)

    def start_video(self, video_path):
        """Start `video_path` under a new name, so that the `source` setting changes."""
        self.configure(
            source=str(shutil.copy(video_path, self.directory / f"{next(self._films)}.mp4"))
        )

    def play_video(self, video_path):
        """Play `video_path` to its end."""
        ended = self.log.count('"type":"end"')
        self.start_video(video_path)
        wait_until(lambda: self.log.count('"type":"end"') > ended)
