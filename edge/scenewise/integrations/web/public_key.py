"""The fingerprint of a certificate's public key, which stays the same when it is renewed.

The DER is read here because importing `cryptography` would enlarge every paired service.
"""

import hashlib

VERSION_TAG = 0xA0
PUBLIC_KEY_INDEX = 5  # after serialNumber, signature, issuer, validity and subject (RFC 5280, 4.1)


def hash_public_key(certificate: bytes) -> bytes:
    """Return the SHA-256 of the SubjectPublicKeyInfo in `certificate`.

    Raise ValueError if `certificate` is not DER.
    """
    offset = 0
    for _ in ("Certificate", "TBSCertificate"):
        offset, _end = _locate_content(certificate, offset)
    has_version = certificate[offset : offset + 1] == bytes([VERSION_TAG])
    for _index in range(PUBLIC_KEY_INDEX + has_version):
        offset = _locate_content(certificate, offset)[1]
    return hashlib.sha256(certificate[offset : _locate_content(certificate, offset)[1]]).digest()


def _locate_content(der: bytes, offset: int) -> tuple[int, int]:
    """Return the start and end offsets of the content of the element at `offset` in `der`."""
    tag, length = der[offset : offset + 2]
    start = offset + 2
    # OpenSSL also accepts these BER forms, and could then verify another key than the hashed one.
    if tag & 0x1F == 0x1F or length == 0x80:
        raise ValueError("the certificate has a multi-byte tag or an indefinite length")
    if length > 0x80:
        start += length - 0x80
        length = int.from_bytes(der[offset + 2 : start], "big")
    if start + length > len(der):
        raise ValueError("the certificate is truncated")
    return start, start + length
