"""Zones, lines and ignored areas, with tracks that the test moves itself."""

import cv2
import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from scenewise.analysis.events.lifecycle import EventManager
from scenewise.analysis.privacy_masks import apply_masks
from scenewise.analysis.track import (
    CONFIRMED,
    LOST,
    REMOVED,
    STATIC,
    ClassificationResult,
    Detection,
    Track,
)
from scenewise.config.areas import Areas, IgnoredArea, Line, Mask, Zone
from scenewise.config.normalisation import normalise_value
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from scenewise.core.object_classes import ANIMAL, OBJECT_CLASSES, PERSON, VEHICLE

SIDE = 1000
RIGHT = ((0.5, 0), (1, 0), (1, 1), (0.5, 1))
PORCH = Zone(name="porch", points=RIGHT)
GATE = Line(name="gate", points=((0.5, 0.8), (0.5, 0.2)))  # "in" is rightwards
HIDDEN = None


class TrackSimulator:
    def __init__(self, object_class=PERSON, custom_label="", labels=("person", "vehicle"), **areas):
        self.events, self.updates = EventManager(labels, Areas(**areas)), []
        self.ignored_crossings = []
        self.track, self.frame_number, self.result = (
            None,
            0,
            ClassificationResult(object_class, label=custom_label),
        )

    def walk(self, positions, is_detected=True, velocity=0, score=1):
        """Process one frame for each of `positions`: the anchor's x, its (x, y), or HIDDEN."""
        for position in positions:
            if position is HIDDEN:
                self.track = replace(self.track, state=LOST, detection=None)
            else:
                x, y = position if isinstance(position, tuple) else (position, 500)
                box = Box(x - 20, y - 100, x + 20, y)
                self.track = replace(
                    self.track
                    or Track(
                        self.frame_number,
                        CONFIRMED,
                        box,
                        box,
                        object_class=self.result.object_class,
                    ),
                    state=CONFIRMED,
                    box=box,
                    velocity=(velocity, 0),
                    detection=Detection(box, [score, 0, 0]) if is_detected else None,
                )
            self._update()
        return self

    def park(self):
        self.track = replace(self.track, state=STATIC, origin=self.track.box)
        self._update()
        return self

    def wait(self, seconds):
        self.frame_number += 5 * seconds
        self.events.update(
            [], {}, Frame(self.frame_number, self.frame_number / 5, SIDE, SIDE, None)
        )
        return self

    def leave(self):
        self.track = replace(self.track, state=REMOVED)
        self._update()
        self.track = None
        return self

    def _update(self):
        frame = Frame(self.frame_number, self.frame_number / 5, SIDE, SIDE, None)
        update = self.events.update([self.track], {self.track.id: self.result}, frame)
        self.updates += update.updates
        self.ignored_crossings += [crossing.direction for crossing in update.ignored_crossings]
        self.requests = update.requests
        self.frame_number += 1

    @property
    def entries(self):
        return [(zone, update.frame_number) for update in self.updates for zone in update.entered]

    @property
    def crossings(self):
        return [crossing.direction for update in self.updates for crossing in update.crossed]

    @property
    def alerts(self):
        return [(n.observation.label, n.frame_number) for n in self.updates if n.type == "new"]


def test_an_entry_is_published_immediately_and_counted_until_exit():
    simulator = TrackSimulator(zones=(PORCH,)).walk([470, 490, 510, 530])
    assert simulator.entries == [("porch", 3)]
    assert simulator.updates[-1].type == "update" and simulator.updates[-1].is_urgent
    assert simulator.walk([HIDDEN] * 10).events.counts.zones == {"porch": {"person": 1}}
    simulator.walk([480] * 7)
    empty = {"porch": {}}
    assert simulator.events.counts == ({"person": 1}, empty, {"person": 1}, empty, {"porch": 0})
    assert simulator.updates[-1].observation.zones == ()
    assert simulator.updates[-1].observation.entered_zones == ("porch",)
    assert simulator.leave().events.counts.labels == {}


def test_an_object_that_is_first_seen_inside_enters_with_its_alert():
    (update,) = TrackSimulator(zones=(PORCH,)).walk([700]).updates
    assert (update.type, update.entered) == ("new", ("porch",))


def test_coming_back_counts_again_but_is_no_second_entry():
    simulator = TrackSimulator(zones=(PORCH,)).walk([600] * 3 + [400] * 9 + [600] * 3)
    assert simulator.entries == [("porch", 0)]
    assert simulator.events.counts.zones["porch"] == {"person": 1}


