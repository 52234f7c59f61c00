"""`fleet status`: each camera's last reported state."""

import json
import time
from collections.abc import Sequence
from typing import Any

from scenewise.core.errors import InputError
from scenewise_trainer.fleet.session import Camera

COLUMNS = {
    "VERSION": "version",
    "MODEL": "model_version",
    "FPS": "analysis_rate",
    "CPU%": "cpu_percent",
    "MEM MiB": "memory_mib",
    "DISK MiB": "disk_free_mib",
    "°C": "temperature",
    "OUTBOX": "outbox",
}
PROBLEM_FIELDS = (
    "camera_problem",
    "disk_problem",
    "broker_problem",
    "alert_problem",
    "thread_problem",
    "notify_problem",
)


def format_table(cameras: Sequence[Camera]) -> str:
    """Return a text table with one row for each of `cameras`, and a summary line."""
    rows = [["CAMERA", "STATE", "LAST CONTACT", "STARTER", *COLUMNS, "NOTES"]]
    for camera in cameras:
        metrics = [camera.health.get(key) for key in COLUMNS.values()]
        cells = [
            camera.name,
            _get_state(camera),
            _format_last_contact(camera),
            _get_starter(camera),
        ]
        cells += [*metrics, "; ".join(_list_notes(camera))]
        rows.append([sanitize_text("-" if cell is None else str(cell)) for cell in cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    online, watching = sum(c.is_online for c in cameras), sum(c.is_watching for c in cameras)
    return "\n".join([*lines, f"{len(cameras)} cameras: {online} online, {watching} watching"])


def format_json(cameras: Sequence[Camera]) -> str:
    """Return the state of `cameras` as a JSON array."""
    return json.dumps([_describe_camera(camera) for camera in cameras], indent=2)


def check_cameras_are_up(cameras: Sequence[Camera]) -> None:
    """Raise InputError that names those of `cameras` that are offline or have no picture."""
    if names := [c.name for c in cameras if not c.is_online or c.source_state == "offline"]:
        raise InputError(f"down: {', '.join(map(sanitize_text, names))}")


def sanitize_text(text: str) -> str:
    """Truncate the untrusted `text` and replace its control characters with spaces."""
    return "".join(character if character.isprintable() else " " for character in text[:300])


def _describe_camera(camera: Camera) -> dict[str, Any]:
    return {
        "name": camera.name,
        "state": _get_state(camera),
        "last_contact": _get_last_contact(camera),
        "starter": _get_starter(camera),
        "health": camera.health,
        "fleet_key": (camera.report and camera.report.owner) or None,
        "pushes_waiting": len(camera.pending_orders),
        "push_problem": _get_push_error(camera) or None,
    }


def _get_starter(camera: Camera) -> str | None:
    return (camera.report and camera.report.starter) or None


def _get_last_contact(camera: Camera) -> float | None:
    """Return the Unix time of the last health report of `camera`, by its own clock."""
    unix_time = camera.health.get("time")
    return unix_time if isinstance(unix_time, int | float) and 0 < unix_time < 1e11 else None


def _format_last_contact(camera: Camera) -> str | None:
    if (unix_time := _get_last_contact(camera)) is None:
        return None
    if 0 <= (age_seconds := time.time() - unix_time) < 3600:
        return f"{age_seconds // 60:.0f} min ago"
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(unix_time))


def _get_state(camera: Camera) -> str:
    if not camera.is_online:
        return "offline" if camera.is_seen else "never seen"
    return {"offline": "no picture", "": "starting"}.get(camera.source_state, camera.source_state)


def _get_push_error(camera: Camera) -> str:
    results = camera.report.results if camera.report else ()
    # Report every failure in a batch of queued orders, not only the last.
    last_serial = results[-1].serial if results else 0
    retained_serials = {order.serial for order in camera.orders}
    problems = [
        a.problem for a in results if a.problem and a.serial in (last_serial, *retained_serials)
    ]
    return "; ".join(problems)


def _list_notes(camera: Camera) -> list[str]:
    notes = [str(camera.health.get(key) or "") for key in PROBLEM_FIELDS]
    if camera.health.get("alerts") is False and not camera.health.get("alert_problem"):
        notes.append("alerts are off")
    if (arming := camera.health.get("arming", "armed")) != "armed":
        notes.append(str(arming))
    if camera.pending_orders:
        notes.append(f"pushes waiting: {len(camera.pending_orders)}")
    if problem := _get_push_error(camera):
        notes.append(f"push failed: {problem}")
    return [note for note in notes if note]
