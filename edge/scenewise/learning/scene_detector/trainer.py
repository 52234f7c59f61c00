"""Co-training: the networks label the first windows, and travel and the verifier label, in
hindsight, what the cascade finds. A cascade's own score never labels a window."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from random import Random

import numpy as np

from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import CONFIRMED, REMOVED, ClassificationResults, Track
from scenewise.core.box import Box, match_greedily
from scenewise.core.frame import Frame
from scenewise.core.object_classes import ObjectClass
from scenewise.learning.scene_detector.class_model import ClassModel
from scenewise.learning.scene_detector.features import MotionFeatures
from scenewise.learning.scene_detector.parameters import SceneDetectorParameters
from scenewise.learning.scene_detector.promotion import ModelPromoter
from scenewise.learning.scene_detector.sampling import ObjectSamples, WindowSampler
from scenewise.learning.scene_detector.tracklets import Tracklet
from scenewise.learning.scene_detector.unnamed import UnnamedCollector, UnnamedObject
from scenewise.learning.scene_detector.verifier_reference import VerifierReference, average_scores

CLASSES = (ObjectClass.PERSON, ObjectClass.VEHICLE, ObjectClass.ANIMAL)
SIZE_DETECTION_NUMBERS = (1, 3, 6, 10)  # a track's detections whose boxes train the size model
MAX_CLUTTER_SAMPLES = 4  # of one tracklet
SAME_OBJECT_IOU = 0.25
MIN_COMPARED_FRAMES, MIN_TRACKED_FRACTION = 8, 0.9  # below the fraction, the networks missed it
RECOGNISED_SCORE = 0.5  # the network detector's peak score


@dataclass
class _Seed:
    """A track that the networks have confirmed."""

    is_held_out: bool
    detection_count: int = 0
    detected_at: float = -math.inf
    sample_count: int = 0


@dataclass
class _Candidate(ObjectSamples):
    """A tracklet that waits for its label."""

    corrected_class: ObjectClass | None = None  # by one of the owner's lessons
    is_labelled: bool = False
    accepted_frame_count: int = 0
    tracked_frame_count: int = 0  # those of them in which it had a confirmed track to itself


class SceneTrainer:
    """Trains the `models` of one lighting."""

    def __init__(self, parameters: SceneDetectorParameters, random: Random) -> None:
        self._parameters, self._random = parameters.training, random
        self.unnamed = UnnamedCollector(parameters.unnamed)
        self.set_models({object_class: ClassModel() for object_class in CLASSES})

    def set_models(self, models: dict[ObjectClass, ClassModel]) -> None:
        """Go on training `models`."""
        self.models = models
        self._promoters = {
            key: ModelPromoter(model, self._parameters, self._random)
            for key, model in models.items()
        }
        self.interrupt()

    @property
    def progress(self) -> tuple[object, ...]:
        """A value that changes whenever there is unsaved state."""
        counts = (
            (m.seed_count, m.new_positive_count, m.fit_count, m.rollback_count, m.found_count)
            for m in self.models.values()
        )
        return (*counts, self.unnamed.is_dismissed)

    def interrupt(self) -> None:
        """Drop the windows that wait for a label."""
        self._seeds: dict[int, _Seed] = {}  # by track id
        self._candidates: dict[Tracklet, _Candidate] = {}

    def update(
        self, frame: Frame, foreground: Foreground, features: MotionFeatures,
        tracklets: list[Tracklet], tracks: list[Track], results: ClassificationResults,
    ) -> None:  # fmt: skip
        """Learn from the `tracklets`, the `tracks` and their `results` in `frame`.

        `foreground` and `features` are those of `frame`.
        """
        current = [tracklet for tracklet in tracklets if tracklet.time == frame.time]
        objects = [track for track in tracks if track.state is CONFIRMED]

        @cache
        def get_sampler() -> WindowSampler:
            boxes = [t.box for t in objects] + [t.box for t in current if t.hit_count > 2]
            return WindowSampler(features, boxes, self._parameters, self._random)

        self._seeds = {t.id: self._seeds[t.id] for t in tracks if t.id in self._seeds}
        if self._lacks_seeds:
            self.unnamed.update(tracks, frame, foreground, get_sampler)
        else:
            self.unnamed.clear()
        for track in objects:
            if track.is_moving and not results[track.id].is_corrected:
                _mark_occupancy(self.models[ObjectClass(track.object_class)], track.box, frame)
                self._record_detection(track, frame, current, get_sampler)
                if seed := self._seeds.get(track.id):
                    self._sample_seed(track, seed, frame, get_sampler)
        for tracklet in current:
            self._sample_tracklet(tracklet, get_sampler)
        self._match_network_tracks(current, objects)
        self._record_results(tracks, results)
        for tracklet, candidate in list(self._candidates.items()):
            is_full = len(candidate.centred) >= self._parameters.max_tracklet_samples
            if (has_ended := tracklet not in tracklets) or is_full:
                self._label_tracklet(tracklet, candidate)
            if has_ended:
                del self._candidates[tracklet]

    def run_fit_step(self) -> None:
        """Do a few milliseconds of the first fit that is due, if any."""
        any(promoter.run_step() for promoter in self._promoters.values())

    def list_unnamed_objects(self) -> list[UnnamedObject]:
        """Return the objects that the owner should name, or none if no label is needed."""
        return self.unnamed.list_similar_objects() if self._lacks_seeds else []

    def name_objects(self, object_class: ObjectClass) -> None:
        """Make the unnamed objects the seeds of `object_class`. CLUTTER dismisses them."""
        if object_class is ObjectClass.CLUTTER:
            self.unnamed.is_dismissed = True
        else:
            model = self.models[object_class]
            model.reference = VerifierReference(is_named_by_owner=True)
            for item in self.list_unnamed_objects():
                for box in item.boxes:
                    model.add_box(box)
                self._add_object(object_class, item, self._count_seed(object_class))
        self.unnamed.clear()

    @property
    def _lacks_seeds(self) -> bool:
        seed_count = max(model.seed_count for model in self.models.values())
        return seed_count < self._parameters.min_seed_count and not self.unnamed.is_dismissed

    def _count_seed(self, object_class: ObjectClass) -> bool:
        """Count a new seed, and return whether it is held out for validation."""
        self.models[object_class].seed_count += 1
        return self.models[object_class].seed_count % self._parameters.validation_interval == 3

    def _record_detection(
        self, track: Track, frame: Frame, tracklets: list[Tracklet],
        get_sampler: Callable[[], WindowSampler],
    ) -> None:  # fmt: skip
        """Learn sizes from the network's detection of `track`, and audit `tracklets` with it."""
        detection, object_class = track.detection, ObjectClass(track.object_class)
        if not detection or detection.object_class != object_class:
            return
        box, model = detection.box, self.models[object_class]
        if object_class is ObjectClass.VEHICLE:
            self._sample_vehicle_parts(box, get_sampler)
        if detection.is_truncated or any(box.find_touched_edges(frame.bounds)):
            return
        if track.id not in self._seeds:
            self._seeds[track.id] = _Seed(self._count_seed(object_class))
        seed = self._seeds[track.id]
        seed.detection_count, seed.detected_at = seed.detection_count + 1, frame.time
        if seed.detection_count in SIZE_DETECTION_NUMBERS:
            model.add_box(get_sampler().to_grid(box))
        is_running = model.live and not model.is_redundant
        if seed.detection_count == SIZE_DETECTION_NUMBERS[1] and is_running:
            boxes = (t.box for t in tracklets if t.object_class == object_class)
            model.recall.add_outcome(any(box.iou(other) > SAME_OBJECT_IOU for other in boxes))

    def _sample_seed(
        self, track: Track, seed: _Seed, frame: Frame, get_sampler: Callable[[], WindowSampler]
    ) -> None:
        """Until the first fit, the less accurate boxes between detections are used too."""
        object_class, parameters = ObjectClass(track.object_class), self._parameters
        model = self.models[object_class]
        elapsed, max_elapsed = frame.time - seed.detected_at, parameters.seed_seconds
        is_accurate = not elapsed or (elapsed < max_elapsed and not model.live)
        if not is_accurate or seed.sample_count >= parameters.seed_samples[model.is_trusted]:
            return
        box = track.box if elapsed or not track.detection else track.detection.box
        x, y, width, height = grid_box = get_sampler().to_grid(box)
        if size_model := model.size_model:
            grid_box = (x, y, *size_model.predict_extents(np.array([(x, y)]))[0].tolist())
        if abs(math.log(max(width, height) / max(grid_box[2:]))) < math.log(
            parameters.seed_size_ratio
        ):
            seed.sample_count += 1
            get_sampler().sample_object(grid_box, samples := ObjectSamples())
            self._add_object(object_class, samples, seed.is_held_out)

    def _sample_vehicle_parts(self, box: Box, get_sampler: Callable[[], WindowSampler]) -> None:
        """A wheel or a window travels, and has the size of a person or an animal."""
        for object_class in (ObjectClass.PERSON, ObjectClass.ANIMAL):
            size_model = self.models[object_class].size_model
            if size_model and self._random.random() < self._parameters.vehicle_part_rate:
                windows = get_sampler().sample_interior(box, size_model)
                self._promoters[object_class].add_windows(windows, False, is_held_out=False)

    def _sample_tracklet(
        self, tracklet: Tracklet, get_sampler: Callable[[], WindowSampler]
    ) -> None:
        if not (candidate := self._candidates.get(tracklet)):
            is_full = self.models[tracklet.object_class].training.fill_fraction == 1
            is_skipped = is_full and self._random.random() > self._parameters.mature_sampling_rate
            candidate = self._candidates[tracklet] = _Candidate(is_labelled=is_skipped)
        is_due = tracklet.time - candidate.sampled_at >= self._parameters.sample_seconds
        if is_due and not candidate.is_labelled:
            candidate.sampled_at = tracklet.time
            get_sampler().sample_object(get_sampler().to_grid(tracklet.box), candidate)

    def _match_network_tracks(self, tracklets: list[Tracklet], objects: list[Track]) -> None:
        """One track answers for one tracklet, so a pair that shares a track counts as a miss."""
        accepted = [tracklet for tracklet in tracklets if tracklet.is_accepted]
        matches = match_greedily(
            [
                (-overlap, index, track.id)
                for index, tracklet in enumerate(accepted)
                for track in objects
                if track.object_class == tracklet.object_class
                and (overlap := track.box.iou(tracklet.box)) > SAME_OBJECT_IOU
            ]
        )
        for index, tracklet in enumerate(accepted):
            self._candidates[tracklet].accepted_frame_count += 1
            self._candidates[tracklet].tracked_frame_count += index in matches

    def _record_results(self, tracks: list[Track], results: ClassificationResults) -> None:
        """Note the owner's corrections, and count the objects that the cascades followed."""
        for track in tracks:
            if track.scene_detection is None:
                continue
            result, model = results[track.id], self.models[ObjectClass(track.object_class)]
            for tracklet, candidate in self._candidates.items() if result.is_corrected else ():
                if tracklet.id == track.scene_detection.tracklet_id:
                    is_clutter = result.label == "clutter"
                    candidate.corrected_class = (
                        ObjectClass.CLUTTER if is_clutter else ObjectClass(result.object_class)
                    )
            if track.state is REMOVED and track.confirmed_at is not None:
                model.found_count += 1
                was_searched = track.searched_at > -math.inf
                model.exclusive_count += was_searched and result.peak_score < RECOGNISED_SCORE

    def _label_tracklet(self, tracklet: Tracklet, candidate: _Candidate) -> None:
        if candidate.is_labelled:
            return
        candidate.is_labelled, object_class = True, tracklet.object_class
        is_held_out = self._random.randrange(self._parameters.validation_interval) == 0
        label = self._choose_label(tracklet, candidate)
        if label is not False and candidate.accepted_frame_count >= MIN_COMPARED_FRAMES:
            tracked_fraction = candidate.tracked_frame_count / candidate.accepted_frame_count
            self.models[object_class].record_network_outcome(
                tracked_fraction < MIN_TRACKED_FRACTION
            )
        if label:
            self._add_object(object_class, candidate, is_held_out)
        elif label is not None:
            is_static = tracklet.travel < self._parameters.static_travel
            windows = candidate.centred[: MAX_CLUTTER_SAMPLES if is_static else None]
            self._promoters[object_class].add_windows(windows, False, is_held_out)

    def _choose_label(self, tracklet: Tracklet, candidate: _Candidate) -> bool | None:
        """Return whether `tracklet` was of its class, or None if that is unclear."""
        parameters, reference = self._parameters, self.models[tracklet.object_class].reference
        if candidate.corrected_class is not None:
            return candidate.corrected_class == tracklet.object_class
        if tracklet.travel < parameters.static_travel:
            return False
        has_travelled = tracklet.travel > parameters.positive_travel
        is_long = has_travelled and tracklet.hit_count >= parameters.positive_hit_count
        if not (is_long and tracklet.embeddings):
            return None
        embedding = self._random.choice(tracklet.embeddings)  # so that all positions are covered
        return reference.label_tracklet(average_scores(tracklet.verifier_scores), embedding)

    def _add_object(
        self, object_class: ObjectClass, samples: ObjectSamples, is_held_out: bool
    ) -> None:
        self._promoters[object_class].add_windows(samples.centred, True, is_held_out)
        self._promoters[object_class].add_windows(samples.misaligned, False, is_held_out)


def _mark_occupancy(model: ClassModel, box: Box, frame: Frame) -> None:
    (x, y), (row_count, column_count) = box.clip(frame.bounds).centre, model.occupancy.shape
    row, column = int(y / frame.height * row_count), int(x / frame.width * column_count)
    model.occupancy[min(row, row_count - 1), min(column, column_count - 1)] += 1
