"""Staged visits to a parcel zone."""

import cv2
import numpy as np

from scenewise.analysis.factory import open_pipeline
from scenewise.analysis.parcels.monitor import ParcelMonitor
from scenewise.config.areas import Zone
from scenewise.config.settings import Settings
from support.synthetic_video import (
    ROAD_Y,
    apply_gain,
    apply_infrared,
    draw_crossing_walker,
    draw_sprite,
    get_walker_sprite,
    render_frames,
    render_images,
    write_video,
)

POINTS = ((0.1, 0.35), (0.5, 0.35), (0.5, 0.6), (0.1, 0.6))
ZONE = Zone(name="porch", points=POINTS, parcels=True)
PARCEL_X = 130
FIRST_VISIT, SECOND_VISIT = 1.0, 13.0  # seconds at which a visitor enters the frame
SPEED = 100  # pixels per second
PASS_SECONDS = (PARCEL_X + 25) / SPEED  # from entering the frame to passing the parcel
LEFT_AT, TAKEN_AT = FIRST_VISIT + PASS_SECONDS, SECOND_VISIT + PASS_SECONDS


def draw_parcel(image, x=PARCEL_X, colour=(150, 110, 65)):
    top, bottom = ROAD_Y - 20, ROAD_Y + 4
    cv2.rectangle(image, (x - 16, top), (x + 16, bottom), colour, -1)
    cv2.rectangle(image, (x - 16, top), (x + 16, top + 7), [c * 1.2 for c in colour], -1)
    cv2.rectangle(image, (x + 2, top + 11), (x + 11, top + 17), (230, 230, 225), -1)


def draw_doormat(image, x, angle=0):
    corners = cv2.boxPoints(((x, ROAD_Y), (60, 26), angle)).astype(np.int32)
    cv2.fillPoly(image, [corners], (70, 45, 35))


def draw_shadow(image):
    mask = cv2.ellipse(
        np.zeros(image.shape[:2], np.float32), (PARCEL_X, ROAD_Y), (36, 18), 0, 0, 360, 0.45, -1
    )
    image[:] = image * (1 - cv2.GaussianBlur(mask, (3, 3), 0))[..., None]


def draw_visitors(image, time):
    for start in (FIRST_VISIT, SECOND_VISIT):
        draw_crossing_walker(image, time, start, speed=SPEED)


def stage_visits(draw_before=None, draw_between=None, draw_after=None):
    """Return a scene with two visits, each of which switches to the next drawing function."""

    def draw_scene(image, time):
        if draw := (draw_before, draw_between, draw_after)[(time > LEFT_AT) + (time > TAKEN_AT)]:
            draw(image)
        draw_visitors(image, time)

    return draw_scene


draw_delivery = stage_visits(None, draw_parcel)


def draw_delivery_before_dusk(image, time):
    draw_delivery(image, time)
    apply_gain(image, np.interp(time, (8, 11), (1, 0.5)))
    if time > 9.5:
        apply_infrared(image)


def draw_standing_person(image, time):
    x = min(-25 + SPEED * (time - FIRST_VISIT), PARCEL_X)
    draw_sprite(image, get_walker_sprite(), x)


def draw_moved_parcel(image):
    draw_parcel(image, PARCEL_X + 60)


# By name: the drawing function, its seconds, and the expected event labels.
SCENARIOS = {
    "delivery and collection": (draw_delivery, 21, ["left", "taken"]),
    "collection in infrared": (draw_delivery_before_dusk, 21, ["left", "taken"]),
    "moved parcel": (stage_visits(None, draw_parcel, draw_moved_parcel), 21, ["left"]),
    "removal of an unknown object": (stage_visits(draw_parcel), 10, []),
    "shadow": (stage_visits(None, draw_shadow), 21, []),
    "moved doormat": (
        stage_visits(
            lambda image: draw_doormat(image, 110),
            lambda image: draw_doormat(image, 128, 20),
            lambda image: draw_doormat(image, 200),
        ),
        21,
        [],
    ),
    "standing person": (draw_standing_person, 21, []),
    "no visitor": (lambda image, time: time > 3 and draw_parcel(image), 10, []),
}


def detect_parcel_events(frames, monitor=None, zone=ZONE):
    """Return the events that `monitor` raises for `frames`."""
    monitor, events = monitor or ParcelMonitor(), []
    with open_pipeline(Settings(zones=(zone,), frozen=True)) as pipeline:
        for frame in frames:
            if result := pipeline.process_frame(frame):
                events += monitor.update(pipeline, result)
    return events


def run_scenario(name, noise=2):
    """Return the event labels of the scenario `name`, and the expected ones."""
    draw, seconds, expected = SCENARIOS[name]
    events = detect_parcel_events(render_frames(draw, seconds, noise=noise))
    return [event.label for event in events], expected


def write_delivery_video(path):
    """Write a video in which a visitor leaves a parcel."""
    return write_video(path, render_images(draw_delivery, 10))


def write_collection_video(path):
    """Write a video in which a visitor takes that parcel."""
    return write_video(path, render_images(stage_visits(draw_parcel), 10))
