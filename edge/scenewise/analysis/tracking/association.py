"""Matching detections and blobs to tracks, and finding tracks that are the same object.

Matching is gated nearest neighbour: greedy, in order of Mahalanobis distance."""

import math

from scenewise.analysis.track import (
    CONFIRMED,
    LOST,
    MIN_OBJECT_SCORE,
    STATIC,
    Detection,
    compute_relative_speed,
)
from scenewise.analysis.tracking.arrivals import QUIET, ArrivalRatios
from scenewise.analysis.tracking.record import TrackRecord
from scenewise.core.box import Box, match_greedily
from scenewise.core.object_classes import ANIMAL, PERSON, VEHICLE


def match_detections(
    tracks: list[TrackRecord], detections: list[Detection], arrival_ratios: ArrivalRatios = QUIET
) -> dict[int, int]:
    """Return a map from indices of `detections` to the indices of the `tracks` they continue.

    High `arrival_ratios` narrow the gate.
    """
    candidates = []
    for track_index, track in enumerate(tracks):
        max_cost = _get_max_cost(track, arrival_ratios)
        for index, detection in enumerate(detections):
            if (cost := _compute_detection_cost(track, detection)) < max_cost:
                cost += max_cost * _compute_priority_penalty(track, detection)
                candidates.append((cost, index, track_index))
    return match_greedily(candidates)


def match_blobs(
    tracks: list[TrackRecord], blobs: list[Box], arrival_ratios: ArrivalRatios = QUIET
) -> dict[int, int]:
    """Return a map from indices of `blobs` to indices of `tracks`. Confirmed tracks match first.

    High `arrival_ratios` narrow the gate.
    """
    candidates = []
    for track_index, track in enumerate(tracks):
        parameters, max_cost = track.parameters.association, _get_max_cost(track, arrival_ratios)
        if track.is_confirmed:
            tolerance, penalty = parameters.confirmed_blob_tolerance, 0.0
        else:
            tolerance, penalty = parameters.tentative_blob_tolerance, parameters.gate
        for index, blob in enumerate(blobs):
            if (cost := _compute_distance(track, blob, tolerance)) < max_cost:
                candidates.append((cost + penalty, index, track_index))
    return match_greedily(candidates)


def _get_max_cost(track: TrackRecord, arrival_ratios: ArrivalRatios) -> float:
    """A cost is twice a negative log likelihood, and competes with the prior of a new object."""
    ratio = arrival_ratios[track.object_class] if track.hits or track.is_confirmed else 1
    return track.parameters.association.gate - 2 * math.log(ratio)


def _compute_distance(track: TrackRecord, box: Box, shape_tolerance: float = 1.0) -> float:
    parameters = track.parameters.association
    ax0, ay0, ax1, ay1 = track.filter.box
    bx0, by0, bx1, by1 = box
    width, height = (ax1 - ax0 + bx1 - bx0) / 2, (ay1 - ay0 + by1 - by0) / 2
    dx, dy = (ax0 + ax1 - bx0 - bx1) / 2, (ay0 + ay1 - by0 - by1) / 2
    size, error = math.sqrt(width * height), parameters.position_error
    variance = min(track.filter.position_variance, parameters.max_position_variance) * size * size
    cost = dx * dx / (variance + (error * width) ** 2) + dy * dy / (
        variance + (error * height) ** 2
    )
    if cost > 2 * parameters.gate:
        return cost
    log_width, log_height = math.log((ax1 - ax0) / (bx1 - bx0)), math.log((ay1 - ay0) / (by1 - by0))
    shape_variance = (shape_tolerance * parameters.shape_error) ** 2
    return cost + (log_width * log_width / 3 + log_height * log_height) / shape_variance


def _compute_detection_cost(track: TrackRecord, detection: Detection) -> float:
    box, parameters = track.filter.box, track.parameters.association
    gate = parameters.gate
    if not track.hits and not track.is_confirmed:
        # A blob passes its displacement on only to a detection that overlaps it well.
        return gate * (1 + parameters.min_blob_iou - box.iou(detection.box))
    if track.state is LOST and track.misses > 1 and not box.intersection_area(detection.box):
        return gate
    cost = _compute_distance(track, detection.box)
    mismatch = 1 - detection.scores[track.object_class] / detection.score
    # An animal may be reclassified as a person, but a parked car must not match a pedestrian.
    involves_vehicle = VEHICLE in (track.object_class, detection.object_class)
    is_incompatible = mismatch > parameters.class_mismatch and involves_vehicle
    if detection.is_truncated or (_is_established(track) and not is_incompatible):
        # One box may be a part of the other.
        overlap = box.intersection_over_smaller(detection.box)
        max_ratio = parameters.max_nested_area_ratio
        if (
            overlap > parameters.part_overlap
            and 1 / max_ratio < box.area / detection.box.area < max_ratio
        ):
            cost = min(cost, gate * (1.5 - overlap))
    if cost > gate or _is_background_object(track, detection):
        return gate
    penalty = _compute_foreground_penalty(track, detection)
    penalty += mismatch / (2 if is_incompatible else 4)
    return cost + gate * penalty + _compute_colour_cost(track, detection.colours)


