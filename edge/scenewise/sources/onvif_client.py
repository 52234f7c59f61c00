"""SOAP calls to an ONVIF device. Python's ONVIF libraries lack HTTP Digest and Media2."""

import base64
import hashlib
import secrets
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from urllib.parse import urlsplit
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

import aiohttp

DEVICE = "http://www.onvif.org/ver10/device/wsdl"
MEDIA = "http://www.onvif.org/ver10/media/wsdl"
MEDIA2 = "http://www.onvif.org/ver20/media/wsdl"
MAX_RESPONSE_BYTES = 4_000_000
_WSS = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss"
_ENVELOPE = (
    '<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope"'
    ' xmlns:tt="http://www.onvif.org/ver10/schema" xmlns:m="{namespace}">'
    "<s:Header>{header}</s:Header><s:Body><m:{name}>{arguments}</m:{name}></s:Body></s:Envelope>"
)
_USERNAME_TOKEN = (
    f'<w:Security xmlns:w="{_WSS}-wssecurity-secext-1.0.xsd"'
    f' xmlns:u="{_WSS}-wssecurity-utility-1.0.xsd">'
    "<w:UsernameToken><w:Username>{user}</w:Username>"
    f'<w:Password Type="{_WSS}-username-token-profile-1.0#PasswordDigest">{{digest}}</w:Password>'
    f'<w:Nonce EncodingType="{_WSS}-soap-message-security-1.0#Base64Binary">{{nonce}}</w:Nonce>'
    "<u:Created>{created}</u:Created></w:UsernameToken></w:Security>"
)


class OperationError(Exception):
    """The device answered with a fault, or not with SOAP."""


class AuthenticationError(Exception):
    """The device rejected the login."""


class OnvifClient:
    """Authenticates with WS-Security, and also with HTTP Digest if the device asks for it."""

    def __init__(
        self, session: aiohttp.ClientSession, origin: str, user: str, password: str
    ) -> None:
        """All requests go to `origin` (http://HOST:PORT), whichever host the device advertises."""
        self._session, self._origin, self._user, self._password = session, origin, user, password
        self._middlewares = (aiohttp.DigestAuthMiddleware(user, password),) if user else ()
        self._clock_offset = timedelta()
        self.service_paths = {DEVICE: "/onvif/device_service"}  # by namespace

    async def connect(self) -> None:
        """Read the device's clock, which WS-Security checks, and fill `service_paths`."""
        with suppress(OperationError, AuthenticationError, ValueError):
            response = await self.call_operation(DEVICE, "GetSystemDateAndTime", is_signed=False)
            year, month, day, hour, minute, second = (
                int(response.findtext(f".//{{*}}UTCDateTime//{{*}}{field}", ""))
                for field in ("Year", "Month", "Day", "Hour", "Minute", "Second")
            )
            device_time = datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc)
            self._clock_offset = device_time - datetime.now(timezone.utc)
        with suppress(OperationError):
            arguments = "<m:IncludeCapability>false</m:IncludeCapability>"
            for service in await self.call_operation(DEVICE, "GetServices", arguments):
                if (namespace := service.findtext("{*}Namespace", "").strip()) in (MEDIA, MEDIA2):
                    self.service_paths[namespace] = _parse_path(service.findtext("{*}XAddr", ""))
        if len(self.service_paths) == 1:  # devices before ONVIF 2.0 lack GetServices
            arguments = "<m:Category>All</m:Category>"
            response = await self.call_operation(DEVICE, "GetCapabilities", arguments)
            self.service_paths[MEDIA] = _parse_path(response.findtext(".//{*}Media/{*}XAddr", ""))

    async def call_operation(
        self, namespace: str, name: str, arguments: str = "", is_signed: bool = True
    ) -> Element:
        """Call operation `name` of the service `namespace`, and return the response element.

        `arguments` is XML in which the prefix m is `namespace`, and tt is the ONVIF schema.
        """
        header = self._build_username_token() if is_signed and self._user else ""
        envelope = _ENVELOPE.format(
            namespace=namespace, header=header, name=name, arguments=arguments
        )
        content_type = f'application/soap+xml; charset=utf-8; action="{namespace}/{name}"'
        async with self._session.post(
            self._origin + self.service_paths[namespace],
            data=envelope.encode(),
            headers={"Content-Type": content_type},
            middlewares=self._middlewares,
            allow_redirects=False,
        ) as response:
            content = b""
            async for chunk in response.content.iter_any():
                if len(content := content + chunk) > MAX_RESPONSE_BYTES:
                    raise OperationError(name)
        if response.status == 401:
            raise AuthenticationError(name)
        try:
            result = ElementTree.fromstring(content).findall("{*}Body/*")[0]
        except (ElementTree.ParseError, LookupError, ValueError):
            raise OperationError(name) from None
        if result.tag.endswith("Fault"):
            is_auth_fault = "auth" in "".join(result.itertext()).casefold()
            raise (AuthenticationError if is_auth_fault else OperationError)(name)
        return result

    def _build_username_token(self) -> str:
        nonce = secrets.token_bytes(16)
        created = f"{datetime.now(timezone.utc) + self._clock_offset:%Y-%m-%dT%H:%M:%SZ}"
        digest = hashlib.sha1(nonce + (created + self._password).encode()).digest()
        return _USERNAME_TOKEN.format(
            user=escape(self._user),
            digest=base64.b64encode(digest).decode(),
            nonce=base64.b64encode(nonce).decode(),
            created=created,
        )


def _parse_path(url: str) -> str:
    return "/" + urlsplit(url.strip()).path.lstrip("/")
