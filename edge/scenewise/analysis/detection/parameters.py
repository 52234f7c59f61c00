"""Parameters of the detection stage.

A `run` is the cost of one standard region. A `size` is the object's own side length.
"""

from dataclasses import dataclass

MIN_DETECTION_SCORE = 0.15  # detectors discard candidates up to this score while decoding


@dataclass(frozen=True, slots=True)
class DetectionParameters:
    """Filtering and deduplication of a detector's output."""

    min_score: float = MIN_DETECTION_SCORE
    no_foreground_penalty: float = 0.4  # added to min_score for a box without foreground
    full_foreground_ratio: float = 0.4  # from which that penalty is zero
    min_side: float = 4.0  # region pixels
    truncation_margin: float = 2.5  # region pixels from an inner edge of the region
    same_object_iou: float = 0.5
    truncated_overlap: float = 0.5  # of a truncated box inside a better one, for a duplicate
    same_class_overlap: float = 0.8  # of the smaller of two boxes of one class, for a duplicate


@dataclass(frozen=True, slots=True)
class SchedulerParameters:
    """The detector's budget, and the search interval of each track."""

    burst_seconds: float = 1.5  # capacity of the budget
    speculative_share: float = 0.1  # of the budget, for motion that may be no object
    speculative_burst_seconds: float = 3.0
    reward: float = 6.0  # speculative runs added for each confirmed object

    batch_seconds: float = 0.39  # deferrable searches run every second frame, to share regions
    stride: float = 0.9  # sizes that an isolated object may travel between searches
    max_interval: float = 1.2  # seconds between searches for a moving object
    audit_interval: float = 3.0  # seconds between searches for what the scene detector follows
    audit_priority: float = 0.6
    stationary_interval: float = 3.0  # and for a stationary one
    fast_speed: float = 0.5  # sizes per second
    eager_hits: int = 6  # up to which a probable object is searched in every frame
    min_hits: int = 3  # below which any detected track is
    max_eager_misses: int = 2  # after which a confirmed track is searched at max_interval

    margin: float = 0.14  # sizes around an object; doubled if its box is uncertain
    min_object_cells: int = 8  # side of the smallest object, in motion map cells
    max_blob_aspect_ratio: float = 2.5  # a wider blob includes a shadow or several objects
    # A blob may be one object, several or part of one, so each miss tries the next scale.
    scales: tuple[float, float, float] = (1.0, 0.6, 1.6)

    survey_seconds: float = 50.0  # between searches of parking areas
    survey_shares: tuple[float, ...] = (0.15, 0.45)  # vehicle sides, relative to the area's
