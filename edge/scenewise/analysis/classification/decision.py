"""Whether a track alerts, and as what, is one probability:

    P(class | appearance) * P(moved | trajectory, class)

Each factor is a logistic regression, fitted by the trainer to synthetic video."""

import math
from operator import mul
from pathlib import Path

import msgspec

from scenewise.analysis.classification.evidence import (
    DETECTOR_FEATURES,
    MOVEMENT_FEATURES,
    VERIFIER_FEATURES,
)
from scenewise.core.errors import InputError
from scenewise.core.object_classes import OBJECT_CLASSES

SENSITIVITY_LOGIT_RANGE = 4.0  # between sensitivities 0 and 1
BLOB = len(OBJECT_CLASSES)  # the row of `movement` for tracks that neither network has classified

Weights = list[list[float]]  # a row for each class


class DecisionModel(msgspec.Struct, frozen=True):
    detected: Weights  # before the first verifier call
    verified: Weights
    movement: Weights

    def __post_init__(self) -> None:
        parts = (self.detected, self.verified, self.movement)
        expected = [
            [len(DETECTOR_FEATURES)] * BLOB,
            [len(VERIFIER_FEATURES)] * BLOB,
            [len(MOVEMENT_FEATURES)] * (BLOB + 1),
        ]
        if (actual := [list(map(len, part)) for part in parts]) != expected:
            raise ValueError(f"weight shapes are {actual}; expected {expected}")

    @classmethod
    def load(cls, path: Path) -> "DecisionModel":
        """Read the JSON file at `path`. Raise InputError if it is invalid."""
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except msgspec.MsgspecError as error:
            raise InputError(f"{path} cannot be used: {error}") from None


def predict_probability(weights: list[float], features: list[float]) -> float:
    """Return the logistic regression of `features` with `weights`."""
    return compute_sigmoid(sum(map(mul, weights, features)))


def compute_sigmoid(logit: float) -> float:
    """Return the probability for `logit`."""
    return (1 + math.tanh(logit / 2)) / 2


def get_alert_threshold(sensitivity: float, base_threshold: float) -> float:
    """Return the threshold for `sensitivity` (0 to 1), which is `base_threshold` at 0.5."""
    return compute_sigmoid(
        math.log(base_threshold / (1 - base_threshold))
        + SENSITIVITY_LOGIT_RANGE * (0.5 - sensitivity)
    )