def test_standing_on_the_border_does_not_flicker():
    simulator = TrackSimulator(zones=(PORCH,), lines=(GATE,)).walk(
        [480] + [504, 504, 496, 496] * 20
    )
    assert [update.observation.zones for update in simulator.updates] == [(), ("porch",)]
    assert simulator.crossings == []


@pytest.mark.parametrize("coasting_frames", [0, 3])
def test_a_box_that_jumps_to_a_flash_neither_enters_nor_crosses(coasting_frames):
    simulator = TrackSimulator(zones=(PORCH,), lines=(GATE,)).walk([400, 410, 420])
    simulator.walk([600], velocity=900).walk([620] * coasting_frames, is_detected=False)
    simulator.walk([430, 440, 430]).leave()
    assert (simulator.entries, simulator.crossings) == ([], [])


def test_a_fast_car_needs_only_one_frame_in_a_zone():
    strip = Zone(name="strip", points=((0.45, 0), (0.55, 0), (0.55, 1), (0.45, 1)))
    simulator = TrackSimulator(VEHICLE, zones=(strip,)).walk(range(100, 900, 200), velocity=1000)
    assert simulator.entries == [("strip", 2)]


def test_the_dwell_time_restarts_after_leaving():
    simulator = TrackSimulator(zones=(Zone(name="porch", points=RIGHT, seconds=3),))
    assert simulator.walk([600] * 14 + [400] * 7 + [600] * 20).entries == [("porch", 36)]


def test_a_zone_drawn_nearly_to_the_edge_holds_feet_that_are_cut_off():
    near = Zone(name="step", points=((0, 0.8), (1, 0.8), (1, 0.99), (0, 0.99)))
    assert TrackSimulator(zones=(near,)).walk([(500, 1040)]).entries == [("step", 0)]


@pytest.mark.parametrize(
    ("zone_label", "object_class", "custom_label", "enters"),
    [
        ("vehicle", PERSON, "", False),
        ("Vehicle", VEHICLE, "", True),
        ("person", PERSON, "Почтальон", True),
        ("почтальон", PERSON, "Почтальон", True),
        ("почтальон", PERSON, "", False),
    ],
)
def test_a_zone_accepts_only_its_listed_labels(zone_label, object_class, custom_label, enters):
    zone = Zone(name="porch", points=RIGHT, labels=(zone_label,))
    simulator = TrackSimulator(object_class, custom_label, zones=(zone,)).walk([600])
    assert len(simulator.alerts) == 1
    assert bool(simulator.entries) == enters


def test_a_class_listed_only_by_an_area_alerts_only_there():
    path = [300, 400, 600, 700]
    assert TrackSimulator(ANIMAL, zones=(PORCH,), lines=(GATE,)).walk(path).alerts == []
    beds = Zone(name="beds", points=RIGHT, labels=("animal",))
    assert TrackSimulator(ANIMAL, zones=(beds,)).walk(path).alerts == [("animal", 3)]
    flap = Line(name="flap", points=GATE.points, labels=("animal",))
    assert TrackSimulator(ANIMAL, lines=(flap,)).walk(path).crossings == ["in"]


def test_a_person_with_a_taught_label_still_counts_as_a_person():
    counts = TrackSimulator(custom_label="postman", zones=(PORCH,)).walk([600]).events.counts
    assert (counts.labels, counts.zones) == ({"postman": 1}, {"porch": {"postman": 1}})
    assert (counts.kinds, counts.zone_kinds) == ({"person": 1}, {"porch": {"person": 1}})


def test_a_taught_label_always_alerts_and_clutter_never():
    (update,) = TrackSimulator(ANIMAL, "狐").walk([100]).updates
    assert (update.observation.label, update.observation.object_class) == ("狐", "animal")
    simulator = TrackSimulator(custom_label="clutter", zones=(PORCH,), lines=(GATE,)).walk(
        [400, 600, 700]
    )
    assert "taught" in simulator.events.get_suppression_reason(simulator.track, simulator.result)
    assert simulator.leave().updates == []


def test_an_event_begins_only_outside_ignored_areas_and_then_goes_on():
    simulator = TrackSimulator(ignore=(IgnoredArea(points=RIGHT),)).walk([800, 700, 600])
    assert (
        simulator.events.get_suppression_reason(simulator.track, simulator.result)
        == "it is in an ignored area"
    )
    assert simulator.walk([400, 600, 400, 400, 600, 400, 400]).alerts == [("person", 6)]
    road = IgnoredArea(points=RIGHT, labels=("vehicle",))
    assert TrackSimulator(ignore=(road,)).walk([800]).alerts == [("person", 0)]


