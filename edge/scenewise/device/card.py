"""Applies the settings file on the boot partition, and redacts its passwords."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Item

from scenewise.config.settings import normalise_key
from scenewise.config.toml_reader import read_config_text, read_config_values
from scenewise.core.errors import InputError
from scenewise.device.fat import overwrite_securely
from scenewise.device.notify_redaction import redact_notify_addresses
from scenewise.device.redaction import (
    CARD_KEYS,
    NUMBERED_PLACEHOLDER,
    PLACEHOLDER,
    get_secret_pattern,
    redact_text,
)
from scenewise.device.wifi import WIFI_KEYS
from scenewise.storage.json_file import JsonFile

# Matches one line, or a statement with a triple-quoted string.
_STATEMENT = re.compile(r"""(?:[\w \t-]+=[ \t]*("{3}|'{3})(?s:.*?)\1)?.*\n?""")


class CardState(msgspec.Struct):
    """The card's persisted state, in a directory that only root can read."""

    applied_values: dict[str, Any] = msgspec.field(name="taken", default_factory=dict)
    # The secrets in each setting's value, in order of appearance.
    secrets: dict[str, list[str]] = msgspec.field(name="secrets", default_factory=dict)
    # The secrets found in comments and invalid statements.
    numbered_secrets: list[str] = msgspec.field(name="numbered", default_factory=list)

    def register_secret(self, secret: str) -> int:
        """Store `secret` and return its 1-based placeholder number."""
        if secret not in self.numbered_secrets:
            self.numbered_secrets.append(secret)
        return self.numbered_secrets.index(secret) + 1

    def expand_placeholders(self, text: str) -> str:
        """Return `text` with each numbered placeholder replaced by its secret."""
        known = {str(number): secret for number, secret in enumerate(self.numbered_secrets, 1)}
        return NUMBERED_PLACEHOLDER.sub(lambda match: known.get(match[1], PLACEHOLDER), text)


def apply_card_settings(
    file: Path, secrets_directory: Path, apply_changes: Callable[[dict[str, Any]], None]
) -> None:
    """Redact `file` into `secrets_directory`, and pass changed settings to `apply_changes`.

    If any setting is invalid, none is applied.
    """
    state = _redact_file(file, secrets_directory, _redact_statement)
    values = read_config_values(file)
    changed_keys = {key for key, value in values.items() if value != state.applied_values.get(key)}
    if changed_keys.intersection(WIFI_KEYS):  # they are applied together
        changed_keys.update(WIFI_KEYS)
    changes = {k: _restore_secrets(k, v, state) for k, v in values.items() if k in changed_keys}
    if changes:
        apply_changes(changes)
    if values != state.applied_values:
        state.applied_values = msgspec.to_builtins(values)
        state.secrets.pop("web_password", None)  # the service keeps only its hash
        _get_state_file(secrets_directory).save(state)


def redact_copy(file: Path, secrets_directory: Path) -> None:
    """Move the passwords of an unused `file`, such as a backup, to `secrets_directory`."""
    _redact_file(
        file,
        secrets_directory,
        lambda statement, state: redact_text(statement, state.register_secret),
    )


def _get_state_file(secrets_directory: Path) -> JsonFile[CardState]:
    consequence = "the card's passwords must be typed again"
    return JsonFile(secrets_directory / "card.json", CardState, consequence, is_essential=True)


def _redact_file(
    file: Path, secrets_directory: Path, redact: Callable[[str, CardState], str]
) -> CardState:
    state, text = _get_state_file(secrets_directory).load() or CardState(), read_config_text(file)
    # Redact each statement separately, so that a syntax error exposes no other password.
    redacted = "".join(
        redact(redact_notify_addresses(statement[0], state.register_secret), state)
        for statement in _STATEMENT.finditer(text)
    )
    if redacted != text:
        _get_state_file(secrets_directory).save(state)
        overwrite_securely(file, redacted.encode(json.detect_encoding(file.read_bytes())))
    return state


def _redact_statement(statement: str, state: CardState) -> str:
    try:
        entry = tomlkit.parse(statement)
    except TOMLKitError:
        return redact_text(statement, state.register_secret)
    raw_key, value = next(iter(entry.unwrap().items()), ("", None))
    if (key := normalise_key(raw_key)) not in CARD_KEYS:
        return redact_text(statement, state.register_secret)
    item = entry.item(raw_key)
    comment = item.trivia.comment if isinstance(item, Item) else ""
    if type(value) in (str, int, float) and (redacted := _redact_value(key, str(value), state)):
        entry[raw_key] = tomlkit.string(
            redacted, literal="'" not in redacted and redacted.isprintable()
        )
        statement = entry.as_string()
    return redact_text(comment, state.register_secret).join(statement.rsplit(comment or "\0", 1))


def _redact_value(key: str, text: str, state: CardState) -> str | None:
    """Return `text` with its secrets redacted, or None if it contains none."""
    if not (pattern := get_secret_pattern(key)):
        return None
    found = [match["secret"] for match in pattern.finditer(text)]
    if not set(found) - {PLACEHOLDER}:
        return None
    known = state.secrets.get(key, [])
    if len(known) == len(found):  # some placeholders were overwritten in place
        known = [old for old, secret in zip(known, found, strict=True) if secret == PLACEHOLDER]
    previous_secrets = iter(known)
    state.secrets[key] = [
        next(previous_secrets, PLACEHOLDER) if s == PLACEHOLDER else state.expand_placeholders(s)
        for s in found
    ]
    redacted = pattern.sub(rf"\g<before>{PLACEHOLDER}", text)
    # Unchanged, but left unredacted by release 0.3.0.
    if state.applied_values.pop(key, None) == text:
        state.applied_values[key] = redacted
    return redacted


def _restore_addresses(value: Any, state: CardState) -> Any:
    if isinstance(value, list):
        return [_restore_addresses(item, state) for item in value]
    if isinstance(value, str) and PLACEHOLDER in (value := state.expand_placeholders(value)):
        raise InputError("notify: type the address again, in place of the asterisks")
    return value


def _restore_secrets(key: str, value: Any, state: CardState) -> Any:
    if key == "notify":
        return _restore_addresses(value, state)
    if not (isinstance(value, str) and (pattern := get_secret_pattern(key))):
        return value
    known = iter(state.secrets.get(key, []))

    def restore_secret(match: re.Match[str]) -> str:
        secret = next(known, PLACEHOLDER) if match["secret"] == PLACEHOLDER else match["secret"]
        if secret == PLACEHOLDER:
            raise InputError(f"{key}: type the password again, in place of {PLACEHOLDER}")
        return match["before"] + secret

    return pattern.sub(restore_secret, value)
