"""The parameters of online learning."""

from dataclasses import dataclass, field

from scenewise.learning.scene_detector.parameters import SceneDetectorParameters


@dataclass(frozen=True, slots=True)
class LearningParameters:
    """Parameters of sampling, training and validation. Ratios and scores are in [0, 1]."""

    # Sampling. A class's interval between samples of one track starts at the minimum, and grows by
    # the minimum after every `examples_per_interval_step` learned examples.
    sample_interval_range: tuple[float, float] = (0.39, 4.0)  # minimum and maximum, in seconds
    examples_per_interval_step: int = 30
    max_pending_samples: int = 8  # per track that has no pseudo-label yet
    min_samples_to_label: int = 3  # at which a confirmed track is labelled before it ends

    # Training.
    replay_buffer_size: int = 110  # examples per class; they are relearned by a new starter
    examples_per_trial_range: tuple[int, int] = (12, 60)  # initial and final
    batch_size_per_class: int = 16
    new_examples_per_batch: int = 8
    max_scene_ratio: float = 0.7  # of a batch; the rest is from the starter's training set
    max_checkpoints: int = 6
    max_rejections: int = 4  # consecutive; then the candidate is reset to the live ensemble
    rollback_check_probability: float = 0.34  # per trial, of a comparison with an older ensemble
    rollback_margin: float = 0.03  # accuracy by which the older ensemble must be better

    # Validation. Losses are relative to the starter, on the starter's validation set.
    max_recall_loss: float = 0.05  # mean over the classes
    max_person_recall_loss: float = 0.08
    scene_weight: float = 0.75  # of the scene's examples in a class's accuracy
    min_scene_examples: int = 4  # per class, for the full `scene_weight`

    scene_detector: SceneDetectorParameters = field(default_factory=SceneDetectorParameters)