def test_a_line_along_an_ignored_area_counts_both_ways():
    simulator = TrackSimulator(ignore=(IgnoredArea(points=RIGHT),), lines=(GATE,))
    assert simulator.walk([600, 550, 450, 400, 550, 600]).crossings == ["out", "in"]


def test_a_detection_is_requested_only_for_a_pending_entry():
    simulator = TrackSimulator(zones=(PORCH,)).walk([300, 400])
    assert not simulator.requests
    assert simulator.walk([510], is_detected=False).requests
    fast = TrackSimulator(VEHICLE, zones=(PORCH,)).walk([100], velocity=1000)
    assert not fast.requests and fast.walk([400], velocity=1000).requests


def test_a_line_counts_each_direction_but_not_a_way_around_its_end():
    simulator = TrackSimulator(lines=(GATE,)).walk([400, 450, 550, 600, 450, 400])
    simulator.walk([(450, 900), (550, 900), (600, 900), (600, 500), 600])
    assert simulator.crossings == ["in", "out"]
    assert simulator.walk([450, 400]).crossings == ["in", "out", "out"]


def test_a_line_drawn_from_left_to_right_counts_downwards_as_in():
    line = Line(name="sill", points=((0.1, 0.5), (0.9, 0.5)))
    assert TrackSimulator(lines=(line,)).walk([(500, 400), (500, 550), (500, 600)]).crossings == [
        "in"
    ]


def test_crossings_before_the_alert_and_just_before_the_end_count():
    simulator = TrackSimulator(lines=(GATE,))
    simulator.track = Track(0, CONFIRMED, *[Box(400, 400, 440, 500)] * 2)
    simulator.walk([560, 560, 450]).leave()
    published = [(n.type, n.crossed[0].direction) for n in simulator.updates]
    assert published == [("new", "in"), ("end", "out")]


@pytest.mark.parametrize(
    ("path", "velocity", "crossings"),
    [
        ([900, 950, 981], 100, ["in"]),
        ([900, 950, 981, 950], 100, []),  # it turned back
        ([900, 950], 100, []),  # it went out of sight before the edge
        ([981, 981], -100, []),  # it was coming in
        ([(950, 900), (981, 900)], 100, []),  # it left beyond the line's end
    ],
)
def test_an_exit_at_the_frame_edge_crosses_the_lines_before_it(path, velocity, crossings):
    simulator = TrackSimulator(lines=(Line(name="door", points=((0.975, 0.8), (0.975, 0.2))),))
    if velocity > 0:
        simulator.walk([850])
    simulator.walk(path[:2], velocity=velocity).walk(path[2:3], False, velocity).walk(path[3:])
    assert simulator.leave().crossings == crossings


def test_a_weak_detection_after_an_exit_does_not_cancel_its_crossing():
    simulator = TrackSimulator(lines=(Line(name="door", points=((0.975, 0.8), (0.975, 0.2))),))
    simulator.walk([850, 900, 950, 981], velocity=100).walk([940], score=0.2)
    assert simulator.leave().crossings == ["in"]


def test_areas_change_under_an_open_event():
    simulator = TrackSimulator().walk([600, 610])
    simulator.events.areas = Areas(zones=(PORCH,))
    assert simulator.walk([620]).events.counts.zones == {"porch": {"person": 1}}
    simulator.events.areas = Areas()
    assert simulator.walk([630]).updates[-1].observation.zones == ()
    assert len(simulator.alerts) == 1


@pytest.mark.parametrize("points", [RIGHT, ((0.45, 0), *RIGHT[1:])])
@pytest.mark.parametrize("name", ["Porch", "step"])
def test_renaming_a_zone_is_no_second_entry(name, points):
    simulator = TrackSimulator(zones=(Zone(name="porch", points=RIGHT, seconds=1),)).walk([600] * 7)
    simulator.events.areas = Areas(zones=(Zone(name=name, points=points, seconds=1),))
    assert simulator.events.counts.zones == {name: {"person": 1}}
    published = simulator.walk([600]).updates[-1].observation
    assert published.zones == published.entered_zones == (name,)
    assert simulator.walk([600] * 9).entries == [("porch", 5)]


