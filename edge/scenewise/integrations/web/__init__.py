"""The web UI and its API. Until the first request, they cost one socket and one idle thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `scenewise password` uses this package, and needs no service
    from scenewise.service.runtime import Service


@contextmanager
def attach_web(service: "Service") -> Iterator[None]:
    """Serve the web UI of `service` for the duration of the context."""
    from scenewise.integrations.web.listener import WebListener

    listener = WebListener(service)
    listener.open()
    try:
        yield
    finally:
        listener.close()
