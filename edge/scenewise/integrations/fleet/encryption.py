"""Signs and encrypts orders, which can hold passwords and stay retained for days.

Run as a program, it prints a new key pair, so that the service need not import cryptography.
"""

import base64
import sys

import msgspec
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from scenewise.core.errors import InputError
from scenewise.integrations.fleet.protocol import FORMAT, FileManifest, Order, Task

PURPOSE = b"scenewise fleet order"
NONCE = bytes(12)  # a constant nonce is safe, because each order has a unique key


def generate_key_pair() -> tuple[bytes, bytes]:
    """Return a new X25519 (private key, public key), as raw bytes."""
    secret = X25519PrivateKey.generate()
    return secret.private_bytes_raw(), secret.public_key().public_bytes_raw()


def encode_fleet_key(owner: Ed25519PrivateKey) -> str:
    """Return the public key of `owner` in base64, the format of the `fleet_key` setting."""
    return base64.b64encode(owner.public_key().public_bytes_raw()).decode()


def encrypt_order(
    task: Task, starter: FileManifest | None, serial: int,
    name: str, identity: bytes, owner: Ed25519PrivateKey,
) -> Order:  # fmt: skip
    """Return order `serial` with `task` and `starter`, signed by `owner`.

    It is valid only for the camera `name`, and encrypted to its public key `identity`.
    """
    secret, sender = generate_key_pair()
    ciphertext = _create_cipher(secret, identity).encrypt(NONCE, msgspec.json.encode(task), None)
    order = Order(serial, starter, sender, ciphertext)
    return msgspec.structs.replace(
        order, signature=owner.sign(_encode_signed_fields(order, name, identity))
    )


def has_valid_signature(order: Order, name: str, identity: bytes, key: str) -> bool:
    """Return whether the fleet `key` signed `order` for the camera `name` with `identity`."""
    try:
        owner = Ed25519PublicKey.from_public_bytes(base64.b64decode(key))
        owner.verify(order.signature, _encode_signed_fields(order, name, identity))
    except (InvalidSignature, ValueError):
        return False
    return True


def decrypt_order(order: Order, secret: bytes) -> Task:
    """Decrypt `order` with the camera's private key `secret`. Raise InputError on failure."""
    try:
        if order.format <= FORMAT:
            plaintext = _create_cipher(secret, order.sender).decrypt(NONCE, order.ciphertext, None)
            return msgspec.json.decode(plaintext, type=Task)
    except (InvalidTag, ValueError, msgspec.DecodeError):
        pass
    raise InputError("this camera cannot read the order; it may need a newer Scenewise")


def _encode_signed_fields(order: Order, name: str, identity: bytes) -> bytes:
    manifest = order.starter and (order.starter.digest, order.starter.size)
    parts = order.format, name, identity, order.serial, manifest, order.sender, order.ciphertext
    return PURPOSE + msgspec.json.encode(parts)


def _create_cipher(secret: bytes, public: bytes) -> ChaCha20Poly1305:
    shared = X25519PrivateKey.from_private_bytes(secret).exchange(
        X25519PublicKey.from_public_bytes(public)
    )
    return ChaCha20Poly1305(HKDF(SHA256(), 32, None, PURPOSE).derive(shared))


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(generate_key_pair()))
