"""A line inside an ignored area, through the whole service."""

import time

from support import synthetic_video
from support.in_process_service import run_in_process
from support.servers import wait_until


def test_a_line_in_an_ignored_area_counts_without_an_event(tmp_path):
    video = synthetic_video.write_video(
        tmp_path / "walker.mp4", synthetic_video.render_images(synthetic_video.draw_one_walker, 6)
    )
    areas = {
        "ignore": [{"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}],
        "lines": [{"name": "gate", "points": [[0.35, 0.9], [0.35, 0.1]]}],
    }
    with run_in_process(tmp_path / "state", source=video, **areas) as service:
        expected = {"gate": {"in": 1, "out": 0}}
        wait_until(lambda: service.store.line_counts.get_today(time.time()).lines == expected)
    assert not service.stored_messages
