"""Each frame's tracked boxes, and an event's picture."""

import json
from dataclasses import asdict

import cv2
import numpy as np

from scenewise import Analyser, watch, watch_frames
from support.synthetic_video import HEIGHT, WIDTH, draw_one_walker, render_images


def test_frames_carry_boxes_and_the_events_of_watch(walk_video):
    results = list(watch_frames(walk_video))
    assert [event for result in results for event in result.events] == list(watch(walk_video))
    assert results[0].detections.xyxy.shape == (0, 4) and not results[0].detections
    result = next(result for result in results if result.events)
    [event], detections = result.events, result.detections
    x, y, width, height = event.box
    np.testing.assert_allclose(detections.xyxy, [[x, y, x + width, y + height]], atol=0.5)
    assert (detections.tracker_id.tolist(), detections.class_id.tolist()) == ([event.id], [0])
    assert detections.data["class_name"].tolist() == ["person"] == [event.kind]
    assert result.image.shape == (HEIGHT, WIDTH, 3)


def test_pictures_and_images_are_masked():
    mask = {"points": [(0.7, 0.7), (1, 0.7), (1, 1), (0.7, 1)]}
    with Analyser(masks=[mask]) as analyser:
        images = enumerate(render_images(draw_one_walker, 4))
        results = [analyser.analyse_frame(image, number / 5) for number, image in images]
        [end] = analyser.close()
    result = next(result for result in results if result.events)
    picture = cv2.imdecode(np.frombuffer(result.events[0].picture, np.uint8), cv2.IMREAD_COLOR)
    for image in (picture, result.image):
        assert image[-90:, -120:].max() < 25 < image[-90:, :120].mean()
    assert end.picture is None
    assert json.loads(json.dumps(asdict(result.events[0])))["label"] == "person"
