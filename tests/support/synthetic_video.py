"""Synthetic video: sprites of people and a van from the demo clip, moved over its background."""

from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np

from scenewise.analysis.factory import open_pipeline
from scenewise.config.settings import Settings
from scenewise.core.frame import Frame
from support import ROOT

DEMO_CLIP = ROOT / "demo" / "walkers.mp4"
WIDTH, HEIGHT = 480, 360
ROAD_Y = 170  # where feet and wheels are
POST_X = 287  # the middle of the lamp post's sign
WALKERS = [(312, 204, 360, 298), (542, 234, 588, 330), (460, 164, 506, 250)]  # in frame 10
VAN = [(655, 52), (661, 45), (704, 45), (714, 60), (723, 72), (722, 93), (701, 100), (653, 93)]


@cache
def _load_source_frames():
    with av.open(DEMO_CLIP) as video:
        frames = [f.to_ndarray(format="rgb24") for i, f in enumerate(video.decode()) if i % 10 == 0]
    return frames[1], np.median(frames, axis=0).astype(np.uint8)


def make_background():
    return _load_source_frames()[1][130 : 130 + HEIGHT, 140 : 140 + WIDTH].copy()


@cache
def get_walker_sprite(which=0):
    x0, y0, x1, y1 = WALKERS[which]
    frame, empty = (image[y0:y1, x0:x1] for image in _load_source_frames())
    mask = (cv2.absdiff(frame, empty).max(axis=2) > 35).astype(np.uint8) * 255
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    x, y, w, h = cv2.boundingRect(cv2.medianBlur(mask, 3))
    return np.dstack([frame, mask])[y : y + h, x : x + w]


@cache
def get_van_sprite():
    mask = cv2.fillPoly(
        np.zeros(_load_source_frames()[1].shape[:2], np.uint8), [np.array(VAN)], 255
    )
    return cv2.resize(
        np.dstack([_load_source_frames()[1], mask])[44:101, 652:725], None, fx=1.7, fy=1.7
    )


def draw_sprite(image, sprite, x, foot_y=ROAD_Y, zoom=1.0):
    """Draw a sprite with the middle of its lower edge at (x, foot), and return its box."""
    height, width = (side * zoom for side in sprite.shape[:2])
    warp = np.array([[zoom, 0, x - width / 2], [0, zoom, foot_y - height]])
    drawn = cv2.warpAffine(sprite, warp, image.shape[1::-1])
    alpha = drawn[..., 3] / np.float32(255)
    image[:] = cv2.blendLinear(np.ascontiguousarray(drawn[..., :3]), image, alpha, 1 - alpha)
    return x - width / 2, foot_y - height, width, height


def draw_crossing_walker(image, time, start, walker_index=0, speed=70, foot_y=ROAD_Y):
    """A walker who enters at `start` from the left, or from the right if the speed is negative."""
    x = (-25 if speed > 0 else WIDTH + 25) + speed * (time - start)
    return (
        draw_sprite(image, get_walker_sprite(walker_index), x, foot_y)
        if -25 < x < WIDTH + 25
        else None
    )


def draw_one_walker(image, time):
    draw_crossing_walker(image, time, 1)


def make_frame_rng(time):
    return np.random.default_rng(round(time * 100))


def draw_branches(image, time, left=60, top=40):
    """Draw leaves with a shared sway and independent jitter."""
    leaves = np.random.default_rng(1)
    positions = leaves.normal([left + 70, top + 60], 35, (250, 2))
    positions += make_frame_rng(time).normal(
        [14 * np.sin(2.3 * time), 4 * np.sin(3.1 * time)], 2, (250, 2)
    )
    for (x, y), shade in zip(
        positions.astype(int).tolist(), leaves.integers(20, 110, 250).tolist(), strict=True
    ):
        cv2.ellipse(image, (x, y), (6, 3), x, 0, 360, (shade // 2, shade + 30, shade // 3), -1)


def apply_infrared(image):
    image[:] = (image @ np.array([0.25, 0.75, 0.15]) + 15).clip(0, 255)[..., None]


def apply_gain(image, gain):
    image[:] = (image * np.float32(gain)).clip(0, 255)


def render_images(act, seconds, rate=5, noise=2):
    """`act(image, time)` draws each frame on the empty scene."""
    random = np.random.default_rng(0)
    grain = random.normal(0, noise, (HEIGHT + 50, WIDTH + 50, 1)).repeat(3, 2).astype(np.int16)
    for number in range(round(seconds * rate)):
        image = make_background()
        act(image, number / rate)
        x, y = random.integers(50, size=2)
        yield cv2.add(image, grain[y : y + HEIGHT, x : x + WIDTH], dtype=cv2.CV_8U)


def render_frames(act, seconds, rate=5, noise=2):
    for number, image in enumerate(render_images(act, seconds, rate, noise)):
        yield Frame.from_rgb(number, number / rate, image)


def detect_events(act, seconds, noise=2, classifier=None, **settings):
    """The events of a staged video, each as its label and the times of its `new` and `end`."""
    notices = []
    with open_pipeline(Settings(**settings)) as pipeline:
        if classifier:
            pipeline.set_custom_classifier(classifier)
        for frame in render_frames(act, seconds, noise=noise):
            notices += pipeline.process_frame(frame).updates
        notices += pipeline.interrupt()
    ends = {n.observation.event_id: n.time for n in notices if n.type == "end"}
    return [
        (n.observation.label, n.time, ends[n.observation.event_id])
        for n in notices
        if n.type == "new"
    ]


def get_labels(events):
    return [label for label, _, _ in events]


def write_video(
    path, images, rate=5, codec="libx264", pixel_format="yuv420p", rotation=0, **container
):
    with av.open(path, "w", **container) as video:
        options = {"preset": "ultrafast", "crf": "20", "g": "10"} if codec == "libx264" else {}
        stream = video.add_stream(codec, Fraction(rate).limit_denominator(1001), options)
        stream.codec_context.pix_fmt = pixel_format
        if rotation:
            stream.set_display_rotation(rotation)
        for number, image in enumerate(images):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = image.shape[:2]
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image))))
        video.mux(stream.encode())
    return path
