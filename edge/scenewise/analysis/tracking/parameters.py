"""Parameters of the tracking stage.

A `size` is the square root of the object's box area. Ratios and overlaps are fractions of a box.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class FilterParameters:
    """Standard deviations of the Kalman filter."""

    initial_speed_error: float = 3.0  # sizes per second
    acceleration: float = 1.2  # sizes per second squared
    position_noise: float = 0.2  # sizes per second that a box shifts on a turning object
    flow_error: float = 0.4  # sizes per second
    detection_error: float = 0.05  # sizes, at a score of 1
    blob_error: float = 0.2  # sizes
    scene_errors: tuple[float, float] = (0.14, 0.5)  # of a scene detection: sizes, and per second


@dataclass(frozen=True, slots=True)
class AssociationParameters:
    """Matching of detections and blobs to tracks. Each `_error` is the deviation that costs 1."""

    position_error: float = 0.24  # sizes, in addition to the filter's variance
    shape_error: float = 0.36  # log ratio of heights
    colour_error: float = 70.0  # 8-bit levels
    gate: float = 11.0  # the cost from which a pair is rejected
    max_position_variance: float = 0.3  # larger errors are left to re-identification
    confirmed_blob_tolerance: float = 1.2  # multiplies shape_error for a confirmed track's blob
    tentative_blob_tolerance: float = 2.0  # the same for any other track
    min_blob_iou: float = 0.35  # for a blob-only track to take a detection
    class_mismatch: float = 0.5  # relative score deficit above which the classes differ
    max_nested_area_ratio: float = 6.0  # between an object and a part of it
    foreground_drop_tolerance: float = 0.2  # loss of foreground ratio that costs nothing
    background_iou: float = 0.7  # IoU from which a background object matches at no extra cost
    static_iou: float = 0.5  # IoU above which a static track has priority for a detection

    # Busy scenes.
    arrival_seconds: float = 30.0  # time constant of the count of recent arrivals
    arrival_count_limits: tuple[float, float] = (1.5, 15.0)  # between which matching tightens

    # Duplicate tracks.
    part_overlap: float = 0.6  # of a part's box, inside the whole object's box
    max_velocity_difference: float = 0.7  # between rider and vehicle, relative to vehicle speed
    max_ridden_height_ratio: float = 2.0  # of a vehicle to its rider
    max_limb_height_ratio: float = 0.6
    max_limb_score: float = 0.6
    fragment_area_ratio: float = 5.0  # of the whole object to a fragment, at least
    stale_box_seconds: float = 0.5
    covering_height_ratio: float = 1.3
    outgrown_score_tolerance: float = 0.1
    outgrown_overlap: float = 0.8
    outgrown_area_ratio: float = 2.0

    # Re-identification of lost tracks.
    reidentification_radius: float = 2.5  # sizes from the lost track
    same_position_overlap: float = 0.5
    same_position_speed: float = 0.7  # sizes per second; a faster vehicle has left its position
    duplicate_gap_seconds: float = 1.0  # from a track's last detection to its duplicate's creation
    coexistence_seconds: float = 0.3  # tracks seen together for longer are different objects
    reentry_seconds: float = 2.0  # an object that enters the frame later is a new one


@dataclass(frozen=True, slots=True)
class GuidanceParameters:
    """Matching of scene detections to tracks. Distances are in the detection's sizes."""

    hold_seconds: float = 0.5  # after a scene detection, for which a track stays guided
    handover_seconds: float = 0.3  # without one, after which another tracklet may take the track
    tentative_radius: float = 0.7  # within which a tracklet takes an unconfirmed track
    confirmed_radius: float = 0.8
    lost_radius: float = 1.2  # likewise, for a track that was last seen before the tracklet began
    velocity_seconds: float = 0.5  # converts a difference of velocities to a distance
    course_seconds: float = 1.0  # for which the last scene detection gives a lost track's course
    max_size_ratio: float = 2.7
    duplicate_iou: float = 0.4  # with a guided track, above which a tracklet starts no track
    part_fraction: float = 0.7  # of its box inside a larger object, likewise
    part_size_ratio: float = 1.6
    covered_overlap: float = 0.5  # with a covered box, from which the networks skip a track
    covered_size_ratio: float = 2.0  # a larger track may be something else
    audit_interval: int = 10  # the networks examine one covered track in so many


@dataclass(frozen=True, slots=True)
class TrackingParameters:
    """Track creation, measurement and removal."""

    filter: FilterParameters = field(default_factory=FilterParameters)
    association: AssociationParameters = field(default_factory=AssociationParameters)
    guidance: GuidanceParameters = field(default_factory=GuidanceParameters)
    max_tracks: int = 96

    # Motion and foreground.
    min_activity: float = 0.02  # changed fraction of a box above which the object is moving
    repeated_frame_seconds: float = 0.45  # some cameras repeat an image for this long
    min_foreground_ratio: float = 0.12  # above which the foreground shows an object
    visible_foreground_fraction: float = 0.4  # of the ratio at the last detection
    faded_foreground_fraction: float = 0.85  # of the ratio at the last detection
    min_coasting_speed: float = 0.3  # sizes per second, for an occluded track to keep moving
    vehicle_velocity_retention: float = 0.6  # per second without a measurement
    velocity_retention: float = 0.2  # the same for people and animals, which stop and turn
    blob_growth_ratio: float = 2.0  # area growth after which a blob is searched again
    blob_containment: float = 0.8  # a blob this far inside a confirmed track starts no track
    containment: float = 0.5  # a box this far inside another is a fragment, or occluded
    established_hits: int = 3  # detections after which a track's estimate is trusted

    # Stationary objects.
    stationary_displacement: float = 0.3  # sizes
    settling_seconds: float = 2.0  # stationary time after which an object is expected to stay
    static_hits: int = 3  # detections before a track without foreground becomes STATIC
    static_foreground_hits: int = 13  # the same for a track with foreground
    stationary_vehicle_hits: int = 9  # from which a stationary vehicle's flow is discarded
    parked_seconds: float = 30.0
    max_motionless_seconds: float = 900.0  # after which the track must be on an inanimate object

    # Missed detections.
    min_visible_area: float = 0.25  # fraction of the box inside the frame
    tolerated_misses: int = 2  # for a tentative or crowded track
    max_static_misses: int = 6
    tentative_seconds: float = 1.3  # timeout without a detection or blob
    lost_seconds: tuple[float, float, float] = (8.0, 3.0, 10.0)  # timeout, by ObjectClass
    foreground_hold_seconds: float = 20.0  # for which foreground alone keeps a track CONFIRMED
    max_hidden_seconds: float = 300.0  # occluded, or without motion that triggers a search
