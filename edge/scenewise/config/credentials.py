"""Credentials from a URL, a setting or a password file."""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from scenewise.core.errors import InputError
from scenewise.core.files import read_text

MAX_FILE_BYTES = 65_536
_DOTTED_HOST = re.compile(r"(.*@)?[\w-]+(\.[\w-]+)+(:\d{1,5})?")
_ENCODED = re.compile(r"([^%/?#]|%[0-9A-Fa-f]{2})*")


class Credentials(NamedTuple):
    url: str  # without the user and password
    user: str = ""
    password: str = ""


def resolve_credentials(
    url: str, user: str | None = None, password: str | None = None, password_file: str | None = None
) -> Credentials:
    """Return the credentials in `url`, falling back to `user`, `password`, then `password_file`."""
    from_url = split_credentials(url)
    if not from_url.password and not password and password_file:
        try:
            lines = re.split("[\r\n]", read_text(Path(password_file), MAX_FILE_BYTES))
        except OSError as error:
            raise InputError(f"cannot read {password_file}: {error.strerror}") from None
        password = next(filter(str.strip, lines), "")
    return Credentials(
        from_url.url, from_url.user or user or "", from_url.password or password or ""
    )


def split_credentials(url: str) -> Credentials:
    """Split the user and password from `url`.

    The password may be percent-encoded, or literal up to the last @ of the URL.
    """
    scheme, separator, rest = url.partition("://")
    authority = re.split(r"[/?#]", rest)[0]
    is_unambiguous = _DOTTED_HOST.fullmatch(authority) or ":" not in authority
    end = (authority if is_unambiguous else rest).rfind("@")
    if end < 0:
        return Credentials(url)
    user, _, password = rest[:end].partition(":")
    user, password = (unquote(p) if _ENCODED.fullmatch(p) else p for p in (user, password))
    return Credentials(scheme + separator + rest[end + 1 :], user, password)
