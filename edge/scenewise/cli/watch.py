"""`scenewise watch`: print the alerts of every camera on a broker."""

import json
import re
import sys
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from scenewise.cli.parsing import parse_camera_settings, parse_settings
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.mqtt.broker import create_client, describe_connect_error
from scenewise.mqtt.message import EventMessage, decode_message

MAX_DEDUPLICATION_KEYS = 10_000


def execute_command(args: Namespace) -> None:
    """Run `scenewise watch` with the parsed `args`."""
    # The local camera's credentials must not be sent to another broker.
    settings = parse_settings(args) if args.broker else parse_camera_settings(args)
    watch_broker(settings, args.cameras, args.json)


def watch_broker(settings: Settings, cameras: Collection[str], as_json: bool) -> None:
    """Print the events of `cameras` (empty for all), as JSON if `as_json`, until Ctrl-C."""
    client, address = create_client(settings)
    broker, printer = f"the broker at {address}", MessagePrinter(cameras, as_json)
    was_connected = False

    def on_connect(_client: Client, _data: Any, _flags: Any, reason: ReasonCode, _: Any) -> None:
        nonlocal was_connected
        if reason.is_failure:
            raise InputError(f"{broker} refused the connection: {reason}")
        was_connected = True
        client.subscribe([("scenewise/+/events", 1), ("scenewise/+/status", 1)])

    def on_subscribe(_client: Client, _data: Any, _id: int, reasons: Any, _: Any) -> None:
        if any(reason.is_failure for reason in reasons):
            raise InputError(f"{broker} does not let this user read scenewise/+/events")
        _print_status(f"Watching {broker}. Ctrl-C ends it.")

    def on_disconnect(*_: Any) -> None:
        if not was_connected:
            raise InputError(f"{broker} closed the connection; does it want mqtts://?")
        _print_status(f"Lost {broker}; trying again.")

    client.on_connect, client.on_subscribe = on_connect, on_subscribe
    client.on_disconnect, client.on_message = on_disconnect, printer.on_message
    client.reconnect_delay_set(1, 5)
    try:
        client.connect(*address)
    except OSError as error:
        raise InputError(f"{broker} {describe_connect_error(error)}") from None
    try:
        client.loop_forever()
    except BrokenPipeError:  # as in `scenewise watch | head`
        sys.stdout = None


class MessagePrinter:
    def __init__(self, cameras: Collection[str], as_json: bool) -> None:
        self._cameras, self._as_json = {name.casefold() for name in cameras}, as_json
        self._printed_keys: OrderedDict[tuple[str, int], None] = OrderedDict()

    def on_message(self, _client: Client, _data: Any, packet: MQTTMessage) -> None:
        _, camera, subtopic = packet.topic.split("/")
        if self._cameras and camera.casefold() not in self._cameras:
            return
        if subtopic == "status":
            if packet.payload in (b"online", b"offline"):
                _print_status(f"{camera} is {packet.payload.decode()}.")
        elif not (message := _decode_event(bytes(packet.payload))):
            _print_status(f"Skipped a message on {packet.topic} that is not an event.")
        elif (message.id, message.seq) not in self._printed_keys:
            self._printed_keys[message.id, message.seq] = None
            if len(self._printed_keys) > MAX_DEDUPLICATION_KEYS:
                self._printed_keys.popitem(last=False)
            if self._as_json:
                print(json.dumps(json.loads(packet.payload)), flush=True)
            elif line := describe_message(message):
                print(_escape_control_characters(line), flush=True)


def _decode_event(payload: bytes) -> EventMessage | None:
    with suppress(RecursionError):
        if (message := decode_message(payload)) and 0 <= message.time < 1e11:  # a formattable time
            return message
    return None


def describe_message(message: EventMessage) -> str:
    """Return one line for `message`, or "" if it reports no alert, entry or crossing."""
    changes = ["seen"] if message.type == "new" else []
    changes += [f"entered {zone}" for zone in message.entered]
    changes += [f"crossed {crossed.line} ({crossed.direction})" for crossed in message.crossed]
    if not changes:
        return ""
    timestamp = f"{datetime.fromtimestamp(message.time):%Y-%m-%d %H:%M:%S}"
    summary = f"{message.label} {', '.join(changes)}{' (late)' * message.late}"
    summary += " (disarmed)" * (not message.armed)
    return f"{timestamp}  {message.camera}  {summary}  {message.id}"


def _escape_control_characters(text: str) -> str:
    """Any broker client can send `text`, so it must not control the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)


def _print_status(text: str) -> None:
    print(_escape_control_characters(text), file=sys.stderr, flush=True)
