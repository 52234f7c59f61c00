"""Changing values in TOML text, so that each comment stays with what it describes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

import tomlkit
from tomlkit.container import Container
from tomlkit.items import AoT, Array, Comment, Item, Null, Table, Trivia, Whitespace


@dataclass
class _Section:
    """One table. Its trailing comments are stored apart: tomlkit would delete them with it."""

    name: str
    table: Table | None  # None once it is deleted
    is_row: bool = True  # [[name]], not [name]
    trailing_text: str = ""  # the comments and empty lines that follow

    def __str__(self) -> str:
        container = Container(parsed=True)
        if self.table is not None:
            container.append(
                self.name, AoT([self.table], parsed=True) if self.is_row else self.table
            )
        return container.as_string() + self.trailing_text


class TomlDocument:
    def __init__(self, text: str, normalise_key: Callable[[str], str]) -> None:
        """Parse `text`. `normalise_key` maps all spellings of a key to the same string."""
        text += "\n" if text and not text.endswith("\n") else ""
        self._root, self._normalise_key = tomlkit.parse(text), normalise_key
        groups = [
            [
                _Section(key.key, table, isinstance(item, AoT), _pop_trailing_text(table.value))
                for table in (item.body if isinstance(item, AoT) else [item])
            ]
            for key, item in self._root.body
            if key is not None and isinstance(item, AoT | Table)
        ]
        for name in {group[0].name for group in groups}:
            self._root.remove(name)
        self._root_trailing_text, self._sections = _pop_trailing_text(self._root), list[_Section]()
        # tomlkit groups tables by name, so restore the order of the file.
        while groups := [group for group in groups if group]:
            offset = len(str(self))
            first = max(groups, key=lambda group: text.startswith(str(group[0]), offset))
            self._sections.append(first.pop(0))
        if not self._root:  # new keys go below a title, and above a table's comment
            split_index = (
                self._root_trailing_text.rfind("\n\n") + 1
                if self._sections
                else len(self._root_trailing_text)
            )
            self._root, self._root_trailing_text = (
                tomlkit.parse(self._root_trailing_text[:split_index]),
                self._root_trailing_text[split_index:],
            )

    def __str__(self) -> str:
        return self._root.as_string() + self._root_trailing_text + "".join(map(str, self._sections))

    def set(self, key: str, value: Any) -> None:
        """Set the normalised `key` to `value`, or remove it if `value` is None."""
        matching = [
            section for section in self._sections if self._normalise_key(section.name) == key
        ]
        is_inline = any(
            self._normalise_key(name) == key and self._root[name] for name in self._root
        )
        are_tables = isinstance(value, list) and all(isinstance(row, dict) for row in value)
        rows = value if are_tables and not is_inline else []
        self._update_table(self._root, {key: None if rows or matching else value})

        # A retained table is edited in place, so that it keeps its comments.
        for section in sorted(
            matching, key=lambda candidate: not self._matches_any_row(candidate, rows)
        )[len(rows) :]:
            assert section.table is not None
            comments = _list_all_comments(section.table)
            section.trailing_text = "".join(f"{c}\n" for c in comments) + section.trailing_text
            section.table = None
        retained = [section for section in matching if section.table is not None]
        for index, row in enumerate(rows):
            if index == len(retained):
                retained.append(
                    self._add_section(
                        matching[0].name if matching else key, retained[-1] if retained else None
                    )
                )
            retained[index].is_row, table = True, retained[index].table
            assert table is not None
            self._update_table(table, dict.fromkeys(map(self._normalise_key, table)) | row)

    def _add_section(self, name: str, sibling: _Section | None) -> _Section:
        new, sections = _Section(name, tomlkit.table()), self._sections
        if sibling:
            new.trailing_text, sibling.trailing_text = sibling.trailing_text, "\n"
        elif sections:
            sections[-1].trailing_text += "" if str(sections[-1]).endswith("\n\n") else "\n"
        elif str(self) and not str(self).endswith("\n\n"):
            self._root_trailing_text += "\n"
        index = next(
            (n + 1 for n, candidate in enumerate(sections) if candidate is sibling), len(sections)
        )
        sections.insert(index, new)
        return new

    def _matches_any_row(self, section: _Section, rows: list[dict[str, Any]]) -> bool:
        fields = {self._normalise_key(key): value for key, value in (section.table or {}).items()}
        keys = ("name", "points")
        return any(row.get(key) and fields.get(key) == row[key] for row in rows for key in keys)

    def _update_table(self, table: Container | Table, values: Mapping[str, Any]) -> None:
        spellings = {self._normalise_key(key): key for key in table}
        for normalised_key, value in values.items():
            key = spellings.get(normalised_key, normalised_key)
            if value is None:
                _remove_key(table if isinstance(table, Container) else table.value, key)
            elif key in table and table[key] == value:
                continue
            elif isinstance(array := table.get(key), Array) and isinstance(value, list):
                _update_array(array, value)
            else:
                table[key] = value


def _remove_key(container: Container, key: str) -> None:
    """Remove `key` from `container`, leaving its comments in its position."""
    for index, (name, item) in enumerate(container.body):
        if name is not None and name.key == key:
            container.remove(key)
            if comments := _list_all_comments(item):
                container.body[index] = None, Comment(Trivia(comment="\n".join(comments)))
            return


def _list_all_comments(item: Item) -> list[str]:
    """Return the comments on the line of `item` and inside it, in the order of the file."""
    if isinstance(item, Whitespace | Null):
        return []
    line_comments = [item.trivia.comment] if item.trivia.comment else []
    if isinstance(item, Table):
        return line_comments + [c for _, part in item.value.body for c in _list_all_comments(part)]
    if isinstance(item, Array):
        return [c for part in item._iter_items() for c in _list_all_comments(part)] + line_comments
    return line_comments


def _pop_trailing_text(container: Container) -> str:
    trailing_text = ""
    while container.body and container.body[-1][0] is None:
        trailing_text = container.body.pop()[1].as_string() + trailing_text
    return trailing_text


def _update_array(array: Array, values: list[Any]) -> None:
    """Edit `array` entry by entry to equal `values`, so that its comments are preserved."""
    comments = _list_comments(array)
    opcodes = SequenceMatcher(
        None, [*map(repr, array.unwrap())], [*map(repr, values)]
    ).get_opcodes()
    for opcode, start, end, first, last in reversed(opcodes):
        if opcode == "equal":
            continue
        for index, value in enumerate(values[first:last], start):
            if index < end:
                array[index] = value
            else:
                array.insert(index, value)
        del array[start + last - first : end]
    for removed_comment in [
        comment for comment in comments if comment not in _list_comments(array)
    ]:
        array.add_line(comment=removed_comment.lstrip("# "), indent="  ")


def _list_comments(array: Array) -> list[str]:
    return [item.trivia.comment for item in array._iter_items() if isinstance(item, Comment)]
