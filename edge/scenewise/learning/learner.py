"""The learner: routes pseudo-labelled examples to the trainer of the current lighting."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from random import Random

from scenewise.analysis.lighting import LIGHTINGS
from scenewise.analysis.tamper import TamperMonitor
from scenewise.analysis.track import ClassificationResults, Track
from scenewise.core.frame import Array, Frame
from scenewise.core.object_classes import ObjectClass
from scenewise.learning.model.examples import LABELS
from scenewise.learning.model.replay_sample import UNDATED, ReplaySample
from scenewise.learning.model.scene import SceneModel
from scenewise.learning.model.starter import Starter
from scenewise.learning.model.time_span import TimeSpan
from scenewise.learning.paper_trainer import PaperTrainer
from scenewise.learning.parameters import LearningParameters
from scenewise.learning.pseudo_labels import Example
from scenewise.learning.scene_detector.cascade import Cascade
from scenewise.learning.scene_detector.trainer import SceneTrainer
from scenewise.learning.trainer import GuardedTrainer, OnlineTrainer, TrialResult

MAX_HISTORY_ENTRIES = 200
EXPIRY_BATCH_SECONDS = 3600.0  # images expire in batches, because each expiry rewrites the state


@dataclass
class HistoryEntry:
    """A point on the learning curve."""

    lighting: str
    version: int
    examples: int
    accuracy: float
    starter_accuracy: float
    outcome: str
    time: float | None = None  # Unix seconds, set by the service; 0 for a replay


class Learner:
    """Learns one scene, starting from `starter`. `seed` determines all random sampling."""

    def __init__(
        self, starter: Starter, seed: int = 0, parameters: LearningParameters | None = None
    ) -> None:
        self.parameters = parameters or LearningParameters()
        self.starter, self._seed, self._random = starter, seed, Random(seed)
        self.version = 0  # incremented whenever a live ensemble changes
        self.matches_stored_state = False  # True if restored from a state with this starter
        self.first_version = 0  # the first `version` that used this starter
        self.history: list[HistoryEntry] = []
        # Running time of the oldest image in any state file, including the previous one.
        self.oldest_image_time: float | None = None
        self.frame_size: tuple[int, int] | None = None  # width and height of the latest frame
        self.tamper_monitor = TamperMonitor()
        self.reset()

    def reset(self) -> None:
        """Discard all trainers and reference views, and start again from the starter."""
        self.trainers: dict[str, OnlineTrainer]
        if self.starter.preset == "paper":
            self.trainers = {"day": PaperTrainer(self.starter, self._random, self.parameters)}
        else:
            self.trainers = {
                name: GuardedTrainer(self.starter, self._random, self.parameters)
                for name in LIGHTINGS
            }
        self._reset_scene_trainers()
        self.tamper_monitor.clear_reference_views()
        self.interrupt()

    def _reset_scene_trainers(self) -> None:
        self.scene_trainers = {
            name: SceneTrainer(self.parameters.scene_detector, Random(self._seed))
            for name in LIGHTINGS
        }

    def interrupt(self) -> None:
        """Discard the per-track state after a discontinuity in the video."""
        self._labeller = self.trainers["day"].create_labeller()
        self._spans: dict[int, TimeSpan] = {}  # by track id
        for scene_trainer in self.scene_trainers.values():
            scene_trainer.interrupt()
        self.tamper_monitor.restart()

    @property
    def lighting(self) -> str:
        return (
            self.tamper_monitor.lighting if self.tamper_monitor.lighting in self.trainers else "day"
        )

    @property
    def scene(self) -> SceneModel:
        return self.trainers[self.lighting].scene

    @property
    def scene_trainer(self) -> SceneTrainer:
        return self.scene_trainers[self.lighting]

    def get_trusted_cascades(self) -> dict[tuple[str, ObjectClass], Cascade]:
        """Return the live cascades that may raise alerts, by lighting and class."""
        return {
            (lighting, object_class): model.live
            for lighting, trainer in self.scene_trainers.items()
            for object_class, model in trainer.models.items()
            if model.live and model.is_trusted
        }

    @property
    def detector_digest(self) -> str | None:
        """Identifies the trusted cascades and the frame size; None if there are none."""
        if not (self.frame_size and (cascades := self.get_trusted_cascades())):
            return None
        digest = hashlib.sha256(repr((self.frame_size, *cascades)).encode())
        for cascade in cascades.values():
            digest.update(cascade.fine.votes.tobytes())
        return digest.hexdigest()[:12]

    @property
    def learned_counts(self) -> list[int]:
        return list(
            map(
                sum,
                zip(*(trainer.learned_counts for trainer in self.trainers.values()), strict=True),
            )
        )

    @property
    def progress(self) -> tuple[object, ...]:
        """A value that changes whenever there is unsaved state."""
        views = tuple(bool(views) for views in self.tamper_monitor.reference_views.values())
        return (
            self.version,
            sum(self.learned_counts),
            self.tamper_monitor.move_count,
            views,
            self.oldest_image_time,
            self.detector_digest,
            *(trainer.progress for trainer in self.scene_trainers.values()),
        )

    @property
    def sample_intervals(self) -> list[float]:
        """Seconds between samples of a track, per label; shorter for rare classes."""
        min_interval, max_interval = self.parameters.sample_interval_range
        step = self.parameters.examples_per_interval_step
        learned = self.trainers[self.lighting].learned_counts
        counts = (learned[min(label, len(learned) - 1)] for label in range(len(LABELS)))
        return [min(min_interval * (1 + count // step), max_interval) for count in counts]

    def erase_images(self) -> None:
        """Replace every replay image with its summary, and discard the pending samples."""
        self._discard_pending_samples()
        for example in self.list_samples_with_images():
            example.erase_image()
        self.oldest_image_time = None

    def erase_examples(self, spans: Sequence[TimeSpan]) -> None:
        """Remove pending samples, and the examples of tracks that overlap one of `spans`.

        An example with an empty span may be from any time, so its image is erased.
        """
        self._discard_pending_samples()
        for trainer in self.trainers.values():
            for samples in trainer.replay_buffer:
                samples[:] = [
                    example for example in samples if not any(map(example.span.overlaps, spans))
                ]
        for example in self.list_samples_with_images():
            if example.span.is_empty:
                example.erase_image()

    def _discard_pending_samples(self) -> None:
        self._labeller = self.trainers["day"].create_labeller()
        for trainer in self.trainers.values():
            trainer.discard_pending()
        for scene_trainer in self.scene_trainers.values():
            scene_trainer.unnamed.clear()

    def timestamp_tracks(self, unix_time: float) -> None:
        """Extend the span of each current track to `unix_time`."""
        for span in self._spans.values():
            span.extend(unix_time)

    def timestamp_images(self, unix_time: float, running_time: float | None = None) -> None:
        """Timestamp new images with `unix_time` and, if set, `running_time`, both in seconds.

        An image that the library saved has no running time yet, and keeps its age.
        """
        for example in self.list_samples_with_images():
            example.saved_at = min(example.saved_at, unix_time)
            if running_time is not None and example.time == UNDATED:
                example.time = running_time - (unix_time - example.saved_at)

    def expire_images(self, now: float, max_age_seconds: float) -> bool:
        """Timestamp new images with `now` (running time), and erase those over `max_age_seconds`.

        Return True if the state files must be rewritten without a backup copy.
        """
        if not max_age_seconds:
            was_written = self.oldest_image_time is not None
            self.oldest_image_time = None
            for example in self.list_samples_with_images():
                example.erase_image()
            return was_written
        for example in self.list_samples_with_images():
            example.time = min(example.time, now)
        timestamps = [example.time for example in self.list_samples_with_images()]
        if self.oldest_image_time is not None:
            timestamps.append(min(self.oldest_image_time, now))
        if is_due := now - min(timestamps, default=now) > max_age_seconds + EXPIRY_BATCH_SECONDS:
            for example in self.list_samples_with_images():
                if now - example.time > max_age_seconds:
                    example.erase_image()
            timestamps = [example.time for example in self.list_samples_with_images()]
        self.oldest_image_time = min(timestamps, default=None)
        return is_due

    def list_samples_with_images(self) -> list[ReplaySample]:
        """Return the replay samples whose image has not been erased."""
        return [
            example
            for trainer in self.trainers.values()
            for example in chain(*trainer.replay_buffer)
            if example.image
        ]

    def check_tamper(self, frame: Frame, thumbnail: Array) -> None:
        """Update tamper detection with `frame` and its grey `thumbnail`.

        If the camera has moved, the scene detector starts again, since its sizes no longer hold.
        """
        self.frame_size = frame.width, frame.height
        if self.tamper_monitor.update(frame, thumbnail):
            self._reset_scene_trainers()

    def update(self, tracks: list[Track], results: ClassificationResults) -> None:
        """Pseudo-label the samples of `tracks` in `results`, and train on them."""
        self._spans = {track.id: self._spans.get(track.id) or TimeSpan() for track in tracks}
        for track_id, span in self._spans.items():
            if sample := results[track_id].sample:
                sample.span = span
        examples = self._labeller.label_samples(tracks, results)
        if examples and self.tamper_monitor.status != "covered":
            self.train(examples)

    def train(self, examples: list[Example]) -> None:
        """Train the current lighting's ensemble on `examples`."""
        if trial := self.trainers[self.lighting].train(examples, self.version + 1):
            self.record_trial(self.lighting, trial)

    def record_trial(self, lighting: str, trial: TrialResult) -> None:
        """Append `trial`, a result of the trainer for `lighting`, to the history."""
        trainer = self.trainers[lighting]
        self.version += trial.outcome != "refused"
        accuracies = round(trial.accuracy, 3), round(trial.starter_accuracy, 3)
        example_count = sum(trainer.learned_counts)
        entry = HistoryEntry(lighting, self.version, example_count, *accuracies, trial.outcome)
        self.history.append(entry)
        # Halve the resolution of the older half, so that the history still spans the whole run.
        if len(self.history) > MAX_HISTORY_ENTRIES:
            del self.history[1 : MAX_HISTORY_ENTRIES // 2 : 2]
