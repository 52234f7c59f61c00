"""Broker operations on a temporary connection. Each raises InputError on failure."""

from typing import Any

from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.mqtt.broker import get_topic_prefix
from scenewise.mqtt.connection import (
    RESPONSE_TIMEOUT_SECONDS,
    Connection,
    open_temporary_connection,
)


def check_broker(settings: Settings) -> dict[str, Any]:
    """Test publishing with `settings`. In the result, `is_online` is the name's retained status."""
    prefix, retained = get_topic_prefix(settings), {}
    with open_temporary_connection(settings) as connection:
        connection.on_message = lambda topic, payload, _: retained.update({topic: payload})
        connection.client.subscribe(f"{prefix}/status")
        if not connection.probe_topic(f"{prefix}/check"):
            raise _create_publish_error(connection)
    is_online = retained.get(f"{prefix}/status") == b"online"
    return {"broker": str(connection.address), "is_online": is_online}


def erase_retained(settings: Settings, topic: str) -> None:
    """Delete the retained message on `topic` at the broker in `settings`."""
    with open_temporary_connection(settings) as connection:
        if not connection.is_accepted(
            connection.publish(topic, b"", True), RESPONSE_TIMEOUT_SECONDS
        ):
            raise _create_publish_error(connection)


def _create_publish_error(connection: Connection) -> InputError:
    timeout_message = (
        f"the broker at {connection.address} did not take a message; see its access list"
    )
    return InputError(connection.error_message or timeout_message, code="broker_access_list")
