"""A classification result for every track.

Tracks that the detector leaves ambiguous go to the verifier.
"""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from scenewise.analysis.classification.assessment import Assessment, FrameContext
from scenewise.analysis.classification.decision import DecisionModel, get_alert_threshold
from scenewise.analysis.classification.parameters import ClassificationParameters
from scenewise.analysis.classification.rotation import RotationSearch
from scenewise.analysis.classification.verifier_schedule import VerifierSchedule
from scenewise.analysis.detection.verifier import Verifier, VerifierOutput
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import (
    CONFIRMED,
    ClassificationResult,
    ClassificationResults,
    Decision,
    Track,
)
from scenewise.core.frame import Frame
from scenewise.core.object_classes import CLUTTER
from scenewise.core.token_bucket import TokenBucket
from scenewise.learning.model.examples import (
    COLUMN_OF_CLASS,
    Sample,
    add_detection_inputs,
    extract_inputs,
)


@dataclass(slots=True)
class _TrackEntry:
    """The classifier's state for one track."""

    assessment: Assessment
    schedule: VerifierSchedule
    rotation: RotationSearch
    sampled_at: float = -math.inf


class Classifier:
    def __init__(
        self, model: DecisionModel, verifier: Verifier | None, sensitivity: float = 0.5,
        parameters: ClassificationParameters | None = None,
    ) -> None:  # fmt: skip
        """Decide with `model`, `verifier` and `parameters`. `sensitivity` is from 0 to 1."""
        self.model, self.verifier, self.sensitivity = model, verifier, sensitivity
        self.parameters = parameters or ClassificationParameters()
        self.verifier_call_count = 0
        self.verifier_calls_per_second = self.parameters.verifier_calls_per_second
        self._last_angle = 0.0  # at which a person was last found
        self.reset()

    def reset(self) -> None:
        """Discard the state of all tracks, and reset the verifier budgets."""
        self._entries: dict[int, _TrackEntry] = {}
        self._time = -math.inf  # of the previous frame
        self._budget = TokenBucket(self.parameters.burst_seconds)
        self._speculative_budget = TokenBucket(self.parameters.speculative_burst_seconds)
        self._rotation_budget = TokenBucket(self.parameters.rotation.burst_seconds)

    def update(
        self, tracks: list[Track], frame: Frame, foreground: Foreground, is_night: bool,
        sample_intervals: list[float] | None = None, budget_fraction: float = 1.0,
    ) -> ClassificationResults:  # fmt: skip
        """Classify the `tracks` of `frame`, given its `foreground` and whether it `is_night`.

        `sample_intervals` are the seconds between training samples for each ensemble column; None
        disables sampling. `budget_fraction` scales the verifier budget under CPU load.
        """
        threshold = get_alert_threshold(self.sensitivity, self.parameters.alert_threshold)
        context = FrameContext(
            frame, foreground, is_night, self.model, threshold, bool(self.verifier)
        )
        self._refill_budgets(tracks, frame.time, budget_fraction)
        self._entries = {t.id: self._entries.get(t.id) or self._create_entry() for t in tracks}
        ambiguous = [track for track in tracks if self._assess_track(track, tracks, context)]
        results = {track_id: entry.assessment.result for track_id, entry in self._entries.items()}
        # A frame with an alert gets no verifier call, which would delay that alert.
        if not any(
            results[t.id].decision is Decision.CONFIRM and t.duplicate_of is None for t in tracks
        ):
            verified = self._verify_first_track(ambiguous, context)
            results |= verified or self._search_rotation(tracks, context)
        for track in tracks:
            entry = self._entries[track.id]
            if sample_intervals and self._is_sample_due(track, context, sample_intervals):
                sample, entry.sampled_at = _extract_sample(track, context), frame.time
                results[track.id] = replace(results[track.id], sample=sample)
        return results

    def _refill_budgets(self, tracks: list[Track], time: float, fraction: float) -> None:
        """Each confirmed object earns speculative calls, because it may have a companion."""
        parameters, speculative = self.parameters, self._speculative_budget
        count = sum(track.confirmed_at == self._time and not track.is_guided for track in tracks)
        speculative.tokens = min(
            speculative.tokens + parameters.reward * count, speculative.capacity
        )
        rate, self._time = fraction * self.verifier_calls_per_second, time
        self._budget.refill(rate, time)
        speculative.refill(rate * parameters.speculative_share, time)
        self._rotation_budget.refill(fraction * parameters.rotation.calls_per_second, time)

    def _create_entry(self) -> _TrackEntry:
        parameters = self.parameters
        return _TrackEntry(
            Assessment(parameters),
            VerifierSchedule(parameters),
            RotationSearch(parameters.rotation),
        )

    def _assess_track(self, track: Track, tracks: list[Track], context: FrameContext) -> bool:
        """Update the evidence and decision for `track`. Return whether it needs the verifier."""
        entry, budget = self._entries[track.id], self._speculative_budget
        assessment, schedule = entry.assessment, entry.schedule
        may_verify = (
            context.has_verifier
            and not (track.is_guided or track.is_deferred)
            and schedule.is_due(track, context.frame.time)
            # With the speculative budget spent, most blobs skip evaluation altogether.
            and not (budget.tokens < 1 and not track.detection and assessment.is_speculative(track))
        )
        assessment.update_evidence(track, tracks)
        assessment.update_decision(track, context, may_verify)
        return may_verify and schedule.needs_verification(track, assessment, context, budget)

    def _verify_first_track(
        self, tracks: list[Track], context: FrameContext
    ) -> ClassificationResults:
        """Verify the likeliest and largest of the ambiguous `tracks` that the budgets allow."""

        def get_sort_key(track: Track) -> float:
            probability = self._entries[track.id].assessment.detector_probability
            return -probability - track.box.longer_side / context.frame.width

        for track in sorted(tracks, key=get_sort_key):
            budgets = [self._budget]
            if self._entries[track.id].assessment.is_speculative(track):
                budgets.append(self._speculative_budget)
            if all(budget.tokens >= 1 for budget in budgets):
                for budget in budgets:
                    budget.tokens -= 1
                output = self._run_verifier(track, context, self._entries[track.id].rotation.angle)
                return {track.id: self._apply_verifier_output(track, output, context)}
        return {}

    def _search_rotation(self, tracks: list[Track], context: FrameContext) -> ClassificationResults:
        """Verify one of `tracks` that may be a rotated person. Only a positive output counts."""
        for track in tracks if self._rotation_budget.tokens >= 1 else ():
            entry = self._entries[track.id]
            angle = entry.rotation.propose_angle(track, entry.assessment, context, self._last_angle)
            if angle is None:
                continue
            self._rotation_budget.tokens -= 1
            output = self._run_verifier(track, context, angle)
            if not entry.rotation.record_result(angle, output.logits):
                break
            self._last_angle = angle
            entry.assessment.evidence.clear_verifier_outputs()
            return {track.id: self._apply_verifier_output(track, output, context)}
        return {}

    def _run_verifier(self, track: Track, context: FrameContext, angle: float) -> VerifierOutput:
        assert self.verifier
        self.verifier_call_count += 1
        return self.verifier.verify(context.frame, track.box.clip(context.frame.bounds), angle)

    def _apply_verifier_output(
        self, track: Track, output: VerifierOutput, context: FrameContext
    ) -> ClassificationResult:
        entry, frame = self._entries[track.id], context.frame
        assessment = entry.assessment
        assessment.evidence.add_verifier_output(output, track.box.clip(frame.bounds))
        assessment.verified_at = frame.time
        result = assessment.evaluate(track, context, may_verify=True)
        is_rejected = max(output.logits) < -self.parameters.confident_logit
        entry.schedule.postpone(track, frame.time, is_rejected)
        verified_box = output.boxes[result.object_class]
        has_box = output.logits[result.object_class] > 0 and verified_box.area
        needs_box = not track.detection and (track.state is not CONFIRMED or track.misses)
        return replace(
            result, box=verified_box if has_box and needs_box else None, is_rejected=is_rejected
        )

    def _is_sample_due(self, track: Track, context: FrameContext, intervals: list[float]) -> bool:
        """Verified tracks are always sampled. Others need a label and an accurate box."""
        entry = self._entries[track.id]
        if entry.assessment.verified_at == context.frame.time:
            return True
        # The paper preset has no verifier, and labels single samples itself.
        result = entry.assessment.result
        label = result.pseudo_label if context.has_verifier else result.object_class
        if label is None or not (track.is_moving and track.in_view):
            return False
        has_accurate_box = (track.detection and not track.detection.is_truncated) or (
            label == CLUTTER and not track.hits
        )
        is_easy = context.has_verifier and not entry.assessment.evidence.verifier_output
        interval = intervals[COLUMN_OF_CLASS[label]] * (2 if is_easy else 1)
        return (
            has_accurate_box
            and track.foreground_ratio > self.parameters.min_sample_foreground_ratio
            and context.frame.time - entry.sampled_at >= interval
        )


def _extract_sample(track: Track, context: FrameContext) -> Sample:
    detection = track.detection
    box = detection.box if detection else track.box.clip(context.frame.bounds)
    inputs = extract_inputs(box, context.frame, context.foreground)
    if detection:
        inputs = add_detection_inputs(inputs, detection.scores, detection.embedding)
    return Sample(inputs)
