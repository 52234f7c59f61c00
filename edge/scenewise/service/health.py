"""Builds and publishes the health report."""

import shutil
import threading
import time
from importlib.metadata import version

import msgspec

from scenewise.config.schedule import to_local_time
from scenewise.core.memory import release_free_memory
from scenewise.core.threads import describe_thread_failures
from scenewise.service import CommandResult
from scenewise.service.arming import find_alert_problem, get_arming_state
from scenewise.service.runtime import Service
from scenewise.service.system_metrics import read_resident_mib, read_temperature

VERSION = version("scenewise")
PUBLISH_INTERVAL_SECONDS = 60.0
SETTLING_SECONDS = 10.0  # after a change, until the rates show it


def build_health_report(service: Service) -> CommandResult:
    """Return the health report of `service`, as docs/mqtt.schema.json defines it."""
    latest, frame_counts, rates = (
        service.latest_result,
        service.camera_input.frame_counts,
        service.rates,
    )
    return {
        "name": service.settings.name,
        "version": VERSION,
        "model_version": service.snapshot.model_version,
        "uptime": round(time.monotonic() - rates.start_time),
        "camera": service.camera_state,
        "camera_problem": service.camera_input.reader.error_message,
        "record_problem": service.camera_input.main_stream_error,
        "frame_size": [latest.frame.width, latest.frame.height] if latest else None,
        "frame_rate": round(rates.frame_rate, 1),
        "analysis_rate": round(rates.analysis_rate, 1),
        "looks_per_second": round(service.snapshot.detector_budget, 1),
        "dropped_frames": frame_counts["dropped"],
        "corrupt_frames": frame_counts["corrupt"],
        "reconnections": max(0, frame_counts["openings"] - 1),
        "cpu_percent": round(100 * rates.cpu_load, 1),
        "memory_mib": read_resident_mib(),
        "temperature": read_temperature(),
        "disk_free_mib": shutil.disk_usage(service.state_directory).free >> 20,
        "disk_problem": service.store.error_message,
        "broker": service.mqtt_client.is_connected,
        "broker_problem": service.mqtt_client.error_message,
        "outbox": len(service.store.outbox),
        "alerts": service.settings.alerts,
        "frozen": service.settings.frozen,
        "page": service.page_url,
        "arming": get_arming_state(service.settings, time.time()),
        "alert_problem": find_alert_problem(service.settings, service.snapshot.alert_labels),
        "thread_problem": describe_thread_failures(since=rates.start_time),
        "notify_problem": service.notify_problem,
        "notify_queue": service.notify_queue_length,
        "time": int(time.time()),
        "unnamed_objects": service.snapshot.unnamed_count,
    }


class HealthPublisher:
    def __init__(self, service: Service) -> None:
        self._service, self._next_publish_time = service, time.monotonic() + SETTLING_SECONDS
        self._conditions: tuple[object, ...] = ()
        self._publish_lock = threading.Lock()
        service.mqtt_client.on_connect(self.publish)

    def update(self, now: float) -> None:
        """Update the rates, and publish if due at `now` (monotonic seconds) or after a change."""
        frame_counts = self._service.camera_input.frame_counts
        self._service.rates.update(now, frame_counts["received"], frame_counts["analysed"])
        self._publish_if_changed()
        if now >= self._next_publish_time:
            self._next_publish_time = now + PUBLISH_INTERVAL_SECONDS
            release_free_memory()
            self.publish(with_camera=False)

    def publish(self, with_camera: bool = True) -> None:
        """Publish the health report, and with `with_camera` also the camera state."""
        client = self._service.mqtt_client
        with self._publish_lock:  # otherwise an older report could be retained last
            if with_camera:
                client.publish(f"{client.prefix}/camera", self._service.camera_state, retain=True)
                self._next_publish_time = min(
                    self._next_publish_time, time.monotonic() + 2 * SETTLING_SECONDS
                )
            if client.is_connected:
                health = msgspec.json.encode(build_health_report(self._service))
                client.publish(f"{client.prefix}/health", health, retain=True)

    def _publish_if_changed(self) -> None:
        """Poll the values that change without a command or frame: errors, arming and the date."""
        service, now = self._service, time.time()
        day = to_local_time(now, service.settings.time_zone).date()
        conditions = (
            service.mqtt_client.error_message,
            service.store.error_message,
            service.notify_problem,
            get_arming_state(service.settings, now),
            describe_thread_failures(since=service.rates.start_time),
            service.snapshot.unnamed_count > 0,
            day,
        )
        if conditions != self._conditions:
            self._conditions = conditions
            self.publish(with_camera=False)
            service.change_callbacks()
