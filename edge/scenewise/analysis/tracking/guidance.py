"""Which track each scene detection continues.

A scene detection already has an identity, its tracklet. A tracklet takes over the nearest track
that has none, so that both detectors together raise one alert for one object.
"""

import math
from collections.abc import Sequence

from scenewise.analysis.track import SceneDetection
from scenewise.analysis.tracking.parameters import GuidanceParameters
from scenewise.analysis.tracking.record import TrackRecord
from scenewise.core.box import Box, match_greedily
from scenewise.core.object_classes import ObjectClass


def match_scene_detections(
    tracks: list[TrackRecord], detections: Sequence[SceneDetection], time: float,
    parameters: GuidanceParameters,
) -> dict[int, TrackRecord]:  # fmt: skip
    """Return, by index in `detections`, the one of `tracks` that each continues at `time`."""
    by_tracklet = {t.scene_detection.tracklet_id: t for t in tracks if t.scene_detection}
    matches = {
        index: by_tracklet[detection.tracklet_id]
        for index, detection in enumerate(detections)
        if detection.tracklet_id in by_tracklet
    }
    candidates = [
        (cost + (not track.is_confirmed), index, track_index)
        for index, detection in enumerate(detections)
        if index not in matches
        for track_index, track in enumerate(tracks)
        if (track.hits or track.is_confirmed)
        and time - track.guided_at > parameters.handover_seconds
        and track not in matches.values()
        and (cost := _compute_cost(track, detection, time, parameters)) < 1
    ]
    return matches | {index: tracks[other] for index, other in match_greedily(candidates).items()}


def is_duplicate(
    detection: SceneDetection, track: TrackRecord, parameters: GuidanceParameters
) -> bool:
    """Return whether `detection` shows the object of `track` again, or only a part of it."""
    box, other = detection.box, track.box
    if not track.is_confirmed or not box.intersection_area(other):
        return False
    if track.is_guided:
        return box.iou(other) > parameters.duplicate_iou
    is_inside = box.fraction_inside(other) > parameters.part_fraction
    is_larger = other.longer_side > parameters.part_size_ratio * box.longer_side
    return is_inside and is_larger and not track.misses and track.is_moving


def is_deferred(
    track: TrackRecord, covered_boxes: Sequence[Box], parameters: GuidanceParameters
) -> bool:
    """Return whether the networks may skip `track`, because it is one of `covered_boxes`."""
    if track.is_confirmed or track.id % parameters.audit_interval == 0:
        return False
    return any(
        box.intersection_over_smaller(track.box) > parameters.covered_overlap
        and track.box.longer_side < parameters.covered_size_ratio * box.longer_side
        for box in covered_boxes
    )


def _compute_cost(
    track: TrackRecord, detection: SceneDetection, time: float, parameters: GuidanceParameters
) -> float:
    """Return the distance as a fraction of the radius that applies."""
    classes = track.object_class, detection.object_class
    if classes[0] != classes[1] and classes != (ObjectClass.ANIMAL, ObjectClass.PERSON):
        return math.inf
    sides = track.box.longer_side, detection.box.longer_side
    if max(sides) > parameters.max_size_ratio * min(sides):
        return math.inf
    centre, size = detection.box.centre, math.sqrt(detection.box.area)
    distance = math.dist(centre, track.box.centre)
    if not track.is_confirmed:
        return distance / size / parameters.tentative_radius
    is_tracked_by_networks = track.seen_at > max(track.guided_at, detection.start_time)
    if is_tracked_by_networks or track.seen_at > detection.start_time + parameters.hold_seconds:
        return distance / size / parameters.confirmed_radius
    last = track.scene_detection
    if last and track.seen_at - track.guided_at <= parameters.course_seconds:
        (vx, vy), elapsed = last.velocity, time - track.guided_at
        distance = math.dist(centre, last.box.translate(vx * elapsed, vy * elapsed).centre)
        distance += parameters.velocity_seconds * math.dist(last.velocity, detection.velocity)
    return distance / size / parameters.lost_radius
