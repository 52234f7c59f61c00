"""Conversion of a learner to and from its stored arrays and JSON metadata."""

import logging
import math
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from scenewise.config.settings import Settings
from scenewise.core.frame import Array
from scenewise.learning.learner import HistoryEntry, Learner
from scenewise.learning.model.crops import encode_image
from scenewise.learning.model.ensemble import RatedEnsemble
from scenewise.learning.model.examples import Inputs, stack_inputs
from scenewise.learning.model.replay_sample import UNDATED, ReplaySample
from scenewise.learning.model.time_span import TimeSpan
from scenewise.learning.scene_detector.serialisation import (
    restore_scene_trainers,
    serialise_scene_trainers,
)
from scenewise.learning.trainer import Checkpoint, OnlineTrainer
from scenewise.storage.archive import pack_blobs, unpack_blobs
from scenewise.storage.state_directory import StateSnapshot

log = logging.getLogger(__name__)

# Version 2 adds the arrays `*_dates`. Earlier releases ignore them, so a downgrade still works.
EXAMPLES_FORMAT = 2


def serialise_learner(learner: Learner, starter_directory: str | None) -> StateSnapshot:
    """Return a copy of the state of `learner`, which another thread may write.

    `starter_directory` is recorded in the metadata; None means the bundled starter.
    """
    arrays: dict[str, Array] = {}
    lightings, oldest_image_time = {}, learner.oldest_image_time
    for name, trainer in learner.trainers.items():
        trainer_arrays = {"views": np.array(learner.tamper_monitor.reference_views[name])}
        trainer_arrays |= trainer.to_arrays()
        for label, samples in zip(learner.starter.labels, trainer.replay_buffer, strict=True):
            trainer_arrays |= _pack_samples(label, samples)
        arrays |= {f"{name}_{key}": array.copy() for key, array in trainer_arrays.items()}
        lightings[name] = {
            "learned": dict(zip(learner.starter.labels, trainer.learned_counts, strict=True)),
            "checkpoints": [[c.version, c.examples, c.time] for c in trainer.checkpoints],
        }
    scene_metadata, scene_arrays = serialise_scene_trainers(learner.scene_trainers)
    metadata = {
        "scene_detector": scene_metadata,
        "frame_size": learner.frame_size and list(learner.frame_size),
        "examples_format": EXAMPLES_FORMAT,
        "preset": learner.starter.preset,
        "starter": learner.starter.identity,
        "starter_folder": starter_directory,
        "version": learner.version,
        "first_version": learner.first_version,
        "pictures_since": UNDATED
        if oldest_image_time is None and learner.list_samples_with_images()
        else oldest_image_time,
        "lighting": learner.tamper_monitor.lighting,
        "lightings": lightings,
        "history": [_serialise_history_entry(entry) for entry in learner.history],
    }
    return StateSnapshot(metadata, arrays | scene_arrays)


def snapshot_learner(settings: Settings, learner: Learner) -> StateSnapshot:
    """Serialise `learner`, without images if `settings.media_days` is 0."""
    snapshot = serialise_learner(
        learner, settings.starter and str(Path(settings.starter).resolve())
    )
    if settings.media_days:
        return snapshot
    snapshot.metadata["pictures_since"] = learner.oldest_image_time  # the backup may have images
    return strip_images(snapshot)


def strip_images(snapshot: StateSnapshot, saved_before: float = math.inf) -> StateSnapshot:
    """Return `snapshot` with a summary instead of each image from before `saved_before` (Unix
    seconds). The default covers every image.
    """
    metadata, arrays = _migrate_snapshot(snapshot)
    arrays = dict(arrays)
    for name, samples in _read_examples(arrays).items():
        for example in samples:
            if example.saved_at < saved_before:
                example.erase_image()
        arrays |= _pack_images(name, samples)
    return StateSnapshot(metadata, arrays)


def find_oldest_image_time(snapshot: StateSnapshot) -> float:
    """Return the earliest `saved_at` of the images in `snapshot`, or infinity if it has none."""
    examples = chain(*_read_examples(_migrate_snapshot(snapshot).arrays).values())
    return min((sample.saved_at for sample in examples if sample.image), default=math.inf)


def _read_examples(arrays: dict[str, Array]) -> dict[str, list[ReplaySample]]:
    names = [key.removesuffix("_bins") for key in arrays if key.endswith("_bins")]
    return {name: _unpack_samples(name, arrays) for name in names}


def _serialise_history_entry(entry: HistoryEntry) -> dict[str, Any]:
    return {
        "lighting": entry.lighting,
        "version": entry.version,
        "examples": entry.examples,
        "accuracy": entry.accuracy,
        "starter_accuracy": entry.starter_accuracy,
        "trust": 0.0,  # unused, but a key of this format
        "outcome": entry.outcome,
        "time": entry.time,
    }


def _parse_history_entry(stored: dict[str, Any]) -> HistoryEntry:
    return HistoryEntry(
        lighting=stored["lighting"],
        version=stored["version"],
        examples=stored["examples"],
        accuracy=stored["accuracy"],
        starter_accuracy=stored["starter_accuracy"],
        outcome=stored["outcome"],
        time=stored["time"] or 0.0,
    )


def _pack_samples(name: str, samples: list[ReplaySample]) -> dict[str, Array]:
    return {
        f"{name}_bins": np.array([sample.bins for sample in samples]),
        f"{name}_mask": np.array([sample.mask for sample in samples]),
        f"{name}_context": np.array([sample.context for sample in samples]),
        f"{name}_time": np.array([sample.time for sample in samples]),
        **_pack_images(name, samples),
        f"{name}_dates": np.array(
            [(sample.span.start, sample.span.end, sample.saved_at) for sample in samples]
        ),
    }


