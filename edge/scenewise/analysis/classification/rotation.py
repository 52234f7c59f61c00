"""Finding the rotation at which a track is an upright person.

A ceiling fisheye or a camera on its side shows people at any angle, but the networks know only
upright ones. The major axis of the foreground gives the angle, up to a half turn.
"""

import math
from operator import lt

from scenewise.analysis.classification.assessment import Assessment, FrameContext
from scenewise.analysis.classification.parameters import RotationParameters
from scenewise.analysis.track import CONFIRMED, TENTATIVE, Track
from scenewise.core.object_classes import ANIMAL, PERSON, VEHICLE


class RotationSearch:
    """The state of that search for one track. Angles are degrees anticlockwise."""

    __slots__ = ("_parameters", "_tried_angles", "angle")

    def __init__(self, parameters: RotationParameters) -> None:
        self._parameters = parameters
        self._tried_angles: list[float] = []
        self.angle = 0.0  # at which the verifier has found a person

    def propose_angle(
        self, track: Track, assessment: Assessment, context: FrameContext, preferred_angle: float
    ) -> float | None:
        """Return the next angle to try for `track`, or None if it is no rotated person.

        Of the two that its axis allows in `context`, the one nearer to `preferred_angle` is first.
        `assessment` has the verifier's upright output.
        """
        if not self._is_candidate(track, assessment, context):
            return None
        axis_angle, elongation = context.foreground.measure_axis(track.box)
        angle = (axis_angle % 180) - 90
        if elongation < self._parameters.min_elongation or abs(angle) < self._parameters.min_angle:
            return None
        target = self._tried_angles[-1] + 180 if self._tried_angles else preferred_angle
        return angle if math.cos(math.radians(angle - target)) >= 0 else angle + 180

    def record_result(self, angle: float, logits: list[float]) -> bool:
        """Record the verifier's `logits` at `angle`. Return whether they show a person."""
        self._tried_angles.append(angle)
        if is_person := logits[PERSON] > self._parameters.min_person_logit:
            self.angle = angle
        return is_person

    def _is_candidate(self, track: Track, assessment: Assessment, context: FrameContext) -> bool:
        """Whether `track` travels in full view, and the verifier recognised nothing upright."""
        parameters, evidence = self._parameters, assessment.evidence
        return (
            evidence.verifier_output is not None
            and (
                track.state is TENTATIVE
                or (track.state is CONFIRMED and track.object_class == ANIMAL)
            )
            and track.is_moving
            and not (self.angle or track.is_crowded or track.is_guided or track.is_deferred)
            and len(self._tried_angles) < parameters.max_call_count
            and all(map(lt, evidence.logits.values, parameters.max_upright_logits))
            and evidence.peak_scores[VEHICLE] < parameters.max_vehicle_score
            and math.hypot(*track.drift) > parameters.min_drift * math.sqrt(track.box.area)
            and track.box.longer_side >= parameters.min_side
            and not any(track.box.find_touched_edges(context.frame.bounds))
        )
