"""Parcel detection on staged scenes."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from scenewise.analysis.parcels.changes import find_changes, find_origin
from scenewise.analysis.parcels.monitor import ParcelMonitor
from scenewise.analysis.parcels.parameters import ParcelParameters
from scenewise.analysis.parcels.parcel import Parcel
from scenewise.analysis.pipeline import FrameResult
from scenewise.config.areas import Areas, Zone
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from support.parcel_scenes import (
    PARCEL_X,
    POINTS,
    SCENARIOS,
    detect_parcel_events,
    draw_doormat,
    draw_parcel,
    run_scenario,
)
from support.synthetic_video import (
    HEIGHT,
    ROAD_Y,
    WIDTH,
    apply_gain,
    apply_infrared,
    make_background,
    render_frames,
)


def create_monitor_with_parcel():
    draw_parcel(image := make_background())
    corners = np.divide(
        (PARCEL_X - 16, ROAD_Y - 20, PARCEL_X + 16, ROAD_Y + 4), (WIDTH, HEIGHT) * 2
    )
    frames = (Frame.from_rgb(0, 0, item) for item in (make_background(), image))
    return ParcelMonitor((Parcel.from_frames(Box(*corners.tolist()), *frames),))


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenarios(name):
    labels, expected = run_scenario(name)
    assert labels == expected


@pytest.mark.parametrize("angle", [0, 15, 40, 90])
@pytest.mark.parametrize("shift", [8, 22, 55, 80])
def test_a_moved_doormat_is_no_added_object(shift, angle):
    before, after, parameters = make_background(), make_background(), ParcelParameters()
    draw_doormat(before, 110)
    draw_doormat(after, 110 + shift, angle)
    changes = find_changes(before[50:250, :270], after[50:250, :270], 138, parameters)
    origins = {change: find_origin(change, changes, parameters) for change in changes}
    assert changes
    assert all(origins[c] or c in origins.values() for c in changes if c.is_added)


def switch_on_lamp(image):
    y, x = np.indices(image.shape[:2])
    gain = 1 + 1.2 * np.exp(-((x - 60) ** 2 + (y - 170) ** 2) / 150**2)
    image[:] = (image * gain[..., None] * (1.08, 1, 0.88)).clip(0, 255)


def shift_camera(image):
    translation = np.array([[1, 0, 2.5], [0, 1, -1.5]])
    image[:] = cv2.warpAffine(image, translation, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REPLICATE)


@pytest.mark.parametrize("disturb", [switch_on_lamp, shift_camera])
@pytest.mark.parametrize("has_parcel", [False, True])
def test_only_the_parcel_differs_after_a_disturbance(disturb, has_parcel):
    before, after = make_background(), make_background()
    if has_parcel:
        draw_parcel(after)
    for image in (before, after):
        apply_gain(image, 0.45)
    disturb(after)
    changes = find_changes(before[50:250, :270], after[50:250, :270], 138, ParcelParameters())
    assert [(c.is_added, c.mask[ROAD_Y - 58, PARCEL_X]) for c in changes] == [
        (True, True)
    ] * has_parcel


def test_a_box_in_the_colour_of_the_ground_is_added_and_not_moved():
    before, after, parameters = make_background(), make_background(), ParcelParameters()
    draw_parcel(after, colour=(0.88 * before[ROAD_Y - 8, PARCEL_X]).tolist())
    [change] = find_changes(before[50:250, :270], after[50:250, :270], 138, parameters)
    assert change.is_added and not find_origin(change, [change], parameters)


def test_a_parcel_remains_through_dusk_darkness_and_infrared():
    def draw_dusk(image, time):
        draw_parcel(image)
        apply_gain(image, np.interp(time, (0, 30, 45, 46), (1, 0.02, 0.02, 0.8)))
        if time > 45:
            apply_infrared(image)

    monitor = create_monitor_with_parcel()
    assert not detect_parcel_events(render_frames(draw_dusk, 60, rate=1), monitor)
    assert len(monitor.parcels) == 1


def test_a_parcel_that_went_during_a_restart_is_reported_as_taken():
    monitor = create_monitor_with_parcel()
    frames = render_frames(lambda image, _: apply_gain(image, 0.8), 12, rate=1)
    [event] = detect_parcel_events(frames, monitor)
    assert (event.label, event.visit, monitor.parcels) == ("taken", None, ())


def test_without_a_parcel_zone_no_pixel_is_read_and_parcels_are_discarded():
    areas, monitor = Areas((Zone(name="porch", points=POINTS),)), create_monitor_with_parcel()
    pipeline = SimpleNamespace(events=SimpleNamespace(areas=areas))
    frame = Frame(0, 0.0, WIDTH, HEIGHT, lambda: pytest.fail("the planes were loaded"))
    assert monitor.update(pipeline, FrameResult(frame, [], [])) == []
    assert monitor.parcels == ()