def _pack_images(name: str, samples: list[ReplaySample]) -> dict[str, Array]:
    summaries = pack_blobs(f"{name}_summary", [sample.summary for sample in samples])
    return pack_blobs(name, [sample.image for sample in samples]) | summaries


def restore_learner(
    learner: Learner, snapshot: StateSnapshot, complete_inputs: Callable[[Inputs], Inputs]
) -> None:
    """Load `snapshot` into `learner`.

    If the starter has changed, the replay buffer is relearned; `complete_inputs` then adds the new
    detector's outputs to each sample's inputs.
    """
    metadata, arrays = _migrate_snapshot(snapshot)
    learner.first_version = metadata.get("first_version", 0)
    learner.oldest_image_time = metadata.get("pictures_since", UNDATED)
    learner.version, learner.tamper_monitor.lighting = metadata["version"], metadata["lighting"]
    learner.history = [_parse_history_entry(entry) for entry in metadata["history"]]
    has_same_starter = learner.matches_stored_state = (
        metadata["starter"] == learner.starter.identity
    )
    if frame_size := metadata.get("frame_size"):
        learner.frame_size = frame_size[0], frame_size[1]
    if "scene_detector" in metadata:
        restore_scene_trainers(learner.scene_trainers, metadata["scene_detector"], arrays)
    if not has_same_starter:
        log.info("the starter model has changed; relearning the stored examples")
        learner.first_version = learner.version = learner.version + 1
    for name, trainer_metadata in metadata["lightings"].items():
        trainer = learner.trainers[name]
        trainer_arrays = {
            key.removeprefix(f"{name}_"): array
            for key, array in arrays.items()
            if key.startswith(name)
        }
        trainer.learned_counts = [
            trainer_metadata["learned"].get(label, 0) for label in learner.starter.labels
        ]
        learner.tamper_monitor.reference_views[name] = list(trainer_arrays["views"])
        for label, samples in zip(learner.starter.labels, trainer.replay_buffer, strict=True):
            samples += (
                _unpack_samples(label, trainer_arrays) if f"{label}_bins" in trainer_arrays else []
            )
        if not has_same_starter:
            _relearn_samples(learner, trainer, complete_inputs)
        else:
            stored = zip(
                trainer_metadata["checkpoints"], trainer_arrays["checkpoints"], strict=True
            )
            trainer.restore(
                trainer_arrays,
                [
                    Checkpoint(version, count, RatedEnsemble(votes), time or 0.0)
                    for (version, count, time), votes in stored
                ],
            )


def _relearn_samples(
    learner: Learner, trainer: OnlineTrainer, complete_inputs: Callable[[Inputs], Inputs]
) -> None:
    """Recompute the bins of the replay buffer and train on it; only it counts as learned."""
    trainer.learned_counts = [len(samples) for samples in trainer.replay_buffer]
    for example in chain(*trainer.replay_buffer):
        inputs = complete_inputs(example.to_inputs()) if example.image else example.to_inputs()
        [example.bins] = learner.starter.coefficients.compute_bins(stack_inputs([inputs]))
    if any(trainer.replay_buffer):
        trainer.relearn(learner.version)


def _unpack_samples(name: str, arrays: dict[str, Array]) -> list[ReplaySample]:
    """Release 0.3.0 stored no summaries and no times, and 0.4.0 no spans and no Unix times."""
    bins, masks, contexts = (arrays[f"{name}_{part}"] for part in ("bins", "mask", "context"))
    has_times = f"{name}_time" in arrays
    times = arrays[f"{name}_time"].tolist() if has_times else [UNDATED] * len(bins)
    has_summaries = f"{name}_summary_ends" in arrays
    summaries = unpack_blobs(f"{name}_summary", arrays) if has_summaries else [b""] * len(bins)
    samples = list(
        map(ReplaySample, bins, unpack_blobs(name, arrays), masks, contexts, summaries, times)
    )
    if f"{name}_dates" in arrays:
        for example, (start, end, saved_at) in zip(
            samples, arrays[f"{name}_dates"].tolist(), strict=True
        ):
            example.span, example.saved_at = TimeSpan(start, end), saved_at
    return samples


def _migrate_snapshot(snapshot: StateSnapshot) -> StateSnapshot:
    return _migrate_format_1(snapshot) if snapshot.metadata.get("format") == 1 else snapshot


def _migrate_format_1(snapshot: StateSnapshot) -> StateSnapshot:
    """Format 1 had one lighting, raw crops, and an AdaBoost ensemble in both presets."""
    arrays = {**snapshot.arrays, "views": np.array([])}
    arrays["checkpoints"] = np.array([])
    for label in snapshot.metadata["learned"]:
        arrays |= pack_blobs(
            label, [encode_image(crop, ".png") for crop in arrays.pop(f"{label}_window")]
        )
    metadata: dict[str, Any] = {
        "preset": snapshot.metadata["preset"],
        "starter_folder": snapshot.metadata.get("starter_folder"),
        "starter": snapshot.metadata["starter"] if snapshot.metadata["preset"] == "paper" else None,
        "version": 0,
        "lighting": "day",
        "lightings": {"day": {"learned": snapshot.metadata["learned"], "checkpoints": []}},
        "history": [],
    }
    return StateSnapshot(metadata, {f"day_{name}": array for name, array in arrays.items()})
