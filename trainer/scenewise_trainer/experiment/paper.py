"""The first paper's experiment as it was run: start from 50 examples a class, co-train on one half
of a video, and measure the share of right detections on the other half as self-labels add up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from scenewise.analysis.motion.background import BackgroundModel
from scenewise.analysis.motion.foreground import Foreground
from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame
from scenewise.core.object_classes import ANIMAL
from scenewise.learning.cotraining import predict_pseudo_label
from scenewise.learning.model.ensemble import Ensemble
from scenewise.learning.model.examples import CLUTTER_COLUMN, Inputs, Sample, extract_inputs
from scenewise.learning.model.starter import Starter
from scenewise.learning.paper_trainer import PaperTrainer
from scenewise_trainer.ensemble.fitting import fit_starter
from scenewise_trainer.experiment.scenes import Scene
from scenewise_trainer.experiment.splicing import SplicedVideo, Sprite

SAMPLE_SECONDS = 0.39
MIN_SIDE = 20  # pixels
SHIFTS = ((0, 0), (-0.12, 0), (0.12, 0), (0, -0.12), (0, 0.12))  # of a region's side
SPLICES = 4  # of each half; the scene's own objects are taken from the first only
INITIAL_FRACTION = 0.5  # of the first half, labelled for the initial model
CHECKPOINTS = (0, 25, 50, 100, 200, 400)  # self-labelled examples

Examples = list[tuple[Inputs, int, Box]]


class MovingRegion(NamedTuple):
    """A moving region, with the windows in it that the ensemble searches."""

    time: float
    windows: list[Inputs]
    label: int
    box: Box


@dataclass
class Trial:
    name: str
    learning: list[MovingRegion]
    test: list[MovingRegion]
    initial_examples: Examples  # labelled from ground truth


class Point(NamedTuple):
    accuracy: float  # precision of person and vehicle detections
    recall: float  # of people and vehicles
    correct_label_count: float  # out of `examples`
    examples: float


def build_trial(scene: Scene, sprites: list[Sprite], rng: Generator) -> Trial:
    """Split `scene` into training and test regions, with disjoint halves of `sprites`."""
    middle = (scene.labelled_range.start + scene.labelled_range.stop) // 2
    spans = range(scene.labelled_range.start, middle), range(middle, scene.labelled_range.stop)
    learning, test = (
        sorted(
            (
                region
                for splice in range(SPLICES)
                for region in _extract_regions(
                    SplicedVideo(scene, span, sprites[half::2], rng), scene, splice
                )
            ),
            key=lambda region: region.time,
        )
        for half, span in enumerate(spans)
    )
    end_time = learning[0].time + INITIAL_FRACTION * (learning[-1].time - learning[0].time)
    initial_examples = [
        (item.windows[0], item.label, item.box) for item in learning if item.time < end_time
    ]
    initial_examples += _sample_background_examples(
        scene, spans[0], [box for _, _, box in initial_examples], rng
    )
    return Trial(scene.name, learning, test, initial_examples)


def _sample_frames(frames: Iterator[Frame]) -> Iterator[tuple[Frame, Foreground]]:
    background, sampled_at = None, None
    for frame in frames:
        background = background or BackgroundModel(frame)
        foreground = background.update(frame)
        sampled_at = frame.time + 2 if sampled_at is None else sampled_at
        if frame.time - sampled_at >= SAMPLE_SECONDS:
            sampled_at = frame.time
            yield frame, foreground


def _extract_regions(video: SplicedVideo, scene: Scene, splice: int) -> Iterator[MovingRegion]:
    """Yield moving ground-truth objects, and as clutter the blobs that overlap none."""
    for frame, foreground in _sample_frames(iter(video)):
        objects = video.truth[frame.number]
        found = [
            (item.box, item.object_class)
            for item in objects
            if item.object_class < ANIMAL
            and not (splice and item.object_class in scene.object_classes)
        ]
        for box in () if splice else foreground.find_blobs():
            if all(box.intersection_over_smaller(item.box) < 0.2 for item in objects):
                found.append((box, CLUTTER_COLUMN))
        for box, label in found:
            if box.longer_side >= MIN_SIDE and foreground.measure_activity(box):
                shifted = (
                    box.translate(dx * box.longer_side, dy * box.longer_side) for dx, dy in SHIFTS
                )
                windows = [extract_inputs(item, frame, foreground) for item in shifted]
                yield MovingRegion(frame.time, windows, label, box)


def _sample_background_examples(
    scene: Scene, span: range, boxes: list[Box], rng: Generator
) -> Examples:
    """Sample static clutter, since few scenes start with 70 examples of moving clutter."""
    found = []
    for frame, foreground in _sample_frames(scene.read_frames(span)):
        for side in rng.choice([box.longer_side for box in boxes], 4):
            x, y = rng.uniform(0.1, 0.9, 2) * frame.bounds[2:]
            box = Box.from_centre(x, y, side, side)
            if not any(
                box.intersection_area(item.box) for item in scene.truth.get(frame.number, [])
            ):
                found.append((extract_inputs(box, frame, foreground), CLUTTER_COLUMN, box))
    return found


def fit_initial_model(examples: Examples, rng: Generator) -> Starter:
    """Fit to 50 training and 20 validation `examples` per class, repeated if too few."""
    training, validation = [], []
    for label in range(CLUTTER_COLUMN + 1):
        class_examples = [example for example in examples if example[1] == label]
        first, second = np.split(
            rng.permutation(len(class_examples)), [len(class_examples) * 5 // 7]
        )
        training += [class_examples[i] for i in np.resize(first, 50)]
        validation += [class_examples[i] for i in np.resize(second, 20)]
    return fit_starter("paper", training, validation, rng)


def compute_curve(
    trial: Trial, starter: Starter, seed: int, is_supervised: bool = False
) -> list[Point]:
    """Train `starter` on `trial`, and return a point for each of CHECKPOINTS.

    The last point is repeated if the labels run out. `is_supervised` uses ground truth instead of
    pseudo-labels.
    """
    trainer = PaperTrainer(starter, Random(seed))
    label_correctness: list[bool] = []
    test, labels = _compute_bins(trial.test, starter), np.array([item.label for item in trial.test])

    def measure_point() -> Point:
        found = _detect_peaks(trainer.ensemble, test)[1]
        is_correct, is_object = found == labels, labels != CLUTTER_COLUMN
        accuracy = is_correct[found != CLUTTER_COLUMN].sum() / max(
            int((found != CLUTTER_COLUMN).sum()), 1
        )
        return Point(
            accuracy, is_correct[is_object].mean(), sum(label_correctness), len(label_correctness)
        )

    points = [measure_point()]
    for region, bins in zip(trial.learning, _compute_bins(trial.learning, starter), strict=True):
        [peak], _ = _detect_peaks(trainer.ensemble, bins[None])
        pseudo_label = predict_pseudo_label(trainer.ensemble, trainer.thresholds, bins[peak])
        if (label := region.label if is_supervised else pseudo_label) is not None:
            label_correctness.append(label == region.label)
            sample = Sample(region.windows[peak], bins[peak])
            trainer.train([(sample, label)], 0)
            if len(label_correctness) in CHECKPOINTS:
                points.append(measure_point())
    return points + [measure_point()] * (len(CHECKPOINTS) - len(points))


def _compute_bins(regions: Sequence[MovingRegion], starter: Starter) -> Array:
    """Regions by windows by coefficients."""
    windows = (np.array([window["window"] for window in item.windows]) for item in regions)
    return np.array([starter.coefficients.compute_bins({"window": stack}) for stack in windows])


def _detect_peaks(ensemble: Ensemble, bins: Array) -> tuple[Array, Array]:
    """In each region, the window at the peak of the score for an object, and its class."""
    scores = ensemble.predict_scores(bins.reshape(-1, bins.shape[2])).reshape(*bins.shape[:2], -1)
    peaks = scores[..., :CLUTTER_COLUMN].max(axis=2).argmax(axis=1)
    at_peak = scores[np.arange(len(bins)), peaks]
    return peaks, np.where(at_peak.any(axis=1), at_peak.argmax(axis=1), CLUTTER_COLUMN)
