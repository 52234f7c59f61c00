"""IMORL and custom labels, through the API and the `teach` command."""

import json
import math
import os

import cv2
import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.analysis.classification.custom_labels import CustomLabeller
from scenewise.analysis.factory import open_pipeline
from scenewise.analysis.track import CONFIRMED, ClassificationResult, Track
from scenewise.config.settings import Settings
from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.core.frame import Frame
from scenewise.core.object_classes import ANIMAL, PERSON, VEHICLE
from scenewise.learning.custom_labels.imorl import (
    Chunk,
    Imorl,
    LinearClassifier,
    combine_votes,
    fit_ridge,
    reweight_chunk,
)
from scenewise.learning.custom_labels.lessons import Lessons, normalise_label, read_lessons
from scenewise.learning.custom_labels.teacher import MAX_IMAGES, LessonImage, Teacher
from scenewise.learning.export.builder import build_onnx_model
from scenewise.learning.learner import Learner
from scenewise.learning.model.crops import (
    crop_object,
    decode_image,
    encode_image,
    encode_object_crop,
)
from scenewise.learning.model.starter import Starter
from support import STORED_FIXTURES, synthetic_video
from support.commands import (
    read_first_track_rows,
    run_expecting_error,
    run_service,
    run_successfully,
    start_command,
)
from support.servers import wait_until
from support.synthetic_video import (
    draw_crossing_walker,
    draw_sprite,
    get_van_sprite,
    get_walker_sprite,
)


class FixedHypothesis:
    def __init__(self, *probabilities):
        self._probabilities = np.array(probabilities, float)

    def predict_probabilities(self, features):
        return self._probabilities


def test_chunk_weights_by_hand():
    before, chunk = (
        Chunk(np.array([[0.0], [10]]), None),
        Chunk(np.array([[0.0], [11]]), np.array([0, 1])),
    )
    weights, error = reweight_chunk(
        before, np.array([0.75, 0.25]), FixedHypothesis([1, 0], [1, 0]), chunk
    )
    near, far = 0.75, 0.25 * math.exp(-(1 - math.exp(-1)))  # at distances 0 and 1
    assert error == pytest.approx(far / (near + far))  # only the second is wrong
    assert weights == pytest.approx(np.array([near * error, far]) / (near * error + far))


def test_older_hypotheses_do_not_outvote_a_newer_class():
    old, new = FixedHypothesis([0.9, 0.1]), FixedHypothesis([0.1, 0.3, 0.6])
    assert combine_votes([old, old, new], [1, 1, 2], None)[0] == pytest.approx([0.23, 0.17, 0.6])


@given(st.integers(0, 2**32))
def test_a_new_class_is_learned_from_one_chunk_with_bounded_hypotheses(seed):
    random, learner = np.random.default_rng(seed), Imorl(fit_ridge, 3)

    def make_chunk(classes):
        labels = np.arange(60) % classes
        return Chunk((np.eye(8)[labels] + random.normal(0, 0.15, (60, 8))).astype("f"), labels)

    for classes in (2, 2, 2, 2, 3):
        learner.learn(make_chunk(classes))
    test = make_chunk(3)
    assert len(learner.hypotheses) == 3 and isinstance(learner.hypotheses[0], LinearClassifier)
    assert (
        np.mean(learner.predict_probabilities(test.features).argmax(axis=1) == test.labels) > 0.95
    )


@given(st.text())
def test_a_label_is_normalised_or_rejected(text):
    try:
        label = normalise_label(text)
    except InputError:
        return
    assert label == label.strip() and label.encode() and normalise_label(f" {label} ") == label


def test_case_and_spacing_make_no_new_label():
    assert (
        normalise_label(" Delivery  VAN") == "delivery van"
        and normalise_label("Nothing") == "clutter"
    )


def render_crop(sprite, x, foot=170, zoom=1.0):
    image = synthetic_video.make_background()
    left, top, width, height = draw_sprite(image, sprite, x, foot, zoom)
    return crop_object(Box(left, top, left + width, top + height), Frame.from_rgb(0, 0, image))


def draw_traffic(image, time):
    draw_sprite(image, get_van_sprite(), 130 * time - 200, 300)
    draw_crossing_walker(image, time, 1, speed=110)


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    return synthetic_video.write_video(
        tmp_path_factory.mktemp("street") / "street.mp4",
        synthetic_video.render_images(draw_traffic, 7),
    )


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(4):
        image = synthetic_video.make_background()
        draw_sprite(image, get_van_sprite(), 150 + 60 * number, 200 + 30 * number, 1.5)
        cv2.imwrite(tmp_path / "photos" / f"{number}.JPG", image[..., ::-1])
    return tmp_path / "photos"


