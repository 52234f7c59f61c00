"""The crop classifier of one lighting."""

from dataclasses import dataclass

from scenewise.learning.model.coefficients import Coefficients
from scenewise.learning.model.ensemble import Ensemble


@dataclass
class SceneModel:
    coefficients: Coefficients
    ensemble: Ensemble
