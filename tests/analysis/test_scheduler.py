"""Boxes, windows and the detector's budget."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scenewise.analysis.detection.network_detector import NetworkDetector
from scenewise.analysis.detection.parameters import SchedulerParameters
from scenewise.analysis.detection.scheduler import RegionScheduler
from scenewise.analysis.factory import open_pipeline
from scenewise.analysis.motion.background import BackgroundModel
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import CONFIRMED, TENTATIVE, Track
from scenewise.config.settings import Settings
from scenewise.core.box import Box, match_greedily
from scenewise.core.frame import Frame, resize_into
from support import synthetic_video

coordinates, sides = st.floats(-100, 500), st.floats(2, 600)
boxes = st.builds(Box.from_centre, coordinates, coordinates, sides, sides)


@given(boxes, boxes)
def test_intersection_area_equals_clipped_area(a, b):
    assert (
        a.intersection_area(b)
        == pytest.approx(b.intersection_area(a))
        == pytest.approx(a.clip(b).area)
    )
    assert 0 <= a.iou(b) <= a.fraction_inside(b) + 1e-9 <= 1 + 2e-9
    assert a.fraction_inside(a.union(b)) == pytest.approx(1)


def test_greedy_matching_is_one_to_one_in_cost_order():
    assert match_greedily([(0.5, 0, 0), (0.1, 1, 0), (0.2, 1, 1), (0.9, 0, 1)]) == {1: 0, 0: 1}


@given(boxes)
def test_crop_at_any_position_matches_source(box):
    ramp = np.linspace(0, 255, 400).astype(np.uint8)
    frame = Frame.from_rgb(0, 0, np.dstack([np.tile(ramp, (400, 1))] * 3))
    window = frame.crop_and_resize(box, 64, 96)
    assert window.shape == (96, 64, 4)
    x, y = box.centre
    if (
        Box.from_centre(x, y, box.width / 8 + 2, box.height / 8 + 2).fraction_inside(frame.bounds)
        == 1
    ):
        assert window[48, 32, 1] == pytest.approx(x * 255 / 400, abs=4 + box.width / 30)


@settings(max_examples=12)
@given(
    st.integers(16, 400),
    st.integers(16, 400),
    st.integers(0, 2**32),
    st.sampled_from(["default", "paper"]),
)
def test_random_input_gives_complete_events_with_boxes_in_frame(
    half_width, half_height, seed, preset
):
    random, changes = np.random.default_rng(seed), {}
    with open_pipeline(Settings(preset=preset)) as pipeline:
        time, updates = 0.0, []
        for number in range(40):
            image = synthetic_video.make_background()
            for lane in range(3):
                x = (60 * time + 170 * lane + random.normal(0, 8)) % 480
                synthetic_video.draw_sprite(
                    image,
                    synthetic_video.get_walker_sprite(lane),
                    x,
                    120 * lane + 60,
                    0.5 + lane**2,
                )
            synthetic_video.apply_gain(image, random.choice([0, 1, 9], p=[0.04, 0.92, 0.04]))
            size = (
                (2 * half_width, 2 * half_height)
                if number < 30
                else (2 * half_height, 2 * half_width)
            )
            time += random.choice([0.2, 0.21, 8], p=[0.5, 0.47, 0.03])
            frame = Frame.from_rgb(number, time, cv2.resize(image, size))
            result = pipeline.process_frame(frame)
            assert all(
                s.box.fraction_inside(frame.bounds) == pytest.approx(1) for s in result.observations
            )
            updates += result.updates
        for update in updates + pipeline.interrupt():
            changes.setdefault(update.observation.event_id, []).append(update.type)
    assert all(
        types == ["new", *["update"] * (len(types) - 2), "end"] for types in changes.values()
    )


def measure_search_costs(draw_scene, seconds, **overrides):
    with open_pipeline(Settings(**overrides)) as pipeline:
        costs, detect = [], pipeline.detector.detect

        def record_cost(image, region, foreground):
            costs.append(pipeline.detector.geometry.compute_cost(region.width, region.height))
            return detect(image, region, foreground)

        pipeline.detector.detect = record_cost
        updates = [
            n
            for frame in synthetic_video.render_frames(draw_scene, seconds)
            for n in pipeline.process_frame(frame).updates
        ]
    return costs, sum(update.type == "new" for update in updates)


def test_still_scene_runs_no_detector():
    assert measure_search_costs(lambda image, time: None, 20) == ([], 0)


@pytest.fixture
def analysed_times(monkeypatch):
    """The timestamps of the analysed frames."""
    times, original_update = [], BackgroundModel.update
    monkeypatch.setattr(
        BackgroundModel,
        "update",
        lambda self, frame, *rest: times.append(frame.time) or original_update(self, frame, *rest),
    )
    return times


def test_still_scene_is_skipped_until_small_object_moves(analysed_times):
    def draw_scene(image, time):
        if time > 20.5:
            synthetic_video.draw_sprite(
                image, synthetic_video.get_walker_sprite(), 60 + 25 * (time - 20.5), 170, 0.5
            )

    assert synthetic_video.get_labels(synthetic_video.detect_events(draw_scene, 24)) == ["person"]
    assert sum(time < 20.5 for time in analysed_times) <= 12 and 20.6 in analysed_times


@pytest.mark.parametrize("entry", [4.1, 4.3])
def test_skipped_frames_have_boxes_and_new_objects_end_skipping(analysed_times, entry):
    truth, overlaps = {}, []

    def draw_scene(image, time):
        truth[time] = synthetic_video.draw_crossing_walker(image, time, 0)
        if time > entry:
            synthetic_video.draw_sprite(
                image, synthetic_video.get_walker_sprite(1), 100 + 50 * (time - entry), 330
            )

    with open_pipeline(Settings()) as pipeline:
        for frame in synthetic_video.render_frames(draw_scene, 5):
            observations = pipeline.process_frame(frame).observations
            if 2 <= frame.time < 4:
                [observation], (x, y, w, h) = observations, truth[frame.time]
                overlaps.append(observation.box.iou(Box(x, y, x + w, y + h)))
    assert sum(2 <= time < 4 for time in analysed_times) == 5 and min(overlaps) > 0.6
    assert round(entry + 0.1, 1) in analysed_times


def test_slow_camera_skips_no_frames_during_movement(analysed_times):
    with open_pipeline(Settings()) as pipeline:
        for frame in synthetic_video.render_frames(synthetic_video.draw_one_walker, 6, rate=3):
            pipeline.process_frame(frame)
    assert sum(time >= 2 for time in analysed_times) == 12


def test_confirmed_objects_increase_speculative_budget():
    def count_runs(has_confirmations):
        mask = cv2.rectangle(np.zeros((120, 160), np.uint8), (33, 33), (43, 43), 255, -1)
        foreground = Foreground(3, *[mask] * 5, 0 * mask, is_still=False)
        scheduler, box, count = (
            RegionScheduler(NetworkDetector.geometry, 5),
            Box(99, 99, 132, 132),
            0,
        )
        for number in range(40):
            blob = Track(
                number, TENTATIVE, box, box, searched_at=-9, foreground_ratio=1, is_moving=True
            )
            count += len(
                scheduler.plan_regions(
                    Frame(number, number / 5, 480, 360, None), foreground, [blob]
                )
            )
            real = Track(99, CONFIRMED, box, box, confirmed_at=number / 5)
            scheduler.record_results(
                [real] * (has_confirmations and number in (10, 20)), [], number / 5
            )
        return count

    assert count_runs(has_confirmations=True) >= count_runs(has_confirmations=False) + 6


@given(st.integers(16, 900), st.integers(16, 900), st.integers(8, 60), st.integers(8, 60))
def test_resize_by_any_ratio_preserves_gradient(rows, columns, height, width):
    ramp = np.tile(np.linspace(0, 255, columns).astype(np.uint8), (rows, 1))
    target = np.empty((height, width), np.uint8)
    resize_into(ramp, target)
    expected = (np.arange(width) + 0.5) / width * 255
    assert abs(target - expected).max() < 4 + 3 * 255 / columns


def test_small_budget_is_respected_and_prefers_new_objects():
    def draw_crowd(image, time):
        for number in range(6):
            synthetic_video.draw_crossing_walker(
                image, time, 1 + 2 * number, number % 2, foot_y=100 + 120 * (number % 3)
            )

    (spent, alerts), (unlimited, _) = (
        measure_search_costs(draw_crowd, 20, looks_per_second=n, frozen=True) for n in (2, 1000)
    )
    assert sum(spent) <= min(
        2 * (20 + SchedulerParameters().burst_seconds) + 4, 0.95 * sum(unlimited)
    )
    assert alerts == 6
