"""The checks of the disk and the clock."""

import ctypes
import os
import shutil
import tempfile
import time
from pathlib import Path

from scenewise.cli.doctor.context import CheckContext, CheckResult
from scenewise.config.paths import run_as_owner
from scenewise.storage.disk import Disk
from scenewise.storage.media import LONG_IO_TIMEOUT_SECONDS, get_free_space_ratio

MIN_UNIX_TIME = 1_767_225_600  # 2026-01-01; a correct clock is never earlier
MIN_FREE_SPACE_RATIO = 0.5
UNSYNCHRONISED = 5  # adjtimex's TIME_ERROR
MOUNT_FIX = (
    "Mount the disk, create the directory media_dir on it, and give that to the service's user."
)


def check_disk(context: CheckContext) -> CheckResult:
    """Check that the state directory of `context` is writable and has free space."""
    directory = next(
        path
        for path in (context.state_directory, *context.state_directory.parents)
        if path.exists()
    )
    with run_as_owner(directory):
        paths = [
            directory,
            *(directory.glob("*.db*") if directory == context.state_directory else ()),
        ]
        unwritable = [path for path in paths if not os.access(path, os.W_OK, effective_ids=True)]
    if unwritable or not directory.is_dir():
        fix = "Give the state directory to the service's user (chown -R), or set another state."
        return CheckResult("FAIL", f"cannot write to {(unwritable or [directory])[0]}", fix)
    text = f"{shutil.disk_usage(directory).free / 1e9:.1f} GB free for {context.state_directory}"
    fix = "Free some space. Until then, old pictures and clips are erased early."
    if error_message := (context.health or {}).get("disk_problem"):
        is_media_dir_error = context.settings.media_dir and get_free_space_ratio(directory) >= 1
        return CheckResult(
            "FAIL", f"{text}; {error_message}", MOUNT_FIX if is_media_dir_error else fix
        )
    return _rate_free_space(get_free_space_ratio(directory), text, fix)


def check_media_dir(context: CheckContext) -> CheckResult | None:
    """Check that the `media_dir` of `context`, if set, is writable and has free space."""
    if not context.settings.media_dir:
        return None
    disk = Disk(Path(context.settings.media_dir), may_hang=True)
    try:
        with run_as_owner(context.state_directory):
            disk.run(lambda root: tempfile.TemporaryFile(dir=root).close(), LONG_IO_TIMEOUT_SECONDS)
            text = f"{disk.run(shutil.disk_usage).free / 1e9:.1f} GB free in {disk.root}"
            return _rate_free_space(disk.run(get_free_space_ratio), text, "Free some space there.")
    except OSError as error:
        return CheckResult("FAIL", f"cannot write to {disk.root}: {error.strerror}", MOUNT_FIX)


def _rate_free_space(ratio: float, text: str, fix: str) -> CheckResult:
    if ratio >= 1:
        return CheckResult("ok", text)
    return CheckResult("FAIL" if ratio < MIN_FREE_SPACE_RATIO else "warn", text, fix)


def check_clock(context: CheckContext) -> CheckResult:
    """Check that the wall clock is plausible and synchronised."""
    now, fix = time.time(), "sudo timedatectl set-ntp true, and let it reach a time server."
    text = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(now))
    if now < MIN_UNIX_TIME:
        return CheckResult("FAIL", f"{text} is in the past", fix)
    if ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512)) == UNSYNCHRONISED:
        return CheckResult("warn", f"{text}, not synchronised", fix)
    return CheckResult("ok", text)


CHECKS = {"disk": check_disk, "media": check_media_dir, "clock": check_clock}
