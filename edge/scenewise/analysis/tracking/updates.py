"""Updating one track from a detection, a missed detection or the passage of time."""

from scenewise.analysis.track import (
    CONFIRMED,
    STATIC,
    TENTATIVE,
    Detection,
    Region,
    SceneDetection,
    measure_displacement,
)
from scenewise.analysis.tracking.kalman import BoxFilter
from scenewise.analysis.tracking.record import TrackRecord
from scenewise.analysis.tracking.transitions import Trigger, apply_transition
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from scenewise.core.object_classes import VEHICLE

SCORE_WINDOW = 4  # detections in the running mean of a track's score


def apply_detection(track: TrackRecord, detection: Detection, frame: Frame) -> None:
    """Update `track` with the `detection` that was matched to it in `frame`."""
    if track.is_guided:  # the network only audits it
        _record_hit(track, detection, frame.time)
        return
    box = detection.box
    if not track.hits and not track.is_confirmed:
        _initialise_from_detection(track, detection, frame)
    elif detection.is_truncated and not track.misses:
        box = box.union(track.box.clip(frame.bounds))
    # A detection that scores below the track's mean often covers only part of the object.
    error_factor = max(track.score / detection.score, 1) ** 2 if not track.misses else 1
    error = track.parameters.filter.detection_error * error_factor / detection.score
    apply_box_measurement(track, box, error, frame)
    _record_hit(track, detection, frame.time)
    if not track.is_confirmed:
        _update_static_state(track, frame)


def apply_box_measurement(track: TrackRecord, box: Box, error: float, frame: Frame) -> None:
    """Correct `track` with a network's `box` in `frame`. `error` is its deviation, in sizes."""
    track.filter.update_box(box, error, frame.bounds)
    _record_observation(track, frame)


def apply_scene_detection(track: TrackRecord, detection: SceneDetection, frame: Frame) -> None:
    """Move `track` to the scene `detection` that was matched to it in `frame`."""
    track.filter.set_state(detection.box.clip(frame.bounds), detection.velocity)
    track.scene_detection, track.guided_at, track.moved_at = detection, frame.time, frame.time
    track.is_guided, track.is_moving, track.misses = True, True, 0
    _record_observation(track, frame)


def _record_observation(track: TrackRecord, frame: Frame) -> None:
    track.seen_box, track.seen_at, track.measured_at = track.box, frame.time, frame.time
    apply_transition(track, Trigger.RECOVER, frame.time)
    if (
        track.is_moving
        and measure_displacement(track.stationary_box, track.box, frame.bounds)
        > track.parameters.stationary_displacement
    ):
        track.stationary_box, track.stationary_since = track.box, frame.time


def _initialise_from_detection(track: TrackRecord, detection: Detection, frame: Frame) -> None:
    """Replace a blob's box with the first detection, keeping the distance travelled."""
    dx, dy = track.origin.estimate_shift_to(track.box, frame.bounds)
    if detection.foreground_ratio < 2 * track.parameters.min_foreground_ratio:
        dx, dy = track.drift = 0.0, 0.0  # the blob was light passing over a background object
    track.origin, track.object_class = detection.box.translate(-dx, -dy), detection.object_class
    track.filter = BoxFilter(detection.box, track.parameters.filter, track.filter.velocity)


def _record_hit(track: TrackRecord, detection: Detection, time: float) -> None:
    if not (track.is_crowded and track.colours):
        pairs = zip(track.colours or detection.colours, detection.colours, strict=True)
        track.colours = tuple([0.7 * old + 0.3 * new for old, new in pairs])
    track.detection, track.searched_at = detection, time
    track.foreground_ratio = track.seen_ratio = detection.foreground_ratio
    track.hits, track.misses = track.hits + 1, 0
    track.score += (detection.score - track.score) / min(track.hits, SCORE_WINDOW)


def _update_static_state(track: TrackRecord, frame: Frame) -> None:
    """Decide between STATIC and TENTATIVE for an unconfirmed track that was just detected."""
    parameters, has_foreground = track.parameters, track.has_foreground
    is_vehicle = track.object_class == VEHICLE
    # A parked vehicle gets twice the tolerance, because an opening door changes its box.
    is_parked = track.state is STATIC and is_vehicle
    tolerance = parameters.stationary_displacement / (1 if is_parked else 2)
    is_stationary = measure_displacement(track.origin, track.box, frame.bounds) < tolerance
    min_hits = parameters.static_foreground_hits if has_foreground else parameters.static_hits
    is_old = frame.time - track.created_at > parameters.settling_seconds and track.hits >= min_hits
    is_static = is_stationary and (
        is_old or track.state is STATIC or track.moved_at < track.created_at
    )
    apply_transition(track, Trigger.SETTLE if is_static else Trigger.MOVE, frame.time)
    if (is_static and not has_foreground) or (
        is_stationary and is_vehicle and track.hits >= parameters.stationary_vehicle_hits
    ):
        track.drift = 0.0, 0.0  # the optical flow came from another object
    if not track.is_moving and not has_foreground:
        track.origin, track.drift = track.box, (0.0, 0.0)


