"""`scenewise password`: set or remove the web password."""

import getpass
import sys
from argparse import Namespace
from urllib.parse import urlsplit

from msgspec.structs import replace

from scenewise.cli.parsing import parse_camera_settings
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.integrations.web import passwords
from scenewise.integrations.web.endpoint import Endpoint
from scenewise.service.control import run_command, send_command


def execute_command(args: Namespace) -> None:
    """Run `scenewise password` with the parsed `args`."""
    (remove_password if args.remove else set_password)(parse_camera_settings(args))


def set_password(settings: Settings) -> None:
    """Read a password from the terminal or stdin, and store its hash in `settings`' file."""
    password, stored_password = _read_password(), settings.web_password or ""
    if passwords.is_hashed(stored_password) and passwords.verify_password(
        password, stored_password
    ):
        send_command(settings, "end_lockout")
        print("The password is unchanged. Wrong guesses so far are forgotten.")
        return
    run_command(
        settings,
        "configure",
        changes={"web_password": (hashed := passwords.hash_password(password))},
    )
    page_note = _describe_page_url(replace(settings, web_password=hashed))
    print(f"The password is set, in {settings.config}. {page_note}")
    if settings.web_token:
        print("The API's token still works; `scenewise token --remove` ends it.")


def remove_password(settings: Settings) -> None:
    run_command(settings, "configure", changes={"web_password": None})
    print("There is no password now, so the page opens only on the camera itself.")


def _read_password() -> str:
    try:
        if not sys.stdin.isatty():
            return sys.stdin.buffer.readline(4096).decode("utf-8-sig").rstrip("\r\n")
        password = getpass.getpass("New password: ")
        if password != getpass.getpass("The same again: "):
            raise InputError("the two passwords differ")
    except (EOFError, UnicodeDecodeError):
        raise InputError("give the password as one line of UTF-8") from None
    return password


def _describe_page_url(settings: Settings) -> str:
    if not (health := send_command(settings, "health")):
        return "No service is running on it now."
    port = urlsplit(health["page"] or "").port  # the host may be changing right now
    return f"The page is at {Endpoint.from_settings(settings).format_url(port)}" if port else ""
