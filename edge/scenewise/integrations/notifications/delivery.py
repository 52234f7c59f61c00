"""Sends one notification through Apprise. No error or log record contains the address."""

import logging
import re
import threading
from contextlib import suppress
from functools import cache
from pkgutil import resolve_name
from typing import Any

from scenewise.config.notify_addresses import redact_address
from scenewise.core.errors import InputError

SOCKET_TIMEOUT_SECONDS = 30.0  # Apprise's 4 s would duplicate an upload on a slow link
# These log URLs, which contain tokens and topics.
LIBRARY_LOGGERS = ("apprise", "urllib3", "requests_oauthlib", "oauthlib")
# Importing one plugin takes about 18 MB less than letting Apprise search all of them for a scheme.
PLUGIN_NAMES = {
    "discord": "discord:NotifyDiscord",
    "gotify": "gotify:NotifyGotify",
    "json": "custom_json:NotifyJSON",
    "mailto": "email:NotifyEmail",
    "ntfy": "ntfy:NotifyNtfy",
    "pover": "pushover:NotifyPushover",
    "signal": "signal_api:NotifySignalAPI",
    "slack": "slack:NotifySlack",
    "tgram": "telegram:NotifyTelegram",
}
_HTTP_STATUS = re.compile(r"error=([45]\d\d)")  # ntfy appends two digits
_CONNECTION_ERROR = re.compile(r"connection|socket|timed? ?out", re.IGNORECASE)
_import_lock = threading.Lock()


@cache
def _import_apprise() -> Any:
    for name in LIBRARY_LOGGERS:
        logging.getLogger(name).propagate = False
        logging.getLogger(name).addHandler(logging.NullHandler())
    import apprise  # imported lazily to save memory

    return apprise


def create_plugin(address: str, asset: Any = None) -> Any:
    """Return the Apprise plugin for `address` with the AppriseAsset `asset`, or None if invalid."""
    apprise, scheme = _import_apprise(), address.partition("://")[0]
    name = PLUGIN_NAMES.get(scheme.removesuffix("s"))
    # Apprise rewrites "/#" and a final "?" before it parses an address.
    if name and "#" not in address and not address.endswith("?"):
        with suppress(Exception):  # Apprise then gives the verdict
            plugin_class = resolve_name(f"apprise.plugins.{name}")
            if scheme in plugin_class.schemas(plugin_class):
                return plugin_class(**plugin_class.parse_url(address) | {"asset": asset})
    return apprise.Apprise.instantiate(address, asset)


class Destination:
    def __init__(self, address: str) -> None:
        """Parse the Apprise URL `address`, or raise InputError. Nothing is sent."""
        self._name = redact_address(address)
        with _import_lock:
            self._apprise = _import_apprise()
            # No icons, which phones would download from a third party. No `service_timeout`,
            # which uses a shared thread pool that would block interpreter exit.
            asset = self._apprise.AppriseAsset(
                app_id="Scenewise",
                image_url_mask="",
                image_url_logo="",
                async_mode=False,
                service_timeout=0,
            )
            self._plugin = create_plugin(address, asset)
        if self._plugin is None:
            raise InputError(f"{self._name} is not a valid Apprise address", code="notify_address")
        for name in ("socket_connect_timeout", "socket_read_timeout"):
            setattr(self._plugin, name, max(getattr(self._plugin, name), SOCKET_TIMEOUT_SECONDS))
        self._sets_click_url = getattr(self._plugin, "click", "") is None

    def send(self, title: str, text: str, link: str | None, jpeg: bytes | None) -> None:
        """Send the plain `title` and `text` with the URL `link` and `jpeg`, or raise InputError.

        If the service rejects the request, it is repeated without `jpeg`.
        """
        if self._sets_click_url:
            self._plugin.click = link
        body = f"{text}\n{link}" if link else text
        try:
            self._send_once(title, body, jpeg)
        except InputError as error:
            if not (jpeg and error.code == "notify_rejected"):
                raise
            self._send_once(title, body, None)

    def _send_once(self, title: str, body: str, jpeg: bytes | None) -> None:
        from apprise.attachment.memory import AttachMemory

        messages: list[str] = []
        if self._apprise.Apprise(self._plugin).notify(
            body,
            title,
            body_format="text",
            attach=AttachMemory(jpeg, "picture.jpg", "image/jpeg") if jpeg else None,
            log_callback=lambda entry, _plugin: messages.append(entry.message),
        ):
            return
        # Apprise's messages may quote the address, so only their category is reported.
        if status := _HTTP_STATUS.search(" ".join(messages)):
            code = "notify_rejected" if status[1] < "500" else None
            raise InputError(f"{self._name} answered with HTTP status {status[1]}", code=code)
        if _CONNECTION_ERROR.search(" ".join(messages)):
            raise InputError(f"{self._name} cannot be reached")
        raise InputError(f"{self._name} did not accept the notification")
