"""Parcels in the service: messages, pictures, counts and restarts."""

import json
import shutil
from base64 import b64decode
from pathlib import Path
from types import SimpleNamespace

import pytest

from scenewise.analysis.pipeline import FrameResult
from scenewise.config.areas import Areas
from scenewise.config.settings import Settings
from scenewise.service.parcels import PARCELS_FILE, ParcelService
from support import STORED_FIXTURES
from support.in_process_service import decode_jpeg, get_stored_messages, run_in_process
from support.parcel_scenes import (
    PARCEL_X,
    POINTS,
    ZONE,
    draw_parcel,
    write_collection_video,
    write_delivery_video,
)
from support.servers import wait_until
from support.synthetic_video import ROAD_Y, render_frames

ZONES = [{"name": "porch", "points": POINTS, "parcels": True}]


def test_a_parcel_is_left_survives_a_restart_and_is_taken(tmp_path, broker):
    state, inbox = tmp_path / "state", broker.subscribe()
    steps = (("left", write_delivery_video, 0), ("taken", write_collection_video, 1))
    for index, (label, write, initial_count) in enumerate(steps):
        initial_counts = []
        with run_in_process(
            state,
            lambda service, counts=initial_counts: counts.append(service.get_counts()["parcels"]),
            source=write(tmp_path / f"{label}.mp4"), zones=ZONES, broker=broker.url,
        ) as service:  # fmt: skip
            payloads = wait_until(lambda index=index: inbox.get_payloads("changes")[index:])
            assert initial_counts == [{"porch": initial_count}]
            assert service.get_counts()["parcels"] == {"porch": 1 - initial_count}
            [visit] = get_stored_messages(service, "new")
        message = json.loads(payloads[0])
        assert (message["kind"], message["label"], message["visit"]) == ("parcel", label, visit.id)
        pixels = [
            decode_jpeg((state / message[key]).read_bytes())[ROAD_Y - 4, PARCEL_X - 8].astype(int)
            for key in ("picture_before", "picture")
        ]
        has_parcel = [red > blue + 50 for red, _, blue in pixels]
        assert has_parcel == [label == "taken", label == "left"]


@pytest.mark.parametrize(
    "content",
    [
        "{",
        '{"format": 1, "orientation": "", "parcels": '
        '[{"box": [0.2, 0.4, 0.3, 0.5], "present": "", "absent": "", "lighting": "day"}]}',
    ],
)
def test_a_corrupt_state_file_gives_no_parcels(tmp_path, content):
    Path(tmp_path, PARCELS_FILE).write_text(content)
    settings = Settings(state=str(tmp_path), zones=(ZONE,))
    assert ParcelService(settings, None).get_counts(settings) == {"porch": 0}


def test_a_stored_parcel_is_counted_and_its_absence_is_recognised(tmp_path):
    shutil.copy(STORED_FIXTURES / "parcels-format-1.json", tmp_path / PARCELS_FILE)
    settings, events = Settings(state=str(tmp_path), zones=(ZONE,)), []
    writer = SimpleNamespace(submit_scene_event=events.append, count_callbacks=lambda: None)
    service = ParcelService(settings, writer)
    pipeline = SimpleNamespace(
        events=SimpleNamespace(areas=Areas((ZONE,))), tracker=SimpleNamespace(tracks=[])
    )
    assert service.get_counts(settings) == {"porch": 1}
    for frame in render_frames(lambda image, time: time < 15 and draw_parcel(image), 30, rate=1):
        service.update(settings, pipeline, FrameResult(frame, [], []))
    assert [(event.label, event.frame.time > 15) for event in events] == [("taken", True)]
    assert service.get_counts(settings) == {"porch": 0}


@pytest.mark.parametrize("command", ["forget", "delete_event"])
def test_erasure_removes_the_pixels_and_the_parcel_is_still_reported_taken(tmp_path, command):
    state = tmp_path / "state"

    def read_descriptors():
        parcels = json.loads((state / PARCELS_FILE).read_text())["parcels"]
        return b"".join(b64decode(p[key]) for p in parcels for key in ("present", "absent"))

    source = write_delivery_video(tmp_path / "left.mp4")
    with run_in_process(state, source=source, zones=ZONES) as service:
        [event] = wait_until(lambda: service.store.query_events(kind="parcel"))
        wait_until(lambda: (state / PARCELS_FILE).exists() and any(read_descriptors()))
        service.run_command(command, "test", **({} if command == "forget" else {"event": event.id}))
        assert set(read_descriptors()) == {0}
        assert service.get_counts()["parcels"] == {"porch": 1}
    assert set(read_descriptors()) == {0}
    source = write_collection_video(tmp_path / "taken.mp4")
    with run_in_process(state, source=source, zones=ZONES) as service:
        wait_until(lambda: service.store.query_events(kind="parcel", label="taken"))
        assert service.get_counts()["parcels"] == {"porch": 0}
