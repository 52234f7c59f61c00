"""Error messages for cameras. Each states the cause and then the remedy."""

import errno
import re
import socket
from pathlib import Path

import av

from scenewise.config.settings import is_stream
from scenewise.core.errors import InputError

EXAMPLE_URL_HINT = "such as rtsp://192.168.1.40/stream2"
CHECK_HOST = "Check that the camera is on, and that the address has its present IP address."
CHECK_PORT = "Check the port (RTSP is usually 554), and that RTSP is on in the camera's menu."
CHECK_PATH = "Look the path up in the camera's manual, or let Scenewise find its streams."
CHECK_LOGIN = "Set the user and password (source_user, source_password) to the camera's."
# Matches a path component that is a host, with optional login, or a scheme with one slash.
_HOST_PATTERN = re.compile(
    r".*:.*@.+|(.*@)?(\d+(\.\d+){3}|.+\.local|[\w.-]+(?=:))(:\d+)?|(rtsp|http)s?:"
)
_DEVICE_ERROR_HINTS = {
    errno.ENOENT: "Check its cable, and its name under /dev/v4l/by-id.",
    errno.EACCES: "Add the user to the group video: sudo usermod -aG video USER",
    errno.EBUSY: "Stop the other program that is using it.",
}


class LoginRejectedError(InputError):
    """The camera answered 401 or 403. Repeated attempts can make it block this client."""


def redact_source(source: str) -> str:
    """Return `source` without anything that could be a password.

    Passwords occur in the user info, path or query, and in mistyped URLs. So a URL is reduced to
    its scheme and host, and only if those are unambiguous.
    """
    if is_stream(source):
        host_match = "@" not in source and re.match(r"[^/]*//[\w.-]+(:\d{1,5})?(?=[/?]|$)", source)
        return host_match[0] if host_match else "the stream"
    return "the source" if re.search(r":.*@", source) and not Path(source).exists() else source


def check_address(source: str) -> None:
    """Raise InputError if `source` is a missing file whose path resembles a URL."""
    path = Path(source)
    missing = [part.name.lower() for part in (path, *path.parents) if not part.exists()]
    if any(map(_HOST_PATTERN.fullmatch, missing)):
        raise InputError(
            "the address does not begin with rtsp://", fix=f"Write it in full, {EXAMPLE_URL_HINT}"
        )


def describe_stall(name: str) -> str:
    """Return the message for a read timeout on the source `name`."""
    return f"{name} has stopped sending. Check its power and its connection."


def describe_disconnect(name: str, error: av.error.FFmpegError | None = None) -> str:
    """Return the message for the end of the stream `name`, caused by `error` if any."""
    if isinstance(error, av.error.ExitError):  # a read timed out
        return describe_stall(name)
    cause = f"cannot read {name}: {error.strerror}" if error else f"{name} has ended"
    return f"{cause}. If that recurs, check its connection, and close its other viewers."


def create_device_error(name: str, error: av.error.FFmpegError) -> InputError:
    """Translate FFmpeg's `error` on opening the V4L2 device `name`."""
    hint = _DEVICE_ERROR_HINTS.get(
        error.errno or 0, "Check that it is a camera, and its size and rate."
    )
    return InputError(f"cannot open {name}: {error.strerror}", fix=hint)


def add_digest_hint(error: InputError) -> InputError:
    """If `error` is a rejected login, add that SHA-256 Digest may be the cause."""
    if not isinstance(error, LoginRejectedError):
        return error
    hint = "If they are right, choose MD5 as its Digest algorithm: SHA-256 over TLS needs PyAV 19."
    return LoginRejectedError(error.message, fix=f"{error.fix} {hint}")


def create_stream_error(
    name: str, error: av.error.FFmpegError | OSError, has_login: bool
) -> InputError:
    """Translate `error` on opening the stream `name`. `has_login`: credentials were sent.

    The text of `error` is omitted, because it contains the password.
    """
    match error:
        case av.error.ProtocolNotFoundError():
            text, fix = (
                "the start of the address, before ://, is unknown",
                f"Write one {EXAMPLE_URL_HINT}",
            )
        case av.error.HTTPUnauthorizedError() if has_login:
            text, fix = f"{name} refuses the user or password (401)", CHECK_LOGIN
        case av.error.HTTPUnauthorizedError():
            text, fix = f"{name} asks for a login (401)", CHECK_LOGIN
        case av.error.HTTPForbiddenError():
            text, fix = (
                f"{name} forbids this user to watch (403)",
                "Allow that in the camera's menu.",
            )
        case av.error.HTTPNotFoundError():
            text, fix = f"{name} answers, but has no stream at that path (404)", CHECK_PATH
        case av.error.HTTPServerError():
            text, fix = (
                f"{name} is too busy, or has failed",
                "Close its other viewers, or restart it.",
            )
        case av.error.HTTPClientError():
            text, fix = f"{name} answers, but refuses that path, or else the login", CHECK_PATH
        case av.error.InvalidDataError() | av.error.EOFError() | ConnectionResetError():
            text, fix = f"{name} answers, but not with video", "Check the port and the path."
        case ConnectionRefusedError():
            text, fix = f"{name} refuses connections on that port", CHECK_PORT
        case av.error.ExitError() | TimeoutError():
            text, fix = f"{name} does not answer", CHECK_HOST
        case socket.gaierror():
            text, fix = (
                f"the host name of {name} is unknown",
                "Check its spelling, or use the IP address.",
            )
        case _:
            text, fix = f"cannot reach {name}: {error.strerror}", CHECK_HOST
    is_login_error = isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError)
    return (LoginRejectedError if is_login_error else InputError)(text, fix=fix)
