"""Crossing counts per line and local day. They persist when a line is renamed or moved."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import msgspec

from scenewise.config.areas import DIRECTIONS, Line, Point, normalise_name
from scenewise.config.schedule import to_local_time
from scenewise.config.settings import Settings
from scenewise.storage.database import Database, Statement

MAX_MOVE_DISTANCE = 0.2  # of the image; same name and one end this close
MAX_JITTER_DISTANCE = 0.05  # any name and one end this close
MAX_LOGGED_CROSSINGS = 50_000  # older ones stay on their day when the clock or time zone changes
_ON_CONFLICT_ADD = (
    "ON CONFLICT (line, day) DO UPDATE "
    "SET forward = forward + excluded.forward, backward = backward + excluded.backward"
)
ADD = f"INSERT INTO crossings VALUES (?, ?, ?, ?) {_ON_CONFLICT_ADD}"
# Adds the logged crossings to their days' totals, times a factor of 1 or -1.
ADD_LOGGED = (
    "INSERT INTO crossings SELECT line, day, ? * sum(is_forward), ? * sum(NOT is_forward) "
    f"FROM crossing_log WHERE line NOTNULL AND day NOTNULL GROUP BY line, day {_ON_CONFLICT_ADD}"
)
LOG_CROSSING = "INSERT INTO crossing_log VALUES (NULL, ?, ?, ?, ?, ?)"
TRIM_LOG = "DELETE FROM crossing_log WHERE number <= (SELECT max(number) FROM crossing_log) - ?"


class _StoredLine(msgspec.Struct, frozen=True, array_like=True):
    """Stored as an array: add fields at the end only, with defaults."""

    name: str
    points: tuple[Point, ...]
    view: str  # the rotation, flip and size that `points` refer to
    is_reversed: bool = False  # relative to its first definition; `in` is stored as backward
    is_active: bool = True

    def label_counts(self, forward: int, backward: int) -> dict[str, int]:
        counts = (backward, forward) if self.is_reversed else (forward, backward)
        return dict(zip(DIRECTIONS, counts, strict=True))

    def measure_end_distances(self, line: Line) -> tuple[list[float], bool]:
        """Return the distances to the end points of `line`, and whether it is reversed."""
        forward = list(map(math.dist, self.points, line.points))
        backward = list(map(math.dist, self.points, line.points[::-1]))
        return (backward, True) if sum(backward) < sum(forward) else (forward, False)


class Today(NamedTuple):
    lines: dict[str, dict[str, int]]
    since: int  # midnight, in Unix seconds


class LineCounts:
    """Thread-safe. `now` is in Unix seconds."""

    def __init__(self, database: Database, boot_number: int) -> None:
        self._database, self._lock = database, threading.Lock()
        self._boot_number, self._has_settings = boot_number, False
        self._time_zone: str | None = None
        self._day, self._counts = "", dict[int, tuple[int, int]]()
        self._stored_lines: dict[int, _StoredLine] = {}
        rows = database.read("SELECT number, body FROM lines ORDER BY number")
        self._last_number: int = rows[-1][0] if rows else 0
        for number, body in rows:
            with suppress(ValueError, TypeError):  # a corrupt row
                self._stored_lines[number] = msgspec.msgpack.decode(body, type=_StoredLine)

    def apply_settings(self, settings: Settings) -> None:
        """Match the lines of `settings` to the stored lines, and apply its time zone."""
        view = f"{settings.rotation} {settings.flip} {settings.size}"
        with self._lock:
            is_new_time_zone = not self._has_settings or settings.time_zone != self._time_zone
            self._has_settings = True
            self._time_zone, previous_lines = settings.time_zone, self._stored_lines
            numbers = _match_lines(settings.lines, view, previous_lines)
            stored_lines = {
                n: msgspec.structs.replace(stored, is_active=False)
                for n, stored in previous_lines.items()
            }
            for line in settings.lines:
                is_reversed = False
                if number := numbers.get(line):
                    stored = stored_lines.pop(number)
                    is_reversed = stored.is_reversed != (
                        stored.view == view and stored.measure_end_distances(line)[1]
                    )
                else:
                    number = self._last_number = self._last_number + 1
                stored_lines[number] = _StoredLine(line.name, line.points, view, is_reversed)
            self._stored_lines = stored_lines
        self._database.write(
            ("REPLACE INTO lines VALUES (?, ?)", (number, msgspec.msgpack.encode(line)))
            for number, line in stored_lines.items()
            if line != previous_lines.get(number)
        )
        if is_new_time_zone:
            self._reassign_days(0.0)

    def shift_times(self, step: float) -> None:
        """Move this boot's crossings by `step` seconds, to other days if need be."""
        self._reassign_days(step)

    def add(self, crossings: Iterable[tuple[str, str]], now: float) -> None:
        """Count `crossings`, as (line name, direction), at `now`."""
        statements: list[Statement] = []
        with self._lock:
            for name, direction in crossings:
                for number, line in self._list_active_lines():
                    if line.name == name:
                        forward, backward = self._load_day_counts(now).get(number, (0, 0))
                        is_forward = (direction == DIRECTIONS[0]) != line.is_reversed
                        self._counts[number] = forward + is_forward, backward + (not is_forward)
                        statements.append((ADD, (number, self._day, is_forward, not is_forward)))
                        row = (number, self._day, is_forward, now, self._boot_number)
                        statements.append((LOG_CROSSING, row))
        if statements:
            self._database.write([*statements, (TRIM_LOG, (MAX_LOGGED_CROSSINGS,))])

    def get_today(self, now: float) -> Today:
        """Return each line's counts for the local day of `now`."""
        with self._lock:
            counts = self._load_day_counts(now)
            lines = {
                line.name: line.label_counts(*counts.get(n, (0, 0)))
                for n, line in self._list_active_lines()
            }
        midnight = to_local_time(now, self._time_zone).replace(hour=0, minute=0, second=0, fold=0)
        return Today(lines, int(midnight.timestamp()))

    def get_daily_counts(self, limit: int = 31) -> dict[str, list[dict[str, Any]]]:
        """Return each line's latest `limit` days with a crossing, newest first."""
        query = "SELECT day, forward, backward FROM crossings WHERE line = ? ORDER BY day DESC"
        return {
            line.name: [
                {"day": day, **line.label_counts(*counts)}
                for day, *counts in self._database.read(f"{query} LIMIT ?", number, limit)
            ]
            for number, line in self._list_active_lines()
        }

    def _reassign_days(self, step: float) -> None:
        """Add `step` seconds to this boot's crossings, then move each to its local day's total.

        They are grouped by quarter of an hour, since every time zone's days begin on one.
        """
        query = (
            "SELECT CAST((time + (boot = ?) * ?) / 900 AS INTEGER) * 900 AS quarter, day, "
            "min(number), max(number) FROM crossing_log "
            "WHERE quarter BETWEEN -1e10 AND 1e11 GROUP BY 1, 2"  # unless the time is corrupt
        )
        update = (
            "UPDATE crossing_log SET day = ? "
            "WHERE number BETWEEN ? AND ? AND CAST(time / 900 AS INTEGER) * 900 = ?"
        )
        updates: list[Statement] = [
            (update, (day, first, last, quarter))
            for quarter, old_day, first, last in self._database.read(query, self._boot_number, step)
            if (day := self._get_day(quarter)) != old_day
        ]
        statements: list[Statement] = []
        if step:
            shift = "UPDATE crossing_log SET time = time + ? WHERE boot = ?"
            statements.append((shift, (step, self._boot_number)))
        if updates:
            statements += [(ADD_LOGGED, (-1, -1)), *updates, (ADD_LOGGED, (1, 1))]
            statements.append(("DELETE FROM crossings WHERE forward = 0 AND backward = 0", ()))
        if statements and self._database.write(statements):
            with self._lock:
                self._day = ""  # invalidates the cached counts

    def _get_day(self, unix_time: float) -> str:
        return to_local_time(unix_time, self._time_zone).date().isoformat()

    def _list_active_lines(self) -> list[tuple[int, _StoredLine]]:
        return [(number, line) for number, line in self._stored_lines.items() if line.is_active]

    def _load_day_counts(self, now: float) -> dict[int, tuple[int, int]]:
        if (day := self._get_day(now)) != self._day:
            query = "SELECT line, forward | 0, backward | 0 FROM crossings WHERE day = ?"
            rows = self._database.read(query, day)
            self._day, self._counts = day, {row[0]: (row[1] or 0, row[2] or 0) for row in rows}
        return self._counts