def handle_missed_detection(
    track: TrackRecord, frame: Frame, regions: list[Region], detections: list[Detection]
) -> None:
    """Update `track`, which matched none of the `detections` in the `regions` of `frame`."""
    visible_box = track.box.clip(frame.bounds)
    if visible_box.area < track.box.area * track.parameters.min_visible_area:
        apply_transition(track, Trigger.LEAVE_FRAME, frame.time)
        return
    was_searched = any(region.covers(visible_box) for region in regions)
    if track.is_guided:
        track.searched_at = frame.time if was_searched else track.searched_at
        return
    if was_searched:
        _record_miss(track, frame.time)
    if track.state is STATIC:
        has_expired = _has_static_track_expired(track, frame.time)
    elif track.state is TENTATIVE:
        _demote_to_blob_if_missed(track)
        has_expired = _has_tentative_track_expired(track, visible_box, detections, frame.time)
    elif track.misses:
        is_occluded = track.is_crowded and track.misses > track.parameters.tolerated_misses
        if is_occluded or not track.has_foreground:
            apply_transition(track, Trigger.LOSE, frame.time)
        has_expired = _has_confirmed_track_expired(track, frame)
    else:
        has_expired = False
    if has_expired:
        apply_transition(track, Trigger.EXPIRE, frame.time)


def _record_miss(track: TrackRecord, time: float) -> None:
    # A stopped vehicle cannot leave without motion, so until then a miss is a detector error.
    track.misses += track.moved_at > track.seen_at or not track.is_stopped_vehicle
    track.searched_at = time
    has_settled = track.stationary_seconds > track.parameters.settling_seconds
    if track.is_confirmed and has_settled and not track.has_foreground:
        track.filter.box, track.filter.velocity = track.seen_box, (0.0, 0.0)


def _demote_to_blob_if_missed(track: TrackRecord) -> None:
    if track.hits and track.misses > min(track.hits - 1, track.parameters.tolerated_misses):
        track.hits, track.score = 0, 0.0


def _has_static_track_expired(track: TrackRecord, time: float) -> bool:
    return (
        track.misses >= track.parameters.max_static_misses
        or time - track.measured_at > track.parameters.max_hidden_seconds
    )


def _has_tentative_track_expired(
    track: TrackRecord, visible_box: Box, detections: list[Detection], time: float
) -> bool:
    """A blob also expires when it lies inside another track's detection."""
    if time - track.measured_at > track.parameters.tentative_seconds:
        return True
    min_overlap = track.parameters.association.part_overlap
    return not track.hits and any(
        visible_box.fraction_inside(detection.box) > min_overlap
        and not _may_be_driver(visible_box, detection)
        for detection in detections
    )


def _may_be_driver(blob: Box, detection: Detection) -> bool:
    """Whether `blob` has the proportions of a person who stands in front of `detection`."""
    box = detection.box
    return (
        detection.object_class == VEHICLE
        and blob.height > box.height / 2
        and blob.width < box.width * 2 / 3
    )


def _has_confirmed_track_expired(track: TrackRecord, frame: Frame) -> bool:
    parameters = track.parameters
    unseen_seconds, unmeasured_seconds = frame.time - track.seen_at, frame.time - track.measured_at
    # An object that was stationary is more likely hard to detect than gone.
    extra_seconds = min(track.stationary_seconds, parameters.foreground_hold_seconds)
    if track.state is CONFIRMED:
        return unseen_seconds > parameters.foreground_hold_seconds + extra_seconds
    if _is_near_frame_edge(track, frame) and not track.has_foreground:
        return unmeasured_seconds > parameters.tentative_seconds / 2 and track.misses > 1
    return (
        unmeasured_seconds > parameters.lost_seconds[track.object_class] + extra_seconds
        or unseen_seconds > parameters.max_hidden_seconds
    )


def _is_near_frame_edge(track: TrackRecord, frame: Frame) -> bool:
    seen_box = track.seen_box
    margin = 0.5 if any(track.box.find_touched_edges(frame.bounds)) else 0.1
    expanded = seen_box.expand(margin * seen_box.width, margin * seen_box.height / 2)
    return any(expanded.find_touched_edges(frame.bounds))


def park_if_stationary(track: TrackRecord, time: float) -> None:
    """Make the confirmed `track` STATIC if it is parked or motionless at `time` (seconds)."""
    parameters, seconds = track.parameters, track.stationary_seconds
    # A vehicle that has just arrived cannot be background: the track has switched to a parked one.
    has_switched = (
        track.detection is not None
        and parameters.settling_seconds / 2 < seconds < parameters.settling_seconds
        and track.foreground_ratio < parameters.min_foreground_ratio
    )
    is_parked = track.object_class == VEHICLE and (
        seconds > parameters.parked_seconds or has_switched
    )
    if is_parked or time - track.moved_at > parameters.max_motionless_seconds:
        apply_transition(track, Trigger.PARK, time)


def merge_tracks(new_track: TrackRecord, target: TrackRecord, time: float) -> None:
    """Continue the confirmed `target` from `new_track`, which is removed, at `time` (seconds)."""
    target.filter, target.seen_box = new_track.filter, new_track.box
    target.detection, target.misses, target.is_moving = new_track.detection, 0, True
    target.seen_at = target.searched_at = target.measured_at = target.moved_at = time
    target.foreground_ratio = target.seen_ratio = new_track.foreground_ratio
    apply_transition(target, Trigger.RECOVER, time)
    apply_transition(new_track, Trigger.MERGE, time)