def get_replay_labels(video, state):
    run_successfully("replay", video, "--out", state.parent / "a.csv", "--state", state, "--frozen")
    return sorted(row["label"] for row in read_first_track_rows(state.parent / "a.csv"))


def test_a_photo_lesson_persists_across_a_reset_and_can_be_undone(photos, street, tmp_path):
    state, label = tmp_path / "state", "=lieferwägen/#"
    assert "from 4 pictures" in run_successfully("teach", label, photos, "--state", state)
    run_successfully("model", "reset", "--state", state)
    assert get_replay_labels(street, state) == [
        f"'{label}",
        "person",
    ]  # no formula for a spreadsheet

    model = onnxruntime.InferenceSession(state / "model.onnx")
    labels = json.loads(model.get_modelmeta().custom_metadata_map["labels"])
    windows = np.array(
        [render_crop(sprite, 150)[..., :3] for sprite in (get_van_sprite(), get_walker_sprite())]
    )
    [scores] = model.run(["window_scores"], {"window": windows})
    assert [labels[row.argmax()] for row in scores] == [label, "person"]
    assert scores.sum(axis=1) == pytest.approx(1)

    run_successfully("forget", "--state", state)
    assert not any(read_lessons(state).lessons[0].images)
    assert not any(b"JFIF" in a.tobytes() for p in state.glob("*.npz") for a in np.load(p).values())
    assert get_replay_labels(street, state) == [f"'{label}", "person"]
    assert "Undid lesson 1" in run_successfully("teach", "--undo", "--state", state)
    assert get_replay_labels(street, state) == ["person", "vehicle"]


def test_an_event_teaches_a_running_camera(broker, street, tmp_path):
    inbox, state = broker.subscribe(), tmp_path / "state"
    state.mkdir()
    (state / "scenewise.toml").write_text("repeat = true\n")

    def vans():
        return [event for event in inbox.get_events("new") if event["kind"] == "vehicle"]

    with run_service("--source", street, "--broker", broker.url, "--state", state):
        first = wait_until(vans, 60)[0]
        wait_until(lambda: first["id"] in [event["id"] for event in inbox.get_events("end")])
        run_successfully("teach", "Delivery van", first["id"], "--state", state)
        wait_until(lambda: vans()[-1]["label"] == "delivery van", 60)
        assert "will be called hearse" in run_successfully(
            "teach", "hearse", first["id"], "--state", state
        )
        run_successfully("teach", "--undo", "--state", state)
        assert [item.label for item in read_lessons(state).lessons] == ["delivery van"]
        run_successfully("teach", "--undo", 1, "--state", state)
        wait_until(lambda: vans()[-1]["label"] == "vehicle", 60)
    assert {e["label"] for e in inbox.get_events("new") if e["kind"] == "person"} == {"person"}


@pytest.fixture(scope="module")
def teacher():
    return Teacher()


def make_event_images(sprite, name, foot=300):
    return [LessonImage(encode_image(render_crop(sprite, x, foot)), name) for x in (100, 200, 300)]


def predict_label(classifier, encoded_image):
    features = classifier.embedder.extract_features(decode_image(encoded_image))
    return classifier.predict(classifier.reference.normalise_features(features[None]))[0]


def test_twenty_clutter_lessons_on_people_suppress_no_person(teacher):
    lessons = Lessons()
    for tap in range(20):
        encoded_image = encode_image(
            render_crop(get_walker_sprite(tap % 2), 40 + 20 * tap, zoom=1 - tap / 40)
        )
        lessons, classifier = teacher.teach(
            lessons, "clutter", [LessonImage(encoded_image, str(tap))], [str(tap)]
        )
    assert sum("looks like a person" in lesson.effect for lesson in lessons.lessons) >= 15

    def draw_all_walkers(image, time):
        for walker_index in range(3):
            draw_crossing_walker(image, time, 1, walker_index, foot_y=110 + 110 * walker_index)

    assert (
        synthetic_video.get_labels(
            synthetic_video.detect_events(draw_all_walkers, 6, classifier=classifier)
        )
        == ["person"] * 3
    )


@pytest.mark.parametrize("label", ["parcel", "packages"])
def test_a_parcel_lesson_refers_to_the_zone_setting(teacher, label):
    lessons, _ = teacher.teach(Lessons(), label, [], ["1-a"])
    assert 'switch on "Report parcels" for a zone' in lessons.lessons[0].effect


def test_photos_of_a_person_are_rejected_as_clutter(teacher):
    with pytest.raises(InputError, match="looks like a person"):
        teacher.teach(Lessons(), "clutter", make_event_images(get_walker_sprite(), ""))


