"""The training loop, of the detector or its teacher. It can be stopped and resumed."""

import itertools
import logging
import math
import os
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from random import Random

import cv2
import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically
from scenewise_trainer.detector.backbone import load_pretrained_mobilenet
from scenewise_trainer.detector.loss import Batch
from scenewise_trainer.detector.network import Network
from scenewise_trainer.detector.stages import (
    DEVICE,
    ON_GPU,
    DetectorStage,
    QuantisationStage,
    Stage,
    TeacherStage,
    run_network,
)
from scenewise_trainer.detector.teacher import Teacher
from scenewise_trainer.detector.windows import Sampler

log = logging.getLogger(__name__)

CHECKPOINT, TEACHER_CHECKPOINT = "checkpoint.safetensors", "teacher.safetensors"
TEACHER_STEP_RATIO, QUANTISATION_STEP_RATIO = 1 / 20, 1 / 60  # relative to the detector's steps
BATCH_SIZE = 256 if ON_GPU else 32
SHAPES = [(64, 64), (96, 96), (128, 96), (64, 64), (64, 128), (96, 96), (128, 160)]
WARM_UP_STEPS = 150  # steps
CHECKPOINT_INTERVAL = 1000
# Teacher inference costs several steps, so each output is cached and reused.
REPEATS = 4 if ON_GPU else 2
CACHE_SIZE = 1000 if ON_GPU else 100  # batches


def train_detector(
    sampler: Sampler, output_directory: Path, steps: int, pretrained: bool, teacher_name: str | None
) -> Network:
    """Train for `steps` steps on windows from `sampler`, with checkpoints in `output_directory`.

    `pretrained` starts from ImageNet weights. `teacher_name` is a DINOv2 model or a checkpoint.
    """
    torch.manual_seed(0)
    network, teacher = Network(), _load_teacher(teacher_name) if teacher_name else None
    if pretrained and not (output_directory / CHECKPOINT).exists():
        network.copy_weights(load_pretrained_mobilenet())
    if pretrained and not ON_GPU:
        network.freeze_costly_layers()
    if isinstance(teacher, Teacher):
        teacher_steps = math.ceil(steps * TEACHER_STEP_RATIO)
        train_stage(
            TeacherStage(teacher), sampler, output_directory / TEACHER_CHECKPOINT, teacher_steps
        )
    train_stage(
        DetectorStage(network, teacher), sampler, output_directory / CHECKPOINT, steps, teacher
    )
    train_stage(
        QuantisationStage(network), sampler, None, math.ceil(steps * QUANTISATION_STEP_RATIO)
    )
    return network.cpu()


def _load_teacher(name: str) -> Teacher | Network:
    """Load `name`. A checkpoint as teacher prevents forgetting what was distilled into it."""
    if not Path(name).is_file():
        return Teacher(name)
    load_checkpoint(network := Network(), Path(name))
    return network.to(DEVICE).eval()


def load_checkpoint(network: nn.Module, checkpoint: Path) -> int:
    """Load `checkpoint` into `network` and return its step count."""
    weights = load_file(checkpoint)
    step = int(weights.pop("step"))
    if weights.keys() != network.state_dict().keys():
        raise InputError(f"{checkpoint} has a different network architecture; choose another --out")
    network.load_state_dict(weights)
    return step


def save_checkpoint(network: nn.Module, checkpoint: Path, step: int) -> None:
    """Write the weights of `network` and its `step` count to `checkpoint`."""
    with write_atomically(checkpoint) as temporary_path:
        save_file({**network.state_dict(), "step": torch.tensor(step)}, temporary_path)


def train_stage(
    stage: Stage, sampler: Sampler, checkpoint: Path | None, steps: int,
    teacher: Teacher | Network | None = None,
) -> None:  # fmt: skip
    """Run `stage` until it has `steps` steps in total, resuming from `checkpoint` if it exists."""
    first_step = 0
    if checkpoint and checkpoint.exists():
        first_step = load_checkpoint(stage.network, checkpoint)
        log.info("%s: resuming at step %d", checkpoint.name, first_step)
    losses, started = [], time.monotonic()
    for step, tensors in zip(
        range(first_step, steps),
        generate_training_batches(sampler, first_step, teacher),
        strict=False,
    ):
        rate_factor = min((step - first_step + 1) / WARM_UP_STEPS, 1 - step / steps)
        losses.append(stage.step(tensors, step / steps, rate_factor))
        if checkpoint and ((done := step + 1) % CHECKPOINT_INTERVAL == 0 or done == steps):
            save_checkpoint(stage.network, checkpoint, done)
            mean, step_rate = torch.stack(losses).mean(), len(losses) / (time.monotonic() - started)
            log.info(
                "%s: step %d of %d, loss %.3f, %.0f windows/s",
                checkpoint.name, done, steps, mean, step_rate * BATCH_SIZE,
            )  # fmt: skip
            losses, started = [], time.monotonic()
    stage.network.eval()


def generate_training_batches(
    sampler: Sampler, seed: int, teacher: Teacher | Network | None
) -> Iterator[tuple[Tensor, ...]]:
    """Yield batches from `sampler`, starting at `seed`, each followed by any `teacher` output."""
    cache: deque[tuple[Tensor, ...]] = deque(maxlen=CACHE_SIZE)
    rng = Random(seed)
    for batch in _load_batches(sampler, seed):
        if teacher is None:
            yield batch
            continue
        with torch.no_grad():
            cache.append((*batch, *run_network(teacher, batch.originals)))
        yield cache[-1]
        yield from rng.choices(cache, k=min(REPEATS - 1, len(cache) // 30))


class _Batches(Dataset[Batch]):
    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def __getitem__(self, seed: int) -> Batch:
        self._sampler.rng = np.random.default_rng(seed)
        return Batch.from_windows(
            [self._sampler.sample_window(*SHAPES[seed % len(SHAPES)]) for _ in range(BATCH_SIZE)]
        )


def _load_batches(sampler: Sampler, seed: int) -> Iterator[Batch]:
    """Sample batches in worker processes, since sampling is the bottleneck on a GPU."""
    cv2.setNumThreads(1)
    cores = os.cpu_count() or 1
    workers = max(1, cores - 2 if ON_GPU else cores // 4)
    torch.set_num_threads(max(1, cores - workers))
    loader = DataLoader(
        _Batches(sampler), None, sampler=itertools.count(seed), num_workers=workers,
        pin_memory=ON_GPU, multiprocessing_context="fork",
    )  # fmt: skip
    return (batch.to(DEVICE) for batch in loader)
