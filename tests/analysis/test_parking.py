"""Parking counts on synthetic video, through the whole pipeline."""

from itertools import groupby

import numpy as np
import pytest

from scenewise.analysis.factory import open_pipeline
from scenewise.config.areas import Zone
from scenewise.config.settings import Settings
from support import synthetic_video

DRIVE = Zone(name="drive", points=((0.1, 0), (0.6, 0), (0.6, 1), (0.1, 1)))


@pytest.mark.parametrize("start", [-80, 150], ids=["arrives", "was there"])
def test_a_car_counts_as_parked_without_alerting_again(start):
    def draw(image, time):
        x = np.interp(time, (1, 5, 60, 64), (start, 150, 150, -90))
        synthetic_video.draw_sprite(image, synthetic_video.get_van_sprite(), x)
        if time > 40:
            synthetic_video.draw_crossing_walker(
                image, time, 40, foot_y=synthetic_video.ROAD_Y + 15
            )

    parked, alerts = {}, []
    with open_pipeline(Settings(zones=(DRIVE,))) as pipeline:
        for frame in synthetic_video.render_frames(draw, 66):
            updates = pipeline.process_frame(frame).updates
            alerts += [
                update.time
                for update in updates
                if (update.type, update.observation.object_class) == ("new", "vehicle")
            ]
            parked[round(frame.time, 1)] = pipeline.events.counts.parked["drive"]
    assert [count for count, _ in groupby(parked.values())][-2:] == [1, 0]
    assert len(list(groupby(parked.values()))) <= 3 and parked[4] == (start == 150)
    assert (parked[39], parked[59], parked[63]) == (1, 1, 0)
    assert not any(5 < time < 60 for time in alerts)


def get_parked_counts(draw, duration, outage=(0, 0), is_reconnected=False):
    """Return the changes of the parked count as (time, count). Frames in `outage` are dropped."""
    counts = []
    with open_pipeline(Settings(zones=(DRIVE,), frozen=True)) as pipeline:
        for frame in synthetic_video.render_frames(draw, duration):
            if not outage[0] < frame.time < outage[1]:
                pipeline.process_frame(frame)
                counts.append((frame.time, pipeline.events.parked_counts["drive"]))
            elif is_reconnected:
                pipeline.interrupt()
    return [next(group) for _, group in groupby(counts, key=lambda pair: pair[1])]


@pytest.mark.parametrize(
    ("end_time", "end_x", "outage", "is_reconnected"),
    [(4.6, -90, (0, 0), False), (8, 600, (3.9, 5.1), False), (5, -90, (3.9, 5.1), True)],
    ids=["too fast to track", "dropped frames", "reconnection"],
)
def test_a_departure_that_was_not_tracked_frees_the_spot(end_time, end_x, outage, is_reconnected):
    def draw(image, time):
        synthetic_video.draw_sprite(
            image, synthetic_video.get_van_sprite(), np.interp(time, (4, end_time), (150, end_x))
        )

    changes = get_parked_counts(draw, 20, outage, is_reconnected)
    assert [count for _, count in changes] == [0, 1, 0]


@pytest.mark.parametrize("disturbance", ["glare", "darkness", "reconnection"])
def test_a_parked_car_that_is_not_visible_still_counts(disturbance):
    def draw(image, time):
        x, y, width, height = map(
            round, synthetic_video.draw_sprite(image, synthetic_video.get_van_sprite(), 150)
        )
        if time > 4 and disturbance == "glare":
            image[y : y + height, x : x + width] = 255
        elif time > 4 and disturbance == "darkness":
            synthetic_video.apply_gain(image, 0.02)

    changes = get_parked_counts(draw, 18, (3.9, 5.1), disturbance == "reconnection")
    assert [count for _, count in changes] == [0, 1]
