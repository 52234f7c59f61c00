"""Export the trained detector as an 8-bit ONNX model."""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from onnxruntime import quantization
from torch import Tensor, nn

from scenewise.core.frame import Array
from scenewise_trainer.detector.backbone import PIXEL_MEAN, PIXEL_STD
from scenewise_trainer.detector.network import CLASSES, STRIDE, Network
from scenewise_trainer.detector.windows import Sampler

OPSET = 18
CALIBRATION_BATCHES = 24


class _Deployed(nn.Module):
    """The network with an unused fourth input channel: 8-bit kernels need multiples of 4."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        stem = network.stem.conv
        stem.weight = nn.Parameter(torch.cat([stem.weight, 0 * stem.weight[:, :1]], dim=1))

    def forward(self, normalised: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        embedding = self.network.embed(normalised)[0].permute(0, 2, 3, 1)
        weight, bias = self.network.head.weight[..., 0, 0].T, self.network.head.bias
        assert bias is not None
        scores = (embedding @ weight[:, :CLASSES] + bias[:CLASSES]).sigmoid()
        distances = (embedding @ weight[:, CLASSES:] + (bias[CLASSES:] + np.log(STRIDE))).exp()
        return scores, distances, embedding


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, sampler: Sampler) -> None:
        self._batches: Iterator[Array] = (
            np.stack(
                [
                    cv2.cvtColor(sampler.sample_window(96, 96).image, cv2.COLOR_RGB2RGBA)
                    for _ in range(32)
                ]
            )
            for _ in range(CALIBRATION_BATCHES)
        )

    def get_next(self) -> dict[str, Array] | None:
        if (images := next(self._batches, None)) is None:
            return None
        return {"normalised": (images.transpose(0, 3, 1, 2) - np.float32(PIXEL_MEAN)) / PIXEL_STD}


def export_detector(network: Network, sampler: Sampler) -> bytes:
    """Return `network` as ONNX, quantised with calibration windows from `sampler`."""
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        float_path, quantised_path = Path(directory, "exact.onnx"), Path(directory, "rounded.onnx")
        torch.onnx.export(
            _Deployed(network).eval(),
            (torch.zeros(1, 4, 64, 64),),
            float_path,
            dynamo=False,
            opset_version=OPSET,
            input_names=["normalised"],
            output_names=["scores", "reach", "embedding"],
            dynamic_axes={"normalised": {0: "windows", 2: "height", 3: "width"}},
        )
        quantization.quant_pre_process(float_path, float_path, skip_symbolic_shape=True)
        pixel_coding = {
            "scale": np.array(1 / PIXEL_STD, np.float32),
            "zero_point": np.array(PIXEL_MEAN, np.uint8),
        }
        quantization.quantize_static(
            float_path,
            quantised_path,
            _Calibration(sampler),
            op_types_to_quantize=["Conv", "Clip", "Add", "Resize"],
            nodes_to_exclude=_find_head_nodes(onnx.load(float_path).graph),
            per_channel=True,
            reduce_range=True,  # full 8-bit weights overflow on x86 processors without VNNI
            activation_type=quantization.QuantType.QUInt8,
            extra_options={
                "TensorQuantOverrides": {"normalised": [pixel_coding]},
                "CalibMovingAverage": True,
            },
        )
        model = onnx.load(quantised_path)
    _use_uint8_input(model.graph)
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def _find_head_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the head's Add nodes, which stay in float: boxes need more than 8 bits."""
    products = {node.output[0] for node in graph.node if node.op_type == "MatMul"}
    return [node.name for node in graph.node if products & set(node.input)]


def _use_uint8_input(graph: onnx.GraphProto) -> None:
    """Remove the input quantisation of `graph`: pixels already are its quantised input."""
    input_node = next(node for node in graph.node if "normalised" in node.input)
    input_node.CopyFrom(
        helper.make_node("Transpose", ["image"], input_node.output, perm=[0, 3, 1, 2])
    )
    shape: list[str | int] = ["windows", "height", "width", 4]
    graph.input[0].CopyFrom(helper.make_tensor_value_info("image", TensorProto.UINT8, shape))
    del graph.value_info[:]
