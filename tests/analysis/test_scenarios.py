"""Typical outdoor failure cases, rendered synthetically and run with the bundled model."""

import cv2
import numpy as np
import pytest

from scenewise.analysis import pipeline
from scenewise.analysis.detection.network_detector import NetworkDetector
from scenewise.analysis.factory import open_pipeline
from scenewise.analysis.tracking.parameters import TrackingParameters
from scenewise.analysis.tracking.tracker import Tracker
from scenewise.config.settings import Settings
from support.synthetic_video import (  # fmt: skip
    HEIGHT,
    POST_X,
    ROAD_Y,
    WIDTH,
    apply_gain,
    apply_infrared,
    detect_events,
    draw_branches,
    draw_crossing_walker,
    draw_sprite,
    get_labels,
    get_van_sprite,
    get_walker_sprite,
    make_background,
    make_frame_rng,
    render_frames,
)

GRID = np.indices((HEIGHT, WIDTH), np.float32)[::-1].transpose(1, 2, 0).copy()


def interpolate_position(time, *keyframes):
    """Return the position at `time`, from (time, position) `keyframes`."""
    return np.interp(time, *zip(*keyframes, strict=True))


def draw_light_patch(image, x, y, radii, gain):
    gain_map = cv2.ellipse(
        np.ones((HEIGHT, WIDTH), np.float32), (int(x), int(y)), radii, 0, 0, 360, gain, -1
    )
    apply_gain(image, cv2.blur(gain_map, (9, 9))[..., None])


