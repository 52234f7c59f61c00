"""The owner's key, which signs every push."""

import logging
import os
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically

log = logging.getLogger(__name__)


def write_private_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, with mode 0600."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.touch(0o600)
        temporary_path.write_bytes(content)


def load_owner_key(path: Path | None, may_create: bool = False) -> Ed25519PrivateKey:
    """Load the key at `path` or the default path. If `may_create`, generate a missing one."""
    config_home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    path = path or Path(config_home, "scenewise", "fleet.key")
    if not path.exists():
        if not may_create:
            raise InputError(f"there is no key at {path}: give --key, or make one with `fleet key`")
        pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        no_encryption = serialization.NoEncryption()
        write_private_file(
            path, Ed25519PrivateKey.generate().private_bytes(pem, pkcs8, no_encryption)
        )
        log.info("made the fleet's key, %s; keep a copy somewhere safe", path)
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(f"{path} is not a fleet key")
    return key
