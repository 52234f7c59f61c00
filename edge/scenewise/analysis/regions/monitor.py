"""Follows the state of one region. It reads no clock: all times are those of the frames.

A state cannot change without motion in its region. So it persists while the features only drift,
and those features become examples of it in other light.
"""

import math
from collections.abc import Callable, Iterable

import cv2
import numpy as np

from scenewise.analysis.regions.classifier import Example, Match, StateClassifier
from scenewise.analysis.regions.features import RegionSampler
from scenewise.analysis.regions.parameters import RegionParameters
from scenewise.config.areas import Area
from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.core.frame import Array, Frame


class RegionMonitor:
    def __init__(
        self,
        area: Area,
        examples: Iterable[Example] = (),
        parameters: RegionParameters | None = None,
    ) -> None:
        """Monitor `area` with `parameters`, starting from stored `examples`."""
        self._area, self._parameters = area, parameters or RegionParameters()
        self.classifier = StateClassifier(self._parameters, examples)
        self.state: str | None = None  # None: unknown
        self.is_unrecognised = False  # visible, but unlike every state for `unknown_seconds`
        self._sampler: RegionSampler | None = None
        self._sampled_at = self._anchored_at = -math.inf
        self._anchor: Array | None = None  # recent features that show `state`
        self._thumbnail: Array | None = None  # None: the next sample must extract features
        self._max_thumbnail_change = 0.0
        self._surroundings: Array | None = None  # at the last sample, if that showed `state`
        self._candidate: tuple[str, float] | None = None  # a recognised state, and since when
        self._disturbed_since: float | None = None

    def get_box(self, frame: Frame) -> Box:
        """Return the region's bounding box in pixels of `frame`."""
        return self._get_sampler(frame).box

    def set_state(self, state: str, frame: Frame, occluders: Iterable[Box] = ()) -> None:
        """Learn from the owner that `frame` shows `state`.

        Raise InputError if the region is too dark, or covered by the boxes `occluders`.
        """
        if self._is_occluded(frame, occluders):
            raise InputError(
                f"something is in front of {self._area.name}; try again when it has gone"
            )
        if (features := self._get_sampler(frame).extract_features(frame)) is None:
            raise InputError(f"{self._area.name} is too dark to see now")
        match = self.classifier.classify(features)
        # During a disturbance, the owner was only faster than `confirm_seconds`.
        is_correction = self.state not in (None, state) and self._is_continuous(features, match)
        self.classifier.add_manual_example(state, features, is_correction)
        self._accept_state(state, features, frame)

    def update(
        self, frame: Frame, get_occluders: Callable[[], Iterable[Box]], can_learn: bool = True
    ) -> None:
        """Update `state` from `frame`, unless a box from `get_occluders` covers the region.

        With `can_learn`, self-labelled examples are added.
        """
        parameters, elapsed = self._parameters, frame.time - self._sampled_at
        if 0 <= elapsed < parameters.sample_seconds or not self.classifier.examples:
            return
        self._sampled_at, sampler = frame.time, self._get_sampler(frame)
        if not 0 <= elapsed <= parameters.max_gap_seconds:
            self._suspend_evidence()
            self._anchored_at = -math.inf
        thumbnail = sampler.create_thumbnail(frame, self.classifier.uses_colour)
        if (
            self._thumbnail is not None
            and frame.time - self._anchored_at < parameters.refresh_seconds
            and cv2.norm(thumbnail, self._thumbnail, cv2.NORM_INF) < self._max_thumbnail_change
        ):
            return
        if self._is_occluded(frame, get_occluders()):
            self._suspend_evidence()
            return
        if self._evaluate_features(sampler.extract_features(frame), frame, can_learn):
            self._thumbnail = thumbnail
            self._max_thumbnail_change = parameters.min_thumbnail_change * cv2.mean(thumbnail)[0]
        else:
            self._thumbnail = self._surroundings = None

    def _evaluate_features(self, features: Array | None, frame: Frame, can_learn: bool) -> bool:
        """Return whether the result is final, so that unchanged frames need no evaluation."""
        match = None if features is None else self.classifier.classify(features)
        if features is None or match is None:
            return self._handle_missing_evidence(frame, is_visible=False)
        is_other_state = match.is_confident and match.state != self.state
        if self.state and not is_other_state and self._is_continuous(features, match):
            self._candidate = self._disturbed_since = None
            self._surroundings = self._get_sampler(frame).measure_surroundings(frame)
            if frame.time - self._anchored_at >= self._parameters.refresh_seconds:
                self._accept_state(self.state, features, frame)
                if can_learn:
                    self.classifier.add_self_labelled_example(self.state, features)
            return True
        if match.state == self.state and self._has_light_switched(frame):
            self._accept_state(match.state, features, frame)
            return True
        if not match.is_confident:
            return self._handle_missing_evidence(frame, is_visible=True)
        if not self._candidate or self._candidate[0] != match.state:
            self._candidate = match.state, frame.time
        if frame.time - self._candidate[1] < self._parameters.confirm_seconds:
            return False
        self._accept_state(match.state, features, frame)
        return True

    def _handle_missing_evidence(self, frame: Frame, is_visible: bool) -> bool:
        self._candidate = None
        if self._disturbed_since is None:
            self._disturbed_since = frame.time
        if frame.time - self._disturbed_since < self._parameters.unknown_seconds:
            return False
        self.state, self.is_unrecognised, self._anchored_at = None, is_visible, frame.time
        return True

    def _is_occluded(self, frame: Frame, occluders: Iterable[Box]) -> bool:
        covered_fraction = sum(map(self.get_box(frame).fraction_inside, occluders))
        return covered_fraction > self._parameters.max_occlusion

    def _is_continuous(self, features: Array, match: Match | None) -> bool:
        if self._anchor is None or match is None:
            return False
        parameters = self._parameters
        limit = min(parameters.max_drift, parameters.max_drift_ratio * match.separation)
        return self.classifier.measure_distance(features, self._anchor) < limit

    def _has_light_switched(self, frame: Frame) -> bool:
        """Whether the surroundings changed since the last sample too, as infrared does to them."""
        if self._surroundings is None or not self._surroundings.size:
            return False
        if self.classifier.uses_colour:  # that light may be the state, or hide it
            return False
        change = np.abs(self._get_sampler(frame).measure_surroundings(frame) - self._surroundings)
        return bool(np.median(change) >= self._parameters.min_light_step)

    def _accept_state(self, state: str, features: Array, frame: Frame) -> None:
        self._suspend_evidence()
        self.state, self.is_unrecognised = state, False
        self._anchor, self._anchored_at = features, frame.time
        self._surroundings = self._get_sampler(frame).measure_surroundings(frame)

    def _suspend_evidence(self) -> None:
        self._thumbnail = self._surroundings = self._candidate = self._disturbed_since = None

    def _get_sampler(self, frame: Frame) -> RegionSampler:
        if not self._sampler or self._sampler.bounds != frame.bounds:
            self._sampler, self._surroundings = RegionSampler(self._area, frame.bounds), None
        return self._sampler
