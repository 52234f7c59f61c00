"""Default locations of the state directory and the settings file."""

import os
import pwd
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from scenewise.config.normalisation import normalise_value
from scenewise.config.settings import SETTING_KEYS, Settings, load_settings
from scenewise.core.errors import InputError
from scenewise.core.files import resume_directory_replacement

INSTALLED_STATE_DIRECTORY = Path("/var/lib/scenewise")  # the template unit appends -NAME
CONFIG_NAME = "scenewise.toml"


def load_service_settings(config: Path | None, flags: Mapping[str, Any]) -> Settings:
    """Return the settings from the file `config` and `flags`, with `state` and `config` set."""
    settings = load_settings(config, flags)
    directory = Path(
        settings.state or _resolve_default_directory(settings.name, config, flags)
    ).absolute()
    if directory.is_dir() and not os.access(directory, os.R_OK | os.X_OK):
        raise InputError(
            f"the state directory {directory} is another user's: use sudo, or give --state"
        )
    if resume_directory_replacement(directory):  # an interrupted restore may replace the settings
        settings = load_settings(config, flags)
    if not config:
        config = directory / CONFIG_NAME
        settings = load_settings(config if config.exists() else None, flags)
    flag_keys = tuple(key for key in SETTING_KEYS if flags.get(key) is not None)
    return replace(settings, state=str(directory), config=str(config.absolute()), flags=flag_keys)


def load_camera_settings(config: Path | None, flags: Mapping[str, Any]) -> Settings:
    """Like `load_service_settings`, for a command that acts on an existing camera.

    If neither `config` nor `flags` selects a camera, and the default name has no state, the only
    camera that has state is used.
    """
    settings = load_service_settings(config, flags)
    directory = Path(settings.state or "")
    if config or flags.get("state") or flags.get("name") or is_camera_directory(directory):
        return settings
    names = sorted(
        other.name for other in directory.parent.glob("[!.]*") if is_camera_directory(other)
    )
    if len(names) > 1:
        raise InputError(f"which camera? Give --name, with one of: {', '.join(names)}")
    return load_service_settings(None, {**flags, "name": names[0]}) if names else settings


def is_camera_directory(directory: Path) -> bool:
    """Return whether `directory` has state. `scenewise password` creates only a settings file."""
    return is_installed(directory) or any(p.name != CONFIG_NAME for p in directory.glob("*"))


def list_other_cameras(directory: Path) -> list[Path]:
    """Return the sibling state directories of `directory`, if it is in a default location."""
    siblings = sorted(other for other in directory.parent.glob("[!.]*") if other != directory)
    if is_installed(directory):
        return list(filter(is_installed, siblings))
    return siblings if directory.parent.name == INSTALLED_STATE_DIRECTORY.name else []


def is_installed(directory: Path) -> bool:
    """Return whether `directory` is the state directory of an installed service."""
    return (
        directory.parent == INSTALLED_STATE_DIRECTORY.parent
        and directory.name.split("-")[0] == INSTALLED_STATE_DIRECTORY.name
    )


def _resolve_default_directory(name: str, config: Path | None, flags: Mapping[str, Any]) -> Path:
    if config and is_installed(config.resolve().parent):
        return config.resolve().parent
    state_home = os.environ.get("XDG_STATE_HOME")
    parent_directory = Path(state_home or Path.home() / ".local" / "state", "scenewise")
    user_directory = parent_directory / name
    if not user_directory.exists():
        _migrate_directory_name(user_directory)
    installed = (
        Path(f"{INSTALLED_STATE_DIRECTORY}-{name}")
        if flags.get("name")
        else INSTALLED_STATE_DIRECTORY
    )
    return (
        installed
        if installed.is_dir() and not (state_home or config or user_directory.exists())
        else user_directory
    )


def _migrate_directory_name(directory: Path) -> None:
    """Rename the state directory that release 0.2.0 named after the unnormalised `name`."""
    for old in directory.parent.glob("*"):
        if normalise_value("name", old.name, str) == directory.name:
            with suppress(FileNotFoundError):  # another process has just renamed it
                old.rename(directory)
            return


@contextmanager
def run_as_owner(directory: Path) -> Iterator[None]:
    """If run as root, switch to the owner of `directory`, so that it can use the new files."""
    if os.geteuid() or not directory.is_dir() or not (owner := directory.stat()).st_uid:
        yield
        return
    group, groups = os.getegid(), os.getgroups()
    names = [user.pw_name for user in pwd.getpwall() if user.pw_uid == owner.st_uid]
    os.setgroups(os.getgrouplist(names[0], owner.st_gid) if names else [])
    os.setegid(owner.st_gid)
    os.seteuid(owner.st_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)
        os.setgroups(groups)
