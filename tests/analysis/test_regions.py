"""Region states, on a simulated gate."""

import pytest

from scenewise.analysis.regions.monitor import RegionMonitor
from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.core.frame import Frame
from support.gate_scene import DAY_SECONDS, GATE, GateScene, draw_plain_door, simulate_days
from support.synthetic_video import apply_gain, apply_infrared, make_background

OPENNESS = {"closed": 0, "ajar": 0.5, "open": 1}


class Gate:
    def __init__(self, *states):
        self.scene, self.monitor, self.time = GateScene(), RegionMonitor(GATE), 0
        for state in states:
            self.teach(state)

    def teach(self, state, actual=None):
        self.monitor.set_state(state, self.scene.render(self.time, OPENNESS[actual or state]))

    def observe(self, seconds, state, boxes=(), can_learn=True, **options):
        """Return the distinct reported states, in order."""
        states = []
        for _ in range(seconds // 2):
            self.time += 2
            frame = self.scene.render(self.time, OPENNESS[state], **options)
            self.monitor.update(frame, lambda: boxes, can_learn)
            states.append(self.monitor.state)
        return list(dict.fromkeys(states))


def test_a_day_and_a_night_after_two_taps():
    result = simulate_days(1, seed=0)
    assert result.change_count > 5 and result.correct >= 0.98 and not result.false_change_count


def test_a_tracked_person_changes_nothing():
    gate = Gate("open", "closed")
    assert gate.observe(200, "open", [Box(50, 40, 110, 100)], person_x=80) == ["closed"]
    assert gate.observe(20, "open") == ["closed", "open"]
    with pytest.raises(InputError, match="in front of gate"):
        gate.monitor.set_state("open", gate.scene.render(0, 1), [Box(50, 40, 110, 100)])


def test_darkness_is_unknown_and_cannot_be_taught():
    gate = Gate("open", "closed")
    assert gate.observe(80, "closed", gain=0.01) == ["closed", None]
    assert not gate.monitor.is_unrecognised
    with pytest.raises(InputError, match="too dark"):
        gate.monitor.set_state("open", gate.scene.render(0, 1, gain=0.01))
    assert gate.observe(20, "closed")[-1] == "closed"


def test_an_untaught_state_is_unknown_until_it_is_added():
    gate = Gate("closed")
    assert gate.observe(80, "open") == ["closed", None] and gate.monitor.is_unrecognised
    gate.teach("open")
    assert gate.observe(80, "ajar") == ["open", None]
    gate.teach("ajar")
    for state in OPENNESS:
        assert gate.observe(20, state)[-1] == state


def test_a_wrong_tap_is_corrected_by_the_next():
    gate = Gate("open")
    gate.teach("open", actual="closed")
    gate.observe(20, "closed")
    gate.teach("closed")
    assert gate.observe(20, "open")[-1] == "open"
    assert gate.observe(20, "closed")[-1] == "closed"


@pytest.mark.parametrize("can_learn", [True, False])
def test_dusk_is_learned_unless_frozen(can_learn):
    gate = Gate("open", "closed")
    gate.time = DAY_SECONDS // 4
    gate.observe(800, "closed", can_learn=can_learn)
    assert (len(gate.monitor.classifier.examples) > 2) == can_learn


def test_a_plain_door_through_a_day_and_a_night():
    result = simulate_days(1, seed=0, draw=draw_plain_door)
    assert result.change_count > 5 and result.correct >= 0.98 and not result.false_change_count


@pytest.mark.parametrize(
    ("colours", "infrared_state"),
    [
        ({"off": (60, 60, 60), "on": (250, 240, 200)}, "on"),
        ({"red": (220, 40, 40), "green": (30, 140, 30)}, None),  # of equal luma
    ],
)
def test_states_that_differ_only_in_colour(colours, infrared_state):
    monitor, times = RegionMonitor(GATE), iter(range(0, 1000, 2))

    def render_frame(state, gain=1.0, is_infrared=False):
        image = make_background()
        image[100:300, 120:360] = colours[state]
        apply_gain(image, gain)
        if is_infrared:
            apply_infrared(image)
        return Frame.from_rgb(0, next(times), image)

    def observe_state(count, *arguments):
        for _ in range(count):
            monitor.update(render_frame(*arguments), list)
        return monitor.state

    for state in colours:
        monitor.set_state(state, render_frame(state))
    for gain in (1, 0.6):
        assert [observe_state(5, state, gain) for state in colours] == list(colours)
    assert observe_state(35, list(colours)[1], 1, True) == infrared_state
