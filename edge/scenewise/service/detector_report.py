"""JSON reports of what the scene detector has learned."""

import numpy as np

from scenewise.core.frame import Array
from scenewise.core.object_classes import OBJECT_CLASSES
from scenewise.learning.learner import Learner
from scenewise.learning.scene_detector.class_model import ClassModel
from scenewise.learning.scene_detector.features import get_grid_shape
from scenewise.service import CommandResult

SIZE_BOX_COUNT = 4
MIN_BOX_OCCUPANCY = 0.1  # of the busiest cell's, for a cell to get a box


def describe_detectors(learner: Learner) -> list[CommandResult]:
    """Return an entry for each lighting and class of which `learner` has a seed."""
    return [
        {
            "lighting": lighting,
            "label": OBJECT_CLASSES[object_class],
            "status": _get_status(model),
            "seeds": model.seed_count,
            "min_seeds": learner.parameters.scene_detector.training.min_seed_count,
            "fits": model.fit_count,
            "rollbacks": model.rollback_count,
            "found": model.found_count,
            "found_exclusively": model.exclusive_count,
            "occupancy": model.occupancy.astype(int).tolist(),
            "boxes": _list_size_boxes(model, learner.frame_size) if learner.frame_size else [],
        }
        for lighting, trainer in learner.scene_trainers.items()
        for object_class, model in trainer.models.items()
        if model.seed_count
    ]


def count_unnamed_objects(learner: Learner) -> dict[str, int]:
    """Return the number of objects that `learner` needs a label for, by lighting; omit zeros."""
    return {
        lighting: len(objects)
        for lighting, trainer in learner.scene_trainers.items()
        if (objects := trainer.list_unnamed_objects())
    }


def _get_status(model: ClassModel) -> str:
    if model.live is None:
        return "collecting"
    return "proven" if model.is_proven else "trusted" if model.is_trusted else "trial"


def _list_size_boxes(model: ClassModel, frame_size: tuple[int, int]) -> list[list[int]]:
    """Return x, y, width and height in frame pixels of the predicted box at a few positions."""
    if not (size_model := model.live.size_model if model.live else model.size_model):
        return []
    grid_size = np.array(get_grid_shape(*frame_size)[::-1])
    positions = _get_busy_positions(model.occupancy) * grid_size
    if not len(positions):  # the owner has named its seeds, and nothing has passed since
        positions = np.array(model.boxes)[:, :2]
    centres = _select_distant_points(positions)
    extents = size_model.predict_extents(centres)
    boxes = np.hstack([centres - extents / 2, extents]) * frame_size[0] / grid_size[0]
    return list(boxes.round().astype(int).tolist())


def _get_busy_positions(occupancy: Array) -> Array:
    """Return x and y, as fractions of the frame, of each busy cell of `occupancy`."""
    cells = np.argwhere(occupancy > MIN_BOX_OCCUPANCY * occupancy.max())
    return ((cells + 0.5) / occupancy.shape)[:, ::-1]


def _select_distant_points(points: Array) -> Array:
    """Farthest-point sampling, from the most central of `points`."""
    selected = points[[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()]]
    for _ in range(min(SIZE_BOX_COUNT, len(points)) - 1):
        distances = np.linalg.norm(points[:, None] - selected, axis=2).min(axis=1)
        selected = np.vstack([selected, points[distances.argmax()]])
    return selected
