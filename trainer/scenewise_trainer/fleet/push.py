"""`fleet push`: a staged rollout that starts with canaries and stops at the first failure."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from scenewise.core.errors import InputError
from scenewise.integrations.fleet.protocol import Task
from scenewise.integrations.fleet.tasks import check_pushable
from scenewise_trainer.fleet.changes import parse_changes
from scenewise_trainer.fleet.dispatch import Dispatcher
from scenewise_trainer.fleet.session import Camera, Session
from scenewise_trainer.fleet.status import sanitize_text

log = logging.getLogger(__name__)

MAX_WAVE_SIZE = 25


def prepare_task(
    pairs: list[str], file: Path | None, starter: Path | None,
    removes_starter: bool, copies_lessons: bool,
) -> tuple[Task, bytes]:  # fmt: skip
    """Validate the settings in `pairs` and `file`, or the `starter` directory.

    `removes_starter` and `copies_lessons` select those tasks instead. Return the task and the
    starter's archive, which is empty for any other task.
    """
    if sum(map(bool, (pairs or file, starter, removes_starter, copies_lessons))) != 1:
        raise InputError(
            "push either settings (--set, --settings), a --starter, the --shipped-starter "
            "or --lessons-from a camera"
        )
    if removes_starter or copies_lessons:
        return Task("remove_starter" if removes_starter else "import_lessons"), b""
    if starter:
        from scenewise.integrations.fleet.starter_archive import pack_starter

        return Task("starter"), pack_starter(starter)
    if not (changes := parse_changes(pairs, file)):
        raise InputError(f"{file} holds no settings")
    check_pushable(changes)
    return Task("settings", changes), b""


def push_task(
    dispatcher: Dispatcher, cameras: Sequence[Camera], task: Task, content: bytes,
    canary_count: int, soak_seconds: float, updated_names: list[str],
) -> None:  # fmt: skip
    """Roll `task` and its file `content` out to `cameras` through `dispatcher`.

    The first `canary_count` cameras are monitored for `soak_seconds` before the rest follow.
    The empty list `updated_names` receives the cameras that took `task` and, if none failed, those
    that are offline.
    """
    # Healthy cameras go first, because only they can reveal a regression.
    online = sorted((c for c in cameras if c.is_online), key=lambda camera: not camera.is_watching)
    if not online and len(cameras) > canary_count:
        raise InputError("none of these cameras is online to try it first; nothing was pushed")
    manifest = dispatcher.upload_starter(content) if content else None
    for wave in split_into_waves(online, canary_count):
        wave = [camera for camera in wave if camera.is_online]  # the rest are queued below
        watching = [camera for camera in wave if camera.is_watching]
        results = dispatcher.run_task(
            wave, task, manifest, should_stop=lambda result: result.problem
        )
        errors = {name: result.problem for name, result in results.items() if result.problem}
        # A camera has already tested a new broker or login, and disconnects to use it.
        changes_broker = any(key.startswith("broker") for key in task.settings)
        if not (errors or updated_names or changes_broker) and len(cameras) > len(wave):
            errors = _monitor_canaries(dispatcher.session, wave, watching, soak_seconds)
        updated_names += [name for name, result in results.items() if not result.problem]
        if errors:
            for name, problem in errors.items():
                log.error("%s: %s", name, sanitize_text(problem))
            if busy := [camera.name for camera in wave if camera.name not in results]:
                log.error("still at it, so see `fleet status`: %s", ", ".join(busy))
            updated_list = ", ".join(updated_names) or "no camera"
            raise InputError(f"stopped at the first failure; taken by {updated_list}")
        log.info("taken by %d of %d cameras", len(updated_names), len(cameras))
    remaining = [camera for camera in cameras if camera.name not in set(updated_names)]
    if offline := [camera for camera in remaining if camera.report]:
        dispatcher.queue_task(offline, task, manifest)
        log.info("waiting at the broker for %s", ", ".join(camera.name for camera in offline))
    updated_names += [camera.name for camera in remaining]
    if unseen := [camera.name for camera in remaining if not camera.report]:
        remedy = "write their cards again" if task.settings else "push again once they are online"
        raise InputError(
            f"not pushed to cameras that have never been online: {', '.join(unseen)}; {remedy}"
        )


def split_into_waves(cameras: Sequence[Camera], canary_count: int) -> Iterator[Sequence[Camera]]:
    """Split `cameras` into `canary_count` canaries, then waves that double the total."""
    start = 0
    while start < len(cameras):
        size = min(start, MAX_WAVE_SIZE) or canary_count
        yield cameras[start : start + size]
        start += size


def _monitor_canaries(
    session: Session, wave: list[Camera], watching: list[Camera], seconds: float
) -> dict[str, str]:
    """Return errors by camera name. A crash ends the wait; a source has `seconds` to reopen."""
    if seconds:
        log.info("watching %s for %d s", ", ".join(camera.name for camera in wave), seconds)
    session.wait_until(lambda: not all(camera.is_online for camera in wave), seconds)
    offline_errors = {
        camera.name: "went offline after the push" for camera in wave if not camera.is_online
    }
    without_frames = [camera.name for camera in watching if seconds and not camera.is_watching]
    return offline_errors or dict.fromkeys(without_frames, "lost its picture after the push")
