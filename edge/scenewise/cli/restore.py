"""`scenewise restore`: replace a state directory with a backup."""

import tempfile
import zipfile
import zlib
from argparse import Namespace
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from scenewise.cli.backup_archive import has_state, list_state_names, pack_state, unpack_state
from scenewise.cli.parsing import parse_camera_settings
from scenewise.config.paths import run_as_owner
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.files import replace_directory_contents, write_atomically
from scenewise.service.cleanup import (
    PRE_RESTORE_PREFIX,
    SCRATCH_PREFIX,
    erase_drafts,
    erase_pre_restore_crops,
)
from scenewise.service.control import send_command
from scenewise.storage.state_directory import (
    PUSHED_STARTER_DIRECTORY,
    lock_state_directory,
)

# Valid only with the state that they came with, so a restore erases them too.
DEPENDENT_NAMES = (PUSHED_STARTER_DIRECTORY, "areas.json")


def execute_command(args: Namespace) -> None:
    """Run `scenewise restore` with the parsed `args`."""
    restore_backup(parse_camera_settings(args), args.file)


def restore_backup(settings: Settings, file: Path) -> None:
    """Restore the backup `file` into the state directory of `settings`, atomically."""
    state_directory = Path(settings.state or "")
    if send_command(settings, "health"):
        raise InputError("stop the service first, e.g. with: sudo systemctl stop scenewise")
    with ExitStack() as stack:
        source = stack.enter_context(file.open("rb"))
        stack.enter_context(run_as_owner(state_directory))
        stack.enter_context(lock_state_directory(state_directory))
        erase_drafts(state_directory)
        stack.callback(erase_drafts, state_directory)
        staging_directory, scratch_directory = (
            Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=state_directory)) for _ in range(2)
        )
        try:
            with zipfile.ZipFile(source) as archive:
                unpack_state(archive, file, staging_directory)
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise InputError(f"{file} is damaged, or is no backup") from None
        note = ""
        if has_state(state_directory):
            names = (
                f"{PRE_RESTORE_PREFIX}-{n}.zip" if n > 1 else f"{PRE_RESTORE_PREFIX}.zip"
                for n in count(1)
            )
            replaced_path = next(
                state_directory / name for name in names if not (state_directory / name).exists()
            )
            with write_atomically(replaced_path) as temporary_path:
                pack_state(state_directory, temporary_path, scratch_directory, [])
            note = f" What was there is in {replaced_path}."
        replace_directory_contents(
            state_directory,
            staging_directory,
            (*list_state_names(state_directory), *DEPENDENT_NAMES),
        )
        erase_pre_restore_crops(state_directory)
    print(f"Restored {file} to {state_directory}.{note}")