def _match_lines(
    lines: Sequence[Line], view: str, stored_lines: dict[int, _StoredLine]
) -> dict[Line, int]:
    """Return the stored number of each matching line. A deleted line matches if unchanged."""

    def has_same_name(stored: _StoredLine, line: Line) -> bool:
        return normalise_name(stored.name) == normalise_name(line.name)

    def is_within(
        stored: _StoredLine, line: Line, max_distance: float, aggregate: Callable[..., float]
    ) -> bool:
        return (
            stored.view == view and aggregate(stored.measure_end_distances(line)[0]) <= max_distance
        )

    rules: list[Callable[[_StoredLine, Line], bool]] = [
        lambda stored, line: (
            stored.is_active and has_same_name(stored, line) and is_within(stored, line, 0, max)
        ),
        lambda stored, line: stored.is_active and is_within(stored, line, 0, max),
        lambda stored, line: (
            stored.is_active
            and has_same_name(stored, line)
            and (stored.view != view or is_within(stored, line, MAX_MOVE_DISTANCE, min))
        ),
        lambda stored, line: stored.is_active and is_within(stored, line, MAX_JITTER_DISTANCE, max),
        lambda stored, line: has_same_name(stored, line) and is_within(stored, line, 0, max),
        lambda stored, line: (
            stored.is_active
            and (
                is_within(stored, line, MAX_MOVE_DISTANCE, max)
                or is_within(stored, line, MAX_JITTER_DISTANCE, min)
            )
        ),
    ]
    matches: dict[Line, int] = {}
    pairs = sorted(
        product(lines, stored_lines),
        key=lambda pair: sum(stored_lines[pair[1]].measure_end_distances(pair[0])[0]),
    )
    for rule in rules:
        for line, number in pairs:  # nearest first
            if (
                line not in matches
                and number not in matches.values()
                and rule(stored_lines[number], line)
            ):
                matches[line] = number
    return matches
