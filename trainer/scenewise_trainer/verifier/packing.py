"""The verifier as ONNX. The backbone's products are in 8 bits, and the head stays in floats."""

import io
import tempfile
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn

from scenewise.core.errors import InputError
from scenewise.core.frame import Array
from scenewise_trainer.detector.packing import OPSET
from scenewise_trainer.verifier.network import Backbone, Head


def _export_onnx(
    network: nn.Module, example_input: Tensor, name: str, outputs: list[str]
) -> onnx.ModelProto:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.eval(), (example_input,), file,  # type: ignore[arg-type]
            dynamo=False, opset_version=OPSET, input_names=[name], output_names=outputs,
        )  # fmt: skip
    return onnx.load_from_string(file.getvalue())


class _Scaled(nn.Module):
    def __init__(self, scales: Tensor, layer: nn.Linear) -> None:
        super().__init__()
        self.scales, self.layer = nn.Buffer(scales), layer

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x * self.scales)


def _smooth_activations(backbone: Backbone, crops: Tensor) -> None:
    """SmoothQuant: a few input channels are huge, and would leave the rest a step or two of the
    8 bits. Half of that range moves into the weights, which changes no result."""
    peaks: dict[nn.Module, Tensor] = {}
    hooks = [
        layer.register_forward_pre_hook(lambda m, x: peaks.update({m: x[0].abs().amax((0, 1))}))
        for layer in backbone.blocks.modules()
        if isinstance(layer, nn.Linear)
    ]
    backbone(crops)
    for hook in hooks:
        hook.remove()
    block: Any
    for block in backbone.blocks:
        for layer, norm in ((block.qkv, block.norm1), (block.fc1, block.norm2), (block.fc2, None)):
            scales = (peaks[layer].clamp(min=0.05) / layer.weight.abs().amax(0).clamp(1e-4)).sqrt()
            layer.weight *= scales
            if norm:
                norm.weight /= scales
                norm.bias /= scales
            else:
                block.fc2 = _Scaled(1 / scales, layer)


def export_backbone(backbone: Backbone, crops: Array) -> bytes:
    """Return `backbone` as 8-bit ONNX, with activations calibrated on `crops`."""
    _smooth_activations(backbone, torch.from_numpy(crops))
    image = torch.zeros(1, backbone.side, backbone.side, 4, dtype=torch.uint8)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "backbone.onnx")
        onnx.save(model := _export_onnx(backbone, image, "image", ["tokens"]), path)
        # Pixels are far from zero on average, which would multiply the first layer's rounding.
        float_nodes = [node.name for node in model.graph.node if "embed" in node.name]
        quantization.quantize_dynamic(
            path,
            path,
            ["MatMul"],
            per_channel=True,
            reduce_range=True,  # full 8-bit weights overflow on x86 processors without VNNI
            nodes_to_exclude=float_nodes,
        )
        return path.read_bytes()


def export_verifier(backbone: bytes, head: Head) -> bytes:
    """Merge `backbone` and `head` into a model with outputs `logits`, `boxes` and `tokens`."""
    first, tokens = (
        onnx.load_from_string(backbone),
        torch.zeros(1, len(head.places), len(head.mean)),
    )
    second = _export_onnx(head, tokens, "features", ["logits", "boxes"])
    second = onnx.compose.add_prefix(second, "head/", rename_inputs=False, rename_outputs=False)
    second.ir_version = first.ir_version
    outputs = ["logits", "boxes", "tokens"]
    model = onnx.compose.merge_models(first, second, [("tokens", "features")], outputs=outputs)
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def load_exported_weights(path: Path, backbone: Backbone, head: Head) -> None:
    """Load the ONNX verifier at `path` into `backbone` and `head`, to resume training."""
    graph = onnx.load(path).graph
    stored = {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in graph.initializer
    }
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in stored:  # equal tensors are stored once
            stored[node.output[0]] = stored[node.input[0]]
        if node.op_type.startswith("MatMul") and (matrix := node.input[1]) in stored:
            # The export drops a matrix's name, which is left only in its node's.
            owner, *layer, _ = filter(None, f"backbone{node.name}".split("/"))
            name = ".".join(part for part in layer if part != "blocks")
            step = stored.get(matrix.removesuffix("_quantized") + "_scale", 1)
            stored["head/" * owner.endswith("head") + f"{name}.weight"] = (stored[matrix] * step).T
    for name in [name.removesuffix("scales") for name in stored if name.endswith(".scales")]:
        stored[f"{name}weight"] = stored[f"{name}layer.weight"] * stored[f"{name}scales"]
        stored[f"{name}bias"] = stored[f"{name}layer.bias"]
    try:
        for prefix, network in (("", backbone), ("head/", head)):
            network.load_state_dict({name: stored[prefix + name] for name in network.state_dict()})
    except (KeyError, RuntimeError):
        raise InputError(f"{path} has another backbone: move it away, or give --backbone") from None
