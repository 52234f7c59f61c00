"""Verifier scheduling and class decisions, with scripted network outputs."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.analysis.classification.classifier import Classifier
from scenewise.analysis.classification.decision import DecisionModel, get_alert_threshold
from scenewise.analysis.classification.evidence import extract_movement_features
from scenewise.analysis.classification.explanation import explain_track
from scenewise.analysis.classification.parameters import ClassificationParameters
from scenewise.analysis.detection.verifier import VerifierOutput
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import CONFIRMED, TENTATIVE, Decision, Detection, Track
from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.core.frame import Frame
from scenewise.core.object_classes import CLUTTER, OBJECT_CLASSES
from scenewise.learning.model.starter import BUNDLED_MODELS_DIRECTORY, DECISION_FILE

PARAMETERS = ClassificationParameters()
MODEL = DecisionModel.load(BUNDLED_MODELS_DIRECTORY / DECISION_FILE)
CLEAR, FAINT, ANIMAL, UNDETECTED = [0.9, 0, 0], [0.4, 0, 0.1], [0.05, 0, 0.8], None
PERSON_LOGITS, CLUTTER_LOGITS, ANIMAL_LOGITS, MIXED_LOGITS = (
    [6, -6, -6],
    [-6, -6, -6],
    [-6, -6, 6],
    [5, -6, 6],
)
IMAGE = np.zeros((400, 400, 3), np.uint8)
NOW, EMPTY = np.random.default_rng(0).integers(256, size=(2, 100, 100), dtype=np.uint8)
FULL, NONE = np.full_like(NOW, 255), np.zeros_like(NOW)
CHANGED = Foreground(4, NOW, NOW, EMPTY, FULL, FULL, NONE, is_still=False)
UNCHANGED = Foreground(4, NOW, NOW, NOW, NONE, NONE, NONE, is_still=False)


@dataclass
class ClassifierHarness:
    """Moving tracks with scripted detections, and a verifier that always returns `logits`."""

    logits: list
    sensitivity: float = 0.5
    foreground: Foreground = field(default_factory=lambda: CHANGED)
    budget_fraction: float = 1.0
    velocity: tuple = (0, 0)
    aspect_ratio: float = 2

    def __post_init__(self):
        self.verified_frames, self.labels, self.confirmed_at, self.frames = [], {}, {}, 0
        self.classifier = Classifier(MODEL, self, self.sensitivity)

    def verify(self, frame, box, angle):
        self.verified_frames.append(frame.number)
        return VerifierOutput(self.logits, [box] * 3)

    def run_frames(self, frames, *walkers, side=100):
        for number in range(self.frames, self.frames + frames):
            frame, self.tracks = Frame.from_rgb(number, number / 5, IMAGE), []
            for track_id, scores in enumerate(walkers):
                origin = Box.from_centre(60, 200, side / self.aspect_ratio, side)
                box = origin.translate(offset := min(15 * number, 250), 0)
                self.tracks.append(
                    Track(
                        track_id, CONFIRMED if track_id in self.labels else TENTATIVE, box, origin,
                        drift=(offset, 0), detection=scores and Detection(box, scores),
                        velocity=self.velocity, was_searched=True,
                        hits=(number + 1) * bool(scores),
                        misses=(number + 1) * (not scores), seen_at=frame.time,
                        foreground_ratio=self.foreground.measure_ratio(box), is_moving=True,
                    )
                )  # fmt: skip
            self.results = self.classifier.update(
                self.tracks,
                frame,
                self.foreground,
                is_night=False,
                budget_fraction=self.budget_fraction,
            )
            for track_id, result in self.results.items():
                if result.decision is Decision.CONFIRM or track_id in self.labels:
                    self.labels[track_id] = OBJECT_CLASSES[result.object_class]
                if result.decision is Decision.CONFIRM:
                    self.confirmed_at.setdefault(track_id, number)
        self.frames += frames
        return [self.labels.get(track_id) for track_id in range(len(walkers))]


def test_confident_detection_alerts_without_verifier():
    harness = ClassifierHarness(CLUTTER_LOGITS)
    assert harness.run_frames(6, CLEAR) == ["person"] and not harness.verified_frames


@pytest.mark.parametrize(
    ("scores", "logits", "label"),
    [
        (FAINT, PERSON_LOGITS, "person"),
        (FAINT, CLUTTER_LOGITS, None),
        (UNDETECTED, PERSON_LOGITS, "person"),
        (UNDETECTED, CLUTTER_LOGITS, None),
    ],
)
def test_verifier_resolves_ambiguous_tracks(scores, logits, label):
    harness = ClassifierHarness(logits)
    assert harness.run_frames(25, scores) == [label] and 1 <= len(harness.verified_frames) <= 4


def test_verifier_overrides_false_person_detection():
    assert ClassifierHarness(ANIMAL_LOGITS).run_frames(25, FAINT) != ["person"]


def test_person_carrying_animal_is_person():
    assert ClassifierHarness(MIXED_LOGITS).run_frames(15, [0.5, 0, 0.4]) == ["person"]


def test_receding_animal_does_not_become_person():
    harness = ClassifierHarness([-1, -6, 0])
    assert harness.run_frames(8, ANIMAL) == ["animal"]
    assert harness.run_frames(40, [0.65, 0, 0.1], side=50) == ["animal"]


def test_misclassified_head_becomes_person_when_box_grows():
    harness = ClassifierHarness(PERSON_LOGITS)
    assert harness.run_frames(10, ANIMAL, side=60) == ["animal"]
    assert harness.run_frames(3, [0.75, 0, 0.1], side=200) == ["person"]


def test_confirmed_person_keeps_class():
    harness = ClassifierHarness(CLUTTER_LOGITS)
    assert harness.run_frames(6, CLEAR) == harness.run_frames(30, [0, 0.9, 0]) == ["person"]


def test_box_drifting_over_background_is_not_confirmed():
    assert ClassifierHarness(PERSON_LOGITS, foreground=UNCHANGED).run_frames(25, CLEAR) == [None]


@pytest.mark.parametrize(("tokens", "is_verified"), [(3, True), (1, False)])
def test_ambiguous_blob_is_verified_only_with_spare_budget(monkeypatch, tokens, is_verified):
    monkeypatch.setattr(
        "scenewise.analysis.classification.assessment.predict_probability", lambda *_: 0.15
    )
    harness = ClassifierHarness(CLUTTER_LOGITS)
    harness.run_frames(1, UNDETECTED)
    harness.classifier._speculative_budget.tokens = tokens
    harness.run_frames(5, UNDETECTED)
    assert bool(harness.verified_frames) == is_verified


def test_movement_unit_is_capped_for_large_objects():
    def measure_travel(side):
        origin = Box.from_centre(190, 200, side, side)
        track = Track(0, TENTATIVE, origin.translate(20, 0), origin, drift=(20, 0))
        return extract_movement_features(track, CHANGED, Box(0, 0, 400, 400), 1.0)[1:3]

    assert measure_travel(300) == pytest.approx(measure_travel(200))
    assert measure_travel(300)[0] < measure_travel(50)[0]


@pytest.mark.parametrize("budget_fraction", [1, 0.1])
def test_verifier_calls_respect_budget_and_do_not_delay_alerts(budget_fraction):
    harness, baseline = (
        ClassifierHarness([0, -6, -6], budget_fraction=budget_fraction),
        ClassifierHarness(CLUTTER_LOGITS),
    )
    baseline.run_frames(50, CLEAR)
    assert harness.run_frames(50, CLEAR, *[FAINT] * 30)[0] == "person"
    assert harness.confirmed_at[0] == baseline.confirmed_at[0] not in harness.verified_frames
    max_calls = (
        max(1, budget_fraction * PARAMETERS.verifier_calls_per_second * PARAMETERS.burst_seconds)
        + budget_fraction * PARAMETERS.verifier_calls_per_second * 10
    )
    assert (
        max_calls / 2
        < len(harness.verified_frames)
        == len(set(harness.verified_frames))
        <= max_calls
    )


@given(st.floats(-4, 4), st.floats(0, 1), st.floats(0, 1))
def test_higher_sensitivity_never_loses_alert(logit, first, second):
    low, high = (
        ClassifierHarness([logit, -6, -6], s).run_frames(15, FAINT) for s in sorted((first, second))
    )
    assert high == ["person"] or low == [None]


def test_sensitivity_decides_borderline_case():
    outcomes = [
        [ClassifierHarness([logit / 2, -6, -6], s).run_frames(15, FAINT) for s in (0, 1)]
        for logit in range(-6, 6)
    ]
    assert [[None], ["person"]] in outcomes and get_alert_threshold(
        0.5, PARAMETERS.alert_threshold
    ) == pytest.approx(PARAMETERS.alert_threshold)


def test_rejected_motion_is_explained_and_labelled_clutter():
    harness = ClassifierHarness(CLUTTER_LOGITS)
    harness.run_frames(10, UNDETECTED)
    explanation = explain_track(harness.tracks[0], harness.results[0], "not confirmed")
    assert (explanation.label, harness.results[0].pseudo_label) == ("motion", CLUTTER)
    assert explanation.reason == "it was examined closely, and is no person, vehicle or animal"


@pytest.mark.parametrize("text", ["", "{}", '{"detected": [], "verified": [], "movement": []}'])
def test_decision_file_with_wrong_shape_is_rejected(tmp_path, text):
    (tmp_path / DECISION_FILE).write_text(text)
    with pytest.raises(InputError, match="cannot be used"):
        DecisionModel.load(tmp_path / DECISION_FILE)


@pytest.mark.parametrize(("vertical_speed", "label"), [(0, "person"), (40, None)])
def test_a_narrow_object_that_moves_along_its_length_needs_more_evidence(vertical_speed, label):
    harness = ClassifierHarness([2, -6, -1], velocity=(0, vertical_speed), aspect_ratio=2.5)
    assert harness.run_frames(15, FAINT, side=60) == [label]


def test_an_animal_at_the_frame_edge_waits_for_the_verifier():
    harness = ClassifierHarness(PERSON_LOGITS)
    assert harness.run_frames(10, ANIMAL, side=400) != ["animal"] and harness.verified_frames
