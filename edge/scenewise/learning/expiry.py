"""Expiry of crops by calendar time, for programs that lack the service's running-time clock."""

import time
from pathlib import Path

from scenewise.config.settings import Settings
from scenewise.learning.learner import Learner
from scenewise.learning.serialisation import find_oldest_image_time, snapshot_learner, strip_images
from scenewise.storage.archive import DamagedFileError
from scenewise.storage.state_deltas import load_with_deltas
from scenewise.storage.state_directory import LEARNED_FILES, StateSnapshot, read_state, write_state


def save_learner(settings: Settings, learner: Learner) -> None:
    """Write `learner` to `settings.state`, without the crops older than `settings.media_days`.

    Do nothing if there is no state directory, or `settings.frozen` is set.
    """
    if not settings.state or settings.frozen:
        return
    learner.timestamp_images(time.time())
    if not settings.media_days:
        learner.expire_images(0, 0)
    cutoff = _get_cutoff(settings.media_days)
    for example in learner.list_samples_with_images():
        if example.saved_at <= cutoff:
            example.erase_image()
    write_state(Path(settings.state), snapshot_learner(settings, learner))
    _expire_previous_state(Path(settings.state), cutoff)


def expire_stored_images(state_directory: Path, media_days: float) -> None:
    """Erase the crops older than `media_days` from the state files in `state_directory`.

    The caller must hold the directory's lock.
    """
    cutoff, snapshot = _get_cutoff(media_days), read_state(state_directory, is_owner=True)
    if snapshot and find_oldest_image_time(snapshot) < cutoff:
        write_state(state_directory, strip_images(snapshot, saved_before=cutoff))
    _expire_previous_state(state_directory, cutoff)


def _get_cutoff(media_days: float) -> float:
    """Return the Unix time before which a crop has expired. With 0 days, undated ones have too."""
    return time.time() - media_days * 86400 if media_days else float("inf")


def _expire_previous_state(state_directory: Path, cutoff: float) -> None:
    path = state_directory / LEARNED_FILES[1]
    try:
        is_expired = find_oldest_image_time(StateSnapshot(*load_with_deltas(path))) < cutoff
    except FileNotFoundError:
        return
    except DamagedFileError:  # useless as a fallback, but its crops could be extracted
        is_expired = True
    if is_expired:
        path.unlink()