def test_a_label_for_one_person_does_not_match_others(teacher):
    with open_pipeline(Settings()) as pipeline:
        images = [
            LessonImage(encode_image(crop_object(update.observation.box, frame)), "a")
            for frame in synthetic_video.render_frames(synthetic_video.draw_one_walker, 6, noise=3)
            for update in pipeline.process_frame(frame).updates
        ]
    lessons, classifier = teacher.teach(Lessons(), "postman", images, ["a"])
    assert "Only people who look nearly the same" in lessons.lessons[0].effect
    for walker_index, label in enumerate(["postman", "person", "person"]):
        events = synthetic_video.detect_events(
            lambda i, t, n=walker_index: draw_crossing_walker(i, t, 1, n), 4, classifier=classifier
        )
        assert synthetic_video.get_labels(events) == [label]


def test_a_clutter_lesson_suppresses_alerts_and_the_export_agrees(teacher):
    cart = LessonImage(encode_image(synthetic_video.make_background()[:99, :99, [0, 1, 2, 0]]))
    lessons, _ = teacher.teach(Lessons(), "cart", [cart])
    _, classifier = teacher.teach(
        lessons, "clutter", vans := make_event_images(get_van_sprite(), "a"), ["a"]
    )
    assert synthetic_video.get_labels(
        synthetic_video.detect_events(draw_traffic, 7, classifier=classifier)
    ) == ["person"]

    encoded_images = [
        item.image for item in (*vans, *make_event_images(get_walker_sprite(), "b")[:1])
    ]
    assert [predict_label(classifier, item) for item in encoded_images] == ["clutter"] * 3 + [""]
    model = onnxruntime.InferenceSession(
        build_onnx_model(Learner(Starter.load("default")), classifier)
    )
    windows = np.array([*map(decode_image, encoded_images)])[..., :3]
    [scores] = model.run(["window_scores"], {"window": windows})
    assert scores.argmax(axis=1).tolist() == [2, 2, 2, 0]


@pytest.mark.parametrize(("later", "label"), [("turned", "clutter"), ("a person", "")])
def test_a_track_keeps_its_label_until_it_looks_like_a_person(teacher, later, label):
    labels, observed_labels = CustomLabeller(), []
    labels.set_classifier(
        teacher.teach(Lessons(), "clutter", make_event_images(get_van_sprite(), "a"), ["a"])[1], ()
    )
    for second in range(4):
        sprite = (
            {"turned": get_van_sprite()[::-1], "a person": get_walker_sprite()}[later]
            if second
            else get_van_sprite()
        )
        image = synthetic_video.make_background()
        x, y, width, height = draw_sprite(image, np.ascontiguousarray(sprite), 200, 300)
        box = Box(x, y, x + width, y + height)
        track = Track(1, CONFIRMED, box, box, seen_at=second, confirmed_at=0.0)
        frame, result = (
            Frame.from_rgb(0, second, image),
            ClassificationResult(PERSON if second else VEHICLE),
        )
        observed_labels.append(labels.update([track], {1: result}, frame, ())[1].label)
    assert observed_labels == ["clutter", "clutter", label, label]


def test_a_corrected_event_follows_on_the_same_footage_even_if_it_looks_like_a_person(teacher):
    with open_pipeline(Settings()) as pipeline:
        images = [
            LessonImage(encode_object_crop(frame, update.observation.box), "a")
            for frame in synthetic_video.render_frames(synthetic_video.draw_one_walker, 5)
            for update in pipeline.process_frame(frame).updates
        ]
    _, classifier = teacher.teach(Lessons(), "animal", images, ["a"])
    for draw, expected in (
        (synthetic_video.draw_one_walker, []),
        (lambda image, time: draw_crossing_walker(image, time, 1, 1), ["person"]),
    ):
        events = synthetic_video.detect_events(draw, 5, classifier=classifier)
        assert synthetic_video.get_labels(events) == expected


