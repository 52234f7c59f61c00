"""Parameters of the scene detector. A size is the square root of an object's box area."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class TrackletParameters:
    """How peaks are linked, and when a tracklet is worth a verifier call."""

    start_logit: float = 0.0  # of a peak that starts a tracklet
    gate: float = 0.6  # sizes from the predicted centre, within which a peak continues one
    gate_growth: float = 0.3  # sizes that the gate grows for each second without a peak
    first_gate: float = 0.3  # sizes that are added while the velocity is unknown
    established_hit_count: int = 6
    timeouts: tuple[float, float] = (0.5, 2.6)  # seconds without a peak: new, and established
    min_evidence: float = 8.0  # summed logits of a mature tracklet
    min_travel: float = 0.8  # sizes, likewise
    min_straightness: float = 0.7  # likewise
    # To be verified and to start a track: where the verifier is usually undecided on the class, and
    # where it is decisive. In the first case the networks are no fallback, so a lower mean logit
    # will do. But the verifier hardly rejects foliage there, so more travel is needed.
    strong_logits: tuple[float, float] = (0.2, 0.8)
    strong_travels: tuple[float, float] = (1.3, 0.8)
    # Added to the second logit while the store is empty: a young cascade has met few shadows.
    young_logit_penalty: float = 0.9
    covering_logit: float = 0.2  # from which the networks leave its object to a proven cascade
    start_seconds: float = 3.0  # after the verifier accepts it, for which it may start a track
    min_speed: float = 0.3  # sizes a second, from which it needs every frame
    max_deferral: float = 2.0  # seconds for which the networks wait for its verification
    max_count: int = 96  # for each class


@dataclass(frozen=True, slots=True)
class VerificationParameters:
    """When the verifier is called on a mature tracklet."""

    calls_per_second: float = 2.0
    burst_seconds: float = 4.0
    retry_seconds: float = 0.79  # after a rejection
    max_call_count: int = 4  # for one tracklet
    audit_seconds: float = 1.5  # after acceptance, until the second call that training needs


@dataclass(frozen=True, slots=True)
class TrainingParameters:
    """How windows are sampled and labelled, and when a model is fitted and goes live."""

    min_seed_count: int = 6  # objects that the networks confirmed, before the first fit
    seed_samples: tuple[int, int] = (12, 4)  # for each of those: before and after trust
    seed_seconds: float = 1.0  # after a detection, for which its track's box is accurate
    seed_size_ratio: float = 1.4  # between a seed's box and the size model, at most
    sample_seconds: float = 0.59  # between the samples of a tracklet
    max_tracklet_samples: int = 12
    misaligned_count: int = 3  # negatives around each positive
    misaligned_offsets: tuple[float, float] = (0.3, 0.8)  # in the object's width and height
    background_probability: float = 0.4  # that a still window is added as a negative too
    mature_sampling_rate: float = 0.3  # fraction of tracklets sampled once the store is full
    vehicle_part_rate: float = 0.5  # fraction of vehicle detections that give negatives
    validation_interval: int = 6  # one object in so many is only validated on

    static_travel: float = 0.7  # sizes: a tracklet that travels less is clutter
    positive_travel: float = 2.5  # sizes that a tracklet must travel to be labelled an object
    positive_hit_count: int = 10

    redundant_duty_cycle: tuple[float, float] = (60.0, 300.0)  # seconds: running, and in all
    refit_growth: float = 0.25  # new positives, as a fraction of those stored, that start a fit
    min_new_positives: int = 15
    # A candidate's limits on the held-out windows. Each grows by its second value divided by the
    # square root of the held-out positives' count, since few windows give a noisy figure.
    max_error_rate: tuple[float, float] = (0.25, 0.7)  # balanced between the labels
    max_loss_ratio: tuple[float, float] = (1.0, 1.5)  # to the live model's loss
    rollback_sample_count: int = 300  # new windows on which the last two models are compared
    rollback_loss_ratio: float = 1.3


@dataclass(frozen=True, slots=True)
class UnnamedParameters:
    """When the owner is asked to name objects that no network recognises."""

    sampling_travel: float = 1.0  # sizes of optical flow, from which a track is sampled
    min_travel: float = 3.0  # likewise, for it to count as an object
    min_novelty: float = 0.3  # a patch of light leaves the background's texture, so it has less
    sample_seconds: float = 0.39
    sample_counts: tuple[int, int] = (3, 12)  # of one object: minimum and maximum
    min_count: int = 6  # similar objects, before the owner is asked
    max_count: int = 16
    max_age: float = 86400.0  # seconds for which an object and its image stay in memory
    max_size_ratio: float = 1.5  # to the median size


@dataclass(frozen=True, slots=True)
class SceneDetectorParameters:
    unnamed: UnnamedParameters = field(default_factory=UnnamedParameters)
    tracklets: TrackletParameters = field(default_factory=TrackletParameters)
    verification: VerificationParameters = field(default_factory=VerificationParameters)
    training: TrainingParameters = field(default_factory=TrainingParameters)
