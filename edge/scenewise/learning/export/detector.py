"""The scene detector as an ONNX graph of standard operators, from a frame to boxes.

It repeats `scene_detector/cascade.py`. The cascades of the other lighting get no candidates.
"""

import json

import numpy as np
from onnx import TensorProto, helper

from scenewise.analysis.lighting import NIGHT_MAX_BRIGHTNESS, NIGHT_MAX_CHROMA
from scenewise.core.errors import InputError
from scenewise.core.object_classes import OBJECT_CLASSES
from scenewise.learning.export.graph import (
    GraphBuilder,
    make_float_value_info,
    make_optional_value_info,
)
from scenewise.learning.export.motion_features import MotionFeatureGraph
from scenewise.learning.learner import Learner
from scenewise.learning.model.coefficients import BIN_COUNT
from scenewise.learning.scene_detector import cascade as search
from scenewise.learning.scene_detector.cascade import Cascade, WindowEnsemble
from scenewise.learning.scene_detector.features import CELL_COUNT, get_grid_shape
from scenewise.storage.model_exports import NO_DETECTOR_MESSAGE

RGB_TO_UV = np.array([[-0.148, 0.439], [-0.291, -0.368], [0.439, -0.071]])  # BT.601
CHROMA_STRIDE = 16  # pixels between the samples that estimate the lighting


def build_detector_model(learner: Learner) -> bytes:
    """Return the serialised ONNX model of the trusted cascades of `learner`.

    Raise InputError if it has none.
    """
    if not (learner.frame_size and (cascades := learner.get_trusted_cascades())):
        raise InputError(NO_DETECTOR_MESSAGE)
    graph, grid_shape = GraphBuilder(None), get_grid_shape(*learner.frame_size)
    add, features = graph.add_node, MotionFeatureGraph(graph, grid_shape)
    is_night = _add_night_flag(graph, features)
    peaks, labels = [], []
    for (lighting, object_class), cascade in cascades.items():
        is_active = is_night if lighting == "night" else add("Not", is_night)
        peaks.append(_add_cascade(graph, features, cascade, is_active))
        labels.append(add("Expand", [int(object_class)], add("Shape", peaks[-1], end=1)))
    rows = add("Concat", *peaks, axis=0)
    centres, extents = (add("Gather", rows, columns, axis=1) for columns in ([0, 1], [2, 3]))
    boxes = add("Concat", add("Sub", centres, add("Mul", extents, 0.5)), extents, axis=1)
    scales = add("Div", features.frame_sides, np.array(grid_shape))
    add("Mul", boxes, add("Gather", scales, [1, 0, 1, 0]), name="boxes")
    add("Sigmoid", add("Gather", rows, np.int64(4), axis=1), name="scores")
    add("Concat", *labels, axis=0, name="labels")
    add("Identity", features.next_state, name="next_state")
    inputs = [
        helper.make_tensor_value_info("frame", TensorProto.UINT8, ["height", "width", 3]),
        make_optional_value_info("state", 2, *grid_shape),
        make_optional_value_info("elapsed", 1),
        make_optional_value_info("night", 1),
    ]
    outputs = [
        make_float_value_info("boxes", "N", 4),
        make_float_value_info("scores", "N"),
        helper.make_tensor_value_info("labels", TensorProto.INT64, ["N"]),
        make_float_value_info("next_state", 2, *grid_shape),
    ]
    metadata = {"labels": json.dumps(OBJECT_CLASSES), "frame_size": json.dumps(learner.frame_size)}
    return graph.serialise_model(inputs, outputs, metadata)


