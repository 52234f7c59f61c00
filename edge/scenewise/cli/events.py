"""`scenewise events`: events or daily counts, as a table, CSV or JSON."""

import csv
import json
import os
import sys
import tempfile
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from tabulate import tabulate

from scenewise.cli.parsing import parse_camera_settings
from scenewise.config.areas import DIRECTIONS, normalise_name
from scenewise.config.schedule import to_local_time
from scenewise.config.settings import Settings
from scenewise.config.timestamps import parse_timestamp
from scenewise.core.errors import InputError
from scenewise.storage.database import DATABASE_NAME, copy_database
from scenewise.storage.events import MAX_EVENTS, MAX_PAGE_SIZE, EventStore
from scenewise.storage.media import MediaStore

FILTERS = ("label", "kind", "zone", "line", "kept", "since", "until")
EVENT_COLUMNS = (
    "id",
    "start",
    "duration",
    "label",
    "kind",
    "score",
    "zones",
    "crossed",
    "armed",
    "kept",
)
DAILY_COLUMNS = ("day", "name", "counted", "count")
DEFAULT_TABLE_ROWS = 50  # unless a limit is given
MAX_DAYS = 100_000
MAX_UNIX_TIME = 1e11

Row = dict[str, Any]


def execute_command(args: Namespace) -> None:
    """Run `scenewise events` with the parsed `args`."""
    filters = {key: vars(args)[key] for key in FILTERS}
    try:
        print_events(parse_camera_settings(args), filters, args.daily, args.format, args.limit)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_events(
    settings: Settings,
    filters: dict[str, Any],
    is_daily: bool,
    output_format: str,
    limit: int | None,
) -> None:
    """Print up to `limit` events, or daily counts if `is_daily`, in `output_format`.

    `filters` are unparsed arguments of `EventStore.query_events`.
    """
    if limit is not None and limit < 1:
        raise InputError("--limit must be 1 or more")
    time_zone = settings.time_zone
    filters = {key: value for key, value in filters.items() if value is not None}
    filters |= {
        key: parse_timestamp(filters[key], time_zone)
        for key in ("since", "until")
        if key in filters
    }
    with _open_store_copy(Path(settings.state or "")) as store:
        if "label" in filters:
            matches = (
                label
                for label in store.list_labels()
                if normalise_name(label) == normalise_name(filters["label"])
            )
            filters["label"] = next(matches, filters["label"])
        rows = (_iterate_daily_rows if is_daily else _iterate_event_rows)(store, filters, time_zone)
        columns = DAILY_COLUMNS if is_daily else EVENT_COLUMNS
        WRITERS[output_format](
            columns,
            islice(rows, limit or (DEFAULT_TABLE_ROWS if output_format == "table" else None)),
        )
        if not limit and next(rows, None):
            print("There are more: give --limit, or --format csv.", file=sys.stderr)


@contextmanager
def _open_store_copy(state_directory: Path) -> Iterator[EventStore]:
    """Open a copy, since a running service holds the database's exclusive lock."""
    if not (state_directory / DATABASE_NAME).exists():
        raise InputError(f"{state_directory} holds no events; give --name, --state or --config")
    with tempfile.TemporaryDirectory() as scratch_directory:
        copy_database(state_directory, Path(scratch_directory))
        with closing(EventStore(Path(scratch_directory))) as store:
            store.media = MediaStore(state_directory)
            store.index_older_events(MAX_EVENTS)
            if store.error_message:
                raise InputError(
                    f"there is not enough space for a copy of the events in {scratch_directory}"
                )
            yield store


def _iterate_event_rows(
    store: EventStore, filters: dict[str, Any], time_zone: str | None
) -> Iterator[Row]:
    kept_ids, before = store.media.list_kept(), None
    while page := store.query_events(before=before, limit=MAX_PAGE_SIZE, **filters):
        for event in page:
            start = to_local_time(event.start, time_zone)
            start = start if start.tzinfo else start.astimezone()
            crossed = [{"line": line, "direction": direction} for line, direction in event.crossed]
            values = (event.id, start.isoformat(timespec="seconds"), event.duration, event.label)
            other_values = (
                event.kind,
                event.score,
                list(event.zones),
                crossed,
                event.armed,
                event.id in kept_ids,
            )
            yield dict(zip(EVENT_COLUMNS, (*values, *other_values), strict=True))
        before = page[-1].id


def _iterate_daily_rows(
    store: EventStore, filters: dict[str, Any], time_zone: str | None
) -> Iterator[Row]:
    def get_day(unix_time: float) -> str:
        return to_local_time(unix_time, time_zone).date().isoformat()

    counts: Counter[tuple[str, str, str]] = Counter()
    for label in [filters["label"]] if "label" in filters else store.list_labels():
        for quarter, count in store.count_events(**filters | {"label": label}):
            counts[get_day(quarter), label, "events"] += count
    if filters.keys() <= {"since", "until", "line"}:  # line counts support no other filter
        first, last = (
            get_day(min(max(unix_time, 0), MAX_UNIX_TIME))
            for unix_time in (filters.get("since", 0), filters.get("until", MAX_UNIX_TIME) - 0.001)
        )
        for line, days in store.line_counts.get_daily_counts(MAX_DAYS).items():
            if normalise_name(filters.get("line", line)) == normalise_name(line):
                for day in (day for day in days if first <= day["day"] <= last):
                    counts.update(
                        {(day["day"], line, direction): day[direction] for direction in DIRECTIONS}
                    )
    for key in sorted(counts, key=lambda entry: entry[0], reverse=True):
        yield dict(zip(DAILY_COLUMNS, (*key, counts[key]), strict=True))


def _format_cell(value: Any) -> str:
    if isinstance(value, list):
        return "; ".join(map(_format_cell, value))
    if isinstance(value, dict):
        return "{line} ({direction})".format(**value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value)


def _write_table(columns: tuple[str, ...], rows: Iterable[Row]) -> None:
    cells = [[_format_cell(value) for value in row.values()] for row in rows]
    print(tabulate(cells, columns, tablefmt="plain", disable_numparse=True))


def _write_csv(columns: tuple[str, ...], rows: Iterable[Row]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(columns)
    for row in rows:  # a leading quote prevents formula injection
        cells = map(_format_cell, row.values())
        writer.writerow("'" * cell.startswith(("=", "+", "-", "@")) + cell for cell in cells)


def _write_json(_columns: tuple[str, ...], rows: Iterable[Row]) -> None:
    """Stream the rows, since they may not fit in memory."""
    print("[", end="")
    for number, row in enumerate(rows):
        print("," * bool(number), json.dumps(row), sep="\n", end="")
    print("\n]")


WRITERS = {"table": _write_table, "csv": _write_csv, "json": _write_json}
