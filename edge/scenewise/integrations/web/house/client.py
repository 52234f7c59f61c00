"""The hub's HTTP client. It reaches every camera, the hub included, through that camera's API."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any, TypeVar

import aiohttp
import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from scenewise.config.instances import get_instance_directory
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.integrations.web.context import WebContext
from scenewise.integrations.web.house import EXIT_STACK, RESOURCES
from scenewise.integrations.web.house.registry import HUB_ID, Access, Member, Registry
from scenewise.integrations.web.house.resolver import ThreadPerLookupResolver
from scenewise.integrations.web.public_key import hash_public_key
from scenewise.integrations.web.route_helpers import HttpError, get_context, run_in_thread
from scenewise.service.control import send_command

T = TypeVar("T")

TIMEOUT_SECONDS = 8.0  # to connect, and between two reads; a state stream sends every 2 s
MAX_CONNECTIONS_PER_CAMERA = 24  # half of what its server accepts
MAX_RESPONSE_BYTES = 4_000_000  # unless the response is streamed
MAX_LINE_BYTES = 1_000_000


class CameraError(HttpError):
    """A camera is unreachable, or its response is an error."""

    def __init__(self, message: str) -> None:
        super().__init__(502, message)


class _ErrorBody(msgspec.Struct):
    error: str


class _PinnedKey(aiohttp.Fingerprint):
    """Accepts the SHA-256 of a public key or of a whole certificate, and reports the key's."""

    def check(self, transport: asyncio.Transport) -> None:
        certificate = transport.get_extra_info("ssl_object").getpeercert(binary_form=True)
        try:
            key_hash = hash_public_key(certificate)
        except ValueError:
            key_hash = b""
        if self.fingerprint not in (key_hash, hashlib.sha256(certificate).digest()):
            host, port, *_ = transport.get_extra_info("peername")
            raise aiohttp.ServerFingerprintMismatch(self.fingerprint, key_hash, host, port)


class HouseClient:
    def __init__(self, context: WebContext) -> None:
        self._context, self.registry = context, Registry(context.service.state_directory)
        self.edit_lock = asyncio.Lock()
        self._local_access: dict[str, asyncio.Future[Access]] = {}
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,
                limit_per_host=MAX_CONNECTIONS_PER_CAMERA,
                resolver=ThreadPerLookupResolver(),
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept-Encoding",),
            read_bufsize=MAX_LINE_BYTES // 2,  # aiohttp limits a line to twice this size
        )

    def list_members(self) -> list[Member]:
        """Return the hub, followed by the other cameras in the order of their addition."""
        hub = Member(HUB_ID, self._context.service.settings.name)
        return [hub, *self.registry.members.values()]

    def get_member(self, member_id: str) -> Member:
        """Return the camera with `member_id`, or raise HttpError with status 404."""
        for member in self.list_members():
            if member.id == member_id:
                return member
        raise HttpError(404, "there is no such camera")

    @asynccontextmanager
    async def open_response(
        self, member: Member, method: str, path: str, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Like `open_request`, for `member`. Raise CameraError if it rejects the hub's token."""
        try:
            access = await self._get_access(member)
            async with self.open_request(access, method, path, **options) as response:
                if response.status == 401:
                    raise CameraError("the camera has ended the pairing: pair it again")
                yield response
        except CameraError:
            lookup = self._local_access.get(member.id)
            if lookup and lookup.done():  # a restart changes the token, and possibly the port
                del self._local_access[member.id]
            raise

    @asynccontextmanager
    async def open_request(
        self,
        access: Access,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        read_timeout: float | None = None,
        **options: Any,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send `method` with `headers` to /api/`path` of `access`, and yield the response.

        `read_timeout` is in seconds, and `options` are aiohttp's. A connection failure raises
        CameraError, with aiohttp's exception as its cause.
        """
        authorisation = {"Authorization": f"Bearer {access.token}"} if access.token else {}
        try:
            async with self.session.request(
                method,
                URL(f"{access.url}api/{path}", encoded=True),
                headers={**(headers or {}), **authorisation},
                ssl=_get_verifier(access.fingerprint),
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(
                    connect=TIMEOUT_SECONDS, sock_read=read_timeout or TIMEOUT_SECONDS
                ),
                **options,
            ) as response:
                yield response
        except (
            aiohttp.ServerFingerprintMismatch,
            aiohttp.ClientConnectorCertificateError,
        ) as error:
            raise CameraError("the camera's certificate has changed: pair it again") from error
        except aiohttp.ClientSSLError as error:
            raise CameraError("the camera does not use HTTPS: pair it with http://") from error
        except (aiohttp.ClientError, asyncio.TimeoutError, HttpProcessingError) as error:
            raise CameraError("the camera does not answer") from error

    async def request_json(
        self, member: Member, method: str, path: str, schema: type[T], **options: Any
    ) -> T:
        """Send a request as `open_response` does, and decode its response as `schema`."""
        async with self.open_response(member, method, path, **options) as response:
            return decode_json(await read_body(response), schema)

    async def _get_access(self, member: Member) -> Access:
        if member.url:
            return Access(member.url, member.token, member.fingerprint)
        # One lookup at a time per camera, so that a hung service blocks at most one thread.
        if member.id not in self._local_access:
            self._local_access[member.id] = asyncio.ensure_future(
                run_in_thread(self._request_local_access, member)
            )
        lookup = self._local_access[member.id]
        if not lookup.done():
            await asyncio.wait([lookup], timeout=TIMEOUT_SECONDS)
        if not lookup.done():
            raise CameraError("the camera does not answer")
        return lookup.result()

    def _request_local_access(self, member: Member) -> Access:
        try:
            if member.instance:
                settings = Settings(state=str(get_instance_directory(member.instance)))
                result = send_command(settings, "local_access")
            else:
                result = self._context.get_local_access()
        except (InputError, OSError) as error:
            raise CameraError(str(error)) from None
        if not result:
            raise CameraError("the camera's service is not running")
        return Access(result["url"], result["token"], result["fingerprint"])


def get_client(request: web.Request) -> HouseClient:
    """Return the client of the application that received `request`, created on first use."""
    resources = request.app[RESOURCES]
    if "client" not in resources:
        resources["client"] = HouseClient(get_context(request))
        request.app[EXIT_STACK].push_async_callback(resources["client"].session.close)
    return resources["client"]


async def read_body(response: aiohttp.ClientResponse) -> bytes:
    """Return the body of `response`. Raise CameraError if it is an error, or is too large."""
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_RESPONSE_BYTES:
            raise CameraError(f"the camera's response exceeds {MAX_RESPONSE_BYTES:,} bytes")
    if response.status != 200:
        raise CameraError(decode_json(bytes(body), _ErrorBody).error[:300])
    return bytes(body)


def decode_json(body: bytes, schema: type[T]) -> T:
    """Decode a camera's `body` as `schema`, or raise CameraError."""
    try:
        return msgspec.json.decode(body, type=schema)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise CameraError("the response is not that of a Scenewise camera") from None


@lru_cache(maxsize=128)  # aiohttp reuses a connection only for the identical object
def _get_verifier(fingerprint: str | None) -> aiohttp.Fingerprint | bool:
    if not fingerprint:
        return True
    return _PinnedKey(bytes.fromhex(fingerprint.replace(":", "")))
