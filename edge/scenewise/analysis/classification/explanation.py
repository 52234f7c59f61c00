"""Why each track does or does not alert, as text for the owner."""

from typing import NamedTuple

from scenewise.analysis.track import STATIC, ClassificationResult, Track
from scenewise.core.box import Box
from scenewise.core.object_classes import CLUTTER, OBJECT_CLASSES

MIN_DISPLAY_SCORE = 0.5  # below it, an undetected track is shown as "motion"


class Explanation(NamedTuple):
    box: Box
    label: str
    score: float
    is_alerting: bool
    reason: str


def explain_track(
    track: Track, result: ClassificationResult, suppression_reason: str
) -> Explanation:
    """Describe `track` and its `result`. `suppression_reason` is empty if it has an event."""
    is_classified = track.hits or track.is_confirmed or result.score > MIN_DISPLAY_SCORE
    label = result.label or (OBJECT_CLASSES[result.object_class] if is_classified else "motion")
    return Explanation(
        track.box,
        label,
        result.score,
        not suppression_reason,
        _get_reason(track, result, suppression_reason),
    )


def _get_reason(track: Track, result: ClassificationResult, suppression_reason: str) -> str:
    if track.is_guided and track.is_confirmed:
        return suppression_reason or "the detector that was learned here follows it"
    if track.is_confirmed:
        return suppression_reason or "it is real, and it has travelled"
    if track.state is STATIC:
        return "it has stood here a while, like a parked car"
    if track.duplicate_of is not None:
        return "it seems to be another object, or a part of one"
    if result.pseudo_label == CLUTTER or result.is_rejected:
        return "it was examined closely, and is no person, vehicle or animal"
    if not track.hits and result.score < MIN_DISPLAY_SCORE:
        if not track.misses:
            return "it has not been examined yet"
        return "the detector found no person, vehicle or animal in it"
    if result.score < result.movement_probability:
        return (
            f"it is not clear enough what it is: {OBJECT_CLASSES[result.object_class]}, "
            f"{result.score:.0%}"
        )
    return "it has not moved far enough"
