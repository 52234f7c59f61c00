"""Choosing the detector's regions, within a budget per second of video.

Each track has a search interval and a priority. Speculative searches have a smaller budget, which
each confirmed object increases: a busy road gets many runs, and a hedge few.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from scenewise.analysis.detection.parameters import SchedulerParameters
from scenewise.analysis.detection.region_geometry import RegionGeometry, SearchTarget
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import (
    LOST,
    MIN_OBJECT_SCORE,
    REMOVED,
    STATIC,
    Region,
    RegionRequest,
    Track,
)
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from scenewise.core.token_bucket import TokenBucket


class _SearchPolicy(NamedTuple):
    interval: float  # seconds between searches
    priority: float  # below 1, it reserves the remainder of the budget for urgent searches
    is_speculative: bool = False


_IMMEDIATELY, _NEVER = _SearchPolicy(0.0, 2.0), _SearchPolicy(math.inf, 0.0, True)


class RegionScheduler:
    def __init__(
        self, geometry: RegionGeometry, budget: float, parameters: SchedulerParameters | None = None
    ) -> None:
        """Plan regions of `geometry` within `budget` runs per second, with `parameters`."""
        self.parameters = parameters or SchedulerParameters()
        self.budget = budget  # runs a second
        self.reset(geometry)

    def reset(self, geometry: RegionGeometry) -> None:
        """Reset the budgets and pending searches, and plan for `geometry` from now on."""
        self._geometry, self._batch_at = geometry, -math.inf
        self._total_budget, self._speculative_budget = (
            TokenBucket(self.parameters.burst_seconds),
            TokenBucket(self.parameters.speculative_burst_seconds),
        )
        self._requested: set[int] = set()
        self._survey: list[tuple[Box, float]] = []
        self._surveyed_at = -math.inf

    def plan_regions(
        self, frame: Frame, foreground: Foreground, tracks: list[Track],
        get_parking_areas: Callable[[], list[Box]] = list,
    ) -> list[Region]:  # fmt: skip
        """Return the regions of `frame` to search, given its `foreground` and `tracks`.

        `get_parking_areas` returns the areas in which stationary vehicles must be found too.
        """
        parameters = self.parameters
        time, geometry, total, speculative = (
            frame.time,
            self._geometry,
            self._total_budget,
            self._speculative_budget,
        )
        total.refill(self.budget, time)
        speculative.refill(self.budget * parameters.speculative_share, time)
        if is_batch := time - self._batch_at >= parameters.batch_seconds:
            self._batch_at = time
        due = []
        for track in tracks:
            policy = self._get_policy(track, frame, foreground)
            if (waited := time - track.searched_at) >= policy.interval < math.inf:
                due.append(
                    (
                        policy.priority + min(waited - policy.interval, 1) / 4,
                        track.id,
                        policy,
                        track,
                    )
                )
        planned: list[SearchTarget] = []
        for priority, _, policy, track in sorted(due, reverse=True):
            reserve = max(0.0, 1 - priority)
            is_affordable = (
                (is_batch or not policy.interval)
                and total.tokens > total.capacity * reserve
                and (
                    not policy.is_speculative or speculative.tokens > speculative.capacity * reserve
                )
            )
            if (is_affordable or planned) and (
                target := self._create_target(track, frame, foreground)
            ):
                cost = (
                    geometry.add_target(target, planned, math.inf if is_affordable else 0.0) or 0.0
                )
                total.tokens -= cost
                speculative.tokens -= cost * policy.is_speculative
        if time - self._surveyed_at >= parameters.survey_seconds and not self._survey:
            self._surveyed_at = time
            self._survey = [
                (area, share) for area in get_parking_areas() for share in parameters.survey_shares
            ]
        if self._survey and not planned and total.tokens > total.capacity / 2:
            area, share = self._survey.pop()
            if target := geometry.create_target(area, area.longer_side * share, frame):
                total.tokens -= geometry.add_target(target, planned) or 0.0
        merged = planned[:1]
        for target in planned[1:]:  # enlarged targets may now be cheaper to merge
            total.tokens += target.cost - (geometry.add_target(target, merged) or 0.0)
        return [geometry.create_region(target, frame) for target in merged]

    def record_results(
        self, tracks: list[Track], requests: Iterable[RegionRequest], time: float
    ) -> None:
        """Queue `requests`, and reward the `tracks` that were confirmed at `time` (seconds)."""
        waiting = {t.id for t in tracks if t.id in self._requested and not t.was_searched}
        self._requested = waiting | {request.track_id for request in requests}
        reward = self.parameters.reward * sum(
            t.confirmed_at == time and not t.is_guided for t in tracks
        )
        self._speculative_budget.tokens = min(
            self._speculative_budget.tokens + reward, self._total_budget.capacity
        )

    def get_skip_interval(self, frame: Frame, foreground: Foreground, tracks: list[Track]) -> float:
        """Return the seconds to skip after `frame`, given its `foreground` and `tracks`."""
        parameters = self.parameters
        seconds = math.inf if foreground.is_still else 2 * parameters.batch_seconds
        for track in tracks:
            if track.state is REMOVED:
                continue
            is_blob = not (track.hits or track.is_confirmed)
            policy = _NEVER if is_blob else self._get_policy(track, frame, foreground)
            if not policy.interval and not policy.is_speculative:
                return 0.0
            if track.is_moving or track.misses:
                is_slow = track.is_confirmed and policy.interval >= parameters.max_interval
                is_slow |= is_blob and track.misses > 0 and track.speed < parameters.fast_speed
                seconds = min(
                    seconds, 2 * parameters.batch_seconds if is_slow else parameters.batch_seconds
                )
        return seconds

    def is_idle(self, tracks: list[Track]) -> bool:
        """Return whether no object in `tracks` needs a search.

        Blobs do not count, because an on-screen clock produces one every second.
        """
        objects = (track for track in tracks if track.hits or track.is_confirmed)
        is_busy = any(t.is_moving or (t.is_confirmed and t.misses) for t in objects)
        return not (is_busy or self._requested)

    def _get_policy(self, track: Track, frame: Frame, foreground: Foreground) -> _SearchPolicy:
        parameters = self.parameters
        if track.id in self._requested:
            return _IMMEDIATELY
        if track.is_guided:
            return _SearchPolicy(parameters.audit_interval, parameters.audit_priority)
        if track.is_confirmed:
            return _get_confirmed_policy(track, frame, parameters)
        if not track.is_moving or track.is_deferred:
            return _NEVER
        if track.hits and not track.misses and track.state is not STATIC:
            is_probable = track.score > MIN_OBJECT_SCORE
            max_hits = parameters.eager_hits if is_probable else parameters.min_hits - 1
            interval = 0.0 if track.hits <= max_hits else 1.5 * parameters.batch_seconds
            return _SearchPolicy(interval, 0.7 + track.score, not is_probable)
        backoff = min(
            parameters.batch_seconds / 2 * (2 ** min(track.misses, 4) - 1),
            1.5 * parameters.max_interval,
        )
        interval = 1.5 * parameters.batch_seconds if track.state is STATIC else backoff
        cells = track.box.area * track.foreground_ratio / foreground.scale**2
        # Small new blobs wait one frame, by which noise and insects have disappeared.
        is_transient = (
            cells < parameters.min_object_cells**2 / 4
            and not track.hits
            and track.created_at == frame.time
        )
        if is_transient or frame.time - track.searched_at < interval:
            return _NEVER
        # Prefer blobs that are large, travelling, or in an area of low background noise.
        noise = max(foreground.measure_noise(track.box), 2) / 2
        is_travelling = math.hypot(*track.drift) > math.sqrt(track.box.area) / 2
        value = 0.1 + 0.2 * math.log1p(cells) / noise + 0.3 * is_travelling
        priority = min(0.2 + value / (1 + track.misses / (4 if is_travelling else 1)), 1)
        return _SearchPolicy(interval, priority, True)

    def _create_target(
        self, track: Track, frame: Frame, foreground: Foreground
    ) -> SearchTarget | None:
        box, parameters = track.box, self.parameters
        is_certain = track.hits > 1 and not track.misses
        side = max(
            box.longer_side
            if track.hits
            else min(box.longer_side, parameters.max_blob_aspect_ratio * box.height),
            parameters.min_object_cells * foreground.scale,
        )
        scale = parameters.scales[track.misses % (2 if track.hits else 3)]
        margin = (
            side * scale * parameters.margin * (1 if is_certain else 2)
            + max(side * scale - box.longer_side, 0) / 2
        )
        return self._geometry.create_target(box.expand(margin, margin), side * scale, frame)


def _get_confirmed_policy(
    track: Track, frame: Frame, parameters: SchedulerParameters
) -> _SearchPolicy:
    if track.state is LOST or track.misses > parameters.max_eager_misses:
        return _SearchPolicy(parameters.max_interval, 0.6)
    if track.misses or track.has_faded:
        return _IMMEDIATELY
    if not track.is_moving:
        return _SearchPolicy(parameters.stationary_interval, 0.6)
    speed = track.speed
    interval = min(parameters.stride / (speed + 1e-3), parameters.max_interval)
    if (
        interval < parameters.batch_seconds * 2 / 3
        or track.hits < parameters.min_hits
        or (speed > parameters.fast_speed and any(track.box.find_touched_edges(frame.bounds)))
    ):
        return _SearchPolicy(0.0, 1.2)
    return (
        _SearchPolicy(parameters.batch_seconds, 1.2)
        if track.is_crowded
        else _SearchPolicy(max(interval, parameters.batch_seconds), 1.0)
    )
