"""Running a model file with ONNX Runtime or LiteRT, on one thread."""

import ast
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scenewise.core.errors import InputError
from scenewise.core.frame import Array
from scenewise.core.processors import check_offline_cores

check_offline_cores("onnxruntime")
import onnxruntime  # noqa: E402

CPU_PROVIDER = "CPUExecutionProvider"
_ONNX_TYPES = {"tensor(uint8)": np.uint8, "tensor(float16)": np.float16}


def open_session(
    model: bytes | Path, provider: str = CPU_PROVIDER, disabled_optimisers: Sequence[str] = ()
) -> onnxruntime.InferenceSession:
    """Open `model` on `provider`, single-threaded and without `disabled_optimisers`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan for every input shape
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(
        model, options, providers=[provider], disabled_optimizers=disabled_optimisers
    )


class OnnxModel:
    def __init__(self, path: Path, provider: str) -> None:
        available = onnxruntime.get_available_providers()
        if provider not in available:
            raise InputError(
                f"provider {provider!r} is not installed, only {', '.join(available)}",
                code="provider",
            )
        self._session = open_session(path, provider)
        if provider not in self._session.get_providers():  # it falls back to the CPU by itself
            raise InputError(
                f"provider {provider!r} is installed but failed to start", code="provider"
            )
        self._input = self._session.get_inputs()[0]
        self.shape = [side if isinstance(side, int) else -1 for side in self._input.shape]
        names = ast.literal_eval(
            self._session.get_modelmeta().custom_metadata_map.get("names", "()")
        )
        self.classes: list[str] = list(names.values() if isinstance(names, dict) else names)
        self.takes_pixels = self._input.type == "tensor(uint8)"
        # Models from TensorFlow's object detection API count their classes from 1.
        outputs = self._session.get_outputs()
        self.first_class = int(any("detection_classes" in output.name for output in outputs))

    def __call__(self, batch: Array) -> list[Array]:
        batch = batch.astype(_ONNX_TYPES.get(self._input.type, np.float32))
        outputs = self._session.run(None, {self._input.name: batch})
        return [output.astype(np.float32, copy=False) for output in outputs]


class LiteModel:
    first_class = 0

    def __init__(self, path: Path) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FutureWarning)  # about Python 3.10's end of life
                from ai_edge_litert.interpreter import Interpreter
        except ImportError:
            raise InputError("a TFLite detector needs: pip install ai-edge-litert") from None
        self._interpreter = Interpreter(str(path), num_threads=1)
        self._interpreter.allocate_tensors()
        self._input: dict[str, Any] = self._interpreter.get_input_details()[0]
        self._outputs = self._interpreter.get_output_details()
        self.shape: list[int] = self._input["shape"].tolist()
        self.classes: list[str] = []
        self.takes_pixels = self._input["dtype"] == np.uint8

    def __call__(self, batch: Array) -> list[Array]:
        if self._input["dtype"] == np.int8:
            scale, zero = self._input["quantization"]
            batch = (batch / scale + zero).round().clip(-128, 127)
        self._interpreter.set_tensor(self._input["index"], batch.astype(self._input["dtype"]))
        self._interpreter.invoke()
        return [
            (self._interpreter.get_tensor(output["index"]) - np.float32(output["quantization"][1]))
            * np.float32(output["quantization"][0] or 1)
            for output in self._outputs
        ]