def _is_established(track: TrackRecord) -> bool:
    return track.state is CONFIRMED or (
        track.is_moving
        and track.hits >= track.parameters.established_hits
        and track.score > MIN_OBJECT_SCORE
    )


def _is_background_object(track: TrackRecord, detection: Detection) -> bool:
    """Whether `detection` is a parked car or a bush, which a moving `track` must not match.

    People are exempt, because they loiter until they produce no foreground.
    """
    parameters = track.parameters
    return (
        2 * detection.foreground_ratio < parameters.min_foreground_ratio < track.seen_ratio / 2
        and track.object_class != PERSON
        and track.stationary_seconds < parameters.settling_seconds
    )


def _compute_foreground_penalty(track: TrackRecord, detection: Detection) -> float:
    """Penalise pairing a background object with a moving one, in either direction."""
    parameters, association = track.parameters, track.parameters.association
    if not track.is_confirmed and track.seen_ratio < parameters.min_foreground_ratio:
        iou = track.box.iou(detection.box)
        return 2 * detection.foreground_ratio * max(0.0, 1 - iou / association.background_iou)
    if track.stationary_seconds >= parameters.settling_seconds:
        return 0.0
    expected_ratio = track.seen_ratio - association.foreground_drop_tolerance
    return max(0.0, expected_ratio - detection.foreground_ratio)


def _compute_colour_cost(track: TrackRecord, colours: tuple[float, ...]) -> float:
    """The cost is capped, because a lamp or a shadow changes all colours."""
    if not (track.colours and colours):
        return 0.0
    parameters = track.parameters.association
    cost = (math.dist(track.colours, colours) / parameters.colour_error) ** 2
    return min(cost, parameters.gate / 2.5)


def _compute_priority_penalty(track: TrackRecord, detection: Detection) -> float:
    """Order the matching, in units of the gate: confirmed tracks and high scores come first.

    A detection without foreground goes to the STATIC track at its position before any other.
    """
    parameters = track.parameters
    if (
        track.state is STATIC
        and track.box.iou(detection.box) > parameters.association.static_iou
        and detection.foreground_ratio < 2 * parameters.min_foreground_ratio
    ):
        rank = -0.3
    else:
        rank = 0.0 if track.is_confirmed else 0.3 if track.hits else 1.0
    return rank + (1 - detection.score) / 2


def is_part(track: TrackRecord, parent: TrackRecord) -> bool:
    """Return whether `track` is a second box on the confirmed `parent`, its driver or its mount."""
    box, parent_box, parameters = track.box, parent.box, track.parameters.association
    margin = parent_box.longer_side / 4
    if parent.state is not CONFIRMED or not box.intersection_area(
        parent_box.expand(margin, margin)
    ):
        return False
    expanded = parent_box.expand(parent_box.width / 8, parent_box.height / 8)
    overlap = box.intersection_over_smaller(expanded)
    if track.object_class != parent.object_class:
        return _is_part_of_other_class(track, parent, overlap)
    if track.duplicate_of == parent.id and overlap > parameters.part_overlap / 2:
        return True  # hysteresis against box jitter
    is_weak = not (track.detection and track.hits >= track.parameters.established_hits)
    is_limb = (
        track.object_class == PERSON
        and box.height < parent_box.height * parameters.max_limb_height_ratio
        and track.score < parameters.max_limb_score
    )
    is_small = box.area < parent_box.area / parameters.fragment_area_ratio
    is_nested = (
        overlap > parameters.part_overlap and parent.misses < track.parameters.tolerated_misses
    )
    return is_limb or is_nested or (overlap > 0 and (is_small or is_weak))


