"""The tracker, which is the only writer of tracks.

A Kalman filter follows each box. Optical flow measures its velocity, and the detector its position.
Where the scene detector follows an object, it gives both.
Motion blobs without a detection get tracks too, so that the verifier can classify them."""

import math
from collections.abc import Iterator, Sequence

from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import (
    CONFIRMED,
    LOST,
    MIN_OBJECT_SCORE,
    NO_SCENE_DETECTIONS,
    REMOVED,
    STATIC,
    TENTATIVE,
    ClassificationResults,
    Decision,
    Detection,
    Region,
    RegionRequest,
    SceneDetection,
    SceneDetections,
    Track,
    compute_relative_speed,
)
from scenewise.analysis.tracking import association, guidance, optical_flow, updates
from scenewise.analysis.tracking.arrivals import ArrivalRate
from scenewise.analysis.tracking.parameters import TrackingParameters
from scenewise.analysis.tracking.record import TrackRecord
from scenewise.analysis.tracking.transitions import Trigger, apply_transition
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from scenewise.core.object_classes import PERSON, VEHICLE


class Tracker:
    """For each frame, call `predict`, `update` and `apply_classifications`, in that order."""

    def __init__(self, parameters: TrackingParameters | None = None) -> None:
        self.parameters = parameters or TrackingParameters()
        self._tracks: list[TrackRecord] = []
        self._last_id, self._time = 0, 0.0
        self._arrivals = ArrivalRate(self.parameters.association)

    def reset(self) -> None:
        """Drop all tracks. Ids are not reused, because other stages key their state by id."""
        self._tracks = []

    @property
    def tracks(self) -> list[Track]:
        return [track.create_snapshot(self._time) for track in self._tracks]

    def get_occupied_boxes(self) -> list[Box]:
        """Return the boxes in which the background model must not be updated."""
        return [
            track.box
            for track in self._tracks
            if (track.state is CONFIRMED and not track.is_stopped_vehicle)
            or (
                track.state is TENTATIVE
                and track.hits > 1
                and self._time - track.created_at < self.parameters.settling_seconds
            )
        ]

    def predict_swept_boxes(self, seconds: float) -> Iterator[Box]:
        """Yield the area that each moving confirmed track will cover in the next `seconds`."""
        for track in self._tracks:
            if track.state is CONFIRMED and track.is_moving:
                vx, vy = track.filter.velocity
                yield track.box.union(track.box.translate(vx * seconds, vy * seconds))

    def predict(
        self, frame: Frame, foreground: Foreground, scene: SceneDetections = NO_SCENE_DETECTIONS
    ) -> list[Track]:
        """Advance all tracks to `frame`, and apply the detections of the `scene` detector.

        Blobs of `foreground` that no track explains get tracks of their own.
        """
        elapsed, self._time = frame.time - self._time, frame.time
        self._tracks = [track for track in self._tracks if track.state is not REMOVED]
        self._arrivals.advance(elapsed)
        if any(foreground.camera_shift):
            for track in self._tracks:
                track.translate(*foreground.camera_shift)
        parameters = self.parameters.guidance
        matches = guidance.match_scene_detections(
            self._tracks, scene.detections, frame.time, parameters
        )
        for track in self._tracks:
            is_recent = frame.time - track.guided_at < parameters.hold_seconds
            track.is_guided = is_recent or track in matches.values()
        self._measure_velocities(elapsed, frame, foreground)
        for track in self._tracks:
            previous_box, track.detection = track.box, None
            track.filter.predict(elapsed, track.is_moving)
            if track.is_moving and track.hits:
                _extend_to_frame_edge(track, previous_box, frame, foreground)
        self._apply_scene_detections(scene.detections, matches, frame)
        if not foreground.is_still:
            self._track_blobs(frame, foreground)
        for track in self._tracks:
            track.foreground_ratio = foreground.measure_ratio(track.box)
            if track.is_guided:
                track.seen_ratio = track.foreground_ratio
            track.is_deferred = bool(scene.covered_boxes) and guidance.is_deferred(
                track, scene.covered_boxes, parameters
            )
        return self.tracks

    def update(
        self, frame: Frame, foreground: Foreground, regions: list[Region],
        detections: list[Detection],
    ) -> list[Track]:  # fmt: skip
        """Match the `detections` from the `regions` of `frame` to tracks, and start new tracks.

        `foreground` tells whether an unmatched detection is moving.
        """
        matches = association.match_detections(self._tracks, detections, self._arrivals.ratios)
        for detection_index, track_index in matches.items():
            updates.apply_detection(self._tracks[track_index], detections[detection_index], frame)
        for track in self._tracks:
            if not track.detection:
                updates.handle_missed_detection(track, frame, regions, detections)
        for index, detection in enumerate(detections):
            if index in matches:
                continue
            is_moving = foreground.measure_activity(detection.box) > self.parameters.min_activity
            if not self._is_spurious(detection, is_moving) and (
                new_track := self._create_track(detection.box, is_moving)
            ):
                updates.apply_detection(new_track, detection, frame)
        self._mark_crowded_tracks()
        return self.tracks

    def apply_classifications(
        self, results: ClassificationResults, frame: Frame
    ) -> tuple[list[Track], list[RegionRequest]]:
        """Confirm, merge or park tracks according to the classification `results` for `frame`.

        Return the tracks, and the searches that a pending confirmation waits for.
        """
        requests = []
        for track in self._tracks:
            result = results[track.id]
            track.object_class = result.object_class
            if result.box and track.state is not REMOVED:
                error = self.parameters.filter.blob_error / 2
                updates.apply_box_measurement(track, result.box, error, frame)
            elif result.is_rejected and track.misses:
                apply_transition(track, Trigger.LOSE, frame.time)
        for track in self._tracks:
            decision = results[track.id].decision
            if track.is_confirmed:
                updates.park_if_stationary(track, frame.time)
            elif decision is not Decision.WAIT and track.state is not REMOVED:
                requests += self._confirm_or_merge(track, decision, frame)
                if track.is_confirmed and not track.is_guided:
                    self._arrivals.add_arrival(track.object_class)
        return self.tracks, requests

    def _apply_scene_detections(
        self, detections: Sequence[SceneDetection], matches: dict[int, TrackRecord], frame: Frame
    ) -> None:
        for index, track in matches.items():
            updates.apply_scene_detection(track, detections[index], frame)
        for index, detection in enumerate(detections):
            if index in matches or not detection.can_start_track:
                continue
            parameters = self.parameters.guidance
            if any(guidance.is_duplicate(detection, track, parameters) for track in self._tracks):
                continue
            if new_track := self._create_track(detection.box, is_moving=True):
                new_track.origin, new_track.object_class = detection.origin, detection.object_class
                updates.apply_scene_detection(new_track, detection, frame)

    def _is_spurious(self, detection: Detection, is_moving: bool) -> bool:
        """Whether `detection` is weak, and either motionless or inside a detected track."""
        if not detection.is_truncated and detection.score >= MIN_OBJECT_SCORE:
            return False
        return not is_moving or any(
            track.hits
            and (detection.is_truncated or track.object_class == detection.object_class)
            and detection.box.fraction_inside(track.box) > self.parameters.containment
            for track in self._tracks
        )

    def _measure_velocities(self, elapsed: float, frame: Frame, foreground: Foreground) -> None:
        parameters, flow_tracks = self.parameters, []
        for track in self._tracks:
            if track.is_guided:
                continue
            vx, vy = track.filter.velocity
            predicted_box = track.filter.box.translate(vx * elapsed, vy * elapsed)
            if has_changed := foreground.measure_activity(predicted_box) > parameters.min_activity:
                track.moved_at = frame.time
            track.is_moving = frame.time - track.moved_at < parameters.repeated_frame_seconds
            is_occluded = track.is_confirmed and not has_changed and not track.has_foreground
            if track.state is LOST or (
                is_occluded
                and compute_relative_speed(predicted_box, (vx, vy)) > parameters.min_coasting_speed
            ):
                _decay_velocity(track, elapsed)
            elif track.is_confirmed and track.is_stopped_vehicle:  # its driver must not drag it
                track.filter.velocity = 0.0, 0.0
            elif has_changed and (track.hits or track.is_confirmed or _has_shifted(track, frame)):
                flow_tracks.append(track)
            elif not track.is_moving:
                track.filter.update_velocity((0.0, 0.0), parameters.filter.flow_error / 10)
        if flow_tracks:
            self._apply_optical_flow(flow_tracks, elapsed, frame, foreground)

    def _apply_optical_flow(
        self, tracks: list[TrackRecord], elapsed: float, frame: Frame, foreground: Foreground
    ) -> None:
        predicted_shifts = [
            (track.filter.velocity[0] * elapsed, track.filter.velocity[1] * elapsed)
            for track in tracks
        ]
        boxes = [track.box.clip(frame.bounds) for track in tracks]
        shifts = optical_flow.measure_flow(foreground, boxes, predicted_shifts)
        for track, predicted_shift, shift in zip(tracks, predicted_shifts, shifts, strict=True):
            gate = track.box.width / 4 if track.is_crowded else math.sqrt(track.box.area)
            is_established = track.hits >= self.parameters.established_hits
            if not shift or (is_established and math.dist(shift, predicted_shift) > gate):
                continue  # probably the flow of an occluding object, or of a lighting change
            track.drift = track.drift[0] + shift[0], track.drift[1] + shift[1]
            if track.state is not STATIC:  # STATIC tracks move only through detections
                velocity = shift[0] / elapsed, shift[1] / elapsed
                track.filter.update_velocity(velocity, self.parameters.filter.flow_error)

    def _track_blobs(self, frame: Frame, foreground: Foreground) -> None:
        parameters, explained_boxes, undetected_tracks = self.parameters, [], []
        for track in self._tracks:
            if track.state is STATIC or track.state is LOST or track.is_stopped_vehicle:
                continue
            is_probable = (
                track.score > MIN_OBJECT_SCORE
                and track.seen_ratio > 2 * parameters.min_foreground_ratio
            )
            if (track.misses or not track.hits) and not track.is_guided:
                undetected_tracks.append(track)
            elif track.is_confirmed or track.is_guided or is_probable:
                explained_boxes.append(track.box.expand(track.box.width / 8, track.box.height / 12))
        blobs = foreground.find_blobs(explained_boxes)
        matches = association.match_blobs(undetected_tracks, blobs, self._arrivals.ratios)
        for index, blob in enumerate(blobs):
            if index in matches:
                _apply_blob(undetected_tracks[matches[index]], blob, frame)
            elif not any(
                track.is_confirmed and blob.fraction_inside(track.box) > parameters.blob_containment
                for track in undetected_tracks
            ):
                self._create_track(blob, is_moving=True)

    def _create_track(self, box: Box, is_moving: bool) -> TrackRecord | None:
        """At `max_tracks`, evict the stalest unconfirmed track, or return None if there is none."""
        if len(self._tracks) >= self.parameters.max_tracks:
            evictable = [track for track in self._tracks if not track.is_confirmed]
            if not evictable:
                return None
            self._tracks.remove(min(evictable, key=lambda track: track.measured_at))
        self._last_id += 1
        track = TrackRecord.from_box(self._last_id, box, self._time, self.parameters)
        self._tracks.append(track)
        if is_moving:
            track.is_moving, track.moved_at = True, self._time
        return track

    def _mark_crowded_tracks(self) -> None:
        active = [t for t in self._tracks if t.state is CONFIRMED and not t.is_stopped_vehicle]
        for track in self._tracks:
            if not active:
                track.is_crowded = False
                continue
            vicinity = track.box.expand(track.box.width / 6, track.box.height / 12)
            neighbours = [t for t in active if t is not track and vicinity.intersection_area(t.box)]
            track.is_crowded = bool(neighbours)
            # A lost person does not time out while another object occludes their position.
            is_lost_person = track.state is LOST and track.object_class == PERSON
            if is_lost_person and any(
                track.box.fraction_inside(t.box) > self.parameters.containment for t in neighbours
            ):
                track.measured_at = self._time

    def _confirm_guided_track(self, track: TrackRecord, frame: Frame) -> None:
        """`guidance` has ruled out lost tracks, and its own peak tells it from its neighbours.

        It may still be a part of a vehicle that the scene detector does not know as one.
        """
        vehicles = (
            other
            for other in self._tracks
            if other.object_class == VEHICLE
            and not (other.is_guided and track.object_class == VEHICLE)
        )
        parent = next((other for other in vehicles if association.is_part(track, other)), None)
        track.duplicate_of = parent.id if parent else None
        if not parent:
            apply_transition(track, Trigger.CONFIRM, frame.time)

    def _confirm_or_merge(
        self, track: TrackRecord, decision: Decision, frame: Frame
    ) -> list[RegionRequest]:
        if track.is_guided:
            self._confirm_guided_track(track, frame)
            return []
        unguided = [other for other in self._tracks if not other.is_guided]
        lost = association.find_reidentification_match(
            track, unguided, frame.bounds, self._arrivals.ratios
        )
        parent = next(
            (t for t in self._tracks if t is not lost and association.is_part(track, t)), None
        )
        if parent:
            track.duplicate_of = parent.id
            if association.has_outgrown(track, parent):
                updates.merge_tracks(track, parent, frame.time)
            return []
        track.duplicate_of = None
        if decision is Decision.REAL and not (lost and lost.box.intersection_area(track.box)):
            return []
        if lost:
            track.duplicate_of = lost.id
            if not lost.misses:  # first check whether that object is still at its position
                return [RegionRequest(lost.id)]
            updates.merge_tracks(track, lost, frame.time)
            return []
        if covering := [t for t in self._tracks if association.may_cover_track(t, track)]:
            return [RegionRequest(other.id) for other in covering]
        apply_transition(track, Trigger.CONFIRM, frame.time)
        return []


