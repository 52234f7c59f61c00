"""The ensemble as an ONNX graph of standard operators, with the detector inside it."""

import json
from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper

from scenewise.analysis.lighting import NIGHT_MAX_CHROMA
from scenewise.learning.custom_labels.classifier import CustomClassifier
from scenewise.learning.export.custom_labels import (
    add_animal_refinement,
    add_custom_label_scores,
    add_embedder,
)
from scenewise.learning.export.graph import (
    OPTIONAL_INPUTS,
    GraphBuilder,
    make_float_value_info,
    make_optional_value_info,
)
from scenewise.learning.learner import Learner
from scenewise.learning.model import views
from scenewise.learning.model.coefficients import ABSENT_BIN, BIN_COUNT
from scenewise.learning.model.examples import CONTEXT_FEATURES


def _add_orientation(graph: GraphBuilder) -> str:
    projections = graph.add_node("Abs", graph.add_node("MatMul", views.DIRECTIONS, graph.gradients))
    bands = (
        np.eye(views.GRADIENT_SIDE // views.CELL_SIDE, dtype=np.float32).repeat(views.CELL_SIDE, 0)
        / views.CELL_SIDE
    )
    return graph.normalise_contrast(
        graph.add_node("MatMul", projections, np.kron(bands, bands))
    )  # mean per cell


_FEATURES: dict[str, Callable[[GraphBuilder], str]] = {
    "gradient": lambda graph: graph.normalise_contrast(
        graph.add_node("ReduceL2", graph.gradients, [1])
    ),
    "orientation": _add_orientation,
    "silhouette": lambda graph: graph.add_node("Flatten", graph.add_optional_input("mask")),
    "geometry": lambda graph: graph.add_optional_input("context"),
    "scores": lambda graph: graph.add_node(
        "Log", graph.add_node("Add", graph.detector["scores"], views.SCORE_FLOOR)
    ),
    "embedding": lambda graph: graph.detector["embedding"],
}


def _add_view_votes(graph: GraphBuilder, learner: Learner, view: str, is_night: str) -> str:
    """Add the class votes of `view`. NaN maps to `ABSENT_BIN`, whose votes are zero."""
    coefficients = learner.starter.coefficients
    columns = coefficients.columns[view]
    projected = graph.add_node("MatMul", _FEATURES[view](graph), coefficients.axes[view])
    positions = graph.add_node("Add", projected, coefficients.offsets[columns])
    bins = graph.add_node(
        "Where",
        graph.add_node("IsNaN", positions),
        float(ABSENT_BIN),
        graph.add_node("Clip", positions, 0.0, BIN_COUNT - 1.0),
    )
    starts = (np.arange(len(columns)) * (BIN_COUNT + 1)).tolist()
    rows = graph.add_node("Add", graph.add_node("Cast", bins, to=TensorProto.INT64), starts)
    tables = [trainer.scene.ensemble.votes[columns] for trainer in learner.trainers.values()]
    day, night = (
        graph.add_node(
            "ReduceSum",
            graph.add_node("Gather", table.reshape(-1, table.shape[2]), rows),
            [1],
            keepdims=0,
        )
        for table in (tables[0], tables[-1])
    )
    return graph.add_node("Where", is_night, night, day)


def _add_night_flag(graph: GraphBuilder) -> str:
    """Add the `night` input; if it is omitted, a window without colour counts as night."""
    night_input = graph.add_node("Unsqueeze", graph.add_optional_input("night"), [1])
    colour = graph.add_node(
        "Abs", graph.add_node("MatMul", graph.square, np.array([[1], [0], [-1]]))
    )
    is_grey = graph.add_node(
        "Less", graph.add_node("ReduceMean", colour, [1, 2], keepdims=0), NIGHT_MAX_CHROMA
    )
    return graph.add_node(
        "Or",
        graph.add_node("Greater", night_input, 0.5),
        graph.add_node("And", graph.add_node("IsNaN", night_input), is_grey),
    )


def build_onnx_model(learner: Learner, custom: CustomClassifier | None = None) -> bytes:
    """Return the serialised ONNX model of `learner` and the optional `custom` classifier.

    Even without lessons, `custom` improves the separation of animals from people.
    """
    starter = learner.starter
    graph = GraphBuilder(starter.detector.read_bytes() if starter.detector else None)
    is_night = _add_night_flag(graph)
    votes = {
        view: _add_view_votes(graph, learner, view, is_night) for view in starter.coefficients.axes
    }
    window_votes = [
        v
        for view, v in votes.items()
        if views.VIEWS[view].required_input not in ("mask", "context")
    ]
    labels = [*starter.labels, *(custom.custom_labels if custom else ())]
    tensors = custom_scores = None
    if custom:
        tensors = add_embedder(graph, custom)
        if custom.labels:
            custom_scores = add_custom_label_scores(graph, custom, tensors, labels)
    mean = graph.add_node("ReduceMean", graph.add_node("Flatten", graph.square), [1])
    zeros = graph.add_node("Mul", mean, 0.0)  # sets the batch size
    for name, parts in {"scores": [*votes.values()], "window_scores": window_votes}.items():
        total = graph.add_node("Sum", zeros, *parts)
        output_name = "ensemble_scores" if name == "scores" else ""
        if starter.ensemble.votes_are_logits:
            scores = graph.add_node("Softmax", total, name=output_name)
        else:
            scores = graph.add_node(
                "Div",
                total,
                graph.add_node("Add", graph.add_node("ReduceSum", total, [1]), 1e-9),
                name=output_name,
            )
        if tensors and "animal" in starter.labels:
            scores = add_animal_refinement(graph, tensors, scores)
        scores = graph.add_node("Pad", scores, [0, 0, 0, len(labels) - len(starter.labels)])
        graph.add_node(
            "Identity",
            graph.add_node("Where", *custom_scores, scores) if custom_scores else scores,
            name=name,
        )

    inputs = [
        helper.make_tensor_value_info("window", TensorProto.UINT8, ["N", "height", "width", 3])
    ]
    inputs += [
        make_optional_value_info(name, "N", *shape) for name, shape in OPTIONAL_INPUTS.items()
    ]
    outputs = [
        make_float_value_info(name, "N", len(labels)) for name in ("scores", "window_scores")
    ]
    outputs.append(make_float_value_info("ensemble_scores", "N", len(starter.labels)))
    metadata = {
        "labels": json.dumps(labels),
        "context": json.dumps(CONTEXT_FEATURES),
        "version": str(learner.version),
        "preset": starter.preset,
        "starter": starter.identity,
    }
    return graph.serialise_model(inputs, outputs, metadata)
