"""Runs the service inside the test process, and validates its messages."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager

import av
import cv2
import numpy as np
from jsonschema import Draft202012Validator

from scenewise.analysis.events.lifecycle import EventUpdate, ObjectObservation
from scenewise.config.paths import load_service_settings
from scenewise.core.box import Box
from scenewise.service.factory import open_service
from scenewise.service.loop import run_frame_loop
from support import ROOT, extended_timeouts
from support.servers import TIMEOUT_SECONDS, wait_until

SCHEMA = json.loads((ROOT / "docs" / "mqtt.schema.json").read_text())


@contextmanager
def run_in_process(state, prepare=lambda service: None, **settings):
    """Run a service on `state`. Its `stored_messages` lists the messages that it has stored."""
    settings = {"name": "door", "export_minutes": 0, **settings, "state": str(state)}
    if "source" in settings:
        settings["source"] = str(settings["source"])
    with (
        extended_timeouts.patch_timeouts(),
        open_service(load_service_settings(None, settings)) as service,
    ):
        service.stored_messages, stop = [], threading.Event()
        service.on_stored(lambda message, _image: service.stored_messages.append(message))
        prepare(service)
        loop = threading.Thread(target=run_frame_loop, args=(service, stop))
        loop.start()
        try:
            wait_until(lambda: service.event_writer.is_alive)
            yield service
        finally:
            stop.set()
            loop.join()
    assert service.camera_input.close(TIMEOUT_SECONDS) and service.clips.close(TIMEOUT_SECONDS)


def get_stored_messages(service, kind):
    return [message for message in service.stored_messages if message.type == kind]


def make_event_update(kind, number=1, label="person", **more):
    observation = ObjectObservation(number, label, 0.8, Box(10, 20, 50, 120), "person")
    return EventUpdate(kind, observation, 0.0, 0, (480, 360), **more)


def check_contract(inbox):
    """Validate `inbox` against the schema. Return each event's deduplicated messages."""
    for subtopic in ("status", "camera", "health"):
        schema = {"$defs": SCHEMA["$defs"], "$ref": f"#/$defs/{subtopic}"}
        for payload in inbox.get_payloads(subtopic):
            value = json.loads(payload) if subtopic == "health" else payload.decode()
            Draft202012Validator(schema).validate(value)
            assert subtopic != "health" or list(value) == SCHEMA["$defs"]["health"]["required"]
    by_id, validator = defaultdict(dict), Draft202012Validator(SCHEMA)
    for event in inbox.get_events():
        validator.validate(event)
        assert list(event) == SCHEMA["required"]
        first = by_id[event["id"]].setdefault(event["seq"], event)
        assert {**first, "late": None} == {**event, "late": None}
    for events in by_id.values():
        assert list(events) == list(range(len(events)))
    return [list(events.values()) for events in by_id.values()]


def decode_jpeg(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)


def read_clip_frames(path):
    with av.open(path) as clip:
        assert [stream.type for stream in clip.streams] == ["video"]
        assert clip.streams.video[0].codec_context.name == "h264"
        return list(clip.decode())


def get_pipeline(service):
    """Return the pipeline of `service`, for inspection by a test."""
    return service.owner.execute(lambda pipeline: pipeline)


@contextmanager
def block_frame_loop(service):
    """Block the frame loop of `service` in a command, as a hang would."""
    is_blocked, is_released = threading.Event(), threading.Event()

    def block(_pipeline):
        is_blocked.set()
        is_released.wait()

    wait_until(lambda: service.owner.has_loop)
    thread = threading.Thread(target=service.owner.execute, args=(block,))
    thread.start()
    try:
        wait_until(is_blocked.is_set)
        yield
    finally:
        is_released.set()
        thread.join()
