"""The ensemble as a learner of any crops."""

import pickle
import runpy
import sys

import cv2
import numpy as np
import pytest

from scenewise import CropClassifier, InputError
from support import ROOT
from support.synthetic_video import draw_sprite, get_van_sprite, get_walker_sprite, make_background

MIN_ACCURACY = {"default": 0.9, "paper": 0.75}  # accuracy; chance gives a third
every_preset = pytest.mark.parametrize("preset", ["default", "paper"])


def generate_crops(count, seed, labels=("person", "vehicle", "clutter")):
    random = np.random.default_rng(seed)
    for number in range(count):
        label, (x, y) = labels[number % len(labels)], random.integers(0, 260, 2)
        image = make_background()[y : y + 96, x : x + 96].copy()
        if label == "ball":
            cv2.circle(image, (48, 48), int(random.integers(34, 42)), (20, 20, 20), -1)
        elif label != "clutter":
            sprite = (
                get_walker_sprite(int(random.integers(3)))
                if label == "person"
                else get_van_sprite()
            )
            zoom = random.uniform(74, 86) / max(sprite.shape)
            draw_sprite(image, sprite, random.uniform(45, 51), 48 + len(sprite) * zoom / 2, zoom)
        yield image, label


def train_classifier(examples, **options):
    model = CropClassifier(**options)
    for crop, label in examples:
        model.learn_one(crop, label)
    return model


def measure_accuracy(model, examples):
    return np.mean([model.predict_one(crop) == label for crop, label in examples])


@every_preset
def test_learning_without_pretraining(preset):
    model, crop = CropClassifier(preset, pretrained=False), make_background()
    assert model.predict_proba_one(crop) == {} and model.predict_one(crop) is None
    model = train_classifier(generate_crops(90, 0), preset=preset, pretrained=False)
    assert measure_accuracy(model, generate_crops(60, 1)) > MIN_ACCURACY[preset]
    assert sum(model.predict_proba_one(crop).values()) == pytest.approx(1)


def test_a_new_label_is_learned_and_the_starters_are_not_forgotten():
    model = train_classifier(generate_crops(40, 0, ["ball"]))
    assert model.labels[0] == "person" and model.labels[-1] == "ball"
    assert measure_accuracy(model, generate_crops(30, 1, ["ball"])) > 0.9
    assert measure_accuracy(model, generate_crops(30, 1, ["person", "vehicle"])) > 0.7


@every_preset
def test_one_example_of_each_label_is_enough_to_tell_them_apart(preset):
    model = train_classifier(generate_crops(3, 0), preset=preset, pretrained=False)
    assert measure_accuracy(model, generate_crops(3, 0)) == 1


@every_preset
def test_training_is_deterministic_and_the_model_can_be_pickled(preset):
    first, second = (train_classifier(generate_crops(9, 0), preset=preset) for _ in range(2))
    unpickled = pickle.loads(pickle.dumps(second))
    for crop in (make_background(), make_background()[:4, :, 0], make_background()[:, :5]):
        assert first.predict_proba_one(crop) == unpickled.predict_proba_one(crop)


def test_invalid_input_is_rejected_without_changing_the_labels():
    model = train_classifier(
        ((make_background()[:8, :8], label) for label in range(100)), pretrained=False
    )
    for crop, label, expected_message in (
        (make_background(), 100, "at most 100"),
        ({"a": 1}, 0, "NumPy array"),
    ):
        with pytest.raises(InputError, match=expected_message):
            model.learn_one(crop, label)
    assert model.labels == tuple(range(100))
    with pytest.raises(InputError, match="at most 3"):
        CropClassifier("paper").learn_one(make_background(), "ball")
    with pytest.raises(InputError, match="default, paper"):
        CropClassifier("best")


def test_the_example(tmp_path, monkeypatch, capsys):
    for number, (crop, label) in enumerate(generate_crops(60, 0, ["ball", "person"])):
        (tmp_path / label).mkdir(exist_ok=True)
        cv2.imwrite(tmp_path / label / f"{number}.jpg", crop[..., ::-1])
    monkeypatch.setattr(sys, "argv", ["learn_crops", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples/learn_crops.py"))
    assert int(capsys.readouterr().out.split()[0]) > 50