def test_a_line_renamed_during_a_crossing_counts_once():
    simulator = TrackSimulator(lines=(GATE,)).walk([400, 400, 560])
    simulator.events.areas = Areas(lines=(Line(name="door", points=GATE.points),))
    assert [n.crossed for n in simulator.walk([600, 640]).updates if n.crossed] == [
        (("door", "in"),)
    ]


@pytest.mark.parametrize(("position", "is_announced"), [(400, True), (700, False)])
def test_restarting_events_includes_stationary_but_not_ignored_tracks(position, is_announced):
    simulator = TrackSimulator(ignore=(IgnoredArea(points=RIGHT),)).walk([400, position, position])
    simulator.events.restart_events()
    simulator.updates.clear()
    assert [update.type for update in simulator.walk([position] * 20).updates] == [
        "new"
    ] * is_announced
    assert len(simulator.walk([300] * 3).alerts) == 1


def test_a_silent_label_alerts_only_where_it_is_named():
    def alerts(custom_label, *labels):
        simulator = TrackSimulator(
            custom_label=custom_label, zones=(Zone(name="porch", points=RIGHT, labels=labels),)
        )
        simulator.events.silent_labels = ["anna"]
        return simulator.walk([600]).alerts or simulator.events.get_suppression_reason(
            simulator.track, simulator.result
        )

    assert alerts("Anna") == alerts("Anna", "person") == "Anna is a silent label"
    assert (alerts("Anna", "ANNA"), alerts("")) == ([("Anna", 0)], [("person", 0)])


def test_a_parked_vehicle_counts_until_it_drives_off_or_is_long_unseen():
    people = Zone(name="people", points=RIGHT, labels=("person",))
    simulator = TrackSimulator(VEHICLE, zones=(PORCH, people)).walk([400, 600, 700]).park()
    assert simulator.events.counts.parked == {"porch": 1, "people": 0}
    assert simulator.events.counts.zones["porch"] == {} and simulator.updates[-1].type == "end"
    assert simulator.walk([680]).events.counts.parked["porch"] == 0
    assert simulator.park().leave().wait(100).events.counts.parked["porch"] == 1
    assert simulator.walk([100, 200]).leave().events.counts.parked["porch"] == 1  # another passes
    assert simulator.wait(30).events.counts.parked["porch"] == 0
    simulator.walk([700]).park().leave()
    assert simulator.walk([700]).events.counts.parked["porch"] == 0  # it drives off as a new track
    assert TrackSimulator(zones=(PORCH,)).walk([700]).park().events.counts.parked == {"porch": 0}


