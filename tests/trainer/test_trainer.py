import cv2
import numpy as np
import pytest
import torch

from scenewise.analysis.classification.evidence import MOVEMENT_FEATURES
from scenewise.analysis.detection.runtimes import open_session
from scenewise.analysis.events.lifecycle import ObjectObservation
from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.core.object_classes import IGNORE, PERSON, VEHICLE
from scenewise.learning.model.starter import BUNDLED_MODELS_DIRECTORY
from scenewise_trainer.datasets.pictures import make_labelled_image
from scenewise_trainer.datasets.videos import GroundTruthObject
from scenewise_trainer.detector import windows
from scenewise_trainer.detector.loss import Batch, compute_detection_loss, compute_distillation_loss
from scenewise_trainer.detector.windows import Sampler
from scenewise_trainer.ensemble.decision import compute_calibration_error, fit_decision
from scenewise_trainer.ensemble.harvest import Row, TrainingData
from scenewise_trainer.evaluation.scoring import EvaluationCounts
from scenewise_trainer.verifier import crops as verifier_crops
from scenewise_trainer.verifier.crops import CropSampler
from scenewise_trainer.verifier.network import SIDE, Backbone, Head
from scenewise_trainer.verifier.packing import load_exported_weights
from support import synthetic_video
from support.commands import run_expecting_error, run_successfully

TRAINER = {"program": "scenewise-trainer"}


def write_video_with_truth(path, shift=0):
    lines = []

    def draw_frame(image, time):
        if box := synthetic_video.draw_crossing_walker(image, time, 1):
            x, y, w, h = box
            lines.append(f"{round(time * 5) + 1},1,{x},{y + shift},{w},{h},1,1,1\n")

    synthetic_video.write_video(path, synthetic_video.render_images(draw_frame, 7))
    path.with_suffix(".txt").write_text("".join(lines))
    return path


def assert_exported_weights_round_trip(verifier, backbone_directory):
    backbone = Backbone(str(backbone_directory))
    head = Head(backbone.tokens, backbone.width).eval()
    load_exported_weights(verifier, backbone, head)
    crop = cv2.cvtColor(
        cv2.resize(synthetic_video.make_background(), (SIDE, SIDE)), cv2.COLOR_RGB2RGBA
    )[None]
    packed = open_session(verifier).run(["logits", "boxes"], {"image": crop})
    for actual, expected in zip(head(backbone(torch.from_numpy(crop))), packed, strict=True):
        assert actual.detach().numpy() == pytest.approx(expected, abs=0.05)
    with pytest.raises(InputError, match="another backbone"):
        load_exported_weights(BUNDLED_MODELS_DIRECTORY / "verifier.onnx", backbone, head)


def test_training_resumes_and_gives_a_model_that_runs(walk_video, tmp_path):
    from transformers import Dinov2Config, Dinov2Model  # slow to import

    lines, rng = ["file,label,x,y,w,h"], np.random.default_rng(0)
    for number in range(24):
        image = synthetic_video.make_background()
        for label, sprite, x in (
            ("person", synthetic_video.get_walker_sprite(number % 3), 90),
            ("van", synthetic_video.get_van_sprite(), 390),
        ):
            box = synthetic_video.draw_sprite(image, sprite, x, rng.uniform(130, 330))
            lines.append(",".join(map(str, (f"{number:02}.png", label, *box))))
        cv2.imwrite(tmp_path / f"{number:02}.png", image[..., ::-1])
    (tmp_path / "boxes.csv").write_text("\n".join(lines))
    video, output_directory = write_video_with_truth(tmp_path / "v.mp4"), tmp_path / "starter"
    command = (
        "train",
        tmp_path / "boxes.csv",
        "--video",
        video,
        "--out",
        output_directory,
        "--clips",
        160,
    )
    tiny = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=14)
    Dinov2Model(tiny).save_pretrained(tmp_path / "teacher")
    first = ("--steps", 4, "--from-scratch", "--teacher", tmp_path / "teacher")
    output = run_successfully(*command, *first, **TRAINER)
    assert "teacher.safetensors: step 1 of 1" in output and "step 4 of 4" in output
    parts = ("--only", "detector", "--only", "verifier", "--only", "decision", "--only", "default")
    second = ("--steps", 6, "--crops", 200, "--backbone", tmp_path / "teacher", *parts)
    output = run_successfully(
        *command, *second, "--teacher", output_directory / "checkpoint.safetensors", **TRAINER
    )
    assert "resuming at step 4" in output and "verifier: fine-tuning, step 6 of 6" in output
    assert (
        "calibration error" in output
        and (output_directory / "verifier.onnx").stat().st_size < 4_000_000
    )
    assert (output_directory / "generalist.onnx").stat().st_size < 4_000_000
    assert_exported_weights_round_trip(output_directory / "verifier.onnx", tmp_path / "teacher")
    for preset in ("default", "paper"):
        flags = ("--starter", output_directory, "--preset", preset)
        assert "40 frames" in run_successfully(
            "replay", walk_video, "--out", tmp_path / "a.csv", *flags
        )
    assert "No such file" in run_expecting_error(
        "train", tmp_path / "absent.csv", "--out", output_directory, **TRAINER
    )


