"""Turns the state of one region into events, a status and a stored record."""

import math
from typing import Any

import numpy as np
from msgspec.structs import replace

from scenewise.analysis.events.scene_event import SceneEvent
from scenewise.analysis.regions.classifier import Example
from scenewise.analysis.regions.features import EDGE_COUNT, FEATURE_COUNT
from scenewise.analysis.regions.monitor import RegionMonitor
from scenewise.config.areas import Region, normalise_name
from scenewise.core.frame import Array, Frame
from scenewise.storage.region_states import ReportedState, StoredExample, StoredRegion

EVENT_KIND, UNKNOWN = "region", "unknown"
QUESTION_INTERVAL_SECONDS = 6 * 3600.0  # minimum, between two `unknown` events of a region
STORED_TYPE = np.dtype("<f2")


class RegionReporter:
    """Times are the store's running time in seconds, which no clock step affects."""

    def __init__(self, region: Region, stored: StoredRegion | None, now: float) -> None:
        """Report `region` from `now`, with what `stored` has of the states that it still lists."""
        names = {normalise_name(state): state for state in region.states}
        examples = [
            Example(state, _decode_features(item.features), item.is_manual)
            for item in (stored.examples if stored else ())
            if (state := names.get(normalise_name(item.state)))
            and len(item.features) / STORED_TYPE.itemsize in (EDGE_COUNT, FEATURE_COUNT)
        ]
        self.region, self.monitor = region, RegionMonitor(region, examples)
        reported = stored.reported if stored else ReportedState()
        state = names.get(normalise_name(reported.state or ""))
        self._reported = ReportedState(state, min(reported.since, now), reported.is_notified)
        self._asked_at = -math.inf

    def collect_events(self, frame: Frame, now: float) -> list[SceneEvent]:
        """Return the events that are due at `now`, with `frame` as their image."""
        region, state, events = self.region, self.monitor.state, []

        def add_event(label: str, text: str, notify: bool) -> None:
            box = self.monitor.get_box(frame)
            events.append(SceneEvent(EVENT_KIND, region.name, label, text, box, frame, notify))

        if state is None:
            if self.monitor.is_unrecognised and now - self._asked_at >= QUESTION_INTERVAL_SECONDS:
                self._asked_at, choices = now, " or ".join(region.states)
                add_event(
                    UNKNOWN, f"Is {region.name} {choices}? Tap its state on the Live page.", True
                )
            return events
        has_changed = self._reported.state not in (None, state)
        if state != self._reported.state:
            self._reported = ReportedState(state, now)
        is_due = (
            state == region.notify_state
            and not self._reported.is_notified
            and now - self._reported.since >= 60 * region.notify_minutes
        )
        self._reported.is_notified |= is_due
        if is_due and region.notify_minutes:
            add_event(
                state, f"{region.name} has been {state} for {region.notify_minutes:g} min", True
            )
        elif has_changed:
            add_event(state, f"{region.name} is {state}", is_due)
        return events

    def build_status(self, unix_offset: float, has_video: bool) -> dict[str, Any]:
        """Return the API's view. `unix_offset` converts running time to Unix seconds."""
        state = self.monitor.state if has_video else None
        taught = {example.state for example in self.monitor.classifier.examples}
        return {
            "state": state or UNKNOWN,
            "since": round(self._reported.since + unix_offset) if state else None,
            "untaught": [name for name in self.region.states if name not in taught],
        }

    def serialise(self) -> StoredRegion:
        """Return a copy of the examples and the last known state."""
        examples = [
            StoredExample(
                example.state, example.features.astype(STORED_TYPE).tobytes(), example.is_manual
            )
            for example in self.monitor.classifier.examples
        ]
        return StoredRegion(self.region.name, self.region.points, replace(self._reported), examples)


def _decode_features(content: bytes) -> Array:
    """The colour that format 1 lacks becomes NaN."""
    values = np.frombuffer(content, STORED_TYPE).astype(np.float32)
    return np.pad(values, (0, FEATURE_COUNT - len(values)), constant_values=np.nan)
