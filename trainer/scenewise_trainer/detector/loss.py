"""The detection loss. A cell's target score is the IoU of its predicted box."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from scenewise.core.object_classes import IGNORE, OTHER
from scenewise_trainer.detector.network import CLASSES, STRIDE
from scenewise_trainer.detector.windows import Window

CELLS_PER_OBJECT = 6
MAX_OBJECTS = 12
BOX_WEIGHT = 2.5


class Batch(NamedTuple):
    images: Tensor
    boxes: Tensor  # windows, objects, 4
    object_classes: Tensor  # padded with OTHER
    complete: Tensor  # windows, cells, classes
    originals: Tensor  # the teacher's input

    @classmethod
    def from_windows(cls, windows: list[Window]) -> "Batch":
        """Stack `windows`, keeping at most MAX_OBJECTS boxes of each."""
        corners = np.zeros((len(windows), MAX_OBJECTS, 4), np.float32)
        object_classes = np.full((len(windows), MAX_OBJECTS), OTHER)
        for row, window in enumerate(windows):
            indices = np.argsort(window.object_classes, kind="stable")[:MAX_OBJECTS]
            corners[row, : len(indices)] = window.boxes[indices]
            object_classes[row, : len(indices)] = window.object_classes[indices]
        complete = np.stack([window.complete for window in windows])
        images = np.stack([window.image for window in windows])
        originals = np.array([window.original for window in windows])
        arrays = (
            images,
            corners,
            object_classes,
            complete.reshape(len(windows), -1, CLASSES),
            originals,
        )
        return cls(*map(torch.from_numpy, arrays))

    def to(self, device: str) -> "Batch":
        return Batch(*(part.to(device, non_blocking=True) for part in self))


def _compute_iou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and generalised IoU of boxes `a` and `b`."""

    def compute_area(sides: Tensor) -> Tensor:
        return sides[..., 0].clamp(min=0) * sides[..., 1].clamp(min=0)

    intersection = compute_area(a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2]))
    hull = compute_area(a[..., 2:].maximum(b[..., 2:]) - a[..., :2].minimum(b[..., :2])) + 1e-6
    union = (
        compute_area(a[..., 2:] - a[..., :2])
        + compute_area(b[..., 2:] - b[..., :2])
        - intersection
        + 1e-6
    )
    return intersection / union, intersection / union - (hull - union) / hull


def decode_maps(maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the cell centres, logits and boxes of `maps`, with coordinates in pixels."""
    sides = (torch.arange(side, device=maps.device) for side in maps.shape[2:])
    rows, columns = torch.meshgrid(*sides, indexing="ij")
    cells = (torch.stack([columns, rows], -1).reshape(-1, 2) + 0.5) * STRIDE
    flat = maps.float().flatten(2).transpose(1, 2)
    logits, distances = flat[..., :CLASSES], flat[..., CLASSES:].clamp(max=4).exp() * STRIDE
    return cells, logits, torch.cat([cells - distances[..., :2], cells + distances[..., 2:]], -1)


def _combine_losses(
    errors: Tensor, predicted_boxes: Tensor, target_boxes: Tensor, cell_weights: Tensor
) -> Tensor:
    box_losses = (1 - _compute_iou(predicted_boxes, target_boxes)[1]) * cell_weights
    return (errors.sum() + BOX_WEIGHT * box_losses.sum()) / (cell_weights.sum() + 1)


def compute_distillation_loss(maps: Tensor, teacher_maps: Tensor) -> Tensor:
    """Return the loss of `maps` against `teacher_maps`, which also cover unlabelled objects."""
    (_, logits, predicted_boxes), (_, teacher_logits, target_boxes) = (
        decode_maps(maps),
        decode_maps(teacher_maps),
    )
    target = teacher_logits.sigmoid()
    errors = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return _combine_losses(errors, predicted_boxes, target_boxes, target.amax(-1))


def compute_detection_loss(maps: Tensor, batch: Batch) -> Tensor:
    """Return the loss of `maps` against the boxes of `batch`, ignoring unlabelled classes."""
    cells, logits, predicted_boxes = decode_maps(maps)
    with torch.no_grad():
        truth = batch.boxes[:, :, None]  # windows, objects, 1, 4
        half = ((truth[..., 2:] - truth[..., :2]) / 2).clamp(min=STRIDE / 2)
        offset = (cells - (truth[..., :2] + truth[..., 2:]) / 2) / half
        within = offset.abs().amax(-1) <= 1
        object_classes = batch.object_classes.clamp(max=CLASSES - 1)
        scores = logits.sigmoid().transpose(1, 2)
        class_score = scores.gather(1, object_classes[..., None].expand(-1, -1, len(cells)))
        iou = _compute_iou(predicted_boxes[:, None], truth)[0]
        alignment = class_score.sqrt() * (iou + 0.01) ** 4 * (-1.5 * offset.square().sum(-1)).exp()
        alignment *= within & (batch.object_classes < OTHER)[..., None]
        alignment *= alignment >= alignment.topk(CELLS_PER_OBJECT, -1).values[..., -1:]
        assigned_object = ((alignment > 0) * (iou + 0.01)).argmax(1, keepdim=True)
        alignment = torch.zeros_like(alignment).scatter(
            1, assigned_object, alignment.gather(1, assigned_object)
        )
        best = (iou * (alignment > 0)).amax(-1, keepdim=True)
        cell_weights = (
            (alignment / (alignment.amax(-1, keepdim=True) + 1e-20)).sqrt() * best
        ).amax(1)
        assigned_object, is_positive = assigned_object[:, 0], cell_weights > 0
        target = (
            functional.one_hot(object_classes.gather(1, assigned_object), CLASSES)
            * cell_weights[..., None]
        )
        ignored = (within & (batch.object_classes == IGNORE)[..., None]).any(1)
        of_class = functional.one_hot(batch.object_classes, IGNORE + 1)[..., :CLASSES].float()
        on_object = within.transpose(1, 2).float() @ of_class > 0  # windows, cells, classes
        loss_mask = ((batch.complete | on_object) & ~ignored[..., None]) | is_positive[..., None]

    errors = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    target_boxes = batch.boxes.gather(1, assigned_object[..., None].expand(-1, -1, 4))
    return _combine_losses(errors * loss_mask, predicted_boxes, target_boxes, cell_weights)
