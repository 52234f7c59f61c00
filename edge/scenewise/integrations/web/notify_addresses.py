"""Lets clients edit the list in `notify` without reading its addresses, which are secrets."""

import hmac
import secrets
from collections.abc import Sequence

from msgspec import Struct

from scenewise.config.notify_addresses import redact_address

_ID_KEY = secrets.token_bytes(16)  # an unkeyed hash would reveal a short topic


class AddressChange(Struct, forbid_unknown_fields=True):
    add: str = ""
    remove: str = ""  # an id from `describe_addresses`


def describe_addresses(addresses: Sequence[str]) -> list[dict[str, str]]:
    """Return the scheme of each of `addresses`, and an id that is valid until a restart."""
    return [{"id": _make_id(address), "name": redact_address(address)} for address in addresses]


def apply_address_change(addresses: Sequence[str], change: AddressChange) -> list[str]:
    """Return `addresses` with `change` applied."""
    return [*(address for address in addresses if _make_id(address) != change.remove), change.add]


def _make_id(address: str) -> str:
    return hmac.digest(_ID_KEY, address.encode(), "sha256")[:8].hex()
