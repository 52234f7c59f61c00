"""`make demo`: a broker on the loopback address, a real clip through `run`, and a subscriber.

With KEEP=1 the clip repeats, and the web page stays open, until Ctrl-C.
"""

import asyncio
import json
import logging
import os
import shutil
import signal
import socket
import sys
from pathlib import Path
from typing import Any

from amqtt.broker import Broker
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from scenewise.config import config_file

CLIP = Path(__file__).with_name("walkers.mp4").absolute()
OUTPUT_DIRECTORY = CLIP.with_name("out")
HOST = "127.0.0.1"
KEEP = os.environ.get("KEEP", "") not in ("", "0")
AREAS = {
    "zones": [
        {"name": "Crossing", "points": [[0.62, 0.37], [0.88, 0.36], [0.98, 0.62], [0.62, 0.66]]}
    ],
    "lines": [{"name": "Gate", "points": [[0.33, 0.52], [0.33, 0.3]]}],
}


def print_message(_client: Client, _data: Any, message: MQTTMessage) -> None:
    if message.topic.endswith("/status"):
        print(f"{message.topic}  {message.payload.decode()}", flush=True)
        return
    event = json.loads(message.payload)
    details = [f"entered {zone}" for zone in event["entered"]]
    details += ["crossed {line} ({direction})".format(**line) for line in event["crossed"]]
    if details or event["type"] != "update":
        summary = "{type:6}  {label:7}  id {id}  score {score:.2f}".format(**event)
        print(message.topic, summary, *details, sep="  ", flush=True)


async def run_scenewise(*arguments: object) -> None:
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "scenewise", *map(str, arguments), stderr=asyncio.subprocess.PIPE
    )
    assert process.stderr
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, process.terminate)
    last_line = ""
    async for line in process.stderr:
        last_line = line.decode().strip()
        if last_line.startswith("The web page is at"):
            hint = "Ctrl-C ends it." if KEEP else "`make demo KEEP=1` keeps it open."
            print(f"\n{last_line.partition(';')[0]}  {hint}\n", flush=True)
    if await process.wait():
        sys.exit(last_line)


async def main() -> None:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    anonymous_auth = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    listeners = {"default": {"type": "tcp", "bind": f"{HOST}:{port}"}}
    broker = Broker({"listeners": listeners, "plugins": anonymous_auth})
    await broker.start()
    subscriber = Client(CallbackAPIVersion.VERSION2)
    subscriber.on_message = print_message
    subscriber.connect(HOST, port)
    subscriber.subscribe([("scenewise/demo/status", 1), ("scenewise/demo/events", 1)])
    subscriber.loop_start()

    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    OUTPUT_DIRECTORY.mkdir()
    url, video = f"mqtt://{HOST}:{port}", OUTPUT_DIRECTORY / "annotated.mp4"
    settings = {"name": "demo", "source": str(CLIP), "repeat": KEEP, "broker": url, **AREAS}
    config_file.edit_config(OUTPUT_DIRECTORY / "scenewise.toml", settings)
    print(f"Playing {CLIP.name} in real time, and showing what a subscriber to {url} receives.")
    await run_scenewise("run", "--state", OUTPUT_DIRECTORY)
    if not KEEP:
        outputs = ("--out", OUTPUT_DIRECTORY / "tracks.csv", "--annotate", video)
        await run_scenewise(
            "replay", CLIP, "--config", OUTPUT_DIRECTORY / "scenewise.toml", *outputs
        )
        print(f"\nThe clip with its events drawn on it: {video}")
        print(f"Its settings, with the zone and the line: {OUTPUT_DIRECTORY / 'scenewise.toml'}")
    subscriber.disconnect()
    await broker.shutdown()


if __name__ == "__main__":
    logging.disable()
    asyncio.run(main())
