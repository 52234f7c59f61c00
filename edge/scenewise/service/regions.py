"""Runs the region monitors in the frame loop, handles their commands, and saves their state."""

import math
import threading

from scenewise.analysis.pipeline import FrameResult, Pipeline
from scenewise.config.areas import Region, normalise_name
from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.core.frame import Frame
from scenewise.core.threads import SupervisedThread
from scenewise.service import CommandResult, protocol
from scenewise.service.region_reporter import RegionReporter
from scenewise.service.runtime import Service
from scenewise.storage.region_states import StoredRegions, open_region_file

SAVE_INTERVAL_SECONDS = 3600.0  # for self-labelled examples; other changes are saved at once
UPDATE_SECONDS = 2.0


class RegionService:
    """Only the thread that owns the pipeline modifies the reporters."""

    def __init__(self, service: Service) -> None:
        """Load the stored regions of `service`, and register its commands and frame callback."""
        self._service, self._clock = service, service.store.clock
        self._file, self._file_lock = open_region_file(service.state_directory), threading.Lock()
        self._stored = self._file.load() or StoredRegions([])
        self._regions: tuple[Region, ...] = ()
        self._reporters: list[RegionReporter] = []
        self._was_used = False  # whether any region was configured since the start
        self._updated_at, self._saved_at = -math.inf, self._clock.get_running_time()
        service.on_frame(self._handle_frame)
        service.register_command(protocol.GetRegions, lambda _: self._build_report())
        service.on_change(self._handle_change)
        service.register_command(protocol.SetRegionState, self._set_state)
        self._apply_settings()

    def close(self) -> None:
        """Save what was learned. The frame loop must have ended."""
        if self._was_used:
            self._copy_state()
            self._write_file()

    def _handle_change(self) -> None:
        if self._service.settings.regions != self._regions:
            self._service.owner.execute(lambda _: self._apply_settings())

    def _apply_settings(self) -> None:
        """A region keeps its examples while its points are unchanged, also if it is renamed."""
        if (regions := self._service.settings.regions) == self._regions:
            return
        if had_regions := bool(self._reporters):
            self._copy_state()
        unchanged, self._regions = {r.region: r for r in self._reporters}, regions

        def create_reporter(region: Region) -> RegionReporter:
            matches = [item for item in self._stored.regions if item.points == region.points]
            stored = min(matches, key=lambda item: item.name != region.name, default=None)
            return RegionReporter(region, stored, self._clock.get_running_time())

        self._reporters = [unchanged.get(region) or create_reporter(region) for region in regions]
        self._was_used = True
        if had_regions:
            self._save_in_background()

    def _handle_frame(self, result: FrameResult) -> None:
        frame, service = result.frame, self._service
        if 0 <= frame.time - self._updated_at < UPDATE_SECONDS:
            return
        self._updated_at = frame.time
        for reporter in self._reporters:
            previous_state = reporter.monitor.state
            reporter.monitor.update(frame, self._get_occluders, not service.settings.frozen)
            has_events = self._submit_events(reporter, frame)
            if has_events or reporter.monitor.state != previous_state:
                self._save_in_background()
                service.change_callbacks()
        if (
            self._reporters
            and self._clock.get_running_time() - self._saved_at >= SAVE_INTERVAL_SECONDS
        ):
            self._save_in_background()

    def _get_occluders(self) -> list[Box]:
        return self._service.owner.execute(lambda pipeline: pipeline.tracker.get_occupied_boxes())

    def _submit_events(self, reporter: RegionReporter, frame: Frame) -> bool:
        events = reporter.collect_events(frame, self._clock.get_running_time())
        for event in events:
            self._service.event_writer.submit_scene_event(event)
        return bool(events)

    def _build_report(self) -> CommandResult:
        """Any thread may call this. It must not wait for the frame loop, which may be hung."""
        offset, has_video = self._clock.to_unix_time(0), self._service.camera_state != "offline"
        reporters = {reporter.region: reporter for reporter in self._reporters}
        return {
            region.name: (reporters.get(region) or RegionReporter(region, None, 0)).build_status(
                offset, has_video
            )
            for region in self._service.settings.regions
        }

    def _set_state(self, request: protocol.SetRegionState) -> CommandResult:
        self._service.owner.execute(self._teach_state, request)
        self._write_file()
        self._service.change_callbacks()
        return self._build_report()

    def _teach_state(self, _: Pipeline, request: protocol.SetRegionState) -> None:
        self._apply_settings()
        reporters = {normalise_name(r.region.name): r for r in self._reporters}
        if not (reporter := reporters.get(normalise_name(request.region))):
            raise InputError(f"there is no region {request.region[:40]!r}")
        states = {normalise_name(state): state for state in reporter.region.states}
        if not (state := states.get(normalise_name(request.state))):
            choices = ", ".join(reporter.region.states)
            raise InputError(f"there is no state {request.state[:40]!r}, only {choices}")
        if not (result := self._service.latest_result):
            raise InputError("the camera has no picture now")
        reporter.monitor.set_state(state, result.frame, self._get_occluders())
        self._submit_events(reporter, result.frame)
        self._copy_state()

    def _copy_state(self) -> None:
        self._stored = StoredRegions([reporter.serialise() for reporter in self._reporters])
        self._saved_at = self._clock.get_running_time()

    def _save_in_background(self) -> None:
        self._copy_state()
        SupervisedThread(self._write_file, "region saver", restart=False).start()

    def _write_file(self) -> None:
        with self._file_lock:
            self._file.save(self._stored)
