"""The optimisation step of each training stage."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from scenewise_trainer.detector.loss import Batch, compute_detection_loss, compute_distillation_loss
from scenewise_trainer.detector.network import FEATURE_CHANNELS, Network, Output
from scenewise_trainer.detector.teacher import Teacher

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"

LEARNING_RATE = 1.5e-3
QUANTISATION_RATE = 1.5e-4
TEACHER_RATES = (6e-5, 1e-3)  # backbone (low, to limit forgetting) and head
WEIGHT_DECAY = 0.02
DISTILLATION_WEIGHTS = {Teacher: 0.7, Network: 0.4}  # by teacher type
HINT_WEIGHT = 3.0  # of the feature-matching loss, which replaces pretraining
# Fractions of the stage's steps.
HINT_END = 0.75
# batch statistics vary with window shape, so they end frozen, as in inference
BATCH_NORM_FREEZE = 0.94


def run_network(network: nn.Module, images: Tensor) -> Output:
    """Run `network` on `images`, in bfloat16 on a GPU."""
    with torch.autocast("cuda", torch.bfloat16, enabled=ON_GPU):
        output: Output = network(images)
    return output


class Stage:
    def __init__(self, network: nn.Module, optimisers: list[torch.optim.Optimizer]) -> None:
        self.network, self._optimisers = network, optimisers
        self._weights = [
            p for target in optimisers for group in target.param_groups for p in group["params"]
        ]

    def step(self, tensors: Sequence[Tensor], progress: float, rate_factor: float) -> Tensor:
        """Optimise on `tensors` (a batch, then any teacher output) and return the loss.

        `progress` is the completed fraction of the stage; `rate_factor` scales the learning rate.
        """
        self.network.train()
        return self._run_step(torch.tensor(rate_factor, device=DEVICE), *tensors)

    def _run_step(self, rate_factor: Tensor, *tensors: Tensor) -> Tensor:
        loss = self._compute_loss(*tensors)
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(self._weights, 10.0, foreach=True)
        previous = [weight.detach().clone() for weight in self._weights]
        for optimiser in self._optimisers:
            optimiser.step()
            optimiser.zero_grad(set_to_none=False)
        # A CUDA graph cannot change learning rates, so interpolate towards the previous weights.
        remainder = 1 - rate_factor
        for weight, old in zip(self._weights, previous, strict=True):
            weight.detach().lerp_(old, remainder)
        return loss.detach()

    def _compute_loss(self, *tensors: Tensor) -> Tensor:
        batch = Batch(*tensors)
        return compute_detection_loss(run_network(self.network, batch.images).maps, batch)


class TeacherStage(Stage):
    def __init__(self, teacher: Teacher) -> None:
        teacher.to(DEVICE)
        tensors = (teacher.backbone, nn.ModuleList([teacher.neck, teacher.head]))
        groups = [
            {"params": _get_trainable_weights(part), "lr": rate}
            for part, rate in zip(tensors, TEACHER_RATES, strict=True)
        ]
        super().__init__(teacher, [torch.optim.AdamW(groups, fused=True)])


class DetectorStage(Stage):
    def __init__(self, network: Network, teacher: Teacher | Network | None) -> None:
        self._distillation_weight = DISTILLATION_WEIGHTS[type(teacher)] if teacher else 0.0
        self._hint = nn.Conv2d(FEATURE_CHANNELS, teacher.channels if teacher else 1, 1).to(DEVICE)
        self._schedule_values = torch.zeros(2, device=DEVICE)  # rate factor and hint weight
        self._graphs: dict[tuple[object, ...], Callable[..., Tensor]] = {}
        network.to(DEVICE)
        filters = [
            p for p in _get_trainable_weights(network) if p.ndim == 4 and min(p.shape[:2]) > 8
        ]
        remainder = [
            p for p in _get_trainable_weights(network) if all(p is not other for other in filters)
        ]
        matrices = [_as_matrix(p) for p in filters]
        muon = torch.optim.Muon(
            matrices, LEARNING_RATE, WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"
        )
        remainder += self._hint.parameters()
        adam = torch.optim.AdamW(
            remainder, LEARNING_RATE, weight_decay=0.002, fused=True, capturable=ON_GPU
        )
        super().__init__(network, [muon, adam])

    def step(self, tensors: Sequence[Tensor], progress: float, rate_factor: float) -> Tensor:
        self.network.train(progress < BATCH_NORM_FREEZE)
        self._schedule_values[0].fill_(rate_factor)
        self._schedule_values[1].fill_(HINT_WEIGHT * max(0.0, 1 - progress / HINT_END))
        if (key := (self.network.training, tensors[0].shape)) not in self._graphs:
            self._graphs[key] = _capture_cuda_graph(
                lambda *x: self._run_step(self._schedule_values[0], *x), tensors
            )
        return self._graphs[key](*tensors)

    def _compute_loss(self, *tensors: Tensor) -> Tensor:
        batch, teacher_tensors = (
            Batch(*tensors[: len(Batch._fields)]),
            tensors[len(Batch._fields) :],
        )
        maps, features = run_network(self.network, batch.images)
        loss = compute_detection_loss(maps, batch)
        if not teacher_tensors:
            return loss
        teacher_output = Output(*teacher_tensors)
        target_features = teacher_output.features - teacher_output.features.mean(
            (0, 2, 3), keepdim=True
        )
        with torch.autocast("cuda", torch.bfloat16, enabled=ON_GPU):
            similarity = functional.cosine_similarity(self._hint(features), target_features).mean()
        loss = loss.lerp(
            compute_distillation_loss(maps, teacher_output.maps), self._distillation_weight
        )
        return loss + self._schedule_values[1] * (1 - similarity)


class QuantisationStage(Stage):
    """Train a network with quantised early layers to reproduce its float outputs."""

    def __init__(self, network: Network) -> None:
        self._float_network = deepcopy(network.eval())
        network.quantise_early_layers()
        super().__init__(
            network,
            [torch.optim.Adam(_get_trainable_weights(network), QUANTISATION_RATE, fused=True)],
        )

    def _compute_loss(self, *tensors: Tensor) -> Tensor:
        images = Batch(*tensors).images
        with torch.no_grad():
            previous = self._float_network(images)
        maps, features = self.network.eval()(images)
        return compute_distillation_loss(maps, previous.maps) + 2 * functional.mse_loss(
            features, previous.features
        )


def _get_trainable_weights(network: nn.Module) -> list[Tensor]:
    return [weight for weight in network.parameters() if weight.requires_grad]


def _as_matrix(filters: Tensor) -> Tensor:
    """Return a 2-D view of `filters` and their gradient, since Muon accepts only matrices."""
    filters.grad = torch.zeros_like(filters)
    matrix = filters.detach().flatten(1)
    matrix.grad = filters.grad.flatten(1)
    return matrix


def _capture_cuda_graph(
    step: Callable[..., Tensor], example: Sequence[Tensor]
) -> Callable[..., Tensor]:
    """Capture `step` as a CUDA graph, since kernel launches dominate so small a network."""
    if not ON_GPU:
        return step
    static_inputs, graph = [part.clone() for part in example], torch.cuda.CUDAGraph()
    step(*static_inputs)  # warm-up, so that lazy initialisation is not captured
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        loss = step(*static_inputs)

    def replay(*tensors: Tensor) -> Tensor:
        for static_input, part in zip(static_inputs, tensors, strict=True):
            static_input.copy_(part)
        graph.replay()
        return loss.clone()

    return replay
