"""A busy synthetic street, on which a scene detector is trained in a few seconds."""

import cv2
import numpy as np
import pytest

from scenewise.analysis.detection.network_detector import NetworkDetector
from scenewise.analysis.factory import open_pipeline
from scenewise.config.settings import Settings
from scenewise.learning.expiry import save_learner
from support.synthetic_video import WIDTH, draw_sprite, get_walker_sprite, render_frames

TRAINING_SECONDS = 70
LANES = (130, 230, 330)  # y of the feet
SPEED = 70  # pixels per second
INTERVAL = 1.7  # seconds between objects


def get_zoom(foot_y):
    """Objects are twice as large in the nearest lane as in the farthest."""
    return 0.45 + 0.45 * (foot_y - LANES[0]) / (LANES[-1] - LANES[0])


def make_block_sprite(_index):
    """A chequered block of a walker's size, which no network recognises."""
    cells = np.indices((8, 4)).sum(axis=0) % 2 * 50 + 10
    grey = cv2.resize(cells.astype(np.uint8), (40, 90), interpolation=cv2.INTER_NEAREST)
    return np.dstack([grey, grey, grey, np.full_like(grey, 255)])


def make_traffic(count=10**6, get_sprite=lambda index: get_walker_sprite(index % 2)):
    """Return a function that draws `count` sprites, which cross one after another in LANES."""

    def draw_scene(image, time):
        newest = int((time - 1) / INTERVAL)
        for index in range(max(newest - 6, 0), min(newest + 1, count)):
            x, foot_y = -60 + SPEED * (time - 1 - index * INTERVAL), LANES[index % len(LANES)]
            x = WIDTH - x if foot_y == LANES[1] else x
            draw_sprite(image, get_sprite(index), x, foot_y, get_zoom(foot_y))

    return draw_scene


def collect_alerts(pipeline, draw_scene, seconds):
    """Play `seconds` of `draw_scene` through `pipeline`, and return the label of each alert."""
    updates = [
        update
        for frame in render_frames(draw_scene, seconds)
        for update in pipeline.process_frame(frame).updates
    ]
    pipeline.interrupt()
    return [update.observation.label for update in updates if update.type == "new"]


def disable_networks(pipeline, monkeypatch):
    """Leave the scene detector as the only part of `pipeline` that can find an object."""
    monkeypatch.setattr(NetworkDetector, "detect", lambda *_: [])
    monkeypatch.setattr(pipeline.classifier, "_verify_first_track", lambda *_: {})


def train_until_networks_fail(pipeline, draw_scene):
    """The networks give the seeds, and then miss everything, so that a scene detector is needed."""
    collect_alerts(pipeline, draw_scene, TRAINING_SECONDS / 3)
    with pytest.MonkeyPatch.context() as monkeypatch:
        disable_networks(pipeline, monkeypatch)
        collect_alerts(pipeline, draw_scene, TRAINING_SECONDS * 2 / 3)


def train_scene_detector(state_directory):
    """Write a state whose scene detector for people by day is trusted, and return its directory."""
    settings = Settings(state=str(state_directory))
    with open_pipeline(settings) as pipeline:
        train_until_networks_fail(pipeline, make_traffic())
        save_learner(settings, pipeline.learner)
    return state_directory
