"""What a new source or broker address does to the stored login and main stream.

They are kept while the scheme, host and port stay the same. Otherwise they are removed, so that a
stored password is never sent to another server.
"""

from typing import Any
from urllib.parse import quote, urlsplit

from scenewise.config.credentials import split_credentials
from scenewise.config.settings import Settings, is_stream
from scenewise.core.errors import InputError

DEPENDENT_KEYS = {
    "source": ("source_user", "source_password", "source_fingerprint", "record_source"),
    "broker": ("broker_user", "broker_password"),
}
DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443, "mqtt": 1883, "mqtts": 8883}

Changes = dict[str, Any]
Origin = tuple[str, str, int | None]


def complete_changes(settings: Settings, changes: Changes) -> Changes:
    """Return `changes` to `settings`, with the implied changes to each address's dependent keys."""
    known_origins = {_parse_origin(settings.source), _parse_origin(settings.record_source)} - {None}
    main_url = changes.get("record_source")
    has_new_main_origin = bool(main_url) and _parse_origin(main_url) not in known_origins
    if has_new_main_origin and "source" not in changes:
        raise InputError(
            "give record_source on another host together with source and its login",
            code="main_stream_host",
        )
    for key, dependent_keys in DEPENDENT_KEYS.items():
        is_moved = key in changes and not _has_same_origin(settings, changes, key)
        if is_moved or (key == "source" and has_new_main_origin):
            changes = dict.fromkeys((*dependent_keys, f"{key}_password_file")) | changes
        changes = _separate_login(settings, _keep_url_login(settings, changes, key, key), key)
    return _keep_url_login(settings, changes, "record_source", "source")


def list_removed_keys(old: Settings, new: Settings) -> list[str]:
    """Return the dependent keys that have a value in `old` and none in `new`.

    A login inside an address, or in a password file, counts as a value of the corresponding key.
    """
    new_keys = _list_stored_keys(new)
    return [key for key in _list_stored_keys(old) if key not in new_keys]


def _list_stored_keys(settings: Settings) -> list[str]:
    stored_keys = []
    for key, dependent_keys in DEPENDENT_KEYS.items():
        _, user, password = split_credentials(getattr(settings, key) or "")
        password = password or getattr(settings, f"{key}_password_file")
        login = {f"{key}_user": user, f"{key}_password": password}
        stored_keys += [
            name for name in dependent_keys if getattr(settings, name) or login.get(name)
        ]
    return stored_keys


def _parse_origin(address: object) -> Origin | None:
    """Return the scheme, host and port of `address`, or None unless it is a valid URL."""
    if not (isinstance(address, str) and is_stream(address.strip())):
        return None
    try:
        parts = urlsplit(split_credentials(address.strip()).url)
        port = parts.port or DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return None
    return (parts.scheme, parts.hostname, port) if parts.hostname else None


def _has_same_origin(settings: Settings, changes: Changes, key: str) -> bool:
    origin = _parse_origin(changes.get(key))
    return origin is not None and origin == _parse_origin(getattr(settings, key))


def _keep_url_login(settings: Settings, changes: Changes, key: str, prefix: str) -> Changes:
    """Copy the login from the old URL in `key` into a new URL that has the same origin and none.

    It is not copied if `changes` sets `{prefix}_user` or `{prefix}_password` to None,
    nor into `record_source` if `changes` has a login.
    """
    if not _has_same_origin(settings, changes, key):
        return changes
    _, user, password = split_credentials(getattr(settings, key))
    url, *new_login = split_credentials(changes[key].strip())
    login_changes = [
        changes[name] for name in (f"{prefix}_user", f"{prefix}_password") if name in changes
    ]
    if (
        any(new_login)
        or not (user or password)
        or (login_changes and (key != prefix or None in login_changes))
    ):
        return changes
    userinfo = f"{quote(user, safe='')}:{quote(password, safe='')}"
    return changes | {key: url.replace("://", f"://{userinfo}@", 1)}


def _separate_login(settings: Settings, changes: Changes, key: str) -> Changes:
    """Move a login out of the URL in `key`, where it would override the one in `changes`."""
    keys, address = (f"{key}_user", f"{key}_password"), changes.get(key, getattr(settings, key))
    if not (isinstance(address, str) and any(changes.get(name) for name in keys)):
        return changes
    url, *url_login = split_credentials(address.strip())
    if not any(url_login):
        return changes
    url_values = {name: value for name, value in zip(keys, url_login, strict=True) if value}
    return (
        changes | {key: url} | {name: changes.get(name) or url_values[name] for name in url_values}
    )
