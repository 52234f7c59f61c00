"""The thresholds of parcel detection. Levels are 8-bit, and cells are pixels of a zone's crop."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ParcelParameters:
    reference_seconds: float = 2.0  # the image before a visit is one to two such intervals old
    settle_seconds: float = 2.0  # without a visitor, before the first image after a visit
    stability_seconds: float = 1.0  # between the two images after a visit
    max_retry_count: int = 5  # comparisons that are repeated because a change still moves
    max_occupied_seconds: float = 900.0  # for which a motionless person prolongs a visit
    max_gap_seconds: float = 60.0  # between frames; a longer gap discards the reference images
    check_seconds: float = 4.0  # between checks that a parcel is present, outside visits
    min_absent_count: int = 3  # consecutive checks that must find the empty ground
    max_match_ratio: float = 0.4  # distance to the matching descriptor, over that to the other
    max_brightness_ratio: float = 1.8  # beyond it, stored descriptors are not comparable
    max_parcel_count: int = 32

    crop_side: int = 320  # cells
    side_margin: float = 0.08  # around the zone, as a fraction of the frame's height
    top_margin: float = 0.2  # likewise; larger, since zones are drawn on the ground
    min_area: float = 0.0008  # of a parcel, as a fraction of the frame
    max_changed_fraction: float = 0.5  # of the crop; more is a change of light or view
    min_difference: float = 9.0  # levels
    min_relative_difference: float = 0.17  # of a cell's level, or the crop's mean if lower
    noise_factor: float = 4.0  # times the crop's median difference
    hysteresis_ratio: float = 0.6  # of those thresholds, for the rest of a change's cells
    min_distinct_fraction: float = 0.15  # of a change's cells, above the whole threshold
    max_unstable_fraction: float = 0.2  # of a change's cells
    min_shadow_correlation: float = 0.6  # of the texture before and after
    max_flat_texture: float = 0.02  # standard deviation of log brightness
    max_shadow_deviation: float = 0.06  # of the log gain, over cells
    max_shadow_tint: float = 0.25  # between the log gains of two channels
    max_penumbra_slope: float = 0.7  # change of log gain over two cells, relative to the whole step
    min_shadow_gain: float = 0.35
    max_moved_outline_ratio: float = 1.6  # between before and after, if an object only shifted
    max_shifted_outline_ratio: float = 2.5  # the same, if its two parts have exchanged a colour
    max_colour_distance: float = 0.13  # between two views of one object, relative to mean level
    max_moved_area_ratio: float = 3.0  # between the covered and the uncovered area
    min_vehicle_ratio: float = 0.6  # of the visitor's longer side; a dark bag resembles a vehicle
