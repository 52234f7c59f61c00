"""The owner's lessons, and how they are stored."""

import base64
import re
import unicodedata
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from scenewise.core.errors import InputError
from scenewise.core.frame import Array
from scenewise.learning.custom_labels.embedder import REFERENCE_CLASSES
from scenewise.learning.custom_labels.imorl import Chunk
from scenewise.learning.model.crops import decode_image, encode_image
from scenewise.storage.archive import pack_blobs, unpack_blobs
from scenewise.storage.state_directory import LESSON_FILES, StateSnapshot, read_state, write_state

MAX_LABEL_LENGTH = 40
SYNONYMS = {"nothing": "clutter"}
THUMBNAIL_SIDE = 64  # pixels


@dataclass
class Lesson:
    number: int
    label: str
    time: float
    events: list[str]
    images: list[bytes]  # JPEG crops; empty if erased
    features: Array  # float16, one row per image
    sources: list[str]  # each image's event id; "" for a photo, or if unknown
    effect: str = ""  # the description that was shown to the user

    def without_event(self, event_id: str) -> "Lesson":
        """Return this lesson without the event `event_id`, its images and their features."""
        if event_id not in self.events:
            return self
        # Release 0.3.0 stored neither `effect` nor `sources`, so any picture may be of this event.
        erased_sources = (event_id,) if self.effect else (event_id, "")
        rows = [row for row, source in enumerate(self.sources) if source not in erased_sources]
        return replace(
            self,
            events=[event for event in self.events if event != event_id],
            images=[self.images[row] for row in rows],
            features=self.features[rows],
            sources=[self.sources[row] for row in rows],
        )


@dataclass
class Lessons:
    """All lessons. A later lesson on an event overrides an earlier one, which undo restores.

    `scene_examples` are people and vehicles from this camera. Without them, every object in the
    scene would be closer to a lesson from this camera than to a reference photo.
    """

    lessons: list[Lesson] = field(default_factory=list)
    scene_examples: Chunk = field(default_factory=lambda: Chunk(np.zeros(0), np.zeros(0, int)))
    embedder: str = ""  # `ReferenceSet.identity` of the embedder that produced the features
    count: int = 0  # lessons ever created, including undone ones

    @property
    def latest_by_event(self) -> dict[str, Lesson]:
        """The newest lesson on each event."""
        return {event: lesson for lesson in self.lessons for event in lesson.events}

    def with_lessons(self, lessons: list[Lesson]) -> "Lessons":
        """Return a copy that has `lessons`. Without a lesson, it has no scene examples either."""
        if lessons:
            return replace(self, lessons=lessons)
        return Lessons(embedder=self.embedder, count=self.count)

    def build_report(self) -> dict[str, Any]:
        """Return the lessons and custom labels as the API's JSON object."""
        latest_by_event = self.latest_by_event
        lessons = [
            {
                "lesson": lesson.number,
                "label": lesson.label,
                "pictures": len(lesson.images),
                "events": [event for event in lesson.events if latest_by_event[event] is lesson],
                "time": lesson.time,
                "effect": lesson.effect,
                "thumbnail": _encode_thumbnail(lesson.images[0]) if any(lesson.images) else None,
            }
            for lesson in self.lessons
        ]
        labels = dict.fromkeys(lesson.label for lesson in self.lessons)
        return {
            "lessons": lessons,
            "taught_labels": [label for label in labels if label not in REFERENCE_CLASSES],
        }


def _encode_thumbnail(image: bytes) -> str:
    thumbnail = cv2.resize(
        decode_image(image), (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA
    )
    return base64.b64encode(encode_image(thumbnail)).decode()


def normalise_label(text: str) -> str:
    """Return `text` in NFC and lower case, with single spaces; raise `InputError` if invalid."""
    label = " ".join(unicodedata.normalize("NFC", text).lower().split())
    has_controls = re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", label)
    if has_controls or not 0 < len(label) <= MAX_LABEL_LENGTH:
        raise InputError(
            f"a label has 1 to {MAX_LABEL_LENGTH} characters, and no control characters"
        )
    return SYNONYMS.get(label, label)


def read_lessons(state_directory: str | Path | None, is_owner: bool = False) -> Lessons:
    """Load the lessons in `state_directory`. `is_owner` means that the caller holds its lock."""
    snapshot = (
        read_state(Path(state_directory), is_owner, LESSON_FILES) if state_directory else None
    )
    return _parse_lessons(snapshot) if snapshot else Lessons()


def write_lessons(state_directory: Path, lessons: Lessons) -> None:
    """Write `lessons` to `state_directory`."""
    write_state(state_directory, serialise_lessons(lessons), LESSON_FILES)


def serialise_lessons(lessons: Lessons) -> StateSnapshot:
    """Return `lessons` as stored metadata and arrays."""
    arrays = {"regulars": lessons.scene_examples.features, "kinds": lessons.scene_examples.labels}
    for lesson in lessons.lessons:
        arrays |= {f"{lesson.number}_features": lesson.features}
        arrays |= pack_blobs(str(lesson.number), lesson.images)
    metadata = {
        "describer": lessons.embedder,
        "count": lessons.count,
        "lessons": [
            [lesson.number, lesson.label, lesson.time, lesson.events] for lesson in lessons.lessons
        ],
        "details": {
            str(lesson.number): [lesson.sources, lesson.effect] for lesson in lessons.lessons
        },
    }
    return StateSnapshot(metadata, arrays)


def _parse_lessons(snapshot: StateSnapshot) -> Lessons:
    """Release 0.3.0 did not store the key "details"."""
    metadata, arrays = snapshot
    lessons = []
    for number, label, time, events in metadata["lessons"]:
        images, features = unpack_blobs(str(number), arrays), arrays[f"{number}_features"]
        sources = [events[0] if len(events) == 1 else ""] * len(images)
        sources, effect = metadata.get("details", {}).get(str(number), (sources, ""))
        lessons.append(Lesson(number, label, time, events, images, features, sources, effect))
    scene_examples = Chunk(arrays["regulars"], arrays["kinds"])
    return Lessons(lessons, scene_examples, metadata["describer"], metadata["count"])
