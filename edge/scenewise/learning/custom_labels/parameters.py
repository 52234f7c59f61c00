"""The parameters of custom labels."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class CustomLabelParameters:
    """Matching thresholds and safety limits.

    A similarity is the cosine between two embeddings. A person probability is that of the base
    classifier, which is fitted to the reference set only. A tuple has one value per object class:
    person, vehicle, animal.
    """

    max_hypotheses: int = 3  # that IMORL retains

    # A close match to a lesson's image gets the lesson's label.
    close_similarities: tuple[float, ...] = (0.85, 0.83, 0.75)  # by the class of the lesson
    person_penalty: float = 0.15  # added to the threshold at a person probability of 1
    same_object_similarity: float = 0.9  # above it, a scene example shows the lesson's object
    duplicate_similarity: float = 0.999  # above it, two images are the same
    max_scene_match_ratio: float = 0.03  # of the other scene examples that may match closely

    # A loose match also needs IMORL's vote, and a low person probability.
    loose_similarities: tuple[float, ...] = (0.6, 0.4, 0.3)  # by the class of the object
    max_person_probabilities: tuple[float, ...] = (0.03, 0.15, 0.5)  # likewise
    min_vote: float = 0.9

    # Limits on lessons that could suppress an alert for a person.
    person_probability: float = 0.85  # above it, an image of such a lesson matches nothing
    suspected_person_probability: float = 0.15  # above this median, photos are rejected
    max_suppressed_ratio: float = 0.02  # of validation people, for a lesson from photos
    max_relabelled_ratio: float = 0.05  # of validation people or vehicles, for its other labels

    # Tracks that have no event are classified repeatedly.
    recheck_seconds: float = 1.0  # initial interval
    reencode_similarity: float = 0.7  # above it, a crop is embedded exactly as a lesson's image is
    release_probability: float = 0.7  # person probability above which a track loses its label
    release_count: int = 2  # consecutive checks above `release_probability` that this takes

    # The alert for a person who resembles a suppressing lesson is deferred for a better view.
    deferral_similarity: float = 0.45
    max_deferral_seconds: float = 2.0
    deferral_recheck_seconds: float = 0.4
