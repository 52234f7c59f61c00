"""Identifies the denied topic on brokers, such as HiveMQ, that disconnect when they deny one."""

from contextlib import suppress

from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.mqtt.connection import (
    RESPONSE_TIMEOUT_SECONDS,
    BlockedMessage,
    Connection,
    open_temporary_connection,
)

NOT_AUTHORIZED = "Not authorized"
REQUIRED_REPEATS = 3  # consecutive disconnections with one topic unacknowledged and no reason


class DisconnectingRefusals:
    """Blocks a denied topic outside `prefix`, so that alerts flow. One inside is only reported."""

    def __init__(self, prefix: str) -> None:
        self.blocked_topics: dict[str, BlockedMessage | None] = {}
        self.error_message = ""  # about a topic inside `prefix`
        self._prefix = f"{prefix}/"
        self._repeat_counts: dict[str, int] = {}

    def clear_error(self) -> None:
        """Discard the evidence from earlier disconnections. Blocked topics remain."""
        self.error_message, self._repeat_counts = "", {}

    def update_from_disconnect(self, connection: Connection) -> bool:
        """Return whether a denied topic ended `connection`."""
        topics, reason = connection.unacknowledged_topics, connection.disconnect_reason
        if reason == NOT_AUTHORIZED:
            suspects = list(connection.rejections) or topics
        else:
            counts = self._repeat_counts
            self._repeat_counts = {} if reason else {t: counts.get(t, 0) + 1 for t in topics}
            suspects = [t for t, count in self._repeat_counts.items() if count >= REQUIRED_REPEATS]
        self.error_message = ""
        # Acknowledgements of earlier messages can be lost, so the oldest is only a fallback.
        if foreign := [topic for topic in suspects if not topic.startswith(self._prefix)]:
            self.blocked_topics[foreign[0]], self._repeat_counts = None, {}
        elif suspects:
            self.error_message = connection.describe_refusal(suspects[0], "it disconnects")
        return bool(suspects)

    def retry_blocked_topics(self, settings: Settings) -> bool:
        """Unblock the topics that the broker in `settings` now accepts; return whether any was.

        Each is tried on a temporary connection, so that a refusal does not interrupt alerts.
        """
        count = len(self.blocked_topics)
        for topic, message in self.blocked_topics.copy().items():
            if not message:
                continue
            with suppress(InputError), open_temporary_connection(settings) as connection:
                receipt = connection.publish(topic, message.payload, message.retain)
                if connection.is_accepted(receipt, RESPONSE_TIMEOUT_SECONDS):
                    del self.blocked_topics[topic]
        return len(self.blocked_topics) < count