def test_a_parked_car_alerts_once_and_again_when_it_leaves():
    def draw_scene(image, time):
        draw_sprite(
            image,
            get_van_sprite(),
            interpolate_position(time, (1, -80), (5, 150), (640, 150), (644, -90)),
        )
        if 40 < time < 630:
            draw_crossing_walker(
                image, (time - 40) % 30, 0, int(time // 30) % 2, foot_y=ROAD_Y + 15
            )
        if time > 300:
            apply_infrared(image)

    events = detect_events(draw_scene, 650)
    arrival, departure = (event for event in events if event[0] == "vehicle")
    assert arrival[1] < 4 and arrival[2] < 45
    assert 640 < departure[1] < 642.5
    assert get_labels(events).count("person") == 20


def test_a_car_that_was_there_at_the_start_raises_nothing_until_it_leaves_and_leaves_no_ghost():
    def draw_scene(image, time):
        draw_sprite(image, get_van_sprite(), interpolate_position(time, (15, 150), (19, -90)))
        draw_crossing_walker(image, time, 2, foot_y=ROAD_Y + 15)

    person, vehicle = detect_events(draw_scene, 40)
    assert (person[0], vehicle[0]) == ("person", "vehicle")
    assert 15 < vehicle[1] < 17 and vehicle[2] < 23


def test_a_driver_alerts_in_front_of_the_car_and_does_not_drag_its_box():
    def draw_scene(image, time):
        draw_sprite(
            image, get_van_sprite(), interpolate_position(time, (1, -120), (5, 200)), zoom=1.4
        )
        if time > 20:
            draw_sprite(image, get_walker_sprite(), 150 + 20 * (time - 20), ROAD_Y + 10)

    with open_pipeline(Settings()) as analysis:
        results = [analysis.process_frame(frame) for frame in render_frames(draw_scene, 25)]
    centres = {o.label: o.box.centre[0] for o in results[-1].observations}
    assert centres == pytest.approx({"vehicle": 200, "person": 246}, abs=15)


def test_a_bright_patch_over_a_parked_car_raises_nothing():
    def draw_scene(image, time):
        draw_sprite(image, get_van_sprite(), 150)
        draw_light_patch(image, time % 4 * 110 - 70, 120, (45, 60), 1.7)

    assert detect_events(draw_scene, 120) == []


def test_clouds_raise_nothing_and_hide_nobody():
    def draw_scene(image, time):
        draw_sprite(image, get_van_sprite(), 390, 110)
        draw_crossing_walker(image, time, 40)
        apply_gain(
            image,
            interpolate_position(
                time,
                (2, 1),
                (6, 0.6),
                (10, 0.6),
                (10.1, 1),
                (15, 1),
                (15.1, 1.4),
                (20, 1),
                (41, 1),
                (43, 0.6),
                (44, 0.6),
                (44.1, 1),
            ),
        )
        draw_light_patch(image, (time - 22) * 80 - 300, 150, (250, 400), 0.6)

    [(label, start, _)] = detect_events(draw_scene, 52)
    assert label == "person" and 40 < start < 42


@pytest.mark.parametrize("to_night", [True, False])
def test_the_infrared_switch_raises_nothing_and_the_next_walker_is_seen(to_night):
    def draw_scene(image, time):
        draw_sprite(image, get_van_sprite(), 390, 110)
        draw_crossing_walker(image, time, 15)
        if (time > 10) == to_night:
            apply_infrared(image)

    [(label, start, _)] = detect_events(draw_scene, 25)
    assert label == "person" and 15 < start < 17


@pytest.mark.parametrize("gain", [1, 0.2], ids=["infrared", "near darkness"])
def test_at_night_only_the_walker_alerts(gain):
    def draw_scene(image, time):
        draw_sprite(image, get_van_sprite(), 390, 110)
        draw_crossing_walker(image, time, 35)
        apply_infrared(image)
        apply_gain(image, gain)
        if 3 < time < 13:  # headlights
            draw_light_patch(image, (time - 3) % 5 * 160 - 150, 150, (130, 35), 2.2)
        if 14 < time < 22:  # a moth at the lens
            x, y = 240 + 200 * np.sin(2 * time), 180 + 140 * np.sin(3.3 * time)
            moth = cv2.ellipse(
                image * 0, (int(x), int(y)), (28, 12), 90 * time, 0, 360, (230,) * 3, -1
            )
            cv2.add(image, cv2.blur(moth, (15, 15)), image)
        if 23 < time < 33:  # a web in the wind
            web = image * 0
            for strand in range(4):
                x = int(90 + 80 * strand + 15 * np.sin(3 * time + strand))
                cv2.line(web, (x, 0), (x + 60 - 40 * strand, HEIGHT), (150,) * 3, 4)
            cv2.add(image, cv2.blur(web, (7, 7)), image)

    [(label, start, _)] = detect_events(draw_scene, 45, noise=4)
    assert label == "person" and 35 < start < 37.5


def test_shake_rain_and_ripples_raise_nothing_and_hide_nobody():
    def draw_scene(image, time):
        random = make_frame_rng(time)
        draw_sprite(image, get_van_sprite(), 390, 110)
        draw_crossing_walker(image, time, 40)
        for x, y in random.integers([WIDTH, HEIGHT], size=(80, 2)).tolist():
            cv2.line(image, (x, y), (x + 3, y + 18), (200, 200, 205))
        sources = GRID + random.normal(0, 2.5, 2).astype(np.float32)
        sources[240:, :, 0] += 6 * np.sin(GRID[240:, :, 1] / 4 + 5 * time)
        image[:] = cv2.remap(image, sources, None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)

    [(label, start, _)] = detect_events(draw_scene, 50, noise=5)
    assert label == "person" and 40 < start < 42


def test_someone_who_loiters_where_branches_sway_is_one_event():
    def draw_scene(image, time):
        draw_branches(image, time)
        x = interpolate_position(time, (60, -30), (63, 130), (363, 130), (366, -30))
        draw_sprite(image, get_walker_sprite(), x + 3 * np.sin(time / 3))

    [(label, start, end)] = detect_events(draw_scene, 372)
    assert label == "person" and 60 < start < 63 and 365 < end < 370


def test_someone_who_stands_motionless_and_then_sits_is_one_event():
    def draw_scene(image, time):
        squat = interpolate_position(time, (120, 1), (121, 0.62), (180, 0.62), (181, 1))
        body = cv2.resize(get_walker_sprite(1), None, fx=2 - squat, fy=squat)
        draw_sprite(
            image, body, interpolate_position(time, (1, -30), (4, 150), (182, 150), (185, -30))
        )

    [(label, _, end)] = detect_events(draw_scene, 190)
    assert label == "person" and 184 < end < 189


def test_an_event_does_not_stay_open_on_a_motionless_object(monkeypatch):
    monkeypatch.setattr(
        pipeline, "Tracker", lambda *_: Tracker(TrackingParameters(max_motionless_seconds=20))
    )

    def draw_scene(image, time):
        draw_sprite(image, get_walker_sprite(), interpolate_position(time, (1, -30), (4, 150)))

    [(_, _, end)] = detect_events(draw_scene, 40)
    assert 24 < end < 30


def test_a_cyclist_is_one_person():
    def draw_scene(image, time):
        x = int(110 * (time - 1) - 60)
        for hub in (x - 28, x + 28):
            cv2.circle(image, (hub, ROAD_Y), 19, (25, 25, 25), 3, cv2.LINE_AA)
        frame = np.array(
            [
                [-28, 0],
                [-8, -32],
                [20, -32],
                [0, 0],
                [-28, 0],
                [-8, -32],
                [20, -32],
                [28, 0],
                [17, -44],
            ]
        )
        cv2.polylines(image, [frame + np.array([x, ROAD_Y])], False, (150, 30, 30), 3, cv2.LINE_AA)
        draw_sprite(image, get_walker_sprite(), x, ROAD_Y + 4)

    assert get_labels(detect_events(draw_scene, 8)) == ["person"]


def test_two_who_meet_stay_two():
    def draw_scene(image, time):
        draw_sprite(
            image,
            get_walker_sprite(0),
            interpolate_position(time, (1, -30), (4, 170), (9, 170), (14, 520)),
        )
        draw_sprite(
            image,
            get_walker_sprite(1),
            interpolate_position(time, (0, 520), (5, 182), (9, 182), (12, -30)),
            ROAD_Y + 8,
        )

    assert get_labels(detect_events(draw_scene, 17)) == ["person", "person"]


def test_passing_behind_something_wide_is_one_event():
    def draw_scene(image, time):
        draw_crossing_walker(image, time, 1)
        image[40:200, POST_X - 45 : POST_X + 45] = make_background()[200:, 20:110]

    [(label, _, end)] = detect_events(draw_scene, 12)
    assert label == "person" and end > 8


def test_pausing_behind_a_post_for_six_seconds_is_one_event():
    def draw_scene(image, time):
        x = interpolate_position(time, (1, -25), (5, POST_X), (10.5, POST_X), (14, WIDTH + 25))
        draw_sprite(image, get_walker_sprite(), x)
        image[40:200, POST_X - 45 : POST_X + 45] = make_background()[200:, 20:110]

    assert get_labels(detect_events(draw_scene, 16)) == ["person"]


def test_coming_close_enough_to_fill_the_frame_is_one_event():
    def draw_scene(image, time):
        zoom = 2 ** interpolate_position(time, (3, 0), (9, 3), (14, 3), (20, 0))
        draw_sprite(
            image,
            get_walker_sprite(1),
            interpolate_position(time, (1, -30), (3, 120), (9, 240), (20, 240), (24, 520)),
            ROAD_Y - 70 + 70 * zoom,
            zoom,
        )

    [(label, _, end)] = detect_events(draw_scene, 27)
    assert label == "person" and end > 22


def test_a_driver_who_leaves_a_car_is_a_second_event():
    def draw_scene(image, time):
        draw_sprite(image, get_van_sprite(), interpolate_position(time, (1, -80), (5, 150)))
        if time > 9:
            draw_sprite(image, get_walker_sprite(), 170 + 50 * (time - 9), ROAD_Y + 5)

    assert get_labels(detect_events(draw_scene, 18)) == ["vehicle", "person"]


def test_someone_who_stands_at_a_parked_car_does_not_make_it_alert():
    def draw_scene(image, time):
        draw_sprite(image, get_van_sprite(), 200)
        draw_sprite(
            image,
            get_walker_sprite(),
            interpolate_position(time, (3, -30), (7, 200), (9, 180), (11, 220), (15, 520)),
        )

    assert get_labels(detect_events(draw_scene, 17)) == ["person"]


def test_the_next_visitor_does_not_inherit_the_event_of_one_who_has_left():
    def draw_scene(image, time):
        draw_sprite(
            image,
            get_walker_sprite(),
            interpolate_position(time, (1, 600), (4, 240), (6, 240), (7, -120)),
            380,
            4,
        )
        draw_sprite(
            image, get_walker_sprite(1), interpolate_position(time, (11, 600), (14, 240)), 380, 4
        )

    assert get_labels(detect_events(draw_scene, 16)) == ["person"] * 2


def test_only_the_chosen_labels_alert():
    def draw_scene(image, time):
        draw_sprite(image, get_van_sprite(), 100 * time - 150)
        draw_crossing_walker(image, time, 7)

    assert get_labels(detect_events(draw_scene, 14, labels=("vehicle",))) == ["vehicle"]
    assert get_labels(detect_events(draw_scene, 14, labels=("person",))) == ["person"]


def test_someone_dim_and_slow_in_infrared_alerts():
    def draw_scene(image, time):
        empty = image.copy()
        draw_sprite(image, get_walker_sprite(), 8 * (time - 2) - 25)
        cv2.addWeighted(image, 0.45, empty, 0.55, 0, image)
        apply_infrared(image)
        apply_gain(image, 0.4)

    assert get_labels(detect_events(draw_scene, 20, noise=1)) == ["person"]


def test_the_verifier_finds_a_walker_whom_the_detector_never_sees(monkeypatch):
    monkeypatch.setattr(NetworkDetector, "detect", lambda *_: [])
    [(label, start, end)] = detect_events(
        lambda image, time: draw_crossing_walker(image, time, 1), 12
    )
    assert label == "person" and start < 4 and end > 8


def test_someone_who_comes_soon_after_another_has_lingered_and_left_is_a_new_event():
    def draw_scene(image, time):
        draw_sprite(
            image,
            get_walker_sprite(0),
            interpolate_position(time, (1, -60), (3, 120), (13, 120), (15, -60)),
            300,
            2,
        )
        draw_sprite(
            image, get_walker_sprite(1), interpolate_position(time, (18, -60), (20, 120)), 300, 2
        )

    assert get_labels(detect_events(draw_scene, 23)) == ["person", "person"]
