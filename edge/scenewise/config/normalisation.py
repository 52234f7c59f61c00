"""Normalisation of values as users type them in a file, a flag or a spreadsheet cell."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from scenewise.config import areas, schedule
from scenewise.config.notify_addresses import split_addresses

_TYPE_DESCRIPTIONS = {
    "str": "text, in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a [list]",
    "object": "a table",
}


def normalise_value(key: str, value: Any, annotation: Any) -> Any:
    """Convert `value` to `annotation`, the type of setting `key`, or else return it unchanged."""
    if key in areas.AREA_KEYS:
        return _normalise_tables(value, areas.normalise_area_table)
    if key == "schedule":
        return _normalise_tables(value, schedule.normalise_period_table)
    if key in ("labels", "web_hosts") and isinstance(value, str):
        value = re.findall(r"[^,;\s]+", value)
    if key in ("silent_labels", "notify_labels", "notify_zones") and isinstance(value, str):
        value = [name.strip() for name in re.findall(r"[^,;\s][^,;]*", value)]  # may have spaces
    if key == "notify":
        texts = value if isinstance(value, list | tuple) else [value]
        return split_addresses(texts) if all(isinstance(text, str) for text in texts) else value
    if key in ("labels", "silent_labels", "notify_labels") and isinstance(value, list | tuple):
        return [areas.normalise_name(str(label)) for label in value]
    if not isinstance(value, str):
        return value
    if key == "size" and (sides := re.fullmatch(r"\s*(\d+)\s*[xX\u00d7,]\s*(\d+)\s*", value)):
        return [int(side) for side in sides.groups()]
    if key == "name":  # it must match an MQTT topic that is typed elsewhere
        return unicodedata.normalize("NFC", value).replace("\xa0", " ")
    if key in ("preset", "flip"):
        return value.strip().casefold()
    if key in ("source", "record_source", "broker"):
        return value.strip()
    return _parse_scalar(value, annotation)


def _normalise_tables(
    tables: Any, normalise_fields: Callable[[dict[str, Any]], dict[str, Any]]
) -> Any:
    def normalise_table(original: dict[str, Any]) -> dict[str, Any]:
        table = {key.casefold(): value for key, value in original.items()}
        # Duplicate keys are left for validation to reject.
        return normalise_fields(table) if len(table) == len(original) else original

    if isinstance(tables, dict):  # [zones] for [[zones]]
        tables = [tables]
    if not isinstance(tables, list | tuple):
        return tables
    return [
        normalise_table(table) if isinstance(table, dict) else table
        for table in tables
        if table != {}
    ]


def _parse_scalar(text: str, annotation: Any) -> Any:
    """Convert `text` to `annotation` or a number. A text setting is never converted."""
    if re.fullmatch(r"\s*[1-9]\d{0,2}[.,]\d{3}\s*", text):  # ambiguous: 1.000 may be 1 or 1000
        return text
    number = re.sub(r"^(\d+),(\d\d?)$", r"\1.\2", text.strip())
    for candidate, target_type in ((text, annotation), (number, int | float)):
        with suppress(msgspec.ValidationError):
            if (value := msgspec.convert(candidate, target_type, strict=False)) is not None:
                return value
    return text


def describe_validation_error(message: str) -> str:
    """Rephrase msgspec's `message` without Python type names."""
    if "matching regex" in message:
        return "it holds a character that it cannot have"
    if expected := re.fullmatch(r"Expected (\w+)( \| null)?(.*?)(, got [\w ]+)?", message):
        is_text_for_number = expected[1] in ("int", "float") and expected[4] == ", got str"
        hint = ", with no unit or thousands separator" * is_text_for_number
        return f"expected {_TYPE_DESCRIPTIONS.get(expected[1], expected[1])}{expected[3]}{hint}"
    return message[0].lower() + message[1:]
