"""Batched reading of an idle stream, on a fake clock."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.sources import batching

RATE, VIDEO = 15, object()


def read_packets(size=2000, keyint=RATE, busy_from=99.0):
    """Return each packet with the times at which it was `sent`, `read` and `yielded`."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds + 1e-9)

    def generate_packets():
        for number in range(6 * RATE + 1):
            clock.now = max(clock.now, sent := number / RATE)
            fields = {"is_keyframe": number % keyint == 0, "sent": sent, "read": clock.now}
            yield SimpleNamespace(stream=VIDEO, size=size, **fields)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batching, "time", clock)
        packets = batching.batch_packets(generate_packets(), VIDEO, lambda: clock.now < busy_from)
        return [SimpleNamespace(**vars(packet), yielded=clock.now) for packet in packets]


def test_an_idle_stream_wakes_its_reader_a_few_times_a_second():
    later = read_packets()[2 * RATE + 1 :]
    assert len({packet.yielded for packet in later}) == 4
    assert len({packet.read for packet in later}) <= 4 * 5


@given(st.integers(1, 60_000), st.integers(1, 4 * RATE), st.floats(0, 6))
def test_no_keyframe_or_active_packet_is_delayed_and_no_socket_buffer_fills(
    size, keyint, busy_from
):
    packets = read_packets(size, keyint, busy_from)
    assert [packet.sent for packet in packets] == [n / RATE for n in range(6 * RATE + 1)]
    for packet in packets:
        assert (packet.read - packet.sent) * RATE * size <= batching.MAX_UNREAD_BYTES
        assert packet.yielded - packet.sent < 1.3
        if packet.is_keyframe or packet.sent > busy_from + batching.PAUSE_STEP_SECONDS:
            assert packet.yielded == pytest.approx(packet.sent)
