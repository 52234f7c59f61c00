"""Runs the parcel monitor in the service, and keeps its state in `parcels.json`."""

import threading
from pathlib import Path

from msgspec import Struct, field

from scenewise.analysis.parcels.monitor import ParcelMonitor
from scenewise.analysis.parcels.parcel import Parcel, count_parcels
from scenewise.analysis.pipeline import FrameResult, Pipeline
from scenewise.config.settings import Settings
from scenewise.core.threads import SupervisedThread
from scenewise.service.event_writer import EventWriter
from scenewise.service.pipeline_owner import PipelineOwner
from scenewise.storage.json_file import JsonFile

PARCELS_FILE = "parcels.json"


class _StoredParcels(Struct, frozen=True):
    parcels: tuple[Parcel, ...] = field(name="parcels")
    orientation: str = field(name="orientation")  # boxes are invalid in another orientation


class ParcelService:
    def __init__(self, settings: Settings, event_writer: EventWriter) -> None:
        """Load the parcels from the state directory of `settings`. Events go to `event_writer`."""
        path = Path(settings.state or "", PARCELS_FILE)
        self._file = JsonFile(path, _StoredParcels, "no parcel is assumed to be present")
        self._state = self._file.load() or _StoredParcels((), _format_orientation(settings))
        self._saved_state, self._save_lock = self._state, threading.Lock()
        self._monitor, self._event_writer = ParcelMonitor(self._state.parcels), event_writer
        self._settings: Settings | None = None

    def get_counts(self, settings: Settings) -> dict[str, int]:
        """Return the number of parcels in each parcel zone of `settings`, on any thread."""
        return count_parcels(self._state.parcels, settings.zones)

    def update(self, settings: Settings, pipeline: Pipeline, result: FrameResult) -> None:
        """Analyse `result` of `pipeline` under `settings`. Only the frame loop may call this."""
        orientation = self._state.orientation
        if settings is not self._settings:
            self._settings, orientation = settings, _format_orientation(settings)
            if orientation != self._state.orientation:
                self._monitor = ParcelMonitor()
        events = self._monitor.update(pipeline, result)
        if (self._monitor.parcels, orientation) != (self._state.parcels, self._state.orientation):
            self._state = _StoredParcels(self._monitor.parcels, orientation)
            SupervisedThread(self.save, "parcel saver").start()
            self._event_writer.count_callbacks()
        for event in events:
            self._event_writer.submit_scene_event(event)

    def erase_descriptors(self, owner: PipelineOwner) -> None:
        """Erase the parcels' pixels from memory, on the thread of `owner`, and from the file."""

        def erase_from_memory(_: Pipeline) -> None:
            self._monitor.erase_descriptors()
            self._state = _StoredParcels(self._monitor.parcels, self._state.orientation)

        owner.execute(erase_from_memory)
        self.save()

    def save(self) -> None:
        """Write the parcels, if they have changed."""
        with self._save_lock:
            if (state := self._state).parcels != self._saved_state.parcels:
                self._file.save(state)
                self._saved_state = state


def _format_orientation(settings: Settings) -> str:
    return f"{settings.rotation} {settings.flip}"
