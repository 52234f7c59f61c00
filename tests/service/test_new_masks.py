"""No picture is published without the current masks, even if it was taken before them."""

import threading
from contextlib import ExitStack

import pytest

from scenewise.core.frame import Frame
from scenewise.integrations.homeassistant.bridge import attach_home_assistant
from support.in_process_service import decode_jpeg, make_event_update, run_in_process
from support.servers import HOST, TIMEOUT_SECONDS, find_free_port, wait_until
from support.synthetic_video import make_background

RIGHT_HALF = {"points": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]}


def is_masked(jpeg):
    image = decode_jpeg(jpeg)
    return image[:, 260:].max() < 25 < image[:, :220].mean()


def add_mask(service):
    service.run_command("configure", "test", changes={"masks": [RIGHT_HALF]})


def announce_alert(service, event_number=1):
    service.event_writer.submit(
        [make_event_update("new", event_number)], Frame.from_rgb(0, 0, make_background())
    )


@pytest.fixture
def settings(tmp_path):
    """With a source that gives no frames, so that the tests announce their own."""
    return {
        "state": tmp_path / "state",
        "source": f"rtsp://{HOST}:{find_free_port()}/",
        "clips": False,
    }


def test_a_queued_frame_gets_the_new_mask(settings):
    pictures, is_released = [], threading.Event()

    def record_picture(_message, jpeg):
        pictures.append(jpeg)
        is_released.wait(TIMEOUT_SECONDS)

    with run_in_process(
        prepare=lambda service: service.on_stored(record_picture), **settings
    ) as service:
        announce_alert(service, 1)
        wait_until(lambda: pictures)
        announce_alert(service, 2)
        add_mask(service)
        is_released.set()
        service.event_writer.flush(TIMEOUT_SECONDS)
        stored = service.store.get_image_path(service.stored_messages[1].id).read_bytes()
    assert [is_masked(jpeg) for jpeg in (*pictures[:2], stored)] == [False, True, True]


def test_the_best_view_of_an_open_event_is_published_with_the_new_mask(settings):
    final_pictures = []
    with run_in_process(**settings) as service:
        service.on_image(lambda _id, jpeg, is_last: is_last and final_pictures.append(jpeg))
        announce_alert(service)
        frame, improved_views = (
            Frame.from_rgb(1, 0.2, make_background()),
            [make_event_update("update").observation],
        )
        service.event_writer.submit([], frame, improved_views=improved_views)
        service.event_writer.flush(TIMEOUT_SECONDS)
        add_mask(service)
        service.event_writer.submit(
            [make_event_update("end")], Frame.from_rgb(2, 0.4, make_background())
        )
        assert is_masked(wait_until(lambda: final_pictures)[0])


def test_the_retained_picture_gets_the_new_mask_also_after_a_restart(broker, settings):
    inbox = broker.subscribe()
    with run_in_process(broker=broker.url, **settings) as service:
        announce_alert(service)
        assert not is_masked(
            wait_until(lambda: list(filter(None, inbox.get_payloads("picture"))))[0]
        )
        add_mask(service)
        wait_until(lambda: is_masked(inbox.get_payloads("picture")[-1]), 30)
    previous_count = len(inbox.get_payloads("picture"))
    with run_in_process(broker=broker.url, masks=[RIGHT_HALF], **settings):
        assert all(
            map(is_masked, wait_until(lambda: inbox.get_payloads("picture")[previous_count:]))
        )


def test_a_queued_home_assistant_picture_gets_the_new_mask(broker, settings):
    inbox, is_delivered, is_released = broker.subscribe(), threading.Event(), threading.Event()

    def block_delivery(_message, _is_late):
        is_delivered.set()
        is_released.wait(TIMEOUT_SECONDS)

    def attach_bridge(service):
        service.on_delivered(block_delivery)
        stack.enter_context(attach_home_assistant(service))

    with (
        ExitStack() as stack,
        run_in_process(prepare=attach_bridge, broker=broker.url, **settings) as service,
    ):
        wait_until(lambda: service.mqtt_client.is_connected)
        announce_alert(service)
        assert is_delivered.wait(TIMEOUT_SECONDS)
        add_mask(service)
        is_released.set()
        assert is_masked(
            wait_until(lambda: list(filter(None, inbox.get_payloads("ha/picture"))))[0]
        )
