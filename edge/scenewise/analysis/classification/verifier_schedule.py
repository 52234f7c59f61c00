"""When the verifier should run on one track."""

import math

from scenewise.analysis.classification.assessment import Assessment, FrameContext
from scenewise.analysis.classification.parameters import ClassificationParameters
from scenewise.analysis.detection.verifier import MIN_VERIFIABLE_SIDE
from scenewise.analysis.track import LOST, Decision, Track
from scenewise.core.object_classes import ANIMAL, PERSON
from scenewise.core.token_bucket import TokenBucket


class VerifierSchedule:
    """Exponential backoff between the verifier calls for one track."""

    __slots__ = ("_interval", "_next_call_at", "_parameters", "_verified_side")

    def __init__(self, parameters: ClassificationParameters) -> None:
        self._parameters = parameters
        self._next_call_at = -math.inf
        self._interval = parameters.second_verify_seconds
        self._verified_side = math.inf  # the box's longer side at the last call

    def is_due(self, track: Track, time: float) -> bool:
        """Return whether the backoff has passed at `time` (seconds), or `track` has grown."""
        return time >= self._next_call_at or self._has_grown(track)

    def postpone(self, track: Track, time: float, is_rejected: bool) -> None:
        """Record a call for `track` at `time` (seconds). Back off further if it `is_rejected`."""
        self._next_call_at = time + self._interval * (3 if is_rejected else 1)
        self._verified_side = track.box.longer_side
        self._interval = min(
            self._interval * (3 if is_rejected else 2), self._parameters.max_verify_interval
        )

    def needs_verification(
        self, track: Track, assessment: Assessment, context: FrameContext,
        speculative_budget: TokenBucket,
    ) -> bool:  # fmt: skip
        """Return whether a call could change the `assessment` of `track` in `context`.

        The fuller the `speculative_budget`, the less movement an undetected blob needs.
        """
        time, result = context.frame.time, assessment.result
        if track.state is LOST and result.object_class == PERSON:
            return self._is_lost_loiterer(track, time)
        if not track.in_view or result.decision is Decision.CONFIRM:
            return False
        if track.is_confirmed:
            return self._needs_recheck(track, assessment, time)
        # A blob's box is imprecise, so its movement is underestimated.
        is_blob = not (track.hits or assessment.evidence.verifier_output)
        spare_fraction = speculative_budget.tokens / speculative_budget.capacity if is_blob else 0.0
        min_movement = self._parameters.movement_threshold_ratio * context.threshold
        min_movement *= self._parameters.spare_movement**spare_fraction
        has_moved = track.is_moving and result.movement_probability > min_movement
        return has_moved and self._is_candidate_ready(track, assessment, time)

    def _has_grown(self, track: Track) -> bool:
        return track.box.longer_side > self._parameters.growth_ratio * self._verified_side

    def _is_lost_loiterer(self, track: Track, time: float) -> bool:
        """A loitering person joins the background, where only the networks can find them."""
        return (
            track.seen_at - (track.confirmed_at or 0.0) > self._parameters.loitering_seconds
            and time - track.seen_at > self._parameters.max_verify_interval / 4
        )

    def _needs_recheck(self, track: Track, assessment: Assessment, time: float) -> bool:
        """Whether a confirmed track has gone undetected, or is an animal that may be a person."""
        parameters = self._parameters
        if track.misses and time - track.seen_at > parameters.max_verify_interval / 2:
            return True
        return assessment.result.object_class == ANIMAL and (
            self._has_grown(track)
            or assessment.detector_probability > parameters.plausible_probability
        )

    def _is_candidate_ready(self, track: Track, assessment: Assessment, time: float) -> bool:
        """Whether an unconfirmed track is old, distinct and large enough to verify."""
        parameters = self._parameters
        # Wait longer if the detector alone is likely to confirm the track.
        is_converging = (
            track.detection
            and assessment.result.score > parameters.probable_probability
            and not assessment.evidence.verifier_output
        )
        min_age = parameters.first_verify_seconds * (1.5 if is_converging else 1)
        return (
            time - track.created_at >= min_age
            and track.duplicate_of is None
            and (track.hits >= parameters.min_crowded_hits or not track.is_crowded)
            and track.box.longer_side >= MIN_VERIFIABLE_SIDE
        )
