"""`scenewise delete`: delete one event, with everything that the camera stored of its visit."""

import sys
from argparse import Namespace
from pathlib import Path

from scenewise.cli.parsing import parse_camera_settings
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.service import CommandResult
from scenewise.service.control import run_command


def execute_command(args: Namespace) -> None:
    """Run `scenewise delete` with the parsed `args`."""
    options = args.erase_lessons, args.erase_shared_clip, args.yes
    delete_event(parse_camera_settings(args), args.event, *options)


def delete_event(
    settings: Settings, event_id: str, erase_lessons: bool, erase_shared_clip: bool, yes: bool
) -> None:
    """Print what else shows the visit of `event_id`, ask for confirmation, and delete the event.

    `erase_lessons` and `erase_shared_clip` answer their questions in advance. With `yes`, no
    question is asked.
    """
    if not Path(settings.state or "").is_dir():
        raise InputError(f"there is no state directory {settings.state}; give --state or --config")
    preview = run_command(settings, "preview_deletion", event=event_id)
    if not (yes or sys.stdin.isatty()):
        notes = " ".join(filter(None, (_describe_lessons(preview), _describe_clip(preview))))
        raise InputError(f"nothing was deleted; give --yes to confirm. {notes}".strip())
    if not yes:
        if not erase_lessons and (note := _describe_lessons(preview)):
            erase_lessons = _confirm(f"{note} Erase that too?")
        if not erase_shared_clip and (note := _describe_clip(preview)):
            erase_shared_clip = _confirm(f"{note} Erase that too?")
        if not _confirm(f"Delete event {event_id}? This cannot be undone."):
            raise InputError("nothing was deleted")
    options = {"erase_lessons": erase_lessons, "erase_shared_clip": erase_shared_clip}
    result = run_command(settings, "delete_event", event=event_id, **options)
    print(f"Deleted event {event_id}, with {result['files']} files and its learned crops.")
    if result["lessons"]:
        print(f"Still stored in {_list_lessons(result)}. Undo a lesson to erase its pictures.")
    if result["shared_clip"]:
        print("Its clip stays, since another event shares it.")


def _list_lessons(result: CommandResult) -> str:
    return ", ".join("lesson {lesson} ({label})".format(**item) for item in result["lessons"])


def _describe_lessons(preview: CommandResult) -> str:
    lessons = _list_lessons(preview)
    return lessons and f"This visit is also stored in {lessons} (--erase-lessons)."


def _describe_clip(preview: CommandResult) -> str:
    events = ", ".join(
        f"{item['id']}{' (kept)' if item['is_kept'] else ''}"
        for item in preview["clip_shared_with"]
    )
    return events and f"Its clip is shared with {events} (--erase-shared-clip)."


def _confirm(question: str) -> bool:
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
