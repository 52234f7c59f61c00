"""Export the embedder: MobileNetV4 with unmodified ImageNet weights.

The detector's features cannot separate species, because it is trained on one animal class.
"""

import io
import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from numpy.random import Generator
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from scenewise.core.box import Box
from scenewise.core.files import write_atomically
from scenewise.core.frame import Array, Frame
from scenewise.core.object_classes import ANIMAL
from scenewise.learning.custom_labels.embedder import REFERENCE_CLASSES, Embedder, ReferenceSet
from scenewise.learning.model.crops import CROP_SIDE, MARGIN, crop_object
from scenewise.learning.model.starter import EMBEDDER_FILE
from scenewise_trainer.datasets.pictures import LabelledImage
from scenewise_trainer.detector.backbone import PIXEL_MEAN, PIXEL_STD, load_pretrained_mobilenet
from scenewise_trainer.synthesis.degrade import degrade_image

OPSET = 18
SIDE = 224  # as the backbone was trained
EXAMPLE_COUNTS = (240, 160, 520, 120)  # of each reference set class
MIN_SIDE = 40


class _Embedder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mobilenet = load_pretrained_mobilenet()

    def forward(self, windows: Tensor) -> Tensor:
        border = round(CROP_SIDE * (1 - 1 / MARGIN) / 2)
        x = windows[:, border:-border, border:-border, :3].permute(0, 3, 1, 2).float()
        x = functional.interpolate(x, (SIDE, SIDE), mode="bilinear")
        x = self.mobilenet.forward_features((x - PIXEL_MEAN) / PIXEL_STD)
        return x.mean(dim=(2, 3))


def export_embedder() -> bytes:
    """Return the ONNX model. Only weights are quantised, since it runs once per event."""
    network, file = _Embedder(), io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.eval(), (torch.zeros(1, CROP_SIDE, CROP_SIDE, 4, dtype=torch.uint8),), file,  # type: ignore[arg-type]
            dynamo=False, opset_version=OPSET, input_names=["image"], output_names=["features"],
            dynamic_axes={"image": {0: "portraits"}},
        )  # fmt: skip
    model = onnx.load_from_string(file.getvalue())
    graph = model.graph
    for tensor in [tensor for tensor in graph.initializer if len(tensor.dims) == 4]:
        name, weights = tensor.name, numpy_helper.to_array(tensor)
        scale = np.abs(weights).max(axis=(1, 2, 3), keepdims=True) / 127 + np.float32(1e-20)
        tensor.CopyFrom(
            numpy_helper.from_array((weights / scale).round().astype(np.int8), f"{name}_8")
        )
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}_step"))
        graph.node.insert(0, helper.make_node("Mul", [f"{name}_32", f"{name}_step"], [name]))
        graph.node.insert(
            0, helper.make_node("Cast", [f"{name}_8"], [f"{name}_32"], to=TensorProto.FLOAT)
        )
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def build_embedder(photos: list[LabelledImage], output_directory: Path) -> None:
    """Write the embedder and its reference set, sampled from `photos`, to `output_directory`."""
    model, rng = export_embedder(), np.random.default_rng(0)
    embedder, features, labels = Embedder(model), [], []
    for object_class, example_count in enumerate(EXAMPLE_COUNTS):
        for _, image in zip(
            range(example_count), _sample_crops(photos, object_class, rng), strict=False
        ):
            features.append(embedder.extract_features(image))
            labels.append(object_class)
    if len(set(labels)) == len(REFERENCE_CLASSES):  # otherwise the bundled files are used
        ReferenceSet.from_features(
            np.array(features), np.array(labels), output_directory / EMBEDDER_FILE
        ).save(output_directory)
        with write_atomically(output_directory / EMBEDDER_FILE) as temporary_path:
            temporary_path.write_bytes(model)


def _sample_crops(
    photos: list[LabelledImage], object_class: int, rng: Generator
) -> Iterator[Array]:
    """Yield crops of `object_class`. Half are degraded, so blur cannot predict a custom label."""
    for index in rng.permutation(len(photos)):
        photo = photos[index]
        boxes = [Box(*box) for box in photo.boxes.tolist()]
        if object_class <= ANIMAL:
            candidates = [
                box
                for box, box_class in zip(boxes, photo.object_classes, strict=True)
                if box_class == object_class
            ]
        else:
            x, y = rng.uniform(0.2, 0.8, 2) * photo.image.shape[1::-1]
            box = Box.from_centre(x, y, *[rng.uniform(MIN_SIDE, 200)] * 2)
            is_empty = photo.complete.all() and not any(
                map(box.expand(20, 20).intersection_area, boxes)
            )
            candidates = [box] * bool(is_empty)
        # Keep only upright people, as cameras see them.
        candidates = [
            b
            for b in candidates
            if b.longer_side >= MIN_SIDE and (object_class or b.height > 1.7 * b.width)
        ]
        if candidates:
            image = crop_object(candidates[0], Frame.from_rgb(0, 0, photo.image))
            if rng.random() < 0.5:
                side = int(rng.uniform(20, 60)) * 2
                small = cv2.resize(image[..., :3], (side, side), interpolation=cv2.INTER_AREA)
                small = cv2.cvtColor(degrade_image(small, rng), cv2.COLOR_RGB2RGBA)
                image = cv2.resize(small, (CROP_SIDE, CROP_SIDE))
            yield image
