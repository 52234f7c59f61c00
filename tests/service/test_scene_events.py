"""Events that are no tracked object are stored with images, and published on their own topic."""

import json

import numpy as np
from jsonschema import Draft202012Validator

from scenewise.analysis.events.scene_event import SceneEvent
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from support.in_process_service import SCHEMA, decode_jpeg, make_event_update, run_in_process
from support.servers import wait_until

MASK = {"points": [[0, 0], [0.25, 0], [0.25, 1], [0, 1]]}


def make_frame(level):
    return Frame.from_rgb(3, 0.0, np.full((120, 160, 3), level, np.uint8))


def test_scene_event_is_stored_masked_linked_published_and_deleted(tmp_path, broker):
    inbox = broker.subscribe()
    change = SceneEvent(
        "parcel", "porch", "left", "Left at porch", Box(90, 20, 120, 50), make_frame(200),
        notify=True, frame_before=make_frame(100), visit=7,
    )  # fmt: skip
    with run_in_process(tmp_path, broker=broker.url, masks=[MASK]) as service:
        service.event_writer.submit([make_event_update("new", 7), make_event_update("end", 7)])
        service.event_writer.submit_scene_event(change)
        payload = json.loads(wait_until(lambda: inbox.get_payloads("changes"))[0])
        Draft202012Validator(SCHEMA["$defs"]["changes"]).validate(payload)
        assert list(payload) == SCHEMA["$defs"]["changes"]["required"]
        assert [event["id"] for event in inbox.get_events()] == [payload["visit"]] * 2
        for key, level in (("picture", 200), ("picture_before", 100)):
            image = decode_jpeg((tmp_path / payload[key]).read_bytes())
            assert abs(image[100, 100].mean() - level) < 3 and image[:, :30].max() < 10
        [event] = service.store.query_events(kind="parcel", zone="porch")
        assert (event.id, event.text, event.duration) == (payload["id"], "Left at porch", 0)
        service.run_command("delete_event", "test", event=event.id)
        assert not list(tmp_path.glob(f"media/*/{event.id}*"))
