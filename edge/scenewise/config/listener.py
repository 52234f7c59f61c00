"""The address on which the web page listens, and whether it uses HTTPS."""

import ipaddress

from scenewise.config.settings import Settings

LOOPBACK = "127.0.0.1"


def get_listen_address(settings: Settings) -> str:
    """Return `web_address` ("" is every address), or LOOPBACK if `web_password` is unset."""
    return settings.web_address if settings.web_password else LOOPBACK


def uses_https(settings: Settings) -> bool:
    """Return whether the page uses HTTPS. By default it does on any non-loopback address."""
    if settings.web_certificate or settings.web_key:
        return True
    if settings.web_https is None:
        return not is_loopback(get_listen_address(settings))
    return settings.web_https


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback IP address or the name localhost."""
    address = parse_ip_address(host)
    return address.is_loopback if address else host == "localhost"


def parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Return `host` as an IP address, or None if it is a name. IPv4-mapped addresses give IPv4."""
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return None
