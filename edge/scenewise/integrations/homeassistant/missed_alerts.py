"""Tracks the alerts that Home Assistant has missed, and schedules their summary.

Home Assistant publishes `online` some time after it connects, and its last will is `offline`. A
camera that has just connected cannot query that status, so its alerts are unconfirmed. They count
as missed if `online` follows, as it does minutes after the broker starts on a shared host.
"""

import math
from collections import deque
from typing import NamedTuple

SUMMARY_DEBOUNCE_SECONDS = 3.0  # time without a late message before the summary is sent
RECONNECT_DELAY_SECONDS = 30.0  # delay of the summary after connecting to the broker
UNCONFIRMED_SECONDS = 900.0
OFFLINE_UNCONFIRMED_SECONDS = 86_400.0  # applies if the last known status was offline
BIRTH_SECONDS = 5.0  # Home Assistant subscribes this long before it publishes `online`


class AlertGroup(NamedTuple):
    key: str  # entity key of the camera, zone or line
    area_name: str | None
    label: str
    object_class: str


class AlertSpan(NamedTuple):
    alert_count: int
    first: float  # Unix seconds
    last: float


AlertCounts = dict[AlertGroup, AlertSpan]


def _merge_counts(counts: AlertCounts, other_counts: AlertCounts) -> None:
    for group, (alerts, first, last) in other_counts.items():
        old = counts.get(group, AlertSpan(0, first, last))
        counts[group] = AlertSpan(
            old.alert_count + alerts, min(old.first, first), max(old.last, last)
        )


class Backlog(NamedTuple):
    """The persisted state. It and its nested tuples are stored as arrays: keep the order."""

    alerts: tuple[tuple[AlertGroup, AlertSpan], ...] = ()
    was_offline: bool = False


class MissedAlerts:
    """Counts missed alerts. `now` is always in monotonic seconds."""

    def __init__(self, backlog: Backlog) -> None:
        self._missed: AlertCounts = dict(backlog.alerts)
        self._unconfirmed: AlertCounts = {}
        self._recently_sent: deque[tuple[float, AlertCounts]] = deque()
        self._summary_at, self._unconfirmed_until = math.inf, math.inf
        self._is_offline = False
        # Home Assistant may have come online while the camera was disconnected.
        self._was_offline = backlog.was_offline

    @property
    def backlog(self) -> Backlog:
        counts = dict(self._missed)
        if self._was_offline:
            for other_counts in (self._unconfirmed, *(alerts for _, alerts in self._recently_sent)):
                _merge_counts(counts, other_counts)
        return Backlog(tuple(counts.items()), self._was_offline)

    @property
    def due_at(self) -> float:
        return self._summary_at if self._missed else math.inf

    def mark_unsent(self, alerts: AlertCounts, now: float) -> None:
        """Count `alerts` as missed at `now`."""
        _merge_counts(self._missed, alerts)
        self._summary_at = max(self._summary_at, now + SUMMARY_DEBOUNCE_SECONDS)

    def mark_sent(self, alerts: AlertCounts, now: float) -> None:
        """Record that the broker acknowledged `alerts` at `now`."""
        self._recently_sent.append((now, alerts))
        self._expire_entries(now)

    def pop_summary(self, now: float) -> AlertCounts:
        """Return the missed alerts if due at `now`. Pass them to `mark_sent` or `mark_unsent`."""
        if now < self.due_at:
            return {}
        summary, self._missed = self._missed, {}
        return summary

    def handle_connect(self, now: float) -> None:
        """Record a connection to the broker at `now`, after which the status is unknown."""
        self._expire_entries(now)
        self._is_offline = False
        self._summary_at = now + RECONNECT_DELAY_SECONDS
        self._unconfirmed_until = now + (
            OFFLINE_UNCONFIRMED_SECONDS if self._was_offline else UNCONFIRMED_SECONDS
        )

    def handle_status(self, is_online: bool, now: float) -> None:
        """Record Home Assistant's status, `is_online`, received at `now`."""
        self._expire_entries(now)
        if is_online:  # `offline` implies that it was online and received the unconfirmed alerts
            _merge_counts(self._missed, self._unconfirmed)
        self._unconfirmed, self._recently_sent, self._unconfirmed_until = {}, deque(), -math.inf
        self._is_offline = self._was_offline = not is_online
        self._summary_at = now + SUMMARY_DEBOUNCE_SECONDS if is_online else math.inf

    def _expire_entries(self, now: float) -> None:
        while self._recently_sent and self._recently_sent[0][0] < now - BIRTH_SECONDS:
            _merge_counts(
                self._missed if self._is_offline else self._unconfirmed,
                self._recently_sent.popleft()[1],
            )
        if now > self._unconfirmed_until:
            self._unconfirmed, self._was_offline = {}, self._is_offline
