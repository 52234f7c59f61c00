"""Keyframe-only decoding in the whole service."""

from itertools import pairwise

import pytest

from support import synthetic_video
from support.in_process_service import get_stored_messages, run_in_process
from support.servers import RtspCamera, wait_until, write_h264_frames


@pytest.mark.usefixtures("lossless_capture")
def test_the_service_decodes_keyframes_when_idle_and_every_frame_of_an_event(tmp_path):
    def draw_walker(image, time):
        synthetic_video.draw_crossing_walker(
            image, time, 6
        )  # in view from frame 62, just after a keyframe

    frames, analysed = (
        write_h264_frames(tmp_path / "h264", synthetic_video.render_images(draw_walker, 10, 10)),
        [],
    )

    def prepare(service):
        service.on_frame(lambda result: analysed.append(result.frame.number))

    with (
        RtspCamera(frames) as camera,
        run_in_process(tmp_path, prepare, source=camera.url) as service,
    ):
        [alert, *_] = wait_until(lambda: get_stored_messages(service, "new"))
    assert [number for number in analysed if 40 <= number <= 60] == [40, 50, 60]
    visit = [number for number in analysed if 60 <= number <= 70]
    assert len(visit) > 3 and all(b - a <= 3 for a, b in pairwise(visit))
    assert alert.label == "person" and alert.frame < 80
