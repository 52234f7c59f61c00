"""Opens the service on its state directory and registers its commands."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from scenewise.analysis.factory import open_pipeline
from scenewise.config.settings import Settings
from scenewise.service import protocol
from scenewise.service.admin_commands import AdminCommands
from scenewise.service.area_alignment import align_areas_at_start
from scenewise.service.cleanup import erase_drafts, erase_pre_restore_crops
from scenewise.service.health import build_health_report
from scenewise.service.lesson_commands import LessonCommands
from scenewise.service.lesson_storage import erase_undone_lessons
from scenewise.service.media_commands import MediaCommands
from scenewise.service.model_commands import ModelCommands
from scenewise.service.regions import RegionService
from scenewise.service.runtime import Service as Service
from scenewise.storage.events import EventStore
from scenewise.storage.media import get_external_root

COMMAND_GROUPS = (AdminCommands, ModelCommands, LessonCommands, MediaCommands)


@contextmanager
def open_service(settings: Settings) -> Iterator[Service]:
    """Yield a service that has locked `settings.state`. `run_frame_loop` starts it."""
    state_directory = Path(settings.state or "")
    # The lock is needed even if `frozen`: events are written, and the setting can change.
    with (
        open_pipeline(replace(settings, frozen=False)) as pipeline,
        closing(EventStore(state_directory, get_external_root(settings))) as store,
        closing(Service(align_areas_at_start(settings), pipeline, store)) as service,
        closing(RegionService(service)),
    ):
        with suppress(OSError):
            erase_drafts(state_directory)
            erase_pre_restore_crops(state_directory)
            erase_undone_lessons(state_directory)
        service.saver.run_pending()
        service.register_command(protocol.GetHealth, lambda _: build_health_report(service))
        for group in COMMAND_GROUPS:
            group(service).register_commands()
        yield service
