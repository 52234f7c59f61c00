"""Downloading an event's part of a clip from a disk that cannot be written."""

import io
import subprocess
from contextlib import closing

import av
import numpy as np
import pytest

from scenewise.core.packets import VideoPacket
from scenewise.recording.mp4_writer import Mp4Writer
from scenewise.storage.events import EventStore, StoredEvent
from support.commands import fill_disk, mount_small_disk
from support.ip_camera import write_encoded_frames
from support.web_client import WebCamera


def record_clip(store, name, frame_directory):
    """Write 20 s of H.265 at 10 frames a second, whose first event begins after 3 s."""
    images = (np.full((64, 96, 3), index, np.uint8) for index in range(200))
    paths = sorted(write_encoded_frames(frame_directory, images, "h265").iterdir())
    packets = [
        VideoPacket(path.read_bytes(), index / 10, index % 10 == 0, codec="hevc")
        for index, path in enumerate(paths)
    ]
    with closing(Mp4Writer(store.media.create(name), packets[0], 0, 3, None)) as recording:
        for packet in packets:
            recording.add(packet)


@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_an_excerpt_is_downloaded_from_an_unwritable_disk(fault, tmp_path):
    (state := tmp_path / "state").mkdir()
    with mount_small_disk(tmp_path / "usb", "2m") as (namespace_command, media_dir):
        with closing(EventStore(state, media_dir / "door")) as store:
            name, damaged = (
                store.media.make_name(store.clock.get_running_time(), f"{x}.mp4") for x in "ab"
            )
            record_clip(store, name, tmp_path / "frames")
            store.media.write(damaged, b"no video")
            store.add([StoredEvent("a", 1000, "person", duration=2, clip=name, clip_offset=8)])
            store.add([StoredEvent("b", 2000, "person", duration=2, clip=damaged)])
        if fault == "full":
            fill_disk(media_dir)
        else:
            remount = ["mount", "-o", "remount,bind,ro", tmp_path / "usb"]
            subprocess.run([*namespace_command, *remount], check=True)
        with WebCamera(state, name="door", media_dir=media_dir) as camera:
            for query, codec in (("part=1", "hevc"), ("part=1&codec=h264", "h264")):
                response = camera.send_request("GET", f"/api/events/a/clip.mp4?{query}")
                assert response.status == 200, response.body
                assert "door-1970" in response.headers["Content-Disposition"]
                with av.open(io.BytesIO(response.body)) as clip:
                    assert clip.streams.video[0].codec_context.name == codec
                    shades = [f.to_ndarray(format="rgb24").mean() for f in clip.decode(video=0)]
                assert (shades[0], shades[-1], len(shades)) == pytest.approx((80, 150, 71), abs=3)
            response = camera.send_request("GET", "/api/events/b/clip.mp4?part=1")
            assert response.status == 400 and "could not be cut" in response.json["error"]
