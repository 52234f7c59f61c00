"""Users' own detectors, as tiny graphs that report one car in their family's layout."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from scenewise.analysis.detection.external_detector import ExternalDetector
from scenewise.analysis.track import Region
from scenewise.core.box import Box
from scenewise.core.errors import InputError
from support import synthetic_video
from support.commands import run_expecting_error

SIDE, CELLS = 64, 8 * 8 + 4 * 4 + 2 * 2
CAR, CORNERS, CENTRED = 2, [8, 16, 40, 32], [24, 24, 32, 16]
ORANGE = np.full((SIDE, SIDE, 4), [255, 102, 0, 255], np.uint8)


def write_model(path, outputs, colour, pixels=False, names=None):
    """Gives `outputs` if the input's first pixel is `colour`, and zeros otherwise."""
    shape, element_type = (
        ([1, SIDE, SIDE, 3], TensorProto.UINT8) if pixels else ([1, 3, SIDE, SIDE], 1)
    )
    constants = {
        "colour": np.reshape(colour, [1, 1, 1, 3] if pixels else [1, 3, 1, 1]),
        "near": 0.01,
    }
    nodes = [
        helper.make_node("Cast", ["image"], ["floats"], to=1),
        helper.make_node("Sub", ["floats", "colour"], ["off"]),
        helper.make_node("ReduceL2", ["off"], ["distance"], keepdims=0),
        helper.make_node("Less", ["distance", "near"], ["is_right"]),
        helper.make_node("Cast", ["is_right"], ["gate"], to=1),
    ]
    for name, value in outputs.items():
        constants[f"{name}_value"] = value
        nodes.append(helper.make_node("Mul", [f"{name}_value", "gate"], [name]))
    model = helper.make_model(
        helper.make_graph(
            nodes, "tiny", [helper.make_tensor_value_info("image", element_type, shape)],
            [helper.make_tensor_value_info(name, 1, np.shape(v)) for name, v in outputs.items()],
            [numpy_helper.from_array(np.array(v, np.float32), k) for k, v in constants.items()],
        ),
        opset_imports=[helper.make_opsetid("", 13)], ir_version=8,
    )  # fmt: skip
    helper.set_model_props(model, {"names": names} if names else {})
    onnx.save(model, path)
    return path


def make_output(count, first, classes=80, row_index=0, score=0.8, label=CAR):
    table = np.zeros((1, count, len(first) + classes))
    table[0, row_index, : len(first)] = first
    if classes:
        table[0, row_index, len(first) + label] = score
    return table


RGB = [1, 0.4, 0]
SSD_BOX = [[np.divide([16, 8, 32, 40], SIDE), [0, 0, 1, 1]]]
LAYOUTS = {
    "yolo": ({"out": make_output(CELLS, CENTRED).transpose(0, 2, 1)}, RGB),
    "yolo in fractions": (
        {"out": make_output(CELLS, np.divide(CENTRED, SIDE)).transpose(0, 2, 1)},
        RGB,
    ),
    "yolo 5": ({"out": make_output(3 * CELLS, [*CENTRED, 0.8], score=1)}, RGB),
    "yolo end to end": ({"out": make_output(300, [*CORNERS, 0.8, CAR], 0)}, RGB),
    "yolox": (
        {"out": make_output(CELLS, [0.5, 0.5, np.log(2), 0, 0.8], row_index=64 + 5, score=1)},
        [0, 102, 255],
    ),
    "ssd": ({"b": SSD_BOX, "c": [[CAR, 0]], "s": [[0.8, 0.9]], "n": [1]}, [255, 102, 0], True),
    "ssd from 1": (
        {"s": [[0.8, 0.9]], "b": SSD_BOX, "n": [1], "detection_classes": [[CAR + 1, 1]]},
        [1, -0.2, -1],
    ),
}


def run_detector(detector):
    return detector.detect(ORANGE, Region(Box(0, 0, SIDE, SIDE), SIDE, SIDE, (0, SIDE)), None)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_preprocessed_and_decoded(layout, tmp_path):
    [car] = run_detector(ExternalDetector(write_model(tmp_path / "m.onnx", *LAYOUTS[layout])))
    assert car.box == pytest.approx(CORNERS, abs=1e-3)
    assert car.scores == pytest.approx([0, 0.8, 0])


def test_a_custom_model_needs_the_names_of_its_classes(tmp_path):
    outputs = {"out": make_output(CELLS, CENTRED, 2, label=1).transpose(0, 2, 1)}
    bare = write_model(tmp_path / "bare.onnx", outputs, RGB)
    named = write_model(tmp_path / "named.onnx", outputs, RGB, names="{0: 'parcel', 1: 'Dog'}")
    assert run_detector(ExternalDetector(named))[0].object_class == 2
    assert run_detector(ExternalDetector(bare, classes=["car", "person"]))[0].object_class == 0
    with pytest.raises(InputError, match="detector_classes"):
        ExternalDetector(bare)


def test_unusable_model_gives_one_line_error(walk_video, tmp_path):
    def get_error(*flags):
        return run_expecting_error(
            "replay", walk_video, "--out", tmp_path / "a.csv", "--detector", *flags
        )

    classifier = write_model(tmp_path / "c.onnx", {"out": np.zeros((1, 1000))}, RGB)
    assert "not laid out as" in get_error(classifier)
    assert "CPUExecutionProvider" in get_error(
        classifier, "--provider", "TensorrtExecutionProvider"
    )
    assert "No such file" in get_error(tmp_path / "absent.onnx")
    for name in ("junk.onnx", "junk.tflite"):
        (tmp_path / name).write_bytes(b"junk" * 9)
        assert "not a detector" in get_error(tmp_path / name)


def test_real_detectors_follow_a_walker_and_a_van(tmp_path, monkeypatch):
    """Published weights cannot be shipped: put any in the directory SCENEWISE_DETECTORS."""
    directory = Path(os.environ.get("SCENEWISE_DETECTORS", tmp_path))
    blind = write_model(tmp_path / "blind", *LAYOUTS["yolo"])

    def draw_scene(image, time):
        synthetic_video.draw_sprite(image, synthetic_video.get_van_sprite(), 100 * time - 150)
        synthetic_video.draw_crossing_walker(image, time, 7)

    monkeypatch.setattr(
        "scenewise.analysis.factory.Verifier", lambda _: None
    )  # it would find them too
    assert (
        synthetic_video.detect_events(draw_scene, 14, detector=str(blind)) == []
    )  # so it does replace the detector
    monkeypatch.undo()
    for path in [*directory.glob("*.onnx"), *directory.glob("*.tflite")]:
        events = synthetic_video.detect_events(
            draw_scene, 14, detector=str(path), looks_per_second=8
        )
        assert synthetic_video.get_labels(events) == ["vehicle", "person"], path.name
