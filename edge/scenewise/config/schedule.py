"""The weekly schedule: periods of the camera's local time."""

import re
from datetime import datetime, time
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import Struct

DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
MAX_PERIODS = 28
_FULL_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


class Period(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """Starts on each of `days`. If `end` is not after `start`, it ends on the next day."""

    days: tuple[str, ...] = ()  # empty: every day
    start: str
    end: str

    def __post_init__(self) -> None:
        for day in self.days:
            if day not in DAYS:
                raise ValueError(f"days: {day[:20]!r} is not one of {', '.join(DAYS)}")
        for time_of_day in (self.start, self.end):
            if not re.fullmatch(r"([01][0-9]|2[0-3]):[0-5][0-9]", time_of_day):
                raise ValueError(
                    f"{time_of_day[:20]!r} is not a time of day, such as '06:30' or '22:00'"
                )

    def contains(self, moment: datetime) -> bool:
        """Return whether the local time `moment` is within the period."""
        time_of_day, today = moment.strftime("%H:%M"), moment.weekday()
        if self.start < self.end:
            return self._starts_on(today) and self.start <= time_of_day < self.end
        if self._starts_on(today) and time_of_day >= self.start:
            return True
        return self._starts_on(today - 1) and time_of_day < self.end

    def _starts_on(self, weekday: int) -> bool:
        return not self.days or DAYS[weekday] in self.days


def to_local_time(unix_time: float, time_zone: str | None) -> datetime:
    """Convert `unix_time` (seconds) to `time_zone`, or to the system's zone if that is None."""
    return datetime.fromtimestamp(unix_time, ZoneInfo(time_zone) if time_zone else None)


def normalise_period_table(table: dict[str, Any]) -> dict[str, Any]:
    """Normalise `table` in place. Accepts "Monday, tue", "6:30", "24:00" and TOML times."""
    if isinstance(days := table.get("days"), str):
        days = re.findall(r"[^,;\s]+", days)
    if isinstance(days, list):
        table["days"] = [_abbreviate_day(str(day).strip().casefold()) for day in days]
    for key in ("start", "end"):
        if isinstance(time_of_day := table.get(key), str | time):
            match = re.fullmatch(r"\s*(\d\d?)[:.](\d\d)(:00)?\s*", str(time_of_day))
            table[key] = (
                f"{match[1]:0>2}:{match[2]}".replace("24:00", "00:00") if match else time_of_day
            )
    return table


def _abbreviate_day(name: str) -> str:
    return name[:3] if len(name) > 2 and any(d.startswith(name) for d in _FULL_NAMES) else name
