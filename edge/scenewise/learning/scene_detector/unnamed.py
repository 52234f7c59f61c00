"""Objects that keep travelling through the scene although no network names them.

The owner can give them a class, which then starts its scene detector as the networks would have.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import REMOVED, TENTATIVE, Track
from scenewise.core.frame import Frame
from scenewise.learning.model.crops import crop_object, encode_image
from scenewise.learning.scene_detector.parameters import UnnamedParameters
from scenewise.learning.scene_detector.sampling import ObjectSamples, WindowSampler


@dataclass
class UnnamedObject(ObjectSamples):
    boxes: list[tuple[float, ...]] = field(default_factory=list)  # see `WindowSampler.to_grid`
    image: bytes = b""  # a JPEG for the owner, which is never stored

    @property
    def size(self) -> float:
        return median(math.sqrt(width * height) for _, _, width, height in self.boxes)


class UnnamedCollector:
    def __init__(self, parameters: UnnamedParameters) -> None:
        self._parameters = parameters
        self._pending: dict[int, UnnamedObject] = {}  # by track id
        self._objects: deque[UnnamedObject] = deque(maxlen=parameters.max_count)
        self.is_dismissed = False  # the owner has said that they are nothing

    def clear(self) -> None:
        """Drop all objects and their images."""
        self._pending.clear()
        self._objects.clear()

    def list_similar_objects(self) -> list[UnnamedObject]:
        """Return the objects of the usual size, or none if they are too few to ask about."""
        if len(self._objects) < self._parameters.min_count:
            return []
        usual_size = median(item.size for item in self._objects)
        limit = math.log(self._parameters.max_size_ratio)
        similar = [item for item in self._objects if abs(math.log(item.size / usual_size)) < limit]
        return similar if len(similar) >= self._parameters.min_count else []

    def update(
        self, tracks: list[Track], frame: Frame, foreground: Foreground,
        get_sampler: Callable[[], WindowSampler],
    ) -> None:  # fmt: skip
        """Sample the unconfirmed `tracks` of `frame` that travel and show in its `foreground`.

        `get_sampler` returns the frame's sampler.
        """
        parameters, pending, self._pending = self._parameters, self._pending, {}
        while self._objects and abs(frame.time - self._objects[0].sampled_at) > parameters.max_age:
            self._objects.popleft()
        for track in tracks:
            if track.state is not TENTATIVE and track.state is not REMOVED:
                continue
            travel = math.hypot(*track.drift) / math.sqrt(track.box.area)
            if track.confirmed_at is not None or travel < parameters.sampling_travel:
                continue
            item = pending.get(track.id) or UnnamedObject()
            if track.state is TENTATIVE:
                self._pending[track.id] = item
                if self._is_sample_due(item, track, frame, foreground):
                    item.sampled_at = frame.time
                    item.boxes.append(get_sampler().to_grid(track.box))
                    get_sampler().sample_object(item.boxes[-1], item)
                    if len(item.boxes) == parameters.sample_counts[0]:
                        item.image = encode_image(crop_object(track.box, frame))
            elif item.image and travel > parameters.min_travel and not track.was_merged:
                self._objects.append(item)

    def _is_sample_due(
        self, item: UnnamedObject, track: Track, frame: Frame, foreground: Foreground
    ) -> bool:
        parameters = self._parameters
        return (
            frame.time - item.sampled_at >= parameters.sample_seconds
            and len(item.boxes) < parameters.sample_counts[1]
            and track.is_moving
            and not track.is_crowded
            and not any(track.box.find_touched_edges(frame.bounds))
            and foreground.measure_novelty(track.box) > parameters.min_novelty
        )
