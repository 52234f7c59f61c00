"""A CSV reader that accepts spreadsheet dialects and encodings."""

import csv
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from scenewise.core.errors import InputError
from scenewise.core.files import read_text

SEPARATORS = ",;\t|"
WORKBOOKS = {".xlsx", ".xls", ".ods", ".numbers"}


@dataclass(frozen=True)
class Row:
    location: str  # file and line, for messages
    cells: dict[str, str]

    def get_text(self, column: str) -> str:
        """Return the cell in `column`. Raise `InputError` if it is empty."""
        if not self.cells.get(column):
            raise InputError(f"{self.location}: {column} is empty")
        return self.cells[column]

    def get_number(self, column: str) -> float:
        """Return the finite number in `column`, with a decimal point or comma."""
        integer_part, comma, fraction = (text := self.get_text(column)).partition(",")
        if comma and len(fraction) == 3:
            raise InputError(
                f"{self.location}: {column} {text!r} is ambiguous; use a decimal point"
            )
        try:
            value = float(f"{integer_part}.{fraction}" if comma else text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{self.location}: {column} must be a number, not {text!r}")
        return value

    def get_box(self) -> list[float]:
        """Return `x0, y0, x1, y1` from the columns x, y, w and h."""
        x, y, w, h = (self.get_number(column) for column in "xywh")
        if w < 0 or h < 0:
            raise InputError(f"{self.location}: a box cannot have a negative width or height")
        return [x, y, x + w, y + h]


def read_table(
    path: Path,
    columns: Sequence[str],
    default_columns: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> Iterator[Row]:
    """Yield the rows of `path` below the header that contains `columns`.

    A file that starts with a number has no header, and is read as `default_columns` if given.
    `aliases` maps other header names to the `columns` that they can replace.
    """
    if path.suffix.lower() in WORKBOOKS:
        raise InputError(f"{path} is a workbook: save it as CSV, in UTF-8")
    text = read_text(path)
    for separator in SEPARATORS:
        header: Sequence[str] = ()
        has_title, hint = False, ""
        for line, cells in _read_records(path, text, separator):
            location, names = f"{path}, line {line}", [cell.casefold() for cell in cells]
            if set(columns) <= {(aliases or {}).get(name, name) for name in names}:
                header, hint = names, ""
                if duplicates := [name for name in names if name and names.count(name) > 1]:
                    raise InputError(f"{location}: two columns are headed {duplicates[0]!r}")
                continue
            if not header and len(cells) >= len(columns) and cells[0][:1].isdigit():
                header = default_columns
                hint = f" (read by position, as no header has {', '.join(columns)})" * has_title
            if not header:
                has_title = True
            elif header is not default_columns and any(cells[len(header) :]):
                raise InputError(f"{location}: more cells than the header has columns")
            else:
                yield Row(location + hint, dict(zip(header, cells, strict=False)))
        if header:
            return
    raise InputError(f"{path}: no header with the columns {', '.join(columns)}")


def _read_records(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each non-empty row."""
    reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if "".join(row).strip():
                yield reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; is a quote open?") from None
