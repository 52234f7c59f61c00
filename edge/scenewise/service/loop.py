"""The service's frame loop."""

import logging
import threading
import time
from collections.abc import Callable

from scenewise.analysis.pipeline import Pipeline
from scenewise.analysis.privacy_masks import apply_masks
from scenewise.core.errors import InputError
from scenewise.core.threads import SupervisedThread, check_threads
from scenewise.recording.best_view import BestViewSelector
from scenewise.service.governor import Governor
from scenewise.service.health import HealthPublisher
from scenewise.service.pipeline_commands import timestamp_history
from scenewise.service.runtime import Service
from scenewise.service.systemd import SystemdNotifier
from scenewise.sources.base import CapturedFrame, is_recording_enabled

log = logging.getLogger(__name__)

# Seconds to store and to send the last events: at the end of a file, and after a stop request.
SHUTDOWN_TIMEOUTS, FAST_SHUTDOWN_TIMEOUTS = (10.0, 2.0), (0.5, 0.4)


def run_frame_loop(service: Service, stop: threading.Event) -> None:
    """Analyse frames for `service` until `stop` is set or its initial video file ends."""
    camera, systemd, health = service.camera_input, SystemdNotifier(), HealthPublisher(service)
    service.is_running = True
    for worker in (service.event_writer, service.publisher, service.mqtt_client, camera.reader):
        worker.start()
    service.on_change(camera.wake)
    SupervisedThread(lambda: _call_when_set(stop, camera.wake), "stop").start()
    systemd.notify("READY=1")
    try:
        with service.owner.acquire(camera.wake) as pipeline:
            governor = Governor(service.settings.looks_per_second, time.monotonic())
            camera.apply_settings(service.settings)
            while not (stop.is_set() or (camera.is_initial_source and camera.reader.has_ended)):
                # Settings change only here, so a frame always matches the masks applied to it.
                service.owner.run_queued_commands()
                captured, has_session_ended = camera.read_frame()
                if has_session_ended:
                    _interrupt_analysis(service)
                if captured:
                    _analyse_frame(service, pipeline, captured, governor)
                timestamp_history(pipeline)
                service.saver.update(now := time.monotonic())
                _set_camera_state(service, camera.get_state(pipeline.view_status), systemd, health)
                health.update(now)
                check_threads(since=service.rates.start_time)
                systemd.feed_watchdog(now)
        if camera.reader.error_message and not stop.is_set():
            raise InputError(camera.reader.error_message)
    finally:
        systemd.notify("STOPPING=1")
        _shut_down(service, health, is_fast_shutdown=stop.is_set())


def _call_when_set(event: threading.Event, callback: Callable[[], None]) -> None:
    event.wait()
    callback()


def _analyse_frame(
    service: Service, pipeline: Pipeline, captured: CapturedFrame, governor: Governor
) -> None:
    settings, start_time = service.settings, time.monotonic()
    if not (result := pipeline.process_frame(captured.frame)):
        return
    service.owner.refresh_snapshot()  # before any callback can read it
    if is_recording_enabled(settings):
        service.clips.add_frame(result.frame)
    if (improved_views := service.best_views.find_improved_views(result)) or result.updates:
        high_resolution_frame = captured.high_resolution_frame and apply_masks(
            captured.high_resolution_frame, settings.masks
        )
        service.event_writer.submit(
            result.updates, result.frame, high_resolution_frame, improved_views
        )
    if result.ignored_crossings:
        service.event_writer.count_crossings(result.ignored_crossings)
    service.parcels.update(settings, pipeline, result)
    governor.set_max_budget(settings.looks_per_second)
    pipeline.scheduler.budget = governor.update_budget(start_time, time.monotonic())
    service.camera_input.record_analysis(captured, pipeline.is_idle)
    service.latest_result = result
    service.frame_callbacks(result)


def _interrupt_analysis(service: Service) -> None:
    service.event_writer.submit(service.owner.execute(Pipeline.interrupt))
    service.clips.interrupt()
    service.best_views = BestViewSelector()
    service.latest_result = None
    service.change_callbacks()


def _set_camera_state(
    service: Service, state: str, systemd: SystemdNotifier, health: HealthPublisher
) -> None:
    if state != service.camera_state:
        service.camera_state = state
        health.publish()
        systemd.notify(f"STATUS=camera: {state}")
        service.change_callbacks()


def _shut_down(service: Service, health: HealthPublisher, is_fast_shutdown: bool) -> None:
    service.camera_input.close(0)
    _interrupt_analysis(service)
    store_timeout, send_timeout = FAST_SHUTDOWN_TIMEOUTS if is_fast_shutdown else SHUTDOWN_TIMEOUTS
    service.event_writer.close(store_timeout)
    service.parcels.save()
    service.saver.finish(is_fast_shutdown)
    service.publisher.close(
        send_timeout if service.mqtt_client.is_connected or not is_fast_shutdown else 0
    )
    if service.settings.broker and len(service.store.outbox):
        log.warning("%d messages wait in the outbox for the next start", len(service.store.outbox))
    service.camera_state = "offline"
    health.publish()
    service.store.clock.save()
