"""The camera side of fleet management: signed orders from the owner, over MQTT."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scenewise.service.runtime import Service


@contextmanager
def attach_fleet(service: "Service") -> Iterator[None]:
    """Run a FleetAgent for `service` while the context is open."""
    from scenewise.integrations.fleet.agent import FleetAgent

    agent = FleetAgent(service)
    service.mqtt_client.on_connect(agent.wake_worker)
    service.on_change(agent.wake_worker)
    agent.wake_worker()
    try:
        yield
    finally:
        agent.close()
