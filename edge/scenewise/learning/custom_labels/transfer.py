"""The format in which lessons are copied between cameras. It has no images or event ids."""

from typing import Literal

import msgspec
import numpy as np

from scenewise.core.errors import InputError
from scenewise.core.frame import Array
from scenewise.learning.custom_labels.embedder import ReferenceSet
from scenewise.learning.custom_labels.lessons import Lessons, normalise_label

FEATURE_TYPE = np.dtype("<f2")


class _Export(msgspec.Struct):
    format: Literal[1] = msgspec.field(name="format")
    embedder: str = msgspec.field(name="embedder")
    lessons: list[tuple[str, bytes]] = msgspec.field(name="lessons")  # label, row-major features


def encode_lessons(lessons: Lessons) -> bytes:
    """Return those of `lessons` that have features. Raise InputError if none has."""
    entries = [
        (lesson.label, lesson.features.astype(FEATURE_TYPE).tobytes())
        for lesson in lessons.lessons
        if lesson.features.size
    ]
    if not entries:
        raise InputError("it has no lessons to copy")
    return msgspec.msgpack.encode(_Export(1, lessons.embedder, entries))


def decode_lessons(content: bytes, reference: ReferenceSet) -> list[tuple[str, Array]]:
    """Return (label, features) from `content`, or raise InputError unless they suit `reference`."""
    try:
        export = msgspec.msgpack.decode(content, type=_Export)
        if export.embedder != reference.identity:
            raise InputError("the lessons are from another embedder; push one starter to both")
        entries = [
            (label, np.frombuffer(features, FEATURE_TYPE).reshape(-1, len(reference.centre)))
            for label, features in export.lessons
        ]
    except (msgspec.DecodeError, ValueError):
        raise InputError("the lessons are damaged, or from a newer Scenewise") from None
    if not all(np.isfinite(features).all() for _, features in entries):
        raise InputError("the lessons are damaged: a feature is not finite")
    return [(normalise_label(label), features) for label, features in entries]
