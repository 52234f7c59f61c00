"""When a scene counts as idle."""

import cv2
import numpy as np
import pytest

from scenewise.config.areas import Mask
from scenewise.core.frame import Frame
from scenewise.sources.idle_monitor import IdleMonitor
from support import synthetic_video

LEFT_HALF = Mask(points=((0, 0), (0.5, 0), (0.5, 1), (0, 1)))


def draw_timestamp(image, time):
    cv2.putText(image, f"21:30:{round(time):02}", (8, 16), cv2.FONT_HERSHEY_PLAIN, 1, (255,) * 3)


def darken_image(image, _time):
    synthetic_video.apply_gain(image, 0.15)


def shift_left_region(image, time):
    image[:, :200] = np.roll(image[:, :200], round(time) % 2 * 6, axis=0)


def run_monitor(draw, masks=(), is_analysis_idle=True):
    monitor = IdleMonitor()
    for frame in synthetic_video.render_frames(draw, 8, 1):
        monitor.update(frame, is_analysis_idle, masks)
    return monitor


@pytest.mark.parametrize(
    ("draw", "masks"),
    [
        (lambda *_: None, ()),
        (draw_timestamp, ()),
        (darken_image, ()),
        (shift_left_region, (LEFT_HALF,)),
    ],
)
def test_noise_a_clock_or_masked_motion_is_idle_and_a_small_visitor_is_not(draw, masks):
    gate, empty, occupied = (
        run_monitor(draw, masks).gate,
        synthetic_video.make_background(),
        synthetic_video.make_background(),
    )
    synthetic_video.draw_sprite(occupied, synthetic_video.get_walker_sprite(), 380, zoom=0.25)
    for image in (empty, occupied):
        draw(image, 8)
    assert gate.is_unchanged(Frame.from_rgb(8, 8, empty))
    assert not gate.is_unchanged(Frame.from_rgb(8, 8, occupied))


def test_a_scene_is_not_idle_while_a_visitor_could_hide_in_it_or_the_analysis_is_busy():
    assert not run_monitor(shift_left_region).gate
    assert not run_monitor(draw_timestamp, is_analysis_idle=False).gate
