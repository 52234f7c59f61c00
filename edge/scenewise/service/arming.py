"""The arming state, and the check that the settings allow alerts."""

import logging
import time
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import product
from typing import Literal

from msgspec.structs import replace

from scenewise.config.areas import Area, normalise_name
from scenewise.config.schedule import to_local_time
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.object_classes import OBJECT_CLASSES

log = logging.getLogger(__name__)

MAX_SNOOZE_DAYS = 30
MAX_SNOOZE_MINUTES = MAX_SNOOZE_DAYS * 24 * 60
GRID = [(step + 0.5) / 24 for step in range(24)]  # normalised coordinates of the coverage test

Arming = Literal["armed", "disarmed", "snoozed", "outside schedule"]
ALERTS_OFF = "alerts are off"
NO_ALERT_LABEL = "no label is chosen to alert"
FULLY_MASKED = "masks and ignored areas cover the whole picture"


def get_arming_state(settings: Settings, now: float) -> Arming:
    """Return the arming state under `settings` at `now` (Unix seconds)."""
    if not settings.armed:
        return "disarmed"
    if is_snoozed(settings, now):
        return "snoozed"
    if settings.schedule:
        local_time = to_local_time(now, settings.time_zone)
        if not any(period.contains(local_time) for period in settings.schedule):
            return "outside schedule"
    return "armed"


def is_snoozed(settings: Settings, now: float) -> bool:
    """Return whether a snooze is active at `now` (Unix seconds).

    A `snooze_until` over MAX_SNOOZE_DAYS ahead is ignored, because the clock may be set back.
    """
    return 0 < (settings.snooze_until or 0) - now <= MAX_SNOOZE_MINUTES * 60


def check_snooze_until(settings: Settings) -> None:
    """Raise InputError if `snooze_until` is too far ahead for the snooze to start now."""
    if (settings.snooze_until or 0) - time.time() > MAX_SNOOZE_MINUTES * 60:
        raise InputError(
            f"snooze_until is more than {MAX_SNOOZE_DAYS} days ahead; "
            "set armed = false to disarm for longer"
        )


def drop_invalid_snooze(settings: Settings) -> Settings:
    """Return `settings` without a `snooze_until` that would otherwise take effect days later.

    This is not fatal at startup, because the cause may be a wrong system clock.
    """
    try:
        check_snooze_until(settings)
    except InputError as error:
        log.warning("The snooze is ignored: %s", error)
        return replace(settings, snooze_until=None)
    return settings


def make_snooze_changes(minutes: float) -> dict[str, int | None]:
    """Return the settings change for a snooze of `minutes`. 0 ends the snooze."""
    if not 0 <= minutes <= MAX_SNOOZE_MINUTES:
        raise InputError(f"a snooze lasts 0 to {MAX_SNOOZE_MINUTES} minutes")
    return {"snooze_until": int(time.time() + 60 * minutes) if minutes else None}


def find_alert_problem(settings: Settings, labels: Collection[str]) -> str:
    """Return why `settings` allow no alert, or "". `labels` include the custom labels."""
    if not settings.alerts:
        return ALERTS_OFF
    areas = (*settings.zones, *settings.lines)
    alert_labels = {*map(normalise_name, labels)} - {*map(normalise_name, settings.silent_labels)}
    alert_labels |= {
        label
        for label in (*OBJECT_CLASSES, *labels)
        if any(area.lists_label(label, "") for area in areas)
    }
    if not alert_labels:
        return NO_ALERT_LABEL
    for label in alert_labels:
        ignored = (area for area in settings.ignore if area.accepts_label(label, label))
        if not _covers_frame((*settings.masks, *ignored)):
            return ""
    return FULLY_MASKED


@lru_cache(maxsize=8)
def _covers_frame(areas: Sequence[Area]) -> bool:
    return all(any(area.contains(x, y) for area in areas) for x, y in product(GRID, GRID))
