"""An event's image is replaced by its best view."""

import av
import cv2
import numpy as np
import pytest

from scenewise.analysis.events.lifecycle import ObjectObservation
from scenewise.analysis.pipeline import FrameResult
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from scenewise.recording.best_view import BestViewSelector
from support.in_process_service import decode_jpeg, get_stored_messages, run_in_process
from support.ip_camera import IpCamera, write_encoded_frames
from support.servers import wait_until
from support.synthetic_video import (
    HEIGHT,
    WIDTH,
    draw_crossing_walker,
    make_background,
    render_images,
    write_video,
)


def find_outline(jpeg):
    """Return the outline in `jpeg` as x, y, width and height."""
    is_green = cv2.inRange(decode_jpeg(jpeg), (0, 190, 0), (150, 255, 170))
    outlines, _ = cv2.findContours(is_green, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return max(map(cv2.boundingRect, outlines), key=lambda box: box[2] * box[3])


def test_a_view_is_better_when_untruncated_larger_or_sharper():
    views, sharp = (
        BestViewSelector(),
        np.random.default_rng(0).integers(255, size=(30, 40, 3), dtype=np.uint8),
    )
    sharp = cv2.resize(sharp, (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST)
    blurred = cv2.blur(sharp, (7, 7))

    def is_better(image, *corners):
        observation = ObjectObservation(1, "person", 0.8, Box(*corners))
        return bool(
            views.find_improved_views(FrameResult(Frame.from_rgb(0, 0, image), [observation], []))
        )

    assert not is_better(blurred, 0, 100, 60, 200)  # the alert's own
    assert is_better(blurred, 20, 100, 80, 200)
    assert not is_better(blurred, 22, 100, 82, 200)
    assert is_better(sharp, 20, 100, 80, 200)
    assert not is_better(sharp, 0, 80, 90, 230)
    assert is_better(sharp, 20, 60, 140, 260)


@pytest.mark.parametrize("media_days", [7, 0])
def test_a_better_view_replaces_the_image_and_is_published_as_final_once(media_days, tmp_path):
    def render_approach(image, time):
        draw_crossing_walker(image, time, 0.4, speed=110)
        if time < 3:  # the lens is still finding its focus
            image[:] = cv2.blur(image, (3, 3))

    def listen(service):
        service.on_stored(lambda message, jpeg: first.append(jpeg) if jpeg else None)
        service.on_image(lambda *published: later.append(published))

    first, later, video = (
        [],
        [],
        write_video(tmp_path / "v.mp4", render_images(render_approach, 4.2, 10), 10),
    )
    with run_in_process(tmp_path / "state", listen, source=video, media_days=media_days) as service:
        wait_until(lambda: later and later[-1][2])
        [event] = service.store.query_events()
    assert [is_last for *_, is_last in later].count(True) == 1
    identity, best, _ = later[-1]
    assert identity == event.id and find_outline(best)[0] > find_outline(first[0])[0] + 20
    if media_days:
        assert (tmp_path / "state" / event.picture).read_bytes() == best
        assert event.picture_version and event.box == pytest.approx(find_outline(best), abs=12)
    else:
        assert not list(tmp_path.rglob("*.jpg"))


@pytest.mark.usefixtures("lossless_capture")
def test_the_image_and_the_clip_come_from_the_main_stream(tmp_path):
    images = list(
        render_images(lambda image, time: draw_crossing_walker(image, time, 2.5, speed=150), 8, 10)
    )
    late = [cv2.resize(image, (2 * WIDTH, 2 * HEIGHT)) for image in images[:1] * 8 + images[:-8]]
    small, large = (
        write_encoded_frames(tmp_path / "s", images),
        write_encoded_frames(tmp_path / "l", late, "h265"),
    )
    last = []
    with (
        IpCamera(small) as camera,
        IpCamera(large, codec="h265", sound="pcm_alaw") as main,
        run_in_process(
            tmp_path / "state",
            lambda service: service.on_image(
                lambda *published: published[2] and last.append(published)
            ),
            **{"source": camera.url, "record_source": main.url, "clip_sound": True},
        ) as service,
    ):
        identity, jpeg, _ = wait_until(lambda: last)[0]
        event = service.store.get_event(identity)
        assert (
            identity == get_stored_messages(service, "new")[0].id
            and not service.get_health()["record_problem"]
        )
    event_image, (x, y, width, height) = decode_jpeg(jpeg), event.box
    assert event_image.shape[:2] == (2 * HEIGHT, 2 * WIDTH) == event.frame_size[::-1]
    is_walker = (
        cv2.absdiff(event_image, cv2.resize(make_background(), event.frame_size)).max(axis=2) > 50
    )
    is_walker[max(0, y - 8) : y + height + 8, max(0, x - 8) : x + width + 8] = False
    assert is_walker.sum() < 0.05 * width * height  # none of the walker lies outside the box
    with av.open(tmp_path / "state" / event.clip) as clip:
        assert [stream.codec_context.name for stream in clip.streams] == ["hevc", "aac"]
