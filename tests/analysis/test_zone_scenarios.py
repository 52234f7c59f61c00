"""Zones, lines and masks on synthetic video, through the whole pipeline."""

import pytest

from scenewise.analysis.factory import open_pipeline
from scenewise.config.areas import IgnoredArea, Line, Mask, Zone
from scenewise.config.settings import Settings
from support import synthetic_video
from support.synthetic_video import (
    HEIGHT,
    ROAD_Y,
    WIDTH,
    draw_crossing_walker,
    draw_sprite,
    get_walker_sprite,
)


def make_rectangle(x0, x1, y0=0, y1=HEIGHT):
    return tuple((x / WIDTH, y / HEIGHT) for x, y in ((x0, y0), (x1, y0), (x1, y1), (x0, y1)))


def collect_updates(draw, seconds, **areas):
    with open_pipeline(Settings(**areas)) as pipeline:
        steps = [
            pipeline.process_frame(frame).updates
            for frame in synthetic_video.render_frames(draw, seconds)
        ]
        return [update for step in (*steps, pipeline.interrupt()) for update in step]


@pytest.mark.parametrize("moment", [3.0, 3.2])  # every second frame is analysed
@pytest.mark.parametrize("flash", ["light", "figure"])
def test_a_flash_in_a_zone_while_a_walker_outside_is_hidden_is_no_entry(flash, moment):
    def draw(image, time):
        x = round(-25 + 70 * (time - 1))
        if time != moment:
            draw_crossing_walker(image, time, 1)
        elif flash == "light":
            image[ROAD_Y - 50 : ROAD_Y + 30, x - 15 : x + 15] = 255
        else:
            draw_sprite(image, get_walker_sprite(), x, ROAD_Y + 25)

    lawn = Zone(name="lawn", points=make_rectangle(0, WIDTH, ROAD_Y + 12))
    updates = collect_updates(draw, 5, zones=(lawn,))
    assert [update.type for update in updates].count("new") == 1
    assert not any(update.entered for update in updates)


def test_walkers_enter_and_cross_once_each_and_soon():
    def draw(image, time):
        draw_crossing_walker(image, time, 1)
        draw_crossing_walker(image, time, 9, walker_index=1, speed=-70)

    porch = Zone(name="porch", points=make_rectangle(150, 220))
    gate = Line(name="gate", points=((0.75, 0.9), (0.75, 0.1)))
    updates = collect_updates(draw, 17, zones=(porch,), lines=(gate,))
    expected_times = [1 + (150 + 25) / 70, 9 + (WIDTH + 25 - 220) / 70]
    entries = [update.time for update in updates if update.entered]
    assert entries == pytest.approx([time + 0.3 for time in expected_times], abs=0.4)
    assert [crossed for update in updates for crossed in update.crossed] == [
        ("gate", "in"),
        ("gate", "out"),
    ]


def test_a_walker_alerts_on_leaving_an_ignored_area():
    updates = collect_updates(
        synthetic_video.draw_one_walker, 6, ignore=(IgnoredArea(points=make_rectangle(0, 200)),)
    )
    (alert,) = (update for update in updates if update.type == "new")
    assert 200 <= alert.observation.box.centre[0] < 250


def test_nothing_is_seen_under_a_mask():
    updates = collect_updates(
        synthetic_video.draw_one_walker, 7, masks=(Mask(points=make_rectangle(0, 200)),)
    )
    (alert,) = (update for update in updates if update.type == "new")
    assert alert.observation.box.centre[0] > 200
