"""Fit the decision model's logistic regressions."""

import numpy as np

from scenewise.analysis.classification.decision import BLOB, DecisionModel
from scenewise.analysis.classification.evidence import (
    DETECTOR_FEATURES,
    MOVEMENT_FEATURES,
    VERIFIER_FEATURES,
)
from scenewise.core.frame import Array
from scenewise_trainer.ensemble.harvest import Row, TrainingData

PARTS = {
    "detected": (DETECTOR_FEATURES, BLOB),
    "verified": (VERIFIER_FEATURES, BLOB),
    "movement": (MOVEMENT_FEATURES, BLOB + 1),
}
# Per-class weights are regularised towards the all-class fit, because a track's rows are
# strongly correlated.
SHARED_L2, CLASS_L2 = 1.0, 8.0


def fit_decision(data: TrainingData) -> DecisionModel:
    """Fit one regression per part and class to `data.rows`."""
    parts = {}
    for part, (names, class_count) in PARTS.items():
        class_rows = [data.rows[part, object_class] for object_class in range(class_count)]
        shared = _fit_regression(
            [row for rows in class_rows for row in rows], np.zeros(len(names)), SHARED_L2
        )
        parts[part] = [
            _fit_regression(rows, shared, CLASS_L2).round(3).tolist() for rows in class_rows
        ]
    return DecisionModel(
        detected=parts["detected"], verified=parts["verified"], movement=parts["movement"]
    )


def compute_calibration_error(model: DecisionModel, data: TrainingData) -> dict[str, float]:
    """Return each part's expected calibration error (ten bins) for `model` on `data`."""
    errors = {}
    weights_by_part = {
        "detected": model.detected,
        "verified": model.verified,
        "movement": model.movement,
    }
    for part in PARTS:
        pairs = [
            (_predict_probabilities(np.array(row.features), np.array(weights)), row.is_true)
            for object_class, weights in enumerate(weights_by_part[part])
            for row in data.rows[part, object_class]
        ]
        probabilities, truth = np.array(pairs, float).reshape(-1, 2).T
        bin_errors = np.bincount((probabilities * 10).astype(int), probabilities - truth)
        errors[part] = float(np.abs(bin_errors).sum() / max(len(pairs), 1))
    return errors


def _predict_probabilities(features: Array, weights: Array) -> Array:
    return (1 + np.tanh(features @ weights / 2)) / 2


def _fit_regression(rows: list[Row], prior: Array, strength: float) -> Array:
    import torch

    features = torch.tensor([row.features for row in rows], dtype=torch.float64).view(
        -1, len(prior)
    )
    truth = torch.tensor([row.is_true for row in rows], dtype=torch.float64)
    delta = torch.zeros(len(prior), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([delta], max_iter=200, line_search_fn="strong_wolfe")

    def compute_loss() -> torch.Tensor:
        optimiser.zero_grad()
        logits = features @ (torch.from_numpy(prior) + delta)
        errors = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, truth, reduction="sum"
        )
        (total := errors + strength * delta.square().sum() / 2).backward()  # type: ignore[no-untyped-call]
        return total

    optimiser.step(compute_loss)  # type: ignore[no-untyped-call]
    return prior + delta.detach().numpy()