@given(st.lists(st.integers(100, 900), min_size=1, max_size=30))
def test_crossings_alternate_and_add_up_to_where_the_object_ends(path):
    simulator = TrackSimulator(lines=(GATE,)).walk([100, *path, 900, 900]).leave()
    assert simulator.crossings == ["in", "out"] * (len(simulator.crossings) // 2) + ["in"]


corners = st.lists(st.tuples(*[st.integers(0, 20).map(lambda n: n / 20)] * 2), max_size=6)
polygons = corners.map(lambda extra_points: ((0.1, 0.1), (0.9, 0.2), (0.4, 0.7), *extra_points))


@given(polygons, st.floats(0, 1), st.floats(0, 1))
def test_contains_agrees_with_opencv(points, x, y):
    distance = cv2.pointPolygonTest(np.float32(points), (x, y), True)
    assert abs(distance) < 1e-4 or Mask(points=points).contains(x, y) == (distance > 0)


@given(st.lists(polygons, min_size=1, max_size=3), st.sampled_from([(32, 48), (50, 30)]))
def test_nothing_under_a_mask_is_left_and_the_original_is_untouched(shapes, size):
    masks = tuple(Mask(points=points) for points in shapes)
    frame = Frame.from_rgb(0, 0, np.full((*size, 3), (250, 40, 40), np.uint8))
    before = [plane.copy() for plane in frame.planes]
    for plane, black in zip(apply_masks(frame, masks).planes, (16, 128, 128), strict=True):
        for row, column in np.argwhere(plane != black):
            position = (column + 0.5) / plane.shape[1], (row + 0.5) / len(plane)
            assert not any(mask.contains(*position) for mask in masks)
    assert all(map(np.array_equal, before, frame.planes))


def test_a_mask_hides_little_else():
    frame = Frame.from_rgb(0, 0, np.full((100, 200, 3), 200, np.uint8))
    luma = apply_masks(frame, (Mask(points=RIGHT),)).planes[0]
    assert (luma[:, :98] == frame.planes[0][:, :98]).all() and (luma[:, 100:] == 16).all()


@pytest.mark.parametrize(
    ("area_type", "table", "expected_message"),
    [
        (Zone, {"points": RIGHT}, "needs a name"),
        (Zone, {"name": "a", "points": [[0, 0], [640, 0], [640, 480]]}, "not pixels"),
        (Zone, {"name": "a", "points": [[0, 0], [1, 0], [float("nan"), 1]]}, "from 0 to 1"),
        (Zone, {"name": "a", "points": [[0, 0], [0.5, 0.5], [1, 1]]}, "one line"),
        (Zone, {"name": "a\nb", "points": RIGHT}, "one line of at most"),
        (Zone, {"name": "a", "points": RIGHT, "seconds": -1}, "seconds"),
        (Zone, {"name": "a", "points": RIGHT, "label": "person"}, "unknown field"),
        (Mask, {"points": RIGHT[:2]}, "3 to 100 points"),
        (Line, {"name": "a", "points": [[0, 0], [0, 0]]}, "two different points"),
    ],
)
def test_an_invalid_area_is_rejected_with_a_specific_message(area_type, table, expected_message):
    with pytest.raises(msgspec.ValidationError, match=expected_message):
        msgspec.convert(table, area_type)


def test_names_equal_after_normalisation_are_rejected():
    with pytest.raises(ValueError, match="2 are named 'café'"):
        Areas(zones=(Zone(name="Café", points=RIGHT), Zone(name="cafe\u0301 ", points=RIGHT)))


def test_area_tables_are_normalised():
    table = {"Name": " porch", "POINTS": RIGHT, "labels": "person; my cat,"}
    assert msgspec.convert(normalise_value("zones", table, None), list[Zone]) == [
        Zone(name="porch", points=RIGHT, labels=("person", "my cat"))
    ]


def test_an_animal_reclassified_as_a_person_starts_a_new_event():
    events, box = EventManager(("person", "animal")), Box(100, 100, 140, 200)
    frame, tracks = Frame(0, 0, 400, 400, None), [Track(1, CONFIRMED, box, box)]
    updates = [
        (update.type, update.observation.label)
        for object_class in (
            OBJECT_CLASSES.index("animal"),
            OBJECT_CLASSES.index("person"),
            OBJECT_CLASSES.index("person"),
        )
        for update in events.update(tracks, {1: ClassificationResult(object_class)}, frame).updates
    ]
    assert updates == [("new", "animal"), ("end", "animal"), ("new", "person")]


@pytest.mark.parametrize("change_index", range(1, 6))
def test_an_animal_reclassified_as_a_person_crosses_once(change_index):
    path = [400, 450, 550, 600, 650, 700]
    simulator = TrackSimulator(ANIMAL, labels=("person", "animal"), lines=(GATE,)).walk(
        path[:change_index]
    )
    simulator.result = ClassificationResult(PERSON)
    assert simulator.walk(path[change_index:]).leave().crossings == ["in"]
    assert [label for label, _ in simulator.alerts] == ["animal", "person"]


@pytest.mark.parametrize("object_class", [PERSON, ANIMAL])
@given(st.lists(st.integers(100, 900), min_size=1, max_size=20))
def test_an_ignored_area_changes_no_line_count(object_class, path):
    ignored = IgnoredArea(points=((0.3, 0), (0.7, 0), (0.7, 1), (0.3, 1)))
    expected = TrackSimulator(object_class, lines=(GATE,)).walk(path).leave().crossings
    simulator = TrackSimulator(object_class, lines=(GATE,), ignore=(ignored,)).walk(path).leave()
    assert simulator.ignored_crossings + simulator.crossings == expected


@pytest.mark.parametrize("is_fresh", [True, False])
def test_scene_detections_confirm_entries_and_crossings(is_fresh):
    simulator = TrackSimulator(zones=(PORCH,), lines=(GATE,)).walk([440], is_detected=False)
    for x in range(460, 600, 20):
        seen_at = simulator.frame_number / 5 if is_fresh else 0.0
        simulator.track = replace(simulator.track, is_guided=True, seen_at=seen_at)
        simulator.walk([x], is_detected=False)
    assert (len(simulator.entries), simulator.crossings) == ((1, ["in"]) if is_fresh else (0, []))
