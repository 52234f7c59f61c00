"""Notifications that need no broker, sent through Apprise to the addresses in `notify`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from scenewise.integrations.notifications.notifier import Notifier
from scenewise.service.runtime import Service


@contextmanager
def attach_notifications(service: Service) -> Iterator[Notifier]:
    """Send the notifications of `service` while the context is open."""
    with closing(Notifier(service)) as notifier:
        yield notifier
