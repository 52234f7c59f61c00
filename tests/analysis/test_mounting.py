"""Cameras that pan, or that show people rotated."""

import cv2
import numpy as np
import pytest

from scenewise.analysis.motion.background import BackgroundModel
from scenewise.core.frame import Frame
from support.synthetic_video import (
    HEIGHT,
    WIDTH,
    detect_events,
    draw_crossing_walker,
    draw_sprite,
    get_labels,
    get_van_sprite,
    get_walker_sprite,
    make_background,
)


def transform_image(image, matrix):
    image[:] = cv2.warpAffine(image, matrix, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REFLECT)


def shift_image(image, dx, dy):
    transform_image(image, np.array([[1.0, 0, dx], [0, 1, dy]]))


@pytest.mark.parametrize("pan_seconds", [0.2, 1.5, 5])
def test_a_pan_raises_nothing_for_a_parked_car_and_keeps_a_walkers_event(pan_seconds):
    def draw_scene(image, time):
        draw_sprite(image, get_van_sprite(), 200, 300)
        draw_crossing_walker(image, time, 1, speed=35)
        offset = np.interp(time, (5, 5 + pan_seconds), (0, 70))
        shift_image(image, offset, offset / 5)

    assert get_labels(detect_events(draw_scene, 12)) == ["person"]


def test_camera_shifts_are_measured_to_one_cell():
    for dx, dy in np.random.default_rng(0).uniform(12, 50, (8, 2)) * [1, -1]:
        image = make_background()
        model = BackgroundModel(Frame.from_rgb(0, 0.0, image))
        shift_image(image, dx, dy)
        foreground = model.update(Frame.from_rgb(1, 0.2, image))
        assert foreground.camera_shift == pytest.approx((dx, dy), abs=model.scale)


def test_a_large_object_is_no_camera_shift():
    model = BackgroundModel(Frame.from_rgb(0, 0.0, make_background()))
    for number in range(1, 12):
        image = make_background()
        draw_sprite(image, get_van_sprite(), 30 * number, 330, zoom=3)
        assert model.update(Frame.from_rgb(number, number / 5, image)).camera_shift == (0, 0)


@pytest.mark.parametrize("angle", [60, 90, 120, 270])
def test_a_rotated_walker_alerts_once(angle):
    def draw_scene(image, time):
        draw_sprite(image, get_walker_sprite(), 45 * time - 70, 230)
        transform_image(image, cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), angle, 1))

    assert get_labels(detect_events(draw_scene, 14)) == ["person"]
