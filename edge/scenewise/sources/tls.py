"""Certificate verification for rtsps:// and https:// cameras.

FFmpeg's default varies by version, and it does not report why verification failed. So its trust
options are always explicit, and a handshake in Python runs first to report the cause.
"""

import hashlib
import re
import socket
import ssl
import tempfile
from contextlib import ExitStack
from typing import Any

from scenewise.core.errors import InputError

TIMEOUT_SECONDS = 10.0
_HOST_NAME_TYPES = ("DNS", "IP Address")


def build_tls_options(
    address: tuple[str, int], name: str, fingerprint: str | None, stack: ExitStack
) -> dict[str, str]:
    """Return FFmpeg's TLS options for `address`, valid until `stack` closes.

    With a SHA-256 `fingerprint`, only that certificate is accepted. `name` is used in errors.
    """
    try:
        if fingerprint:
            return _build_pinned_options(address, name, fingerprint, stack)
        _perform_handshake(address, _create_context())
    except ssl.SSLCertVerificationError as error:
        if fingerprint:
            raise InputError(
                f"the certificate of {name} cannot be used: {error.verify_message}",
                fix="Check this machine's clock, or renew the certificate in the camera's menu.",
            ) from None
        pem = ssl.get_server_certificate(address, timeout=TIMEOUT_SECONDS)
        raise _create_untrusted_error(
            f"the certificate of {name} is not trusted: {error.verify_message}",
            "If this is your camera,",
            pem,
        ) from None
    except ssl.SSLError:
        raise InputError(
            f"{name} does not offer TLS on that port",
            fix="Check the port, or use rtsp:// or http://.",
        ) from None
    ca_file = ssl.get_default_verify_paths().cafile
    return {"tls_verify": "1"} | ({"ca_file": ca_file} if ca_file else {})


def _build_pinned_options(
    address: tuple[str, int], name: str, fingerprint: str, stack: ExitStack
) -> dict[str, str]:
    pem = ssl.get_server_certificate(address, timeout=TIMEOUT_SECONDS)
    # OpenSSL prints "sha256 Fingerprint=AB:CD:…"; browsers use spaces, or nothing.
    if re.sub(r".*=|\W", "", fingerprint).upper() != _compute_fingerprint(pem).hex().upper():
        raise _create_untrusted_error(
            f"the certificate of {name} is not the one that source_fingerprint names",
            "If you know why it has changed,",
            pem,
        )
    fields = _perform_handshake(address, _create_context(pem))
    # FFmpeg always verifies a host name, and a camera's certificate rarely lists its address.
    names = [
        text
        for name_type, text in fields.get("subjectAltName", ())
        if name_type in _HOST_NAME_TYPES
    ]
    names += [text for part in fields["subject"] for key, text in part if key == "commonName"]
    if not names:
        raise InputError(
            f"the certificate of {name} names no host", fix="Renew it in the camera's menu."
        )
    file = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".pem"))  # noqa: SIM115
    print(pem, file=file, flush=True)
    return {"tls_verify": "1", "ca_file": file.name, "verifyhost": names[0].replace("*", "any")}


def _create_context(trusted_pem: str | None = None) -> ssl.SSLContext:
    """Avoid `ssl.create_default_context`, which is stricter from Python 3.13 on."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if trusted_pem:
        context.check_hostname = False
        context.load_verify_locations(cadata=trusted_pem)
        # the manufacturer's CA may have signed it
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    else:
        context.load_default_certs()
    return context


def _perform_handshake(address: tuple[str, int], context: ssl.SSLContext) -> dict[str, Any]:
    with (
        socket.create_connection(address, TIMEOUT_SECONDS) as tcp_socket,
        context.wrap_socket(tcp_socket, server_hostname=address[0]) as tls_socket,
    ):
        return tls_socket.getpeercert() or {}


def _compute_fingerprint(pem: str) -> bytes:
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).digest()


def _create_untrusted_error(message: str, fix_condition: str, pem: str) -> InputError:
    fingerprint = _compute_fingerprint(pem).hex(":").upper()
    return InputError(
        message,
        fix=f'{fix_condition} trust it with source_fingerprint = "{fingerprint}"',
        code="untrusted_certificate",
        details={"fingerprint": fingerprint},
    )