@pytest.mark.parametrize(
    ("views", "first_class", "speed", "expected"),
    [
        ("???!!!", PERSON, 0, "----aa"),  # a better view matches at the next comparison
        ("????????????", PERSON, 0, "----------pp"),  # the deferral times out
        ("??PP", PERSON, 0, "--pp"),
        ("??", PERSON, 400, "pp"),  # it would leave the frame before its alert
        ("????!!", ANIMAL, 0, "a----a"),
    ],
)
def test_the_alert_for_a_person_who_resembles_a_lesson_is_deferred(
    teacher, monkeypatch, views, first_class, speed, expected
):
    """A view is of the lesson (!), ambiguous (?) or of a person (P). "-" is a pending result."""
    images = make_event_images(get_van_sprite(), "a")
    classifier = teacher.teach(Lessons(), "animal", images, ["a"])[1]
    similarity, label, probability = 0.6, "", 0.5
    monkeypatch.setattr(classifier, "find_nearest_image", lambda _: ("animal", similarity))
    monkeypatch.setattr(classifier, "predict", lambda *_: [label])
    monkeypatch.setattr(classifier, "predict_person_probability", lambda _: [probability])
    labeller, box, observed = CustomLabeller(), Box(200, 100, 240, 200), ""
    labeller.set_classifier(classifier, ())
    for index, view in enumerate(views):
        label, probability = "animal" * (view == "!"), 0.95 if view == "P" else 0.5
        frame = Frame.from_rgb(index, 0.21 * index, synthetic_video.make_background())
        track = Track(
            1, CONFIRMED, box, box, velocity=(speed, 0), seen_at=frame.time, confirmed_at=0.0
        )
        results = {1: ClassificationResult(PERSON if index else first_class)}
        result = labeller.update([track], results, frame, ())[1]
        observed += "-" if result.is_pending else "pva"[result.object_class]
    assert observed == expected


@pytest.mark.parametrize("is_from_0_3_0", [False, True])
def test_teaching_one_event_of_two_again_leaves_it_under_one_label(teacher, is_from_0_3_0):
    van_images, guest = (
        make_event_images(get_van_sprite(), "a"),
        make_event_images(get_walker_sprite(), "b"),
    )
    lessons, _ = teacher.teach(Lessons(), "ours", van_images + guest, ["a", "b"])
    if is_from_0_3_0:
        lessons.lessons[0].sources = [""] * 6
    lessons, classifier = teacher.teach(lessons, "guest", guest, ["b"])
    assert [item["events"] for item in lessons.build_report()["lessons"]] == [["a"], ["b"]]
    assert np.bincount(classifier.examples.labels)[-2:].tolist() == [3, 3]
    assert [predict_label(classifier, images[0].image) for images in (van_images, guest)] == [
        "ours",
        "guest",
    ]


def test_a_lesson_over_the_image_limit_is_rejected(teacher):
    lessons, _ = teacher.teach(
        Lessons(), "van", vans := make_event_images(get_van_sprite(), "a"), ["a"]
    )
    lessons.lessons *= MAX_IMAGES // 3
    with pytest.raises(InputError, match="keeps 600 taught pictures"):
        teacher.teach(lessons, "van", vans[:1])


def test_an_event_without_images_can_be_corrected(teacher):
    lessons, classifier = teacher.teach(Lessons(), "fox", [], ["a"])
    assert lessons.lessons[0].effect.startswith("Only this event has changed")
    assert predict_label(classifier, make_event_images(get_van_sprite(), "b")[0].image) == ""
    onnxruntime.InferenceSession(build_onnx_model(Learner(Starter.load("default")), classifier))


@pytest.mark.parametrize("is_erased", [False, True])
def test_a_stored_lesson_works_with_the_shipped_embedder_even_if_erased(teacher, is_erased):
    """If the embedder's features ever change, erased lessons will need the old network."""
    lessons = read_lessons(STORED_FIXTURES / "state-format-2")
    [lesson] = lessons.lessons
    encoded_images, lessons.embedder = lesson.images, "another"
    lesson.images = [b""] * len(encoded_images) if is_erased else encoded_images
    assert {predict_label(teacher.fit_classifier(lessons), item) for item in encoded_images} == {
        "van"
    }
    assert (lessons.build_report()["lessons"][0]["thumbnail"] is None) == is_erased


def test_invalid_lessons_are_rejected_and_not_stored(photos, tmp_path):
    state = ("--state", tmp_path / "state")
    (tmp_path / "notes.jpg").write_text("no picture")
    cv2.imwrite(tmp_path / "vast.png", np.zeros((4200, 4200), np.uint8))
    assert "notes.jpg: this is no JPEG" in run_expecting_error(
        "teach", "dog", photos, tmp_path / "notes.jpg", *state
    )
    assert "No such file" in run_expecting_error("teach", "dog", tmp_path / "absent.jpg", *state)
    assert "give a label" in run_expecting_error("teach", "dog", *state)
    environment = {key: value for key, value in os.environ.items() if "OPENCV" not in key}
    assert "too large" in run_expecting_error(
        "teach", "dog", tmp_path / "vast.png", *state, env=environment
    )
    for arguments, expected_message in (
        (("dog", "1798862400-5f3a9c01"), "there is no event"),
        (("x" * 41, photos), "1 to 40 characters"),
        (("--undo",), "no lesson"),
    ):
        process = start_command("teach", *arguments, *state)
        assert expected_message in process.communicate()[0] and process.returncode
    assert not (tmp_path / "state" / "taught.npz").exists()