def test_boxes_stay_on_their_objects_through_augmentation(monkeypatch):
    monkeypatch.setattr(windows, "choose_nuisance", lambda _: lambda *_: None)
    for effect in ("degrade_image", "apply_false_colour", "apply_infrared_lighting", "add_debris"):
        monkeypatch.setattr(windows, effect, lambda image, *_: image)
    image = np.zeros((300, 400, 3), np.uint8)
    image[40:140, 50:90, PERSON] = image[200:260, 220:340, VEHICLE] = 255
    objects = [(PERSON, [50, 40, 90, 140]), (VEHICLE, [220, 200, 340, 260])]
    sampler, fractions = (
        Sampler([make_labelled_image("a", image, objects)], np.random.default_rng(0)),
        [],
    )
    for _ in range(200):
        window = sampler.sample_window(128, 96)
        for (x0, y0, x1, y1), object_class in zip(
            window.boxes.round().astype(int), window.object_classes, strict=True
        ):
            if object_class != IGNORE:
                fractions.append(window.image[y0:y1, x0:x1, object_class].mean() / 255)
    assert len(fractions) > 150 and np.median(fractions) > 0.9 and np.percentile(fractions, 5) > 0.5


def test_a_verifier_crop_is_labelled_with_what_is_in_its_middle(monkeypatch):
    for effect in (
        "degrade_image",
        "apply_false_colour",
        "apply_infrared_lighting",
        "add_debris",
        "add_glints",
    ):
        monkeypatch.setattr(verifier_crops, effect, lambda image, *_: image)
    monkeypatch.setattr(verifier_crops, "choose_nuisance", lambda _: lambda *_: None)
    image = np.zeros((300, 400, 3), np.uint8)
    image[40:140, 50:90, PERSON] = image[200:260, 220:340, VEHICLE] = 255
    objects = [(PERSON, [50, 40, 90, 140]), (VEHICLE, [220, 200, 340, 260])]
    crops, rng = (
        CropSampler(Sampler([make_labelled_image("a", image, objects)], None), 64),
        np.random.default_rng(0),
    )
    inside, outside = [], []
    for crop in (crops.sample_crop(rng) for _ in range(300)):
        for object_class in (PERSON, VEHICLE):
            is_object = crop.image[..., object_class] > crop.image[..., 2].astype(int) + 128
            x0, y0, x1, y1 = (crop.boxes[object_class] * 64).round().clip(0, 64).astype(int)
            if crop.labels[object_class] == 1:
                inside.append(is_object[y0:y1, x0:x1].mean())
            elif crop.labels[object_class] == 0:
                outside.append(is_object[24:40, 24:40].mean())
    assert len(inside) > 100 and np.percentile(inside, 10) > 0.7 and np.mean(outside) < 0.05


