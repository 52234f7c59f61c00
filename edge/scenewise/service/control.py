"""Sends commands to the service through a Unix socket in its state directory."""

import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from scenewise.config.paths import run_as_owner
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.threads import SupervisedThread
from scenewise.service import CommandResult

log = logging.getLogger(__name__)

SOCKET_NAME = "control.sock"
ORIGIN = "the command line"
MAX_REQUEST_BYTES = 64_000_000
REQUEST_TIMEOUT_SECONDS = 10.0


def run_command(settings: Settings, name: str, /, **arguments: Any) -> CommandResult:
    """Run the command `name` in the service of `settings`, or in this process if none runs."""
    if (result := send_command(settings, name, **arguments)) is not None:
        return result
    state_directory = Path(settings.state or "")
    if name == "configure":  # does not need the models or the event store
        from scenewise.service.configuration import save_settings, validate_changes

        state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        save_settings(validate_changes(settings, arguments["changes"]), arguments["changes"])
        return {"restart": []}
    from scenewise.service.factory import open_service

    with run_as_owner(state_directory), open_service(settings) as service:
        return service.run_command(name, ORIGIN, **arguments)


def send_command(settings: Settings, name: str, /, **arguments: Any) -> CommandResult | None:
    """Send the command `name` to the service of `settings`. Return None if none runs."""
    request = msgspec.json.encode([name, arguments])
    if len(request) > MAX_REQUEST_BYTES:
        raise InputError(f"that is over {MAX_REQUEST_BYTES // 10**6} MB; send it in parts")
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            with _open_socket_address(Path(settings.state or "")) as address:
                connection.connect(address)
        except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
            return None
        except PermissionError:
            raise InputError(
                f"the service on {settings.state} is another user's: use sudo"
            ) from None
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as reply:
            content = reply.read()
    if not content:
        raise InputError("the service did not answer; see its log")
    error_message, result = msgspec.json.decode(content)
    if error_message:
        message, code, fix = (result.get(key) for key in ("message", "code", "fix"))
        raise InputError(message or error_message, code=code, fix=fix)
    return dict(result)


@contextmanager
def serve_commands(state_directory: Path, dispatch: Callable[..., CommandResult]) -> Iterator[None]:
    """Pass requests to `dispatch`. The caller must have locked `state_directory`."""
    (state_directory / SOCKET_NAME).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as server:
        try:
            with _open_socket_address(state_directory) as address:
                server.bind(address)
            (state_directory / SOCKET_NAME).chmod(0o600)
            server.listen()
        except OSError as error:  # some file systems have no sockets
            log.warning("other commands cannot reach this service: %s", error.strerror)
        SupervisedThread(partial(_accept_connections, server, dispatch), "control").start()
        try:
            yield
        finally:
            (state_directory / SOCKET_NAME).unlink(missing_ok=True)
            with suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)


def _accept_connections(server: socket.socket, dispatch: Callable[..., CommandResult]) -> None:
    with suppress(OSError):
        while connection := server.accept()[0]:
            handler = partial(_handle_connection, connection, dispatch)
            SupervisedThread(handler, "control request", restart=False).start()


def _handle_connection(connection: socket.socket, dispatch: Callable[..., CommandResult]) -> None:
    with suppress(OSError), connection, connection.makefile("rb") as request:
        connection.settimeout(REQUEST_TIMEOUT_SECONDS)
        try:
            content = request.read(MAX_REQUEST_BYTES)
            name, arguments = msgspec.json.decode(content, type=tuple[str, dict[str, Any]])
            if "origin" in arguments:
                raise InputError(f"{name}: origin is not an argument")
            reply: tuple[str, CommandResult] = "", dispatch(name, ORIGIN, **arguments)
        except InputError as error:
            reply = str(error), {"message": error.message, "code": error.code, "fix": error.fix}
        except msgspec.DecodeError as error:
            reply = str(error), {}
        connection.sendall(msgspec.json.encode(reply))


@contextmanager
def _open_socket_address(state_directory: Path) -> Iterator[str]:
    """Yield a short path to the socket, because AF_UNIX paths are limited to 107 bytes."""
    descriptor = os.open(state_directory, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET_NAME}"
    finally:
        os.close(descriptor)
