"""Hashing and verification of the web password and the API token."""

import hashlib
import hmac
import re
import secrets
import unicodedata

from scenewise.core.errors import InputError

LENGTH_LIMITS = (8, 256)
# PBKDF2 rather than scrypt, whose 8 MiB or more would stay resident after a login.
PBKDF2_ITERATIONS = 250_000
_HASH = re.compile(r"pbkdf2-1:([0-9a-f]{32}):([0-9a-f]{64})")


def is_hashed(stored: str) -> bool:
    """Return whether `stored` is a password hash rather than plain text."""
    return re.match(r"pbkdf2-\d+:", stored) is not None


def check_stored(stored: str) -> None:
    """Raise InputError unless `stored` is a valid hash or a password of valid length."""
    if not is_hashed(stored):
        _check_length(stored)
    elif not _HASH.fullmatch(stored):
        raise InputError(
            "web_password is a hash that is cut short, or from a newer release: "
            "set it again with `scenewise password`"
        )


def hash_password(password: str) -> str:
    """Return a salted PBKDF2 hash of `password`. Raise InputError for an invalid length."""
    _check_length(password)
    salt = secrets.token_hex(16)
    return f"pbkdf2-1:{salt}:{_derive_key(password, salt)}"


def verify_password(password: str, stored: str) -> bool:
    """Return whether `password` matches `stored`, a hash or plain text."""
    if hash_match := _HASH.fullmatch(stored):
        return hmac.compare_digest(_derive_key(password, hash_match[1]), hash_match[2])
    return not is_hashed(stored) and hmac.compare_digest(hash_secret(password), hash_secret(stored))


def generate_token() -> tuple[str, str]:
    """Return a token and its hash. With 256 random bits, a fast hash is sufficient."""
    token = secrets.token_urlsafe(32)
    return token, hash_secret(token)


def hash_secret(secret: str) -> str:
    """Return the unsalted SHA-256 hash of `secret`."""
    return "sha256:" + hashlib.sha256(_encode_secret(secret)).hexdigest()


def _check_length(password: str) -> None:
    if not LENGTH_LIMITS[0] <= len(password) <= LENGTH_LIMITS[1]:
        raise InputError("the password must have {} to {} characters".format(*LENGTH_LIMITS))


def _derive_key(password: str, salt: str) -> str:
    return hashlib.pbkdf2_hmac(
        "sha512", _encode_secret(password), bytes.fromhex(salt), PBKDF2_ITERATIONS, 32
    ).hex()


def _encode_secret(secret: str) -> bytes:
    # Input methods differ in how they encode accented characters.
    return unicodedata.normalize("NFKC", secret).encode(errors="backslashreplace")
