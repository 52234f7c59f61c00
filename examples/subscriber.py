"""Print the alerts of every Scenewise camera. It needs only `pip install paho-mqtt`.

python subscriber.py HOST [PORT]        with MQTT_USER and MQTT_PASSWORD set, if need be
"""

import json
import os
import socket
import sys
from collections import deque
from datetime import datetime
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

received_ids: deque[tuple[str, int]] = deque(maxlen=1000)


def on_connect(client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
    if reason.is_failure:
        sys.exit(f"The broker refused: {reason}")
    client.subscribe("scenewise/+/events", qos=1)


def on_message(_client: Client, _data: Any, message: MQTTMessage) -> None:
    event = json.loads(message.payload)
    if (event["id"], event["seq"]) in received_ids:  # MQTT may deliver a message twice
        return
    received_ids.append((event["id"], event["seq"]))
    if not event.get("armed", True):  # notifications are disarmed
        return

    descriptions = ["was seen"] if event["type"] == "new" else []
    descriptions += [f"entered {zone}" for zone in event["entered"]]
    descriptions += [f"crossed {line['line']} ({line['direction']})" for line in event["crossed"]]
    for description in descriptions:
        timestamp = datetime.fromtimestamp(event["time"])
        late = " (delivered late)" if event["late"] else ""  # log it, but do not sound an alarm
        print(
            f"{timestamp:%H:%M:%S} {event['camera']}: {event['label']} {description}{late}",
            flush=True,
        )


# With a persistent session and a fixed id, the broker queues alerts while this script is stopped.
client = Client(CallbackAPIVersion.VERSION2, f"alerts-{socket.gethostname()}", clean_session=False)
client.username_pw_set(os.environ.get("MQTT_USER"), os.environ.get("MQTT_PASSWORD"))
client.on_connect, client.on_message = on_connect, on_message
client.on_subscribe = lambda *_: print("Waiting for alerts.", file=sys.stderr)
if len(sys.argv) < 2:
    sys.exit(__doc__)
client.connect(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 1883)
client.loop_forever()
