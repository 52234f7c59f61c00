"""Construction of an ONNX graph, and the subgraphs that several views share."""

from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from scenewise.core.frame import PADDING_COLOUR, Array
from scenewise.learning.model import views
from scenewise.learning.model.examples import (
    CENTRAL_CELLS,
    CONTEXT_FEATURES,
    MASK_SIDE,
    WINDOW_SIDE,
)

OPSET, IR_VERSION = 18, 8
LUMA = np.array([0.299, 0.587, 0.114], np.float32)

OPTIONAL_INPUTS = {"mask": (MASK_SIDE, MASK_SIDE), "context": (len(CONTEXT_FEATURES),), "night": ()}

Constant = Array | float | np.int64 | list[int]
Operand = str | Constant


class GraphBuilder:
    """Collects nodes. Lists and `np.int64` become int64 constants, and other numbers float32."""

    def __init__(self, detector: bytes | None) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._detector = detector

    def add_node(self, op_type: str, *operands: Operand, name: str = "", **attributes: Any) -> str:
        """Add an `op_type` node with `operands` and `attributes`; return its output `name`."""
        inputs = [x if isinstance(x, str) else self._add_constant(x) for x in operands]
        name = name or f"{op_type.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def add_float_cast(self, values: str) -> str:
        """Add a node that casts `values` to float32."""
        return self.add_node("Cast", values, to=TensorProto.FLOAT)

    def add_index_cast(self, values: str) -> str:
        """Add a node that truncates `values` to int64."""
        return self.add_node("Cast", values, to=TensorProto.INT64)

    def add_top_k(self, values: str, count: str) -> tuple[str, str]:
        """Add a node that gives the `count` largest `values`, sorted, and their indices."""
        name = self.add_node("TopK", values, count)
        self.nodes[-1].output.append(f"{name}_indices")
        return name, f"{name}_indices"

    def serialise_model(
        self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto],
        metadata: dict[str, str],
    ) -> bytes:  # fmt: skip
        """Return the checked model of these nodes, with `inputs`, `outputs` and `metadata`."""
        model = helper.make_model(
            helper.make_graph(self.nodes, "scenewise", inputs, outputs, self.constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="scenewise",
        )
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model)
        return bytes(model.SerializeToString())

    def _add_constant(self, value: Constant) -> str:
        array = np.asarray(value, np.int64 if isinstance(value, list | np.int64) else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    @cached_property
    def square(self) -> str:
        return self.add_letterbox(WINDOW_SIDE)

    def add_letterbox(self, side: int) -> str:
        """Add nodes that resize the window and pad it with grey to `side` x `side` pixels."""
        pixels = self.add_node("Cast", "window", to=TensorProto.FLOAT)
        sides = self.add_node(
            "Cast", self.add_node("Shape", pixels, start=1, end=3), to=TensorProto.FLOAT
        )
        sides = self.add_node(
            "Div", self.add_node("Mul", sides, float(side)), self.add_node("ReduceMax", sides)
        )
        sides = self.add_node("Cast", self.add_node("Ceil", sides), to=TensorProto.INT64)
        sizes = self.add_node("Concat", self.add_node("Shape", pixels, end=1), sides, [3], axis=0)
        fitted = self.add_node("Resize", pixels, "", "", sizes, mode="linear", antialias=1)
        padding = self.add_node("Sub", [side], sides)
        leading_padding = self.add_node("Div", padding, [2])
        pads = self.add_node(
            "Concat",
            [0],
            leading_padding,
            [0, 0],
            self.add_node("Sub", padding, leading_padding),
            [0],
            axis=0,
        )
        return self.add_node("Pad", fitted, pads, float(PADDING_COLOUR[0]))

    def add_optional_input(self, name: str) -> str:
        """Add nodes that yield the optional input `name`, or NaN if it is omitted."""
        shape = OPTIONAL_INPUTS[name]
        missing = self.add_node("Identity", np.full((1, *shape), np.nan))
        return self.add_input_with_default(name, (None, *shape), missing)

    def add_input_with_default(self, name: str, shape: tuple[int | None, ...], default: str) -> str:
        """Add nodes that yield the optional input `name` of `shape`, or the tensor `default`."""
        nodes = {
            "then_branch": helper.make_node("OptionalGetElement", [name], [f"{name}_given"]),
            "else_branch": helper.make_node("Identity", [default], [f"{name}_missing"]),
        }
        branches: dict[str, Any] = {
            key: helper.make_graph([node], key, [], [make_float_value_info(node.output[0], *shape)])
            for key, node in nodes.items()
        }
        return self.add_node("If", self.add_node("OptionalHasElement", name), **branches)

    @cached_property
    def gradients(self) -> str:
        grey = self.add_node("Unsqueeze", self.add_node("MatMul", self.square, LUMA), [1])
        downsampled = self.add_node("AveragePool", grey, kernel_shape=[2, 2], strides=[2, 2])
        kernel = np.array([[0, 0, 0], [-1, 0, 1], [0, 0, 0]])
        gradients = self.add_node("Conv", downsampled, np.array([[kernel], [kernel.T]]))
        return self.add_node("Reshape", gradients, [0, 2, -1])

    def embed_network(self, name: str, model: bytes, square: str) -> None:
        """Inline `model`, an ONNX network with uint8 RGBA input, and feed it the tensor `square`.

        Its outputs are prefixed with `name` and a slash.
        """
        pixels = self.add_node("Pad", self.add_node("Round", square), [0, 0, 0, 0, 0, 0, 0, 1])
        self.add_node("Cast", pixels, to=TensorProto.UINT8, name=f"{name}/image")
        network = compose.add_prefix(onnx.load_from_string(model), f"{name}/").graph
        self.nodes += network.node
        self.constants += network.initializer

    @cached_property
    def detector(self) -> dict[str, str]:
        """The detector's scores and embedding in the highest-scoring central cell."""
        assert self._detector
        self.embed_network("detector", self._detector, self.square)
        first, last = CENTRAL_CELLS.start, CENTRAL_CELLS.stop
        central = {
            name: self.add_node(
                "Reshape",
                self.add_node("Slice", f"detector/{name}", [first] * 2, [last] * 2, [1, 2]),
                [0, (last - first) ** 2, -1],
            )
            for name in ("scores", "embedding")
        }
        best = self.add_node(
            "ArgMax", self.add_node("ReduceMax", central["scores"], [2], keepdims=0), axis=1
        )
        return {
            name: self.add_node("GatherND", cells, best, batch_dims=1)
            for name, cells in central.items()
        }

    def normalise_contrast(self, features: str) -> str:
        """Add nodes that flatten `features` and divide them by their mean plus a floor."""
        flat = self.add_node("Flatten", features)
        return self.add_node(
            "Div",
            flat,
            self.add_node("Add", self.add_node("ReduceMean", flat, [1]), views.GRADIENT_FLOOR),
        )


def make_float_value_info(name: str, *shape: int | str | None) -> onnx.ValueInfoProto:
    """Return the declaration of a float tensor `name` of `shape`."""
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def make_optional_value_info(name: str, *shape: int | str) -> onnx.ValueInfoProto:
    """Return the declaration of an optional float tensor `name` of `shape`."""
    tensor_type = make_float_value_info(name, *shape).type
    return helper.make_value_info(name, helper.make_optional_type_proto(tensor_type))
