"""The cool-down and the queue limit."""

import math

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from scenewise.integrations.notifications.backlog import MAX_QUEUE_LENGTH, Backlog, Notification


def make_backlog(times, cooldown_seconds=300):
    backlog = Backlog()
    backlog.set_queue_keys(["phone"])
    for index, time in enumerate(times):
        backlog.add(Notification("Person", str(index), None, 0, time), "visitor", cooldown_seconds)
    return backlog


def test_the_cooldown_releases_the_latest_with_a_count_after_a_restart():
    stored = msgspec.json.encode(make_backlog(range(8)))
    backlog = msgspec.json.decode(stored, type=Backlog)
    assert backlog.release_due(303, 300) == 304 and len(backlog.queues["phone"]) == 5
    assert backlog.release_due(304, 300) == math.inf
    assert backlog.queues["phone"][5:] == [Notification("Person", "7", None, 0, 7, 2)]


def test_a_busy_group_does_not_delay_another():
    backlog = make_backlog(range(8))
    backlog.add(Notification("Parcel left", "parcel", None, 0, 9), "parcel/porch", 300)
    assert backlog.queues["phone"][-1].text == "Parcel left"


def test_the_cooldown_ends_after_an_idle_hour():
    assert len(make_backlog([0, 1, 2, 3, 4, 4000, 4001]).queues["phone"]) == 7


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.lists(st.floats(0, 9000), min_size=30, max_size=90), st.sampled_from([0, 300]))
def test_every_notification_is_queued_or_counted(times, cooldown_seconds):
    backlog = make_backlog(sorted(times), cooldown_seconds)
    backlog.release_due(20_000, cooldown_seconds)
    queue = backlog.queues["phone"]
    assert len(queue) <= MAX_QUEUE_LENGTH
    assert sum(1 + entry.suppressed_count for entry in queue) == len(times)
    assert [queue[0].event_id, queue[-1].event_id] == ["0", str(len(times) - 1)]
