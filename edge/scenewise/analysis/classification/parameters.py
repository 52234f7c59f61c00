"""Parameters of the classification stage. The decision model's weights are fitted separately."""

from dataclasses import dataclass, field

VERIFIER_CALLS_PER_SECOND = 2.0


@dataclass(frozen=True, slots=True)
class RotationParameters:
    """The search for people who are not upright in the image."""

    calls_per_second: float = 0.05  # a budget of its own, so that it displaces no other call
    burst_seconds: float = 80.0
    max_call_count: int = 4  # for one track
    min_angle: float = 35.0  # degrees from upright; the networks tolerate less
    min_elongation: float = 1.6  # of the foreground
    min_drift: float = 0.5  # sizes
    min_side: float = 24.0  # pixels
    # By ObjectClass. A horizontal person resembles an animal.
    max_upright_logits: tuple[float, float, float] = (1.0, 1.0, 3.0)
    max_vehicle_score: float = 0.5  # the detector's
    min_person_logit: float = 4.0  # high, because an animal turned on end resembles a person


@dataclass(frozen=True, slots=True)
class ClassificationParameters:
    """Thresholds are probabilities unless a unit is given. A size is sqrt(box area)."""

    rotation: RotationParameters = field(default_factory=RotationParameters)

    # The decision.
    alert_threshold: float = 0.4  # of P(class) * P(moved), at a sensitivity of 0.5
    # By ObjectClass: sufficient without the verifier. Hard cases halve the distance to 1.
    confident_probabilities: tuple[float, float, float] = (0.9, 0.83, 0.85)
    verified_probability: float = 0.75  # each verifier call moves the threshold halfway to this
    small_object_side: float = 48.0  # pixels; the threshold stays high for smaller objects
    probable_probability: float = 0.5
    plausible_probability: float = 0.15  # below it, a verifier call is speculative
    min_novelty: float = 0.2  # 1 minus the correlation of a box with the background
    min_real_foreground_ratio: float = 0.25  # for Decision.REAL
    min_blob_drift: float = 0.1  # sizes, before an undetected blob is evaluated
    sliver_aspect_ratio: float = 4.5  # a thinner box at the frame edge is not evaluated
    sliver_width: float = 8.0  # pixels; nor is a narrower one, unless it is a vehicle
    new_track_hits: int = 3  # up to which a track may be the continuation of an animal
    max_animal_height_ratio: float = 1.2  # of such a track to that animal
    end_on_aspect_ratio: float = 2.0  # height over width of an animal that is seen end-on
    end_on_speed: float = 0.35  # its vertical speed, in heights per second
    max_end_on_height: float = 96.0  # pixels; the networks recognise a larger one
    parked_overlap: float = 0.6  # fraction of a box inside a parked vehicle's

    # Verifier scheduling.
    verifier_calls_per_second: float = VERIFIER_CALLS_PER_SECOND
    burst_seconds: float = 2.0  # capacity of that budget
    speculative_share: float = 0.05  # of that budget
    speculative_burst_seconds: float = 30.0
    reward: float = 1.0  # speculative calls added for each confirmed object
    first_verify_seconds: float = 0.39  # track age at the first call
    second_verify_seconds: float = 0.39  # the next interval; it doubles, or triples on a rejection
    max_verify_interval: float = 8.0  # seconds
    growth_ratio: float = 1.5  # growth of the longer side that permits a call at once
    loitering_seconds: float = 30.0  # after which the verifier searches for a lost person
    movement_threshold_ratio: float = 0.75  # P(moved) needed for a call, over the alert threshold
    spare_movement: float = 0.3  # multiplies that for a blob, with the speculative budget unspent
    min_crowded_hits: int = 1  # before a track that touches another object is verified
    confident_logit: float = 2.0  # a verifier logit below its negative is a rejection
    min_verifier_iou: float = 0.3  # with the track's box, for the verifier alone to count

    # Learning.
    pseudo_label_probability: float = 0.9  # above which a track trains the ensemble
    min_sample_foreground_ratio: float = 0.15
