"""Count alert errors: missed objects, false alerts, wrong labels and repeated alerts."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from scenewise.analysis.events.lifecycle import ObjectObservation
from scenewise.core.box import Box, match_greedily
from scenewise.core.object_classes import IGNORE, OBJECT_CLASSES
from scenewise_trainer.datasets.videos import GroundTruthObject

MATCH_IOU = 0.3
MIN_VISIBLE_SECONDS = 1.0  # an object visible this long requires an alert
MATCH_TIMEOUT_SECONDS = 1.0  # an alert must match an object within this time
ERROR_TYPES = ("missed", "false", "wrong label", "repeated")


class Occurrence(NamedTuple):
    time: float
    frame: int
    label: str
    box: Box


class Error(NamedTuple):
    error_type: str
    occurrence: Occurrence


@dataclass
class _Alert:
    first_occurrence: Occurrence
    match_times: dict[str, float] = field(default_factory=dict)  # first match time by object ID
    overlapped_other_class: bool = False  # overlapped a labelled object of another class
    was_unmatched: bool = False  # overlapped no object of its class, outside ignored regions


def _assign_alert(alert: _Alert, assignments: dict[str, _Alert], visited: set[str]) -> bool:
    """Match `alert` to an object by an augmenting path, so that ID switches lose no alert."""
    for object_id in sorted(alert.match_times, key=assignments.__contains__):
        if object_id not in visited:
            visited.add(object_id)
            if object_id not in assignments or _assign_alert(
                assignments[object_id], assignments, visited
            ):
                assignments[object_id] = alert
                return True
    return False


class EvaluationCounts:
    def __init__(self, labels: tuple[str, ...]) -> None:
        self._labels = labels
        self._objects: dict[str, list[Occurrence]] = defaultdict(list)
        self._alerts: dict[int, _Alert] = {}
        self._groups: dict[str, str] = {}
        self._match_count = self._box_count = 0

    def add(
        self,
        time: float,
        frame: int,
        observations: list[ObjectObservation],
        truth: list[GroundTruthObject],
    ) -> None:
        """Match `observations` to `truth` for frame number `frame`, at `time` seconds."""
        labelled = [target for target in truth if target.object_class != IGNORE]
        expected = [
            target for target in labelled if OBJECT_CLASSES[target.object_class] in self._labels
        ]
        for target in expected:
            self._groups[target.object_id] = target.group or target.object_id
            self._objects[target.object_id].append(
                Occurrence(time, frame, OBJECT_CLASSES[target.object_class], target.box)
            )
        pairs = match_greedily(
            [
                (-iou, i, j)
                for i, observation in enumerate(observations)
                for j, target in enumerate(expected)
                if observation.object_class == OBJECT_CLASSES[target.object_class]
                and (iou := observation.box.iou(target.box)) >= MATCH_IOU
            ]
        )
        self._match_count += len(pairs)
        self._box_count += len(expected) + len(pairs)
        for i, observation in enumerate(observations):
            event, label, box = observation.event_id, observation.object_class, observation.box
            alert = self._alerts.setdefault(event, _Alert(Occurrence(time, frame, label, box)))
            if i in pairs:
                alert.match_times.setdefault(expected[pairs[i]].object_id, time)
            elif (
                sum(
                    box.fraction_inside(target.box)
                    for target in truth
                    if target.object_class == IGNORE
                )
                < 0.5
            ):
                self._box_count += 1
                overlapping = [
                    target
                    for target in labelled
                    if box.iou(target.box) >= MATCH_IOU or box.fraction_inside(target.box) > 0.7
                ]
                alert.overlapped_other_class |= any(
                    OBJECT_CLASSES[target.object_class] != label for target in overlapping
                )
                alert.was_unmatched |= not any(
                    OBJECT_CLASSES[target.object_class] == label for target in overlapping
                )
                if not alert.was_unmatched:  # duplicate box on an already matched object
                    alert.match_times.setdefault("", time)

    @property
    def required_object_ids(self) -> list[str]:
        return [
            object_id
            for object_id, occurrences in self._objects.items()
            if occurrences[-1].time - occurrences[0].time >= MIN_VISIBLE_SECONDS - 1e-6
        ]

    @property
    def box_f1(self) -> float | None:
        return 2 * self._match_count / self._box_count if self._box_count else None

    def compute_errors(self) -> tuple[list[Error], list[float]]:
        """Return the errors in time order, and each correct alert's delay in seconds."""
        errors, matched_alerts = [], []
        for alert in self._alerts.values():
            deadline = alert.first_occurrence.time + MATCH_TIMEOUT_SECONDS
            if (
                alert.was_unmatched
                and min(alert.match_times.values(), default=deadline + 1) > deadline
            ):
                errors.append(
                    Error(
                        "wrong label" if alert.overlapped_other_class else "false",
                        alert.first_occurrence,
                    )
                )
            elif alert.match_times:
                matched_alerts.append(alert)
        assignments: dict[str, _Alert] = {}
        errors += [
            Error("repeated", a.first_occurrence)
            for a in matched_alerts
            if not _assign_alert(a, assignments, {""})
        ]
        delays = [
            alert.match_times[target] - self._objects[target][0].time
            for target, alert in assignments.items()
        ]
        covered = {
            other
            for target, alert in assignments.items()
            for other in alert.match_times
            if self._groups.get(other) == self._groups[target]
        }
        errors += [
            Error(
                "missed", max(self._objects[object_id], key=lambda occurrence: occurrence.box.area)
            )
            for object_id in self.required_object_ids
            if object_id not in covered
        ]
        return sorted(errors, key=lambda error: error.occurrence.time), delays
