"""`scenewise teach`: add or undo a lesson."""

import base64
import re
import shlex
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from scenewise.cli.model import send_state_command
from scenewise.cli.parsing import parse_camera_settings
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.service.control import run_command

SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp"}


def execute_command(args: Namespace) -> None:
    """Run `scenewise teach` with the parsed `args`."""
    if args.undo is not None and args.label is None:
        undo_lesson(parse_camera_settings(args), args.undo or None)
    elif args.undo is None and args.examples:
        teach_label(parse_camera_settings(args), args.label, args.examples)
    else:
        raise InputError("give a label and its pictures or event ids, or else --undo")


def undo_lesson(settings: Settings, lesson: int | None) -> None:
    """Undo the lesson numbered `lesson`, or the newest if None."""
    undone = send_state_command(settings, "unteach", lesson=lesson)["undone"]
    print(f"Undid lesson {undone['lesson']} ({undone['label']}).")


def teach_label(settings: Settings, label: str, examples: Sequence[str]) -> None:
    """Teach `label` from `examples`: event ids, image files or directories."""
    events = [
        example
        for example in examples
        if re.fullmatch(r"\d+-\w+", example) and not Path(example).exists()
    ]
    paths = [
        path
        for example in examples
        if example not in events
        for path in list_image_files(Path(example))
    ]
    result = run_command(
        settings, "teach", label=label, events=events, pictures=_encode_images(paths)
    )
    print(
        f"Taught {result['label']} from {result['pictures']} pictures. {result['effect']}\n"
        "To undo it: "
        f"scenewise teach --undo {result['lesson']} --state {shlex.quote(settings.state or '')}"
    )


def list_image_files(path: Path) -> list[Path]:
    """Return the images in the directory `path`, or `path` itself if it is a file."""
    if not path.is_dir():
        return [path]
    paths = sorted(p for p in path.iterdir() if p.suffix.lower() in SUFFIXES and p.name[0] != ".")
    if not paths:
        raise InputError(f"{path} holds no pictures in JPEG, PNG, WebP or BMP")
    return paths


def _encode_images(paths: list[Path]) -> list[str]:
    if not paths:
        return []
    from scenewise.learning.custom_labels.teacher import MAX_IMAGES_PER_LESSON
    from scenewise.learning.model.crops import decode_image, encode_image

    if len(paths) > MAX_IMAGES_PER_LESSON:
        raise InputError(
            f"a lesson can have {MAX_IMAGES_PER_LESSON} pictures, not {len(paths)}; ten will do"
        )
    images = []
    for path in paths:
        try:
            images.append(base64.b64encode(encode_image(decode_image(path.read_bytes()))).decode())
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return images
