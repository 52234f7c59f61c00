"""Parsing of timestamps in a query or a flag."""

import math
import re
from datetime import datetime
from zoneinfo import ZoneInfo

from scenewise.core.errors import InputError

# ISO 8601 basic format: 20280101, 20280101T1830 or 20280101183000, with an optional offset.
BASIC_FORMAT = re.compile(r"(\d{4})(\d\d)(\d\d)(?:[T ]?(\d\d):?(\d\d)(?::?(\d\d))?([Z+-].*)?)?")
# A year, a year and month, or Unix milliseconds. None of them is meant as Unix seconds.
AMBIGUOUS_NUMBER = re.compile(r"20\d\d(\d\d)?|\d{13}")


def parse_timestamp(text: str, time_zone: str | None = None) -> float:
    """Return `text`, an ISO date or time or a number of Unix seconds, as Unix seconds.

    A time without an offset is in `time_zone` (default: the system's). 8, 12 or 14 digits are an
    ISO date or time without separators.
    """
    iso_text = text = text.strip().upper()
    try:
        if AMBIGUOUS_NUMBER.fullmatch(text):
            raise ValueError(text)
        if basic := BASIC_FORMAT.fullmatch(text):
            iso_text = "{}-{}-{}T{}:{}:{}".format(*basic.groups("00")) + (basic[7] or "")
        elif re.fullmatch(r"-?[\d.]+(E\+?\d+)?", text) and math.isfinite(float(text)):
            return float(text)
        # In a URL, an unescaped + arrives as a space.
        offset = re.sub(r"(:\d\d(\.\d+)?) (\d\d:\d\d)$", r"\1+\3", iso_text.replace("Z", "+00:00"))
        moment = datetime.fromisoformat(offset)
        if time_zone and not moment.tzinfo:
            moment = moment.replace(tzinfo=ZoneInfo(time_zone))
        return moment.timestamp()
    except (ValueError, OverflowError):
        raise InputError(
            f"{text[:40]!r} is not a time: give 2027-01-02, 2027-01-02T18:30 or Unix seconds"
        ) from None