def test_decision_fit_recovers_the_generating_weights():
    rng, data = np.random.default_rng(0), TrainingData()
    weights = rng.normal(0, 1, len(MOVEMENT_FEATURES))
    features = rng.normal(0, 1, (4000, len(MOVEMENT_FEATURES)))
    truth = rng.random(4000) < 1 / (1 + np.exp(-features @ weights))
    data.rows["movement", PERSON] = list(map(Row, features.tolist(), truth.tolist()))
    model = fit_decision(data)
    assert model.movement[PERSON] == pytest.approx(weights, abs=0.15)
    assert model.movement[VEHICLE] == pytest.approx(weights, abs=0.15)  # it had no rows of its own
    assert compute_calibration_error(model, data)["movement"] < 0.03


def test_loss_converges_to_the_true_box_and_ignores_unlabelled_classes():
    complete = torch.tensor([True, True, False]).expand(1, 64, 3)
    batch = Batch(
        None, torch.tensor([[[10.0, 6, 34, 58]]]), torch.tensor([[VEHICLE]]), complete, None
    )
    maps = torch.zeros(1, 7, 8, 8, requires_grad=True)
    optimiser = torch.optim.Adam([maps], 0.05)
    for _ in range(300):
        optimiser.zero_grad()
        compute_detection_loss(maps, batch).backward()
        optimiser.step()
    scores, distances = maps[0, :3].detach().sigmoid(), maps[0, 3:].detach().exp() * 8
    row, column = divmod(int(scores[VEHICLE].argmax()), 8)
    left, up, correct_video, down = distances[:, row, column].tolist()
    x, y = 8 * column + 4, 8 * row + 4
    assert (x - left, y - up, x + correct_video, y + down) == pytest.approx(
        (10, 6, 34, 58), abs=1.5
    )
    assert scores[VEHICLE].max() > 0.85 and scores[PERSON].max() < 0.05
    assert scores[2, 0, 7] == 0.5


def test_distillation_converges_to_the_teacher_output():
    teacher_maps = torch.randn(1, 7, 4, 4, generator=torch.Generator().manual_seed(0))
    maps = torch.zeros(1, 7, 4, 4, requires_grad=True)
    optimiser = torch.optim.Adam([maps], 0.02)
    for _ in range(500):
        optimiser.zero_grad()
        compute_distillation_loss(maps, teacher_maps).backward()
        optimiser.step()
    assert (maps - teacher_maps).abs().max() < 0.15


def test_each_error_type_is_counted_once():
    def make_box(x):
        return Box(x, 0, x + 10, 20)

    truth = [
        GroundTruthObject("found", PERSON, make_box(0)),
        GroundTruthObject("passed over", PERSON, make_box(100)),
        GroundTruthObject("car", VEHICLE, make_box(200)),
        GroundTruthObject("crowd", IGNORE, make_box(300)),
    ]
    counts = EvaluationCounts(("person", "vehicle"))
    for frame in range(20):
        positions = {1 if frame < 10 else 2: 0, 3: 200, 4: 300, 5: 400} if frame >= 2 else {}
        counts.add(
            frame / 5,
            frame,
            [
                ObjectObservation(n, "person", 1, make_box(x), "person")
                for n, x in positions.items()
            ],
            truth,
        )
    errors, delays = counts.compute_errors()
    assert sorted((error.error_type, error.occurrence.box.x0) for error in errors) == [
        ("false", 400), ("missed", 100), ("missed", 200), ("repeated", 0), ("wrong label", 200),
    ]  # fmt: skip
    assert delays == [0.4]
    assert counts.box_f1 == pytest.approx(2 * 18 / (60 + 3 * 18))


def test_report_has_an_image_of_every_error(tmp_path):
    correct_video = write_video_with_truth(tmp_path / "right.mp4")
    shifted_video = write_video_with_truth(tmp_path / "<script>.mp4", shift=150)
    report = tmp_path / "report.html"
    assert "alert errors: 0" in run_successfully(
        "evaluate", correct_video, "--out", report, **TRAINER
    )
    output = run_successfully("evaluate", correct_video, shifted_video, "--out", report, **TRAINER)
    assert "objects: 2; missed: 1; false: 1" in output
    page = report.read_text()
    assert page.count("data:image/jpeg") == 2 and "<script>" not in page
    shifted_video.with_suffix(".txt").unlink()
    assert "no truth beside it" in run_expecting_error(
        "evaluate", shifted_video, "--out", report, **TRAINER
    )
