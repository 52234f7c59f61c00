"""Build a starter model.

The networks are trained first. The decision model and the ensembles are then fitted to clips
synthesised from held-out images.
"""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from scenewise.analysis.detection.network_detector import NetworkDetector
from scenewise.analysis.detection.verifier import Verifier
from scenewise.core.files import write_atomically
from scenewise.core.object_classes import OTHER
from scenewise.learning.model.examples import WINDOW_SIDE
from scenewise.learning.model.starter import (
    BUNDLED_MODELS_DIRECTORY,
    DECISION_FILE,
    DETECTOR_FILE,
    VERIFIER_FILE,
    resolve_model_file,
)
from scenewise.learning.model.views import PRESETS
from scenewise.sources.video import Video
from scenewise_trainer.datasets.pictures import (
    LabelledImage,
    read_images,
    read_wildlife,
    split_dataset,
)
from scenewise_trainer.datasets.videos import GroundTruth, find_ground_truth_file, read_ground_truth
from scenewise_trainer.detector import embedder, packing, training
from scenewise_trainer.detector.windows import Sampler
from scenewise_trainer.ensemble.decision import compute_calibration_error, fit_decision
from scenewise_trainer.ensemble.fitting import compute_mean_recall, fit_starter
from scenewise_trainer.ensemble.harvest import ExampleCollector, TrainingData
from scenewise_trainer.synthesis.clips import generate_clips
from scenewise_trainer.synthesis.cutouts import extract_cutouts
from scenewise_trainer.verifier import training as verifier_training
from scenewise_trainer.verifier.crops import CropSampler

log = logging.getLogger(__name__)

HOLDOUT_FRACTION = 0.2  # of the images
MIN_HOLDOUT_COUNT = 100  # images; at most half of the data set
VALIDATION_FRACTION = 0.2  # of the clips
CROPS_PER_CLIP = 6  # for the ensembles
MAX_CUTOUTS = 900  # per class


class Recipe(NamedTuple):
    parts: Collection[str]
    steps: int
    crops: int
    clips: int
    pretrained: bool
    teacher: str | None
    backbone: str


def train(
    sources: Sequence[Path],
    wildlife: Sequence[Path],
    videos: Sequence[Path],
    output_directory: Path,
    recipe: Recipe,
) -> None:
    """Build `recipe.parts` in `output_directory`.

    `sources` are labelled data sets, `wildlife` directories of unlabelled photos, and `videos` have
    ground truth beside them.
    """
    truths = {video: read_ground_truth(find_ground_truth_file(video)) for video in videos}
    for video in videos:  # validate the videos before training starts
        with Video(str(video)):
            pass
    output_directory.mkdir(parents=True, exist_ok=True)
    photos = [photo for source in sources for photo in read_images(source)]
    photos += [photo for directory in wildlife for photo in read_wildlife(directory)]
    counts = np.bincount(np.concatenate([p.object_classes for p in photos]), minlength=OTHER)[
        :OTHER
    ]
    other_count = sum(len(photo.others) for photo in photos)
    log.info("boxes: %d people, %d vehicles, %d animals, %d with other names", *counts, other_count)
    network_photos, holdout_photos = split_dataset(
        photos, min(0.5, max(HOLDOUT_FRACTION, MIN_HOLDOUT_COUNT / len(photos)))
    )
    log.info(
        "%d images for the networks, %d for the clips", len(network_photos), len(holdout_photos)
    )

    if {"detector", "verifier"} & set(recipe.parts):
        sampler = _create_sampler(network_photos)
    if "detector" in recipe.parts:
        network = training.train_detector(
            sampler, output_directory, recipe.steps, recipe.pretrained, recipe.teacher
        )
        _write_file(output_directory / DETECTOR_FILE, packing.export_detector(network, sampler))
    if "verifier" in recipe.parts:
        path = output_directory / VERIFIER_FILE
        _write_file(
            path, verifier_training.train_verifier(sampler, recipe.backbone, recipe.crops, path)
        )
    if "embedder" in recipe.parts:
        embedder.build_embedder(photos, output_directory)
    if fitted_parts := [part for part in ("decision", *PRESETS) if part in recipe.parts]:
        # an ensemble requires the detector it was fitted to
        if not (output_directory / DETECTOR_FILE).exists():
            _write_file(
                output_directory / DETECTOR_FILE,
                (BUNDLED_MODELS_DIRECTORY / DETECTOR_FILE).read_bytes(),
            )
        fit_parts(
            fitted_parts,
            *_collect_training_data(
                _create_sampler(holdout_photos), truths, recipe.clips, output_directory
            ),
            output_directory,
        )


def _create_sampler(photos: list[LabelledImage]) -> Sampler:
    detector = NetworkDetector(BUNDLED_MODELS_DIRECTORY / DETECTOR_FILE)
    cutouts = extract_cutouts(photos, detector, MAX_CUTOUTS, np.random.default_rng(0))
    return Sampler(photos, np.random.default_rng(0), cutouts)


def _collect_training_data(
    sampler: Sampler, videos: dict[Path, GroundTruth], clip_count: int, output_directory: Path
) -> tuple[TrainingData, TrainingData]:
    """Return training and validation data from `clip_count` synthetic clips and `videos`."""
    networks = (
        NetworkDetector(output_directory / DETECTOR_FILE),
        Verifier(resolve_model_file(output_directory, VERIFIER_FILE)),
    )
    training_collector, validation_collector = (
        ExampleCollector(*networks),
        ExampleCollector(*networks),
    )
    for index, clip in enumerate(generate_clips(sampler, clip_count, np.random.default_rng(0))):
        (
            validation_collector if index < VALIDATION_FRACTION * clip_count else training_collector
        ).process_video(*clip)
    crops, rng = CropSampler(sampler, WINDOW_SIDE), np.random.default_rng(0)
    training_collector.add_photos(
        crops.sample_crop(rng) for _ in range(CROPS_PER_CLIP * clip_count)
    )
    for video, truth in videos.items():
        with Video(str(video)) as frames:
            step = max(1, round(frames.rate / 5))
            training_collector.process_video(
                (frame for frame in frames if frame.number % step == 0), truth
            )
    return training_collector.data, validation_collector.data


def fit_parts(
    parts: Sequence[str],
    training_data: TrainingData,
    validation_data: TrainingData,
    output_directory: Path,
) -> None:
    """Fit `parts` to `training_data`, save them in `output_directory`, and log their scores on
    `validation_data`.
    """
    for part in parts:
        if part == "decision":
            model = fit_decision(training_data)
            _write_file(output_directory / DECISION_FILE, msgspec.json.encode(model) + b"\n")
            errors = ", ".join(
                f"{k} {v:.3f}" for k, v in compute_calibration_error(model, validation_data).items()
            )
            log.info("decision: calibration error on other clips: %s", errors)
        else:
            starter = fit_starter(
                part,
                training_data.examples,
                validation_data.examples,
                np.random.default_rng(0),
                training_data.photos,
            )
            starter.save(output_directory)
            log.info(
                "%s ensemble: %d base classifiers, mean recall %.2f on %d examples of other clips",
                part,
                len(starter.ensemble.member_indices),
                compute_mean_recall(starter, validation_data.examples),
                len(validation_data.examples),
            )


def _write_file(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
