"""SHA-256 Digest authentication (RFC 7616) for RTSP and HTTP requests."""

import hashlib
import re
import secrets
from urllib.request import parse_http_list, parse_keqv_list

_CHALLENGE = re.compile(rb"\nWWW-Authenticate: *Digest +([^\r\n]+)\r", re.IGNORECASE)


def find_sha256_challenge(response: bytes) -> dict[str, str] | None:
    """Return the parameters of the last SHA-256 challenge in `response`, or None."""
    for text in reversed(_CHALLENGE.findall(response)):
        items = [item for item in parse_http_list(text.decode("latin-1")) if "=" in item[:-1]]
        challenge = {key.lower(): value for key, value in parse_keqv_list(items).items()}
        if challenge.get("algorithm", "").upper() == "SHA-256":
            return challenge
    return None


def build_authorization(
    challenge: dict[str, str], login: tuple[str, str], method: str, uri: str, nonce_count: int
) -> bytes:
    """Return the Authorization value for a request with `method` and `uri`.

    `login` is (user, password). `nonce_count` is the 1-based use count of the challenge's nonce.
    """
    user, password = (text.encode().decode("latin-1") for text in login)  # sent as UTF-8
    realm, nonce = challenge.get("realm", ""), challenge.get("nonce", "")
    quoted = {"username": user, "realm": realm, "nonce": nonce, "uri": uri}
    parameters, nonce_parts = ["algorithm=SHA-256"], [nonce]
    if "qop" in challenge:
        quoted["cnonce"] = secrets.token_hex(8)
        parameters += ["qop=auth", f"nc={nonce_count:08x}"]
        nonce_parts += [f"{nonce_count:08x}", quoted["cnonce"], "auth"]
    if "opaque" in challenge:
        quoted["opaque"] = challenge["opaque"]
    quoted["response"] = _compute_hash(
        _compute_hash(user, realm, password), *nonce_parts, _compute_hash(method, uri)
    )
    escaped = {key: re.sub(r'["\\]', r"\\\g<0>", value) for key, value in quoted.items()}
    parameters[:0] = [f'{key}="{value}"' for key, value in escaped.items()]
    return f"Digest {', '.join(parameters)}".encode("latin-1")


def _compute_hash(*parts: str) -> str:
    return hashlib.sha256(":".join(parts).encode("latin-1")).hexdigest()
