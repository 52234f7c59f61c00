"""The listening address, and validation of the Host header."""

import errno
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from scenewise.config.listener import get_listen_address, is_loopback, parse_ip_address, uses_https
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError

DEFAULT_PORTS = range(8080, 8090)
# These suffixes cannot be registered publicly, so they are safe from DNS rebinding.
PRIVATE_SUFFIXES = (".local", ".lan", ".home", ".home.arpa", ".internal", ".localdomain")


class Endpoint(NamedTuple):
    address: str  # "" means all interfaces
    port: int
    is_secure: bool
    certificate: str | None
    key: str | None

    @classmethod
    def from_settings(cls, settings: Settings) -> "Endpoint":
        """Return the endpoint that `settings` configures."""
        return cls(
            get_listen_address(settings),
            settings.web_port,
            uses_https(settings),
            settings.web_certificate,
            settings.web_key,
        )

    def listen(self, last_port: int | None) -> socket.socket:
        """Return a listening socket.

        With the default port, try `last_port` and then DEFAULT_PORTS, so that each instance on a
        host keeps a stable port.
        """
        ports = list(DEFAULT_PORTS) if self.port == DEFAULT_PORTS[0] else [self.port]
        is_dual = not self.address and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if is_dual or ":" in self.address else socket.AF_INET
        for port in sorted(ports, key=lambda port: port != last_port):
            try:
                return socket.create_server(
                    (self.address, port), family=family, dualstack_ipv6=is_dual
                )
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise InputError(f"cannot listen on port {port}: {error.strerror}") from None
        raise InputError(f"port {self.port} is taken; set web_port to another")

    def format_url(self, port: int) -> str:
        """Return the URL of the web UI on `port`."""
        host = self.address
        if host in ("", "0.0.0.0", "::"):
            host = socket.gethostname().partition(".")[0] + ".local"
        host = f"[{host}]" if ":" in host else host
        return f"{'https' if self.is_secure else 'http'}://{host}:{port}/"


def parse_host(authority: str) -> str:
    """Return the normalised host name of `authority`, a Host header or web_hosts entry."""
    try:
        host = urlsplit("//" + authority.strip().rpartition("//")[2]).hostname or ""
        return host.rstrip(".").encode("idna").decode()
    except ValueError:
        return ""


def is_allowed_host(host: str, settings: Settings) -> bool:
    """Return whether `settings` allows `host`. This prevents DNS rebinding."""
    if not host or not settings.web_password:
        return is_loopback(host)
    is_private = "." not in host or host.endswith(PRIVATE_SUFFIXES) or bool(parse_ip_address(host))
    return is_private or host in map(parse_host, (socket.gethostname(), *settings.web_hosts))
