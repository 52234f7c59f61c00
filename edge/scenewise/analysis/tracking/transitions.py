"""The track state machine. `apply_transition` is the only writer of a track's state."""

from enum import Enum, auto

from scenewise.analysis.track import CONFIRMED, LOST, REMOVED, STATIC, TENTATIVE, TrackState
from scenewise.analysis.tracking.record import TrackRecord


class Trigger(Enum):
    SETTLE = auto()  # it is detected, and has not moved
    MOVE = auto()  # it is detected away from its origin
    CONFIRM = auto()  # classification accepts it as a new object
    LOSE = auto()  # it is missed, and no foreground shows it or the verifier rejects it
    RECOVER = auto()  # a network finds it again, or a new track continues it
    PARK = auto()  # it has been stationary for long
    MERGE = auto()  # it continues another track
    LEAVE_FRAME = auto()
    EXPIRE = auto()  # its timeout has passed


_CANDIDATE_STATES = (TENTATIVE, STATIC)
_CONFIRMED_STATES = (CONFIRMED, LOST)

# For each trigger: the states in which it applies, and the next state.
TRANSITIONS: dict[Trigger, tuple[tuple[TrackState, ...], TrackState]] = {
    Trigger.SETTLE: ((TENTATIVE,), STATIC),
    Trigger.MOVE: ((STATIC,), TENTATIVE),
    Trigger.CONFIRM: (_CANDIDATE_STATES, CONFIRMED),
    Trigger.LOSE: ((CONFIRMED,), LOST),
    Trigger.RECOVER: ((LOST,), CONFIRMED),
    Trigger.PARK: (_CONFIRMED_STATES, STATIC),
    Trigger.MERGE: (_CANDIDATE_STATES, REMOVED),
    Trigger.LEAVE_FRAME: (_CANDIDATE_STATES + _CONFIRMED_STATES, REMOVED),
    Trigger.EXPIRE: (_CANDIDATE_STATES + _CONFIRMED_STATES, REMOVED),
}


def apply_transition(track: TrackRecord, trigger: Trigger, time: float) -> None:
    """Apply `trigger` to `track` at `time` (seconds), unless TRANSITIONS excludes its state."""
    source_states, next_state = TRANSITIONS[trigger]
    if track.state not in source_states:
        return
    track.state = next_state
    match trigger:
        case Trigger.CONFIRM:
            track.confirmed_at = track.stationary_since = time
        case Trigger.PARK:  # driving off will be a new event
            track.confirmed_at, track.origin, track.drift = None, track.box, (0.0, 0.0)
        case Trigger.MERGE:
            track.detection = None
        case Trigger.EXPIRE:  # `Track.was_merged` must be false
            track.duplicate_of = None
