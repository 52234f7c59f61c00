"""The syntax of the Apprise URLs in `notify`. Everything after the scheme is a secret."""

import re
from collections.abc import Sequence

MAX_ADDRESS_COUNT = 10
MAX_ADDRESS_LENGTH = 2000
SCHEME = r"[A-Za-z0-9][A-Za-z0-9+.-]{0,31}://"
# A comma, semicolon or space may also occur inside an address.
_SEPARATOR = re.compile(rf"(?<![,;\s])[,;\s]+(?={SCHEME})")


def split_addresses(texts: Sequence[str]) -> list[str]:
    """Return the distinct addresses in `texts`, each of which may list several."""
    addresses = (part.strip() for text in texts for part in _SEPARATOR.split(text))
    return list(dict.fromkeys(filter(None, addresses)))


def check_addresses(addresses: Sequence[str]) -> None:
    """Raise ValueError, which quotes none of `addresses`, if one of them is not a URL."""
    for number, address in enumerate(addresses, 1):
        if not (re.match(rf"{SCHEME}\S", address) and address.isprintable()):
            raise ValueError(f"notify: address {number} must look like ntfy://TOPIC")
        if len(address) > MAX_ADDRESS_LENGTH:
            raise ValueError(f"notify: address {number} exceeds {MAX_ADDRESS_LENGTH} characters")


def redact_address(address: str) -> str:
    """Return only the scheme of `address`, as in `ntfy://…`."""
    return address.partition("://")[0].lower() + "://…"
