"""Retrospective labelling of a track's samples, once the networks agree on its class."""

from typing import Protocol

from scenewise.analysis.track import REMOVED, ClassificationResults, Track
from scenewise.core.object_classes import CLUTTER
from scenewise.learning.model.examples import COLUMN_OF_CLASS, Sample
from scenewise.learning.parameters import LearningParameters

Example = tuple[Sample, int]


class Labeller(Protocol):
    def label_samples(
        self, tracks: list[Track], results: ClassificationResults
    ) -> list[Example]: ...


class PseudoLabeller:
    def __init__(self, parameters: LearningParameters | None = None) -> None:
        self._parameters = parameters or LearningParameters()
        self._samples: dict[int, list[Sample]] = {}  # by track id

    def label_samples(self, tracks: list[Track], results: ClassificationResults) -> list[Example]:
        """Buffer the samples in `results`; return those of `tracks` that can be labelled now."""
        examples = []
        pending, self._samples = self._samples, {}
        for track in tracks:
            result, samples = results[track.id], pending.get(track.id, [])
            if result.sample:
                samples = [*samples[1 - self._parameters.max_pending_samples :], result.sample]
            if not samples or track.was_merged or result.is_corrected:
                continue
            label, is_object = result.pseudo_label, track.confirmed_at is not None
            # Apparent clutter may be a distant object, so it is labelled only when its track ends.
            is_ready = track.state is REMOVED or (
                is_object and len(samples) >= self._parameters.min_samples_to_label
            )
            if not is_ready or label is None:
                self._samples[track.id] = samples
            elif is_object != (label == CLUTTER):
                examples += [(sample, COLUMN_OF_CLASS[label]) for sample in samples]
        return examples
