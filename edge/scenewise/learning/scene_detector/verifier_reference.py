"""The verifier's usual output on one class in this scene, to which its thresholds are relative.

It is sure of a person at eye level, and undecided on one seen from overhead. A fixed threshold
would either reject the second or accept shadows beside the first. Where it is undecided, its
logits cannot tell a cat from a person, but the distance of its embedding to the usual ones can.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from scenewise.core.frame import Array

HISTORY_LENGTH, MIN_HISTORY_LENGTH = 100, 4  # tracklets
MIN_OVERLAP = 0.3  # IoU of the verifier's box with the tracklet's: less is a part or a shadow
# Each pair is for the class's logit, and for its margin over the other classes.
ACCEPT_DROPS = (3.2, 6.0)  # below the median, at which a tracklet is rejected
ACCEPT_FLOORS = (-3.5, -5.0)  # below which it is rejected in any scene
ACCEPT_SLOPE = 0.35  # of a positive median, by which the drop shrinks: sure outputs vary less
ACCEPT_CEILING = 2.5  # no threshold is higher
PLAUSIBLE_MEDIANS = (-1.5, -2.5)  # below which the class's tracklets are mostly something else
POSITIVE_DROP, NEGATIVE_DROP = 1.5, 3.5  # logits below the median, for a training label
DECISIVE_LOGIT = 2.0
NEIGHBOUR_COUNT = 3
MAX_NOVELTY = 1.5  # as a multiple of the exemplars' median distance to their own neighbours
# Real crowds give 0.007 to 0.009. Near-identical exemplars must not make everything else novel.
MIN_USUAL_DISTANCE = 0.006
SURE_LOGIT = 4.0  # above which novelty is ignored
OPEN_EXEMPLAR_COUNT = 16  # below it, the exemplars do not yet cover the class's appearances


class VerifierScore(NamedTuple):
    logit: float  # of the tracklet's class
    margin: float  # over the highest logit of another class
    overlap: float
    novelty: float = 0.0  # see `VerifierReference.measure_novelty`


def average_scores(scores: Sequence[VerifierScore]) -> VerifierScore:
    """Return the mean of `scores`, field by field."""
    return VerifierScore(*map(fmean, zip(*scores, strict=True)))


class VerifierReference:
    """`history` holds logit and margin of the latest tracklets that travelled far, and `exemplars`
    the embeddings of the latest that were labelled with the class.

    If `is_named_by_owner`, the verifier need not recognise the class, and only its outliers count.
    """

    def __init__(
        self, history: Iterable[Sequence[float]] = (), exemplars: Iterable[Array] = (),
        is_named_by_owner: bool = False, verifier_checksum: int = 0,
    ) -> None:  # fmt: skip
        self.history = deque(((logit, margin) for logit, margin in history), HISTORY_LENGTH)
        self.is_named_by_owner, self.verifier_checksum = is_named_by_owner, verifier_checksum
        self._set_exemplars(list(exemplars))

    def set_verifier(self, checksum: int) -> None:
        """Start again if the verifier with this `checksum` is not the one that was observed."""
        if checksum != self.verifier_checksum:
            self.verifier_checksum = checksum
            self.history.clear()
            self._set_exemplars([])

    @property
    def is_plausible(self) -> bool:
        """Whether the tracklets are mostly of their class, and not, say, a misnamed cat."""
        if min(len(self.history), len(self.exemplars)) < MIN_HISTORY_LENGTH:
            return False
        pairs = zip(self._compute_medians(), PLAUSIBLE_MEDIANS, strict=True)
        return self.is_named_by_owner or all(value > limit for value, limit in pairs)

    @property
    def is_decisive(self) -> bool:
        """Whether the verifier usually recognises the class here."""
        return self._compute_medians()[0] > DECISIVE_LOGIT

    def measure_novelty(self, embedding: Array) -> float:
        """Return the distance of `embedding` to its nearest exemplars. The usual distance is 1."""
        if self._usual_distance == math.inf:
            return 0.0
        distances = np.sort(1 - self.exemplars @ _normalise(embedding))
        return float(distances[:NEIGHBOUR_COUNT].mean()) / self._usual_distance

    def accepts_score(self, score: VerifierScore) -> bool:
        """Return whether `score` is usual for the class in this scene."""
        return self.accepts_logits(score) and not _is_novel(score)

    def label_tracklet(self, score: VerifierScore, embedding: Array) -> bool | None:
        """Learn from a tracklet that travelled far, with this mean `score` and this `embedding`.

        Return whether it is of the class, or None if that is unclear.
        """
        self.history.append((score.logit, score.margin))
        usual_logit, _ = self._compute_medians()
        if not self.accepts_logits(score):
            return False if score.logit < usual_logit - NEGATIVE_DROP else None
        if score.logit <= usual_logit - POSITIVE_DROP:
            return None
        # A new appearance, such as a wet coat, needs clearer logits than a familiar one.
        is_recognised = self.is_named_by_owner or min(score.logit, score.margin) > 0
        is_clear = is_recognised and score.logit > usual_logit
        if _is_novel(score) and not is_clear and len(self.exemplars) >= OPEN_EXEMPLAR_COUNT:
            return None
        self._set_exemplars([*self.exemplars, _normalise(embedding)][-HISTORY_LENGTH:])
        return True

    def accepts_logits(self, score: VerifierScore) -> bool:
        """Return whether `score` is usual, leaving its novelty aside."""
        limits = zip(score[:2], self._compute_medians(), ACCEPT_DROPS, ACCEPT_FLOORS, strict=True)
        for value, usual, drop, floor in limits:
            threshold = min(usual - drop + ACCEPT_SLOPE * max(usual, 0), ACCEPT_CEILING)
            if value <= (threshold if self.is_named_by_owner else max(threshold, floor)):
                return False
        return self.is_named_by_owner or score.overlap > MIN_OVERLAP

    def _compute_medians(self) -> tuple[float, float]:
        logits, margins = zip(*self.history or [(0.0, 0.0)], strict=True)
        return median(logits), median(margins)

    def _set_exemplars(self, exemplars: list[Array]) -> None:
        self.exemplars, self._usual_distance = np.array(exemplars, np.float32), math.inf
        if len(exemplars) > NEIGHBOUR_COUNT:
            distances = np.sort(1 - self.exemplars @ self.exemplars.T)[:, 1 : NEIGHBOUR_COUNT + 1]
            self._usual_distance = max(float(np.median(distances.mean(axis=1))), MIN_USUAL_DISTANCE)


def _is_novel(score: VerifierScore) -> bool:
    return score.novelty > MAX_NOVELTY and score.logit < SURE_LOGIT


def _normalise(embedding: Array) -> Array:
    return embedding / np.linalg.norm(embedding)
