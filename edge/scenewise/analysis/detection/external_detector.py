"""A user-supplied detector: YOLO, YOLOX or SSD, as ONNX or TFLite."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenewise.analysis.detection.detector import suppress_non_maxima
from scenewise.analysis.detection.parameters import MIN_DETECTION_SCORE
from scenewise.analysis.detection.region_geometry import RegionGeometry
from scenewise.analysis.detection.runtimes import CPU_PROVIDER, LiteModel, OnnxModel
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import Detection, Region
from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.core.frame import PADDING_COLOUR, Array
from scenewise.core.object_classes import OBJECT_CLASSES, get_object_class

DEFAULT_INPUT_SIDE = 320  # for a model with a dynamic input shape
MAX_NORMALISED_COORDINATE = 4  # larger box coordinates are in pixels
YOLO_STRIDES = (8, 16, 32)

_STREET = ["person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck"]
_ANIMALS = ["bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"]
COCO_80 = _STREET + [""] * 6 + _ANIMALS + [""] * 56
COCO_90 = _STREET + [""] * 7 + _ANIMALS + [""] * 65  # SSD keeps the gaps in COCO's numbering


class Layout(NamedTuple):
    prepare: Callable[[Array], Array]  # from RGB pixels to the model's input
    decode: Callable[[list[Array]], tuple[Array, Array]]  # to corners, and scores for each class
    classes: int | None  # None if the output shapes do not determine it


class ExternalDetector:
    def __init__(
        self, path: Path, provider: str = CPU_PROVIDER, classes: Sequence[str] = ()
    ) -> None:
        """Load the model at `path` on `provider`. `classes` overrides the model's class names."""
        path.stat()
        is_lite = path.suffix.lower() == ".tflite"
        if is_lite and provider != CPU_PROVIDER:
            raise InputError(
                f"provider {provider!r} needs an ONNX detector, not TFLite", code="provider"
            )
        try:
            self._model = model = LiteModel(path) if is_lite else OnnxModel(path, provider)
            self._is_channels_first = model.shape[1] == 3
            sides = model.shape[2:] if self._is_channels_first else model.shape[1:3]
            self._height, self._width = (side if side > 1 else DEFAULT_INPUT_SIDE for side in sides)
            probe = self._run_model(np.zeros((self._height, self._width, 3), np.uint8))
        except InputError:
            raise
        except Exception as error:  # the runtimes' errors share no narrower class
            cause = str(error).strip().splitlines()[0]
            raise InputError(f"{path} is not a detector that can be run: {cause}") from None
        self._names = list(classes or model.classes)
        self._layout = self._detect_layout([output.shape for output in probe], path)
        self._names = self._names or (COCO_90 if len(probe) > 1 else COCO_80)
        if self._layout.classes not in (None, len(self._names)):
            raise InputError(
                f"{path} has {self._layout.classes} classes; name them all in detector_classes"
            )
        object_classes = np.array([get_object_class(name) for name in self._names])
        self._columns_by_class = [
            np.flatnonzero(object_classes == object_class)
            for object_class in range(len(OBJECT_CLASSES))
        ]
        if not any(map(len, self._columns_by_class)):
            raise InputError(f"none of the classes of {path} is a person, vehicle or animal")
        side = min(self._height, self._width)
        self.geometry = RegionGeometry(
            (side / 7, side / 3, side * 0.85), side, (side, side), overhead=0
        )

    def detect(self, image: Array, region: Region, foreground: Foreground) -> list[Detection]:
        """Return the objects in the RGBA `image` of `region`. `foreground` is unused."""
        padded = np.full((self._height, self._width, 3), PADDING_COLOUR[0], np.uint8)
        padded[: region.height, : region.width] = image[..., :3]
        pixels = padded if self._model.takes_pixels else self._layout.prepare(padded)
        corners, by_class = self._layout.decode(self._run_model(pixels))
        scores = np.stack(
            [by_class[:, columns].max(axis=1, initial=0) for columns in self._columns_by_class], 1
        )
        is_candidate = scores.max(axis=1) > MIN_DETECTION_SCORE
        corners, scores = corners[is_candidate], scores[is_candidate]
        return [
            Detection(Box(*corners[i].tolist()), scores[i].tolist())
            for i in suppress_non_maxima(corners, scores.max(axis=1))
        ]

    def _run_model(self, image: Array) -> list[Array]:
        return self._model((image.transpose(2, 0, 1) if self._is_channels_first else image)[None])

    def _detect_layout(self, shapes: list[tuple[int, ...]], path: Path) -> Layout:
        """Identify the model family from its output `shapes`."""
        self._cells = np.array(
            [
                (x, y, stride)
                for stride in YOLO_STRIDES
                for y, x in np.ndindex(self._height // stride, self._width // stride)
            ]
        )
        cells, (rows, columns) = len(self._cells), (0, 0, *shapes[0])[-2:]
        if len(shapes) == 4 and any(shape[-1] == 4 and len(shape) == 3 for shape in shapes):
            return Layout(lambda rgb: rgb / np.float32(127.5) - 1, self._decode_ssd, None)
        if len(shapes) == 1 and columns == cells:
            return Layout(_normalise_pixels, self._decode_yolo, rows - 4)
        if len(shapes) == 1 and rows == cells:
            return Layout(lambda rgb: rgb[..., ::-1], self._decode_yolox, columns - 5)
        if len(shapes) == 1 and rows == 3 * cells:
            return Layout(_normalise_pixels, self._decode_yolo5, columns - 5)
        if len(shapes) == 1 and columns == 6:
            return Layout(_normalise_pixels, self._decode_yolo_end_to_end, None)
        raise InputError(f"{path} is not laid out as YOLO, YOLOX or SSD: its outputs are {shapes}")

    def _decode_yolo(self, outputs: list[Array]) -> tuple[Array, Array]:
        rows = outputs[0][0].T
        return self._convert_to_pixels(_convert_to_corners(rows[:, :2], rows[:, 2:4])), rows[:, 4:]

    def _decode_yolo5(self, outputs: list[Array]) -> tuple[Array, Array]:
        rows = outputs[0][0]
        return self._convert_to_pixels(_convert_to_corners(rows[:, :2], rows[:, 2:4])), rows[
            :, 5:
        ] * rows[:, 4:5]

    def _decode_yolo_end_to_end(self, outputs: list[Array]) -> tuple[Array, Array]:
        rows = outputs[0][0]
        return self._convert_to_pixels(rows[:, :4]), self._expand_class_scores(
            rows[:, 5], rows[:, 4]
        )

    def _decode_yolox(self, outputs: list[Array]) -> tuple[Array, Array]:
        rows, cells = outputs[0][0], self._cells
        corners = (
            _convert_to_corners(rows[:, :2] + cells[:, :2], np.exp(rows[:, 2:4])) * cells[:, 2:]
        )
        return corners, rows[:, 5:] * rows[:, 4:5]

    def _decode_ssd(self, outputs: list[Array]) -> tuple[Array, Array]:
        """Converters order the outputs differently, so identify them by shape and content."""
        count = int(next(output for output in outputs if output.ndim == 1)[0])
        corners = next(output for output in outputs if output.ndim == 3)[0, :count, [1, 0, 3, 2]].T
        lists = [output[0, :count] for output in outputs if output.ndim == 2]
        classes, scores = sorted(lists, key=lambda values: bool((values % 1).any()))
        return self._convert_to_pixels(corners), self._expand_class_scores(
            classes - self._model.first_class, scores
        )

    def _expand_class_scores(self, classes: Array, scores: Array) -> Array:
        return (classes[:, None] == np.arange(len(self._names))) * scores[:, None]

    def _convert_to_pixels(self, corners: Array) -> Array:
        is_normalised = corners.max(initial=0) < MAX_NORMALISED_COORDINATE
        return corners * np.tile([self._width, self._height], 2) if is_normalised else corners


def _normalise_pixels(rgb: Array) -> Array:
    return rgb / np.float32(255)


def _convert_to_corners(centres: Array, sizes: Array) -> Array:
    return np.hstack([centres - sizes / 2, centres + sizes / 2])
