"""Reads the keys of a settings file, without validation or defaults."""

import re
import sys
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any

from scenewise.config.config_file import MAX_FILE_BYTES, normalise_key
from scenewise.core.errors import InputError
from scenewise.core.files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_LONG_KEY = re.compile(r"""(\.[\w"' \t-]+){100}""")


def read_config_text(path: Path) -> str:
    """Return the text of the settings file at `path`, of at most MAX_FILE_BYTES."""
    return read_text(path, MAX_FILE_BYTES)


def read_config_values(path: Path) -> dict[str, Any]:
    """Return the values in `path` by normalised key. An empty string counts as unset."""
    text = read_config_text(path)
    nesting_error = InputError(f"{path} nests lists or keys far deeper than any setting does")
    if _LONG_KEY.search(text):  # the parser's time and memory are quadratic in key length
        raise nesting_error
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}, {_describe_syntax_error(str(error), text)}") from None
    except RecursionError:
        raise nesting_error from None
    except ValueError:
        raise InputError(f"{path} holds a number of thousands of digits") from None
    entries = [(normalise_key(key), value) for key, value in values.items() if value != ""]
    for key, count in Counter(key for key, _ in entries).items():
        if count > 1:
            raise InputError(f"{path}: {key} is set twice")
    return dict(entries)


def _describe_syntax_error(message: str, text: str) -> str:
    """Return the line number and a hint. The line is omitted: it may contain a password."""
    lines = text.rstrip().split("\n")
    position = re.search(r"at line (\d+), column (\d+)", message)
    line, column = map(int, position.groups()) if position else (len(lines), 1)
    character = "".join(lines[line - 1 : line])[column - 1 : column]
    if message.startswith("Cannot"):  # overwrite a value, or declare a table again
        hint = "this is set twice; for several areas, begin each with [[double brackets]]"
    elif re.match("Unescaped|Invalid hex|Escaped", message):
        hint = "put text that holds a \\ in 'single quotes'"
    elif unicodedata.category(character or "x") in ("Pi", "Pf"):
        hint = "use plain quotes, not a word processor's curly ones"
    elif character.isspace() and not character.isascii():
        hint = "it holds a no-break space, as text from a web page may; type its spaces again"
    else:
        hint = "expected key = 'text' in quotes, a number, a [list], or true or false"
    return f"line {line}: {hint}"