def _decay_velocity(track: TrackRecord, elapsed: float) -> None:
    parameters, (vx, vy) = track.parameters, track.filter.velocity
    if track.object_class == VEHICLE:
        retention = parameters.vehicle_velocity_retention**elapsed
    else:
        retention = parameters.velocity_retention**elapsed
    track.filter.velocity = vx * retention, vy * retention


def _apply_blob(track: TrackRecord, blob: Box, frame: Frame) -> None:
    if track.hits or track.is_confirmed:  # a blob measures position, but not shape
        dx, dy = track.box.estimate_shift_to(blob, frame.bounds)
        blob = track.box.translate(dx, dy).clip(frame.bounds)
    elif blob.area > track.parameters.blob_growth_ratio * track.stationary_box.area:
        track.stationary_box, track.misses = blob, 0  # an object may have joined it: search again
    if blob.area:
        track.filter.update_box(blob, track.parameters.filter.blob_error, frame.bounds)
    track.measured_at = track.moved_at = frame.time
    track.is_moving = True


def _has_shifted(track: TrackRecord, frame: Frame) -> bool:
    """Most blobs only oscillate, and do not justify the cost of optical flow."""
    return track.measured_at > track.created_at and any(
        track.origin.estimate_shift_to(track.box, frame.bounds)
    )


def _extend_to_frame_edge(
    track: TrackRecord, previous_box: Box, frame: Frame, foreground: Foreground
) -> None:
    """Keep an entering object's box at the frame edge while the foreground reaches that edge."""
    if any(touched := previous_box.find_touched_edges(frame.bounds)):
        union = previous_box.union(track.box)
        sides = zip(foreground.find_reached_edges(union, touched), union, track.box, strict=True)
        track.filter.box = Box(
            *[outer if is_reached else side for is_reached, outer, side in sides]
        )
