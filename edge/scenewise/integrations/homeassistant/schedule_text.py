"""The schedule as one line for a text entity: `mon-fri 08:00-18:00; sat,sun 22:00-06:00`."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from scenewise.config.schedule import DAYS, Period
from scenewise.core.errors import InputError

MAX_TEXT_LENGTH = 255  # maximum length of a Home Assistant state
_PERIOD = re.compile(r"([a-z ,-]*?) ?(\d[\d:.]+)-(\d[\d:.]+)")


def format_schedule(schedule: Sequence[Period]) -> str:
    """Return `schedule` as one line that `parse_schedule` accepts."""
    return "; ".join(f"{_format_days(p.days)} {p.start}-{p.end}".strip() for p in schedule)


def parse_schedule(text: str) -> list[dict[str, Any]]:
    """Parse `text` into a value for the `schedule` setting, which validates the times."""
    normalised = re.sub(r" ?[-\u2013] ?", "-", " ".join(text.casefold().split()))
    periods = []
    for part in filter(None, map(str.strip, normalised.split(";"))):
        try:
            if not (match := _PERIOD.fullmatch(part)):
                raise ValueError
            days = [
                day for span in re.findall("[a-z-]+", match[1]) for day in _expand_day_span(span)
            ]
        except ValueError:
            raise InputError(f"{part[:60]!r} is not like 'mon-fri 22:00-06:00'") from None
        periods.append({"days": days, "start": match[2], "end": match[3]})
    return periods


def _expand_day_span(span: str) -> list[str]:
    if "-" not in span:
        return [span]
    first, last = (DAYS.index(name[:3]) for name in span.split("-"))
    return [DAYS[(first + step) % 7] for step in range((last - first) % 7 + 1)]


def _format_days(days: Sequence[str]) -> str:
    runs = [list(run) for is_included, run in groupby(DAYS, days.__contains__) if is_included]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(run) for run in runs)
