"""The embedder and the custom label classifier as ONNX operators."""

from typing import NamedTuple

import numpy as np

from scenewise.core.object_classes import ANIMAL, OBJECT_CLASSES, PERSON
from scenewise.learning.custom_labels.classifier import UNREACHABLE_SIMILARITY, CustomClassifier
from scenewise.learning.custom_labels.embedder import BIAS_FEATURE, REFERENCE_CLASSES
from scenewise.learning.export.graph import GraphBuilder
from scenewise.learning.model.crops import CROP_SIDE
from scenewise.learning.model.examples import COLUMN_OF_CLASS, LABELS


class EmbedderTensors(NamedTuple):
    unit_vectors: str
    embeddings: str  # the same, with BIAS_FEATURE
    base_probabilities: str  # of REFERENCE_CLASSES


def add_embedder(graph: GraphBuilder, custom: CustomClassifier) -> EmbedderTensors:
    """Add the embedder and the base classifier of `custom` to `graph`."""
    graph.embed_network(
        "embedder", custom.reference.network.read_bytes(), graph.add_letterbox(CROP_SIDE)
    )
    unit_vectors = graph.add_node(
        "LpNormalization", graph.add_node("Sub", "embedder/features", custom.reference.centre)
    )
    embeddings = graph.add_node("Pad", unit_vectors, [0, 0, 0, 1], BIAS_FEATURE)
    base_probabilities = graph.add_node(
        "Softmax", graph.add_node("MatMul", embeddings, custom.base_classifier.weights)
    )
    return EmbedderTensors(unit_vectors, embeddings, base_probabilities)


def add_animal_refinement(graph: GraphBuilder, tensors: EmbedderTensors, scores: str) -> str:
    """Return `scores`, of LABELS, with the sum of person and animal divided again between them.

    Each is weighted by the base classifier's probability, since the embedder separates animals
    from people better than the detector. It is worse for the other labels, which stay unchanged.
    """
    selection = np.zeros((len(REFERENCE_CLASSES), len(LABELS)))
    for object_class in (PERSON, ANIMAL):
        selection[object_class, COLUMN_OF_CLASS[object_class]] = 1
    is_selected = selection.sum(axis=0)
    products = graph.add_node(
        "Mul", scores, graph.add_node("MatMul", tensors.base_probabilities, selection)
    )
    refined = graph.add_node(
        "Mul",
        graph.add_node("LpNormalization", products, p=1),
        graph.add_node("MatMul", scores, is_selected[:, None]),
    )
    return graph.add_node("Add", refined, graph.add_node("Mul", scores, 1 - is_selected))


def add_custom_label_scores(
    graph: GraphBuilder, custom: CustomClassifier, tensors: EmbedderTensors, labels: list[str]
) -> tuple[str, str]:
    """Add `custom` to `graph`; return the tensors for "has a match" and the scores of `labels`."""
    unit_vectors, embeddings, base_probabilities = tensors
    votes = _add_votes(graph, custom, embeddings)
    similarities = graph.add_node("MatMul", unit_vectors, custom.examples.features[:, :-1].T)
    margins = graph.add_node(
        "Sub", similarities, _add_thresholds(graph, custom, base_probabilities, votes)
    )

    classes = [*REFERENCE_CLASSES, *custom.labels]
    class_to_label = np.eye(len(labels))[
        [labels.index(c if c in labels else "clutter") for c in classes]
    ]
    winner = graph.add_node(
        "MatMul", graph.add_node("Hardmax", margins), class_to_label[custom.examples.labels]
    )
    # The best match gets 0.6 of the score, because a close match can lose the vote.
    scores = graph.add_node(
        "Add",
        graph.add_node("Mul", winner, 0.6),
        graph.add_node("MatMul", votes, 0.4 * class_to_label),
    )
    return graph.add_node("Greater", graph.add_node("ReduceMax", margins, [1]), 0.0), scores


def _add_votes(graph: GraphBuilder, custom: CustomClassifier, embeddings: str) -> str:
    all_probabilities = [
        graph.add_node("Softmax", graph.add_node("MatMul", embeddings, h.weights))
        for h in custom.hypotheses
    ]
    count, parts = len(REFERENCE_CLASSES) + len(custom.labels), []
    for probabilities, hypothesis, weight in zip(
        all_probabilities, custom.hypotheses, custom.weights, strict=True
    ):
        known_count = hypothesis.weights.shape[1]
        shared, rest = (
            graph.add_node("Slice", all_probabilities[-1], [a], [b], [1])
            for a, b in ((0, known_count), (known_count, count))
        )
        combined = graph.add_node(
            "Concat",
            graph.add_node("Mul", probabilities, graph.add_node("ReduceSum", shared, [1])),
            rest,
            axis=1,
        )
        parts.append(graph.add_node("Mul", combined, weight / sum(custom.weights)))
    return graph.add_node("Sum", *parts)


def _add_thresholds(
    graph: GraphBuilder, custom: CustomClassifier, base_probabilities: str, votes: str
) -> str:
    """Add the minimum similarity to each lesson image at which the window gets its label."""
    thresholds, person_probability = (
        custom.thresholds,
        graph.add_node("Gather", base_probabilities, [PERSON], axis=1),
    )
    class_one_hot = graph.add_node(
        "Hardmax", graph.add_node("Slice", base_probabilities, [0], [len(OBJECT_CLASSES)], [1])
    )
    label_votes = graph.add_node("Gather", votes, custom.examples.labels.tolist(), axis=1)
    max_person_probability = graph.add_node(
        "MatMul", class_one_hot, np.array(custom.parameters.max_person_probabilities)[:, None]
    )
    allows_loose_match = graph.add_node(
        "And",
        graph.add_node("Greater", label_votes, custom.parameters.min_vote),
        graph.add_node("Less", person_probability, max_person_probability),
    )
    loose = graph.add_node(
        "Where",
        allows_loose_match,
        graph.add_node("MatMul", class_one_hot, thresholds.loose.T),
        UNREACHABLE_SIMILARITY,
    )
    return graph.add_node(
        "Min",
        graph.add_node(
            "Add",
            graph.add_node("Mul", person_probability, thresholds.person_penalty),
            thresholds.close,
        ),
        loose,
    )
