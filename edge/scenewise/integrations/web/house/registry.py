"""The hub's list of members, in house.json. It contains tokens, so only its owner can read it."""

import threading
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from scenewise.core.errors import InputError
from scenewise.storage.json_file import JsonFile

HUB_ID = "hub"
MAX_CAMERAS = 32  # including the hub


class Access(NamedTuple):
    """How to reach a camera's API."""

    url: str  # ends with "/"
    token: str = ""
    fingerprint: str | None = None  # SHA-256 of the public key; None: a trusted CA must sign it


class Member(Struct, frozen=True, omit_defaults=True):
    """A camera on the page. One on the hub's host has `instance`, and a paired one has `url`."""

    id: str
    name: str
    instance: str | None = None
    url: str | None = None
    token: str = ""
    fingerprint: str | None = None

    def __repr__(self) -> str:
        return f"Member(name={self.name!r}, …)"  # omits the token


class _Stored(Struct):
    members: list[Member]


class Registry:
    def __init__(self, state_directory: Path) -> None:
        self._file = JsonFile(
            state_directory / "house.json",
            _Stored,
            "the other cameras must be added again",
            is_essential=True,
        )
        self._lock = threading.Lock()
        stored = self._file.load()
        self.members = {member.id: member for member in (stored.members if stored else ())}

    def check_capacity(self) -> None:
        """Raise InputError if there are MAX_CAMERAS cameras."""
        if len(self.members) + 1 >= MAX_CAMERAS:
            raise InputError(f"one page shows at most {MAX_CAMERAS} cameras")

    def set_member(self, member_id: str, member: Member | None) -> None:
        """Store `member` under `member_id`, or delete that entry if `member` is None."""
        with self._lock:
            members = {
                key: value for key, value in (self.members | {member_id: member}).items() if value
            }
            try:
                self._file.save(_Stored(list(members.values())))
            except OSError as error:
                raise InputError(f"cannot save the list of cameras: {error.strerror}") from None
            self.members = members
