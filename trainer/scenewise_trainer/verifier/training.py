"""Training the verifier: a head on the frozen backbone's tokens, then both together."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scenewise.core.frame import Array
from scenewise.core.object_classes import OTHER
from scenewise_trainer.detector.windows import Sampler
from scenewise_trainer.verifier import packing
from scenewise_trainer.verifier.crops import UNKNOWN, CropSampler
from scenewise_trainer.verifier.network import SIDE, Backbone, Head

log = logging.getLogger(__name__)

CALIBRATION_CROPS = 64
EPOCHS, BATCH, RATE, DECAY = 4, 64, 1.2e-3, 0.1
BOX_WEIGHT = 2.0
EMA_DECAY = 0.998  # per step, of the weights' moving average
FROZEN_BLOCKS = 2
# In fine-tuning. The backbone's is a share of each layer's spread, which differs tenfold.
BACKBONE_RATE, HEAD_RATE = 6e-4, 2e-4
MIN_STEPS, REPORT_EVERY = 3, 250
HAS_BFLOAT16 = torch.ops.mkldnn._is_mkldnn_bf16_supported()  # without it, it is far slower

Batch = tuple[Array, ...]  # inputs, labels and boxes


def train_verifier(sampler: Sampler, backbone_name: str, count: int, previous_path: Path) -> bytes:
    """Return the ONNX verifier, tuned on `count` crops, resuming from any `previous_path`."""
    crops, backbone = CropSampler(sampler, SIDE), Backbone(backbone_name)
    torch.manual_seed(0)
    head = Head(backbone.tokens, backbone.width)
    if previous_path.exists():
        log.info("verifier: resuming from %s", previous_path)
        packing.load_exported_weights(previous_path, backbone, head)
    else:
        _fit_head(backbone, head, crops, count * 2 // 3)
    return _fine_tune(backbone, head, crops, count)


def _fit_head(backbone: Backbone, head: Head, crops: CropSampler, count: int) -> None:
    """Train `head` on cached tokens first: an untrained head would damage `backbone`."""
    rng, steps = np.random.default_rng(0), max(count // BATCH, MIN_STEPS)
    labels = np.zeros((steps * BATCH, OTHER), np.float32)
    boxes = np.zeros((*labels.shape, 4), np.float32)
    with tempfile.TemporaryFile() as file:
        shape = (len(labels), backbone.tokens, backbone.width)
        tokens = np.memmap(file, np.float16, "w+", shape=shape)
        for rows in np.arange(len(labels)).reshape(steps, BATCH):
            images, labels[rows], boxes[rows] = _sample_batch(crops, BATCH, rng)
            with _use_bfloat16():
                tokens[rows] = backbone(torch.from_numpy(images)).half()
        sample = torch.from_numpy(tokens[:500].astype(np.float32)).flatten(0, 1)
        head.mean[:], head.deviation[:] = sample.mean(0), sample.std(0) + 0.1
        epochs = (rng.permutation(len(labels)).reshape(steps, BATCH) for _ in range(EPOCHS))
        batches = ((tokens[r], labels[r], boxes[r]) for epoch in epochs for r in epoch)
        _fit("head", head, dict.fromkeys(head.parameters(), RATE), batches, EPOCHS * steps)


def _fine_tune(backbone: Backbone, head: Head, crops: CropSampler, count: int) -> bytes:
    """Fine-tune `backbone` and `head` on `count` degraded crops, and export them."""
    rng, steps = np.random.default_rng(count), max(count // (BATCH // 2), MIN_STEPS)
    blocks = backbone.blocks[FROZEN_BLOCKS:].requires_grad_()
    batches = (_sample_batch(crops, BATCH // 2, rng) for _ in range(steps))
    rates = {weight: BACKBONE_RATE * weight.std().item() for weight in blocks.parameters()}
    rates |= dict.fromkeys(head.parameters(), HEAD_RATE)
    _fit("fine-tuning", nn.Sequential(backbone, head), rates, batches, steps)
    images = _sample_batch(crops, CALIBRATION_CROPS, rng)[0]
    return packing.export_verifier(
        packing.export_backbone(backbone.requires_grad_(False), images), head
    )


def _sample_batch(crops: CropSampler, count: int, rng: np.random.Generator) -> Batch:
    return tuple(map(np.stack, zip(*(crops.sample_crop(rng) for _ in range(count)), strict=True)))


def _use_bfloat16() -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16)


def _fit(
    name: str, network: nn.Module, rates: dict[nn.Parameter, float], batches: Iterator[Batch],
    steps: int,
) -> None:  # fmt: skip
    """Train `network` on `batches`, and end with the moving average of its weights."""
    weights = list(rates)
    means = [weight.detach().clone() for weight in weights]
    groups = [{"params": [weight]} for weight in weights]
    optimiser = torch.optim.AdamW(groups, weight_decay=DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, list(rates.values()), steps, pct_start=0.1, final_div_factor=1
    )
    losses = []
    network.train()
    for step, batch in enumerate(batches, 1):
        inputs, labels, boxes = (torch.from_numpy(part).float() for part in batch)
        with _use_bfloat16():
            output = network(inputs)
        (loss := _compute_loss(output[0], output[1], labels, boxes)).backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        for mean, weight in zip(means, weights, strict=True):
            mean.lerp_(weight.detach(), max(1 - EMA_DECAY, 1 / step))
        losses.append(loss.item())
        if step % REPORT_EVERY == 0 or step == steps:
            log.info("verifier: %s, step %d of %d, loss %.3f", name, step, steps, np.mean(losses))
            losses = []
    for mean, weight in zip(means, weights, strict=True):
        weight.detach().copy_(mean)


def _compute_loss(logits: Tensor, predicted_boxes: Tensor, labels: Tensor, boxes: Tensor) -> Tensor:
    errors = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    box_losses = (predicted_boxes - boxes).abs().sum(-1) * (labels == 1)
    return (errors * (labels != UNKNOWN) + BOX_WEIGHT * box_losses).sum(1).mean()
