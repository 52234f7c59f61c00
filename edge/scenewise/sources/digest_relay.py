"""A loopback relay that signs FFmpeg's requests. PyAV before 19 supports only MD5 Digest."""

import re
import secrets
import socket
from contextlib import suppress
from functools import partial
from io import BufferedReader

from scenewise.config.listener import LOOPBACK
from scenewise.core.threads import SupervisedThread
from scenewise.sources.digest import build_authorization, find_sha256_challenge

TIMEOUT_SECONDS = 10.0
CHUNK_BYTES = 65_536
MAX_LINE_BYTES, MAX_HEADER_COUNT = 8192, 64
THREAD_NAME = "digest relay"


def requires_sha256(address: tuple[str, int], scheme: str, location: str) -> bool:
    """Return whether the server at `address` sends a SHA-256 challenge. No login is sent.

    `location` is the URL after "`scheme`://".
    """
    host, _, path = location.partition("/")
    request = (
        f"DESCRIBE rtsp://{location} RTSP/1.0\r\nCSeq: 1\r\nAccept: application/sdp\r\n\r\n"
        if scheme == "rtsp"
        else f"GET /{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n"
    )
    with (
        suppress(OSError),
        socket.create_connection(address, TIMEOUT_SECONDS) as connection,
        connection.makefile("rb") as reader,
    ):
        connection.sendall(request.encode())
        return find_sha256_challenge(b"".join(_read_header_lines(reader))) is not None
    return False


class DigestRelay:
    """Forwards connections from `authority` (HOST:PORT) to a camera, until it is closed.

    It serves only requests whose User-Agent is `token`, so no other local user gains the login.
    """

    def __init__(self, address: tuple[str, int], authority: str, login: tuple[str, str]) -> None:
        """`address` and `authority` are the camera's. `login` is (user, password)."""
        self._address, self._camera_authority, self._login = address, authority, login
        self._challenge: dict[str, str] | None = None
        self._nonce_count = 0
        self._listener = socket.create_server((LOOPBACK, 0))
        self.authority = f"{LOOPBACK}:{self._listener.getsockname()[1]}"
        self.token = secrets.token_hex(16)
        SupervisedThread(self._accept_connections, THREAD_NAME, restart=False).start()

    def close(self) -> None:
        """Stop listening. An open connection ends when FFmpeg closes it."""
        _shut_down_socket(self._listener)
        self._listener.close()

    def _accept_connections(self) -> None:
        with suppress(OSError):
            while True:
                serve = partial(self._forward_requests, self._listener.accept()[0])
                SupervisedThread(serve, THREAD_NAME, restart=False).start()

    def _forward_requests(self, client: socket.socket) -> None:
        with client, client.makefile("rb") as reader, suppress(OSError):
            if not (request := self._read_request(reader)):
                return
            with socket.create_connection(self._address, TIMEOUT_SECONDS) as camera:
                camera.settimeout(None)  # FFmpeg applies the read timeout
                forward = partial(self._forward_responses, camera, client)
                SupervisedThread(forward, THREAD_NAME, restart=False).start()
                try:
                    while request:
                        camera.sendall(request)
                        request = self._read_interleaved(reader) or self._read_request(reader)
                finally:
                    _shut_down_socket(camera)

    def _forward_responses(self, camera: socket.socket, client: socket.socket) -> None:
        tail = b""  # a header may span two chunks
        with suppress(OSError):
            while chunk := camera.recv(CHUNK_BYTES):
                challenge, tail = find_sha256_challenge(tail + chunk), (tail + chunk)[-1024:]
                if challenge and challenge != self._challenge:
                    self._challenge, self._nonce_count = challenge, 0
                client.sendall(chunk)
        _shut_down_socket(client)

    @staticmethod
    def _read_interleaved(reader: BufferedReader) -> bytes:
        """Return the next RTCP packet ("$", channel, 16-bit size, data), or b"" if none is next."""
        if not reader.peek(1).startswith(b"$"):
            return b""
        header = reader.read(4)
        return header + reader.read(int.from_bytes(header[2:], "big"))

    def _read_request(self, reader: BufferedReader) -> bytes:
        """Return the next request, signed, or b"" if it lacks `token`. FFmpeg sends no bodies."""
        lines = _read_header_lines(reader)
        if f"User-Agent: {self.token}\r\n".encode() not in lines[1:]:
            return b""
        lines = [
            line.replace(self.authority.encode(), self._camera_authority.encode())
            for line in lines
            if not re.match(b"User-Agent:|Authorization:", line)
        ]
        lines.append(b"User-Agent: Scenewise\r\n")
        if challenge := self._challenge:
            method, _, target = lines[0].decode("latin-1").partition(" ")
            self._nonce_count += 1
            value = build_authorization(
                challenge, self._login, method, target.rpartition(" ")[0], self._nonce_count
            )
            lines.append(b"Authorization: %b\r\n" % value)
        return b"".join(lines) + b"\r\n"


def _read_header_lines(reader: BufferedReader) -> list[bytes]:
    lines: list[bytes] = []
    while len(lines) < MAX_HEADER_COUNT and (line := reader.readline(MAX_LINE_BYTES)).strip():
        lines.append(line)
    return lines


def _shut_down_socket(connection: socket.socket) -> None:
    """Unblock any thread that waits on `connection`."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
