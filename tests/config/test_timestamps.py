"""Dates without separators, which must not be read as Unix seconds."""

import pytest

from scenewise.config.timestamps import parse_timestamp
from scenewise.core.errors import InputError

MIDNIGHT = 1830294000  # 2028-01-01 in Berlin


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("20280101", MIDNIGHT),
        ("202801010130", MIDNIGHT + 5400),
        ("20280101013005", MIDNIGHT + 5405),
        ("20280101t0130", MIDNIGHT + 5400),
        ("20280101T000000Z", MIDNIGHT + 3600),
        ("1830294000.5", MIDNIGHT + 0.5),
        ("0", 0),
    ],
)
def test_iso_basic_format_is_a_date(text, expected):
    assert parse_timestamp(text, "Europe/Berlin") == expected


@pytest.mark.parametrize("text", ["2028", "202801", "20281301", "31012028", "1830294000000"])
def test_an_ambiguous_number_is_rejected(text):
    with pytest.raises(InputError, match="is not a time"):
        parse_timestamp(text)
