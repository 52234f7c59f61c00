"""Real servers on the loopback address."""

import atexit
import getpass
import json
import select
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import suppress
from fractions import Fraction
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import av
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

HOST = "127.0.0.1"
TIMEOUT_SECONDS = 120  # seconds: the machine may be loaded, and only a failing test waits them out
PORT_BLOCKS = range(12_000, 32_000, 500)  # below Linux's ephemeral range


def _bind_ports(ports):
    for port in ports:
        with suppress(OSError):
            return socket.create_server((HOST, port))
    raise AssertionError("no port is free")


@cache
def _reserve_port_block():
    """Reserve a block of ports until this process exits, by listening on the first."""
    claim = _bind_ports(PORT_BLOCKS)
    atexit.register(claim.close)
    first = claim.getsockname()[1]
    return cycle(range(first + 1, first + PORT_BLOCKS.step))


def find_free_port():
    """Return a port that neither the kernel nor another test worker will allocate."""
    with _bind_ports(islice(_reserve_port_block(), PORT_BLOCKS.step)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=TIMEOUT_SECONDS):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


class Server:
    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.process = subprocess.Popen(self.command, stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


class RtspCamera(Server):
    """Loops the frames that `write_h264_frames` wrote to a directory."""

    def __init__(self, frames, rate=10, login=(), max_frames=0):
        self.port, script = find_free_port(), Path(__file__).with_name("rtsp_camera.py")
        self.url = f"rtsp://{HOST}:{self.port}/live"
        self.command = [
            "/usr/bin/python3",
            script,
            *map(str, (self.port, frames, rate, max_frames)),
        ]
        self.command += login


def write_h264_frames(directory, images, rate=10):
    """Encode `images` into `directory` at `rate` fps, with one keyframe per second."""
    directory.mkdir(exist_ok=True)
    codec = av.CodecContext.create("libx264", "w")
    codec.pix_fmt, codec.time_base = "yuv420p", Fraction(1, rate)
    codec.options = {"preset": "superfast", "tune": "zerolatency", "g": str(rate), "threads": "1"}
    for number, image in enumerate(images):
        if not number:
            codec.height, codec.width = image.shape[:2]
        frame = av.VideoFrame.from_ndarray(image)
        frame.pts = number
        (directory / f"{number:05}").write_bytes(b"".join(map(bytes, codec.encode(frame))))
    return directory


class Mosquitto(Server):
    def __init__(self, directory, login=None, extra_config=()):
        self.port, self.login = find_free_port(), login
        self.url = f"mqtt://{HOST}:{self.port}"
        lines = [f"listener {self.port} {HOST}", f"user {getpass.getuser()}", "persistence true"]
        lines += [f"persistence_location {directory}/", f"allow_anonymous {str(not login).lower()}"]
        if login:
            subprocess.run(
                ["mosquitto_passwd", "-c", "-b", directory / "passwords", *login], check=True
            )
            lines.append(f"password_file {directory}/passwords")
        self.command = ["mosquitto", "-c", directory / "mosquitto.conf"]
        (directory / "mosquitto.conf").write_text("\n".join([*lines, *extra_config]) + "\n")
        self._clients = []

    def __exit__(self, *_):
        for client in self._clients:
            client.disconnect()
        self.kill()

    def subscribe(self, topic="scenewise/#"):
        """A subscriber whose session outlasts a restart of the broker."""
        inbox, ready = Inbox(), threading.Event()
        client = Client(CallbackAPIVersion.VERSION2, f"test-{len(self._clients)}", False)
        if self.login:
            client.username_pw_set(*self.login)
        client.on_message = lambda _client, _data, message: inbox.append(message)
        client.on_subscribe = lambda *_: ready.set()
        client.reconnect_delay_set(1, 1)
        client.connect(HOST, self.port)
        client.subscribe(topic, qos=2)
        client.loop_start()
        self._clients.append(client)
        assert ready.wait(TIMEOUT_SECONDS)
        return inbox


class Mqtt311Proxy(socketserver.ThreadingTCPServer):
    """A proxy that rejects MQTT 5, as a broker that supports only 3.1.1 does."""

    daemon_threads = True

    def __init__(self, broker):
        super().__init__((HOST, 0), None)
        self._behind, self.url = broker.port, f"mqtt://{HOST}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _address):
        if b"MQTT\x05" in client.recv(16, socket.MSG_PEEK):
            client.recv(4096)
            client.sendall(b"\x20\x02\x00\x01")
            return
        with suppress(OSError), socket.create_connection((HOST, self._behind)) as broker:
            other = {client: broker, broker: client}
            while data := (source := select.select(other, [], [])[0][0]).recv(65536):
                other[source].sendall(data)


class Inbox(list):
    def get_statuses(self):
        return [m.payload.decode() for m in self if m.topic.endswith("/status")]

    def get_payloads(self, subtopic):
        return [m.payload for m in self if m.topic.split("/", 2)[-1] == subtopic]

    def get_camera_state(self):
        return b"".join(self.get_payloads("camera")[-1:]).decode()

    def get_events(self, kind=None):
        events = [json.loads(m.payload) for m in self if m.topic.endswith("/events")]
        return [event for event in events if kind in (None, event["type"])]
