"""`scenewise backup`: save a state directory as one ZIP file."""

import logging
import tempfile
from argparse import Namespace
from pathlib import Path

from scenewise.cli.backup_archive import has_state, pack_state
from scenewise.cli.parsing import parse_camera_settings
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically
from scenewise.service.cleanup import (
    SCRATCH_PREFIX,
)
from scenewise.service.control import send_command
from scenewise.storage.disk import Disk
from scenewise.storage.media import (
    LONG_IO_TIMEOUT_SECONDS,
    get_external_root,
)

log = logging.getLogger(__name__)


def execute_command(args: Namespace) -> None:
    """Run `scenewise backup` with the parsed `args`."""
    create_backup(parse_camera_settings(args), args.file, args.media)


def create_backup(settings: Settings, output_path: Path, with_media: bool) -> None:
    """Write the state of `settings` to `output_path`, with media if `with_media`."""
    state_directory = Path(settings.state or "")
    if state_directory.resolve() in output_path.resolve().parents:
        raise InputError("put the backup outside the state directory")
    if send_command(settings, "health"):
        try:
            send_command(settings, "save")
        except InputError as error:  # a backup must work on a full disk
            log.warning("%s; the backup has what was learned up to the last save", error)
    if not has_state(state_directory):
        raise InputError(f"{state_directory} holds no learned state")
    media_roots = [state_directory] if with_media else []
    if with_media and (external := get_external_root(settings)):
        # Raises if media_dir is not mounted.
        Disk(external.parent, may_hang=True).run(Path.stat, LONG_IO_TIMEOUT_SECONDS)
        media_roots.append(external)
    with write_atomically(output_path) as temporary_path:
        is_pipe = temporary_path.exists() and not temporary_path.is_file()
        with tempfile.TemporaryDirectory(
            prefix=SCRATCH_PREFIX, dir=None if is_pipe else temporary_path.parent
        ) as scratch_directory:
            file_count = pack_state(
                state_directory, temporary_path, Path(scratch_directory), media_roots
            )
    print(
        f"Wrote {output_path}, with {file_count} files. "
        "It holds pictures and passwords: keep it private."
    )
