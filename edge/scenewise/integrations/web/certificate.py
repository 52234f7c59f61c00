"""TLS contexts, from a configured certificate or a self-signed one."""

import re
import socket
import ssl
import sys
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from pathlib import Path

from scenewise.core.child_process import ChildProcess
from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically
from scenewise.integrations.web.endpoint import Endpoint
from scenewise.integrations.web.public_key import hash_public_key

# Apple platforms reject certificates that are valid for more than 825 days.
VALIDITY_PERIOD = timedelta(days=820)
RENEWAL_AGE = timedelta(days=730)
SELF_SIGNED_NAME = "web.pem"


def load_tls_context(endpoint: Endpoint, state_directory: Path) -> ssl.SSLContext | None:
    """Return the TLS context of `endpoint`, or None for HTTP.

    A self-signed certificate is stored in `state_directory`. The context is cached by file
    modification time, so calling this per connection picks up renewals.
    """
    if not endpoint.is_secure:
        return None
    if endpoint.key and not endpoint.certificate:
        raise InputError("web_key is set, but web_certificate is not")
    try:
        if endpoint.certificate:
            return _load_pair(
                Path(endpoint.certificate), Path(endpoint.key or endpoint.certificate)
            )
        path = _ensure_self_signed(state_directory)
        try:
            return _load_pair(path, path)
        except ssl.SSLError:  # web.pem is corrupt
            path.unlink()
            return _load_pair(_ensure_self_signed(state_directory), path)
    except ssl.SSLError:
        raise InputError(
            "web_certificate and web_key must be a matching pair of PEM files, with no passphrase"
        ) from None
    except OSError as error:
        raise InputError(f"{error.filename or 'web_key'}: {error.strerror}") from None


def read_fingerprint(endpoint: Endpoint, state_directory: Path) -> str | None:
    """Return the SHA-256 fingerprint of the public key of `endpoint`, or None for HTTP.

    A self-signed certificate is read from `state_directory`.
    """
    if not endpoint.is_secure:
        return None
    text = Path(endpoint.certificate or state_directory / SELF_SIGNED_NAME).read_text("latin-1")
    leaf_pem = re.findall(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", text, re.DOTALL)[0]
    return hash_public_key(ssl.PEM_cert_to_DER_cert(leaf_pem)).hex(":").upper()


def _load_pair(certificate: Path, key: Path) -> ssl.SSLContext:
    return _load_cached_context(
        certificate, key, (certificate.stat().st_mtime, key.stat().st_mtime)
    )


@lru_cache(maxsize=1)
def _load_cached_context(
    certificate: Path, key: Path, _modification_times: object
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key, password="")
    return context


def _ensure_self_signed(state_directory: Path) -> Path:
    path = state_directory / SELF_SIGNED_NAME
    age = datetime.now().timestamp() - path.stat().st_mtime if path.exists() else None
    if age is None or age > RENEWAL_AGE.total_seconds():
        try:  # in a child process, so that `cryptography` does not stay in the service's memory
            ChildProcess(__name__, str(path.absolute())).read_output("cannot make a certificate")
        except InputError:
            if age is None:
                raise
    return path


def _create_self_signed(path: Path) -> None:
    """Write a certificate and its key to `path`. A renewal keeps the key, which pairings pin."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

    key = (
        serialization.load_pem_private_key(path.read_bytes(), None)
        if path.exists()
        else ec.generate_private_key(ec.SECP256R1())
    )
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    pem = serialization.Encoding.PEM
    host = socket.gethostname().partition(".")[0].encode("idna").decode()
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Scenewise")])
    names = [x509.DNSName(dns_name) for dns_name in (f"{host}.local", host, "localhost")]
    valid_from = datetime.now(timezone.utc) - timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(
            name,
            name,
            key.public_key(),
            x509.random_serial_number(),
            valid_from,
            valid_from + VALIDITY_PERIOD,
        )
        .add_extension(x509.SubjectAlternativeName(names), False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .sign(key, hashes.SHA256())
    )
    private_key_pem = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with write_atomically(path) as temporary_path:
        temporary_path.touch(0o600)
        temporary_path.write_bytes(certificate.public_bytes(pem) + private_key_pem)


if __name__ == "__main__":
    _create_self_signed(Path(sys.argv[1]))