def _is_part_of_other_class(track: TrackRecord, parent: TrackRecord, overlap: float) -> bool:
    parameters, classes = track.parameters.association, (track.object_class, parent.object_class)
    if classes == (PERSON, VEHICLE):  # a driver or rider
        velocity = parent.filter.velocity
        max_difference = parameters.max_velocity_difference * math.hypot(*velocity)
        return (
            math.dist(track.filter.velocity, velocity) < max_difference
            and overlap > parameters.part_overlap / 2
        )
    if classes == (VEHICLE, PERSON):  # a bicycle or scooter
        return (
            overlap > parameters.part_overlap / 2
            and track.box.height < parameters.max_ridden_height_ratio * parent.box.height
            and track.box.area < parameters.max_nested_area_ratio * parent.box.area
        )
    return track.object_class == ANIMAL and overlap > parameters.part_overlap


def may_cover_track(parent: TrackRecord, track: TrackRecord) -> bool:
    """Return whether the box of `parent` is stale, so that its object may now cover `track`."""
    parameters = track.parameters.association
    return (
        parent.state is CONFIRMED
        and parent.measured_at < track.measured_at - parameters.stale_box_seconds
        and parent.object_class == track.object_class
        and parent.box.height > parameters.covering_height_ratio * track.box.height
        and not parent.misses
        and track.box.intersection_area(parent.box) > 0
    )


def has_outgrown(track: TrackRecord, confirmed: TrackRecord) -> bool:
    """Return whether `confirmed` has shrunk to a part of the object that `track` covers whole."""
    parameters = track.parameters.association
    return (
        track.object_class == confirmed.object_class
        and track.score > confirmed.score - parameters.outgrown_score_tolerance
        and confirmed.box.fraction_inside(track.box) > parameters.outgrown_overlap
        and track.box.area > parameters.outgrown_area_ratio * confirmed.box.area
        and confirmed.detection is None
    )


def find_reidentification_match(
    track: TrackRecord,
    tracks: list[TrackRecord],
    bounds: Box,
    arrival_ratios: ArrivalRatios = QUIET,
) -> TrackRecord | None:
    """Return the undetected confirmed track among `tracks` that the new `track` continues.

    New objects enter at the frame's `bounds`. One that appears elsewhere was probably occluded,
    unless high `arrival_ratios` make another object likelier.
    """
    parameters = track.parameters.association
    has_entered = any(track.origin.find_touched_edges(bounds))
    radius = parameters.reidentification_radius / (2 if has_entered else 1)
    radius /= math.sqrt(arrival_ratios[track.object_class])
    best_match, min_cost = None, parameters.gate
    for lost in tracks:
        if not lost.is_confirmed or lost.detection or lost.object_class != track.object_class:
            continue
        is_same_position = _is_at_same_position(track, lost, has_entered)
        have_coexisted = lost.seen_at > track.created_at + parameters.coexistence_seconds
        has_left = has_entered and track.created_at - lost.seen_at > parameters.reentry_seconds
        if (have_coexisted or has_left) and not is_same_position:
            continue
        distance = _compute_reidentification_distance(track, lost, radius)
        cost = parameters.gate * min(distance, 0.5 if is_same_position else 1)
        if (cost := cost + _compute_colour_cost(lost, track.colours)) < min_cost:
            best_match, min_cost = lost, cost
    return best_match


def _is_at_same_position(track: TrackRecord, lost: TrackRecord, has_entered: bool) -> bool:
    parameters = track.parameters.association
    if lost.box.intersection_over_smaller(track.box) > parameters.same_position_overlap and (
        track.object_class != VEHICLE
        or compute_relative_speed(lost.box, lost.filter.velocity) < parameters.same_position_speed
    ):
        return True
    if (
        track.duplicate_of == lost.id
        and lost.seen_at > track.created_at - parameters.duplicate_gap_seconds
    ):
        return True
    # A person who stood for long has joined the background, and starts walking undetected.
    return (
        lost.object_class == PERSON
        and lost.stationary_seconds > track.parameters.foreground_hold_seconds
        and not has_entered
        and math.dist(lost.box.centre, track.box.centre) < lost.box.longer_side
    )


def _compute_reidentification_distance(
    track: TrackRecord, lost: TrackRecord, radius: float
) -> float:
    """Return the position and height mismatch. `radius`, in sizes, is the gap that gives 1."""
    gap = math.dist(lost.box.centre, track.box.centre)
    if track.object_class == VEHICLE:  # vehicles look alike, but keep their velocity
        gap = 2 * gap + math.dist(lost.filter.velocity, track.filter.velocity) / 2
    else:
        gap = min(gap, math.dist(lost.seen_box.centre, track.origin.centre))
    unseen_seconds = track.measured_at - lost.seen_at
    distance = gap / (radius * math.sqrt(track.box.area) * (1 + min(unseen_seconds, 2) / 2))
    return distance + abs(math.log(lost.box.height / track.box.height)) / 2
