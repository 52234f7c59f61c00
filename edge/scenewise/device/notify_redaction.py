"""Replaces everything after the scheme of an Apprise URL with a numbered placeholder."""

import re
from collections.abc import Callable
from contextlib import suppress

import tomlkit
from tomlkit.exceptions import TOMLKitError

from scenewise.config.notify_addresses import SCHEME

_QUOTES = "'\"\u2018\u2019\u201c\u201d\u201e"
# The `notify` statement or an element of its list, which may be commented out.
_NOTIFY_LINE = re.compile(
    rf"[#\s]*(?:notify[{_QUOTES}]?\s*[=:]|[\[,\s]*[{_QUOTES}])", re.IGNORECASE
)
_OTHER_SETTING = re.compile(r"[#\s]*[\w-]*(?:source|broker|password)\s*=[^#]*$", re.IGNORECASE)
_STREAM_SCHEME = re.compile(r"(?:rtsp|rtmp|http|mqtt)s?://|(?:srt|udp|tcp|rtp)://", re.IGNORECASE)
_ADDRESS = re.compile(
    rf"""(?P<before>(?:(?P<basic>")|(?P<literal>')|\b)[ \t]*(?P<scheme>{SCHEME}))(?!<)
    (?P<secret>(?(basic)(?:\\.|[^"\\\r\n])+|(?(literal)[^'\r\n]+|\S*[^\s,\]{_QUOTES}])))""",
    re.VERBOSE,
)


def redact_notify_addresses(statement: str, register_secret: Callable[[str], int]) -> str:
    """Redact the TOML `statement`, which may be invalid. `register_secret` numbers each secret."""
    is_notify = _NOTIFY_LINE.match(statement)

    def redact_match(match: re.Match[str]) -> str:
        secret = match["secret"]
        if re.fullmatch(r"\*{4}\d*\*{4}", secret) or (
            not is_notify and _STREAM_SCHEME.match(match["scheme"])
        ):
            return match[0]
        if match["basic"]:
            with suppress(TOMLKitError):
                secret = str(tomlkit.value(f'"{secret}"'))
        return f"{match['before']}****{register_secret(secret)}****"

    return statement if _OTHER_SETTING.match(statement) else _ADDRESS.sub(redact_match, statement)
