"""Host name resolution with one thread per lookup."""

import socket

from aiohttp.abc import AbstractResolver, ResolveResult

from scenewise.integrations.web.route_helpers import run_in_thread


class ThreadPerLookupResolver(AbstractResolver):
    """aiohttp's resolver shares the server's thread pool, which an offline `.local` name blocks."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        """Return the TCP addresses of `host` and `port` in `family`."""
        return await run_in_thread(_look_up_host, host, port, family)

    async def close(self) -> None:
        """There is nothing to release."""


def _look_up_host(host: str, port: int, family: socket.AddressFamily) -> list[ResolveResult]:
    return [
        ResolveResult(
            hostname=host,
            # getnameinfo appends the scope that a link-local IPv6 address needs.
            host=socket.getnameinfo(address, socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)[0],
            port=port,
            family=address_family,
            proto=protocol,
            flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
        )
        for address_family, _, protocol, _, address in socket.getaddrinfo(
            host, port, family, socket.SOCK_STREAM
        )
    ]
