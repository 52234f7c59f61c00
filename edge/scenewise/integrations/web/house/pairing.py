"""Pairing with a camera at an address: its password is exchanged for a token."""

import re

import aiohttp
from msgspec import Struct
from yarl import URL

from scenewise.core.errors import InputError
from scenewise.integrations.web.endpoint import DEFAULT_PORTS
from scenewise.integrations.web.house.client import CameraError, HouseClient, decode_json, read_body
from scenewise.integrations.web.house.registry import Access

UNMATCHED_FINGERPRINT = "00" * 32  # the resulting mismatch reports the actual fingerprint


class Pairing(Struct):
    token: str
    name: str


def parse_address(address: str) -> str:
    """Return the base URL for `address`. Without a scheme, it defaults to HTTPS and port 8080."""
    address = address.strip()
    has_scheme = "://" in address
    try:
        url = URL(address if has_scheme else f"https://{address}")
        if url.scheme not in ("http", "https") or not url.host or re.search(r"\s", address):
            raise ValueError
        url.host.encode("idna")  # raises for an empty or overlong label
        if not (has_scheme or url.explicit_port):
            url = url.with_port(DEFAULT_PORTS[0])
    except ValueError:
        raise InputError("address: give the camera's page, such as gate.local:8080") from None
    if url.user or url.password:
        raise InputError("address: leave out the login, and give the password separately")
    return str(url.with_query(None).with_fragment(None)).rstrip("/") + "/"


def parse_fingerprint(text: str | None) -> str | None:
    """Return the SHA-256 fingerprint `text` as AB:CD:…, or None if it is empty."""
    if not text:
        return None
    digits = re.sub(r".*=|[\s:]", "", text)  # OpenSSL prints "SHA2-256(stdin)= abcd…"
    if not re.fullmatch(r"[0-9a-fA-F]{64}", digits):
        raise InputError("fingerprint: a SHA-256 fingerprint has 64 hexadecimal digits")
    return bytes.fromhex(digits).hex(":").upper()


async def request_pairing(client: HouseClient, access: Access, password: str) -> Pairing:
    """Use `client` to exchange `password` for a token of the camera at `access`.

    If its certificate is neither pinned by `access` nor signed by a trusted CA, `password` is not
    sent, and the InputError has the fingerprint for the owner to confirm.
    """
    try:
        async with client.open_request(
            access, "POST", "pairings", json={"password": password}
        ) as response:
            if response.status == 404:
                raise CameraError("there is no Scenewise 0.5 or newer at that address")
            return decode_json(await read_body(response), Pairing)
    except CameraError as error:
        if isinstance(error.__cause__, aiohttp.ClientConnectorCertificateError):
            pinned_access = access._replace(fingerprint=UNMATCHED_FINGERPRINT)
            return await request_pairing(client, pinned_access, "")
        if isinstance(error.__cause__, aiohttp.ServerFingerprintMismatch):
            raise InputError(
                "the camera's certificate is not trusted yet",
                code="untrusted_certificate",
                details={"fingerprint": error.__cause__.got.hex(":").upper()},
            ) from None
        raise InputError(str(error)) from None
