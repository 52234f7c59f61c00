"""Finds passwords in a settings file and replaces them with placeholders."""

import re
from collections.abc import Callable
from contextlib import suppress

import tomlkit
from tomlkit.exceptions import TOMLKitError

from scenewise.config.settings import SETTING_KEYS
from scenewise.device.wifi import WIFI_KEYS

CARD_KEYS = (*SETTING_KEYS, *WIFI_KEYS)
PLACEHOLDER = "********"
NUMBERED_PLACEHOLDER = re.compile(r"\*{4}(\d{1,6})\*{4}")
TEMPLATE_CREDENTIALS = "://user:password@"

_SECRET_NAME = r"(?:pas[a-z]{0,7}|pwd?|psk|token|secret)"
_PLAIN_NAME = r"(?:channel|subtype|stream|profile|resolution|(?:video)?codec|user(?:name)?|usr)"
_ENTIRE_VALUE = re.compile(r"(?P<before>)(?P<secret>.+)", re.DOTALL)
# Password parameters have arbitrary names, so only known-safe ones stay readable.
_IN_URL = re.compile(
    rf"""(?P<before>
        ://[^:/]*:(?=.+@)                                 # a login, up to the last @
      | [?&/_;][a-z]*{_SECRET_NAME}=
      | [?&](?!{_PLAIN_NAME}=|[^&]*[/_;][a-z]*{_SECRET_NAME}=)[^&=]+=(?!\d{{1,3}}(?:&|$))
      | (?<![:/])/(?=(?:[a-z\d-]{{16,}}|\*{{4}}\d*\*{{4}})(?:[/?]|$))   # a key, as UniFi's
    )(?P<secret>(?<=:).+(?=@)|(?<=/)[^/?]+|[^&]+)""",
    re.IGNORECASE | re.VERBOSE,
)
_OPEN, _CLOSE = "'\"\u2018\u201c\u201e", "'\"\u2019\u201d\u201c"
_IN_TEXT = re.compile(
    rf"""(?:(?P<name>{_SECRET_NAME}[{_CLOSE}]?[ \t]*[=:][ \t]*)|(?=[{_OPEN}]?\b\w+://))
    (?:(?P<open>[{_OPEN}])(?P<quoted>.*?)(?P<close>[{_CLOSE}])(?=[ \t]*(?:[ \t]\#|\r?$))
      |(?P<bare>\S[^\r\n]*))""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)


def get_secret_pattern(key: str) -> re.Pattern[str] | None:
    """Return the pattern (groups `before`, `secret`) of secrets in setting `key`, or None."""
    if key in CARD_KEYS and key.endswith(("_password", "_token")):
        return _ENTIRE_VALUE
    return _IN_URL if key in SETTING_KEYS and key.endswith(("broker", "source")) else None


def redact_text(text: str, register_secret: Callable[[str], int]) -> str:
    """Redact `text` that is not a valid setting, such as a comment.

    `register_secret` numbers each placeholder, so it can be restored if the line becomes a setting.
    """

    def redact_match(match: re.Match[str]) -> str:
        secret = match["secret"]
        if secret == PLACEHOLDER or NUMBERED_PLACEHOLDER.fullmatch(secret):
            return match[0]
        if match.string[match.start() :].startswith(TEMPLATE_CREDENTIALS):
            return match[0]
        if is_escaped:
            with suppress(TOMLKitError):
                secret = str(tomlkit.value(f'"{secret}"'))
        return f"{match['before']}****{register_secret(secret)}****"

    parts, position = [], 0
    for candidate in _IN_TEXT.finditer(text):
        group, is_escaped = "bare" if candidate["bare"] else "quoted", candidate["open"] == '"'
        value = (_ENTIRE_VALUE if candidate["name"] else _IN_URL).sub(
            redact_match, candidate[group]
        )
        parts += [text[position : candidate.start(group)], value]
        position = candidate.end(group)
    return "".join(parts) + text[position:]
