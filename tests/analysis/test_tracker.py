"""The Kalman filter, and which track a detection or a new track continues."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.analysis.track import CONFIRMED, LOST, REMOVED, Detection
from scenewise.analysis.tracking.arrivals import ArrivalRate
from scenewise.analysis.tracking.association import (
    find_reidentification_match,
    is_part,
    match_detections,
)
from scenewise.analysis.tracking.kalman import BoxFilter
from scenewise.analysis.tracking.parameters import TrackingParameters
from scenewise.analysis.tracking.record import TrackRecord
from scenewise.analysis.tracking.transitions import Trigger, apply_transition
from scenewise.core.box import Box
from scenewise.core.object_classes import ANIMAL, PERSON, VEHICLE

BOUNDS = Box(0, 0, 4000, 4000)
PARAMETERS = TrackingParameters()


def make_track(box, time, **fields):
    return replace(TrackRecord.from_box(1, box, time, PARAMETERS), **fields)


def make_lost_track(object_class, box):
    return make_track(
        box, 0, object_class=object_class, hits=9, misses=3, state=LOST, seen_ratio=0.7
    )


@given(st.lists(st.tuples(st.floats(0.1, 1), st.floats(-30, 30)), min_size=1, max_size=8))
def test_filter_matches_matrix_form(steps):
    box_filter = BoxFilter(Box.from_centre(2000, 2000, 50, 50), PARAMETERS.filter)
    state, covariance = (
        np.array([2000.0, 0]),
        np.diag([box_filter.position_variance, box_filter.speed_variance]),
    )
    for dt, offset in steps:
        motion = np.array([[1, dt], [0, 1]])
        noise = PARAMETERS.filter.acceleration**2 * np.array(
            [[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]
        )
        state, covariance = motion @ state, motion @ covariance @ motion.T + noise
        gain = covariance[:, 0] / (covariance[0, 0] + 0.1**2)
        box_filter.predict(dt, is_moving=False)
        box_filter.update_box(Box.from_centre(state[0] + offset, 2000, 50, 50), 0.1, BOUNDS)
        state, covariance = state + gain * offset, covariance - np.outer(gain, covariance[0])
        assert (box_filter.box.centre[0], box_filter.velocity[0]) == pytest.approx(state, abs=1e-6)
        assert [box_filter.position_variance, box_filter.covariance] == pytest.approx(covariance[0])


@given(st.floats(-500, 4500), st.floats(-500, 4500))
def test_measured_box_stays_inside_frame(x, y):
    box_filter = BoxFilter(Box.from_centre(x, y, 50, 50), PARAMETERS.filter)
    box_filter.update_box(Box(3980, 3980, 4000, 4000), 1.0, BOUNDS)
    assert box_filter.box.fraction_inside(BOUNDS) == pytest.approx(1)


@pytest.mark.parametrize(("object_class", "expected"), [(PERSON, True), (ANIMAL, False)])
def test_person_is_not_reidentified_as_lost_animal(object_class, expected):
    lost_track = make_lost_track(object_class, Box.from_centre(230, 200, 30, 70))
    new_track = make_track(Box.from_centre(200, 200, 28, 66), 2)
    assert (find_reidentification_match(new_track, [lost_track], BOUNDS) is lost_track) == expected


@pytest.mark.parametrize(("object_class", "expected"), [(PERSON, True), (ANIMAL, False)])
def test_person_is_not_part_of_animal(object_class, expected):
    parent = make_track(Box(100, 100, 300, 300), 0, object_class=object_class, state=CONFIRMED)
    assert is_part(make_track(Box(150, 100, 250, 300), 0), parent) == expected


@pytest.mark.parametrize(("was_part", "gap", "expected"), [(1, 20, 1), (0, 20, 0), (1, 45, 0)])
def test_part_relation_has_hysteresis(was_part, gap, expected):
    parent = make_track(Box(100, 100, 140, 200), 0, state=CONFIRMED)
    box = parent.box.translate(gap + 5, 0)
    other = make_track(box, 0, id=2, hits=5, score=0.8, detection=Detection(box, [0.8, 0, 0]))
    other.duplicate_of = parent.id if was_part else None
    assert is_part(other, parent) == expected


@pytest.mark.parametrize(("ratio", "pairs"), [(0.0, {}), (0.6, {0: 0})])
def test_lost_vehicle_does_not_match_parked_vehicle(ratio, pairs):
    car = make_lost_track(VEHICLE, Box(100, 100, 180, 140))
    detection = Detection(car.box, [0, 0.8, 0], foreground_ratio=ratio)
    assert match_detections([car], [detection]) == pairs


def test_track_snapshot_is_immutable():
    with pytest.raises(AttributeError):
        make_track(Box(0, 0, 9, 9), 0).create_snapshot(0).hits = 5


@given(st.lists(st.sampled_from(Trigger)))
def test_transitions_keep_confirmation_time_consistent_and_removal_final(triggers):
    track = make_track(Box(0, 0, 9, 9), 0)
    for time, trigger in enumerate(triggers):
        was_removed = track.state is REMOVED
        apply_transition(track, trigger, time)
        if track.state is not REMOVED:
            assert not was_removed
            assert track.is_confirmed == (track.confirmed_at is not None)


def test_a_nearby_object_is_new_only_while_the_scene_is_busy():
    lost_track = make_lost_track(PERSON, Box.from_centre(300, 200, 30, 70))
    new_track, arrivals = (
        make_track(Box.from_centre(200, 200, 30, 70), 1),
        ArrivalRate(PARAMETERS.association),
    )
    for _ in range(12):
        arrivals.add_arrival(PERSON)
    arrivals.advance(1)
    assert arrivals.ratios[VEHICLE] == 1
    assert find_reidentification_match(new_track, [lost_track], BOUNDS, arrivals.ratios) is None
    arrivals.advance(120)
    match = find_reidentification_match(new_track, [lost_track], BOUNDS, arrivals.ratios)
    assert match is lost_track
