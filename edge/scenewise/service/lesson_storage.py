"""Writing the lessons so that no file retains what was removed from them."""

from contextlib import suppress
from pathlib import Path

from scenewise.core.errors import InputError
from scenewise.learning.custom_labels.lessons import (
    Lessons,
    read_lessons,
    serialise_lessons,
    write_lessons,
)
from scenewise.service.state_saver import rewrite_state
from scenewise.storage.archive import load_archive
from scenewise.storage.state_directory import LESSON_FILES


def rewrite_lessons(state_directory: Path, lessons: Lessons) -> None:
    """Write `lessons` to the lesson file in `state_directory`, and also to its fallback copy."""
    rewrite_state(state_directory, serialise_lessons(lessons), LESSON_FILES)
    with suppress(OSError):  # a full disk has no space for the fallback copy
        write_lessons(state_directory, lessons)


def erase_undone_lessons(state_directory: Path) -> None:
    """Erase undone lessons from the fallback copy, where release 0.4.0 or a kill left them."""
    try:
        metadata, _ = load_archive(state_directory / LESSON_FILES[1])
    except (FileNotFoundError, InputError):
        return
    lessons = read_lessons(state_directory, is_owner=True)
    if {number for number, *_ in metadata["lessons"]} - {
        lesson.number for lesson in lessons.lessons
    }:
        rewrite_lessons(state_directory, lessons.with_lessons(lessons.lessons))