def _add_night_flag(graph: GraphBuilder, features: MotionFeatureGraph) -> str:
    """Add the `night` input; if it is omitted, a monochrome or dim frame counts as night."""
    add = graph.add_node
    ends = [np.iinfo(np.int64).max] * 2
    samples = add("Slice", features.rgb, [0, 0], ends, [0, 1], [CHROMA_STRIDE] * 2)
    chroma = add("Reshape", add("MatMul", samples, RGB_TO_UV), [-1, 2])
    deviations = add("Sub", chroma, add("ReduceMean", chroma, [0]))
    variances = add("ReduceMean", add("Mul", deviations, deviations), [0], keepdims=0)
    is_grey = add("Less", add("ReduceMax", variances), NIGHT_MAX_CHROMA**2)
    is_dim = add("Less", add("ReduceMean", features.image, keepdims=0), NIGHT_MAX_BRIGHTNESS)
    estimate = graph.add_float_cast(add("Or", is_grey, is_dim))
    return add("Greater", graph.add_input_with_default("night", (1,), estimate), 0.5)


def _add_cascade(
    graph: GraphBuilder, features: MotionFeatureGraph, cascade: Cascade, is_active: str
) -> str:
    """Add `Cascade.detect_objects`. Its rows are centre x, centre y, width, height and logit."""
    add, anchors = graph.add_node, search.create_anchors(cascade.size_model, features.shape)

    def predict_logits(rows: str, ensemble: WindowEnsemble, cell_count: int) -> str:
        centres, sides = (add("Gather", rows, columns, axis=1) for columns in ([0, 1], [4]))
        return _add_logits(graph, ensemble, features.extract_windows(centres, sides, cell_count))

    motion = add("Gather", features.motion_map, anchors.pixel_indices.tolist())
    is_moving = add("Greater", motion, float(search.MIN_MOTION))
    candidate_count = add("ReduceSum", graph.add_float_cast(is_moving))
    is_bounded = add("LessOrEqual", candidate_count, float(search.MAX_CANDIDATES))
    is_searched = add("And", is_moving, add("And", is_active, is_bounded))
    table = np.column_stack([anchors.centres, anchors.extents, anchors.window_sides])
    rows = add("Compress", table, is_searched, axis=0)
    logits = predict_logits(rows, cascade.coarse, search.COARSE_CELL_COUNT)
    rows = add("Compress", rows, add("Greater", logits, cascade.coarse_threshold), axis=0)
    logits = predict_logits(rows, cascade.fine, CELL_COUNT)
    count = add("Min", add("Shape", logits), [search.MAX_PEAK_CANDIDATES])
    logits, best = graph.add_top_k(logits, count)
    boxes = add("Gather", add("Gather", rows, best), [0, 1, 2, 3], axis=1)
    rows = add("Concat", boxes, add("Unsqueeze", logits, [1]), axis=1)
    rows = add("Compress", rows, add("Greater", logits, search.MIN_PEAK_LOGIT), axis=0)
    return _keep_local_maxima(graph, rows)


def _add_logits(graph: GraphBuilder, ensemble: WindowEnsemble, windows: str) -> str:
    add, (classifier_count, bin_count, _) = graph.add_node, ensemble.votes.shape
    positions = add("Add", add("MatMul", windows, ensemble.axes), ensemble.offsets)
    bins = graph.add_index_cast(add("Clip", positions, 0.0, BIN_COUNT - 1.0))
    indices = add("Add", bins, list(range(0, classifier_count * bin_count, bin_count)))
    return add("ReduceSum", add("Gather", ensemble.votes[..., 0].ravel(), indices), [1], keepdims=0)


def _keep_local_maxima(graph: GraphBuilder, rows: str) -> str:
    add, is_near = graph.add_node, []
    for axis, radius in enumerate(search.PEAK_RADII):
        positions, extents = (add("Gather", rows, [column], axis=1) for column in (axis, axis + 2))
        distances = add("Abs", add("Sub", positions, add("Transpose", positions)))
        is_near.append(add("Less", distances, add("Mul", extents, radius)))
    earlier = add("Trilu", graph.add_float_cast(add("And", *is_near)), np.int64(-1), upper=0)
    return add(
        "Compress", rows, add("Less", add("ReduceSum", earlier, [1], keepdims=0), 1.0), axis=0
    )
