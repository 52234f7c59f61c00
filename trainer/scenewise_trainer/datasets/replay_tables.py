"""The particulars of a `scenewise replay` table that is used as ground truth."""

from pathlib import Path, PureWindowsPath

from scenewise_trainer.datasets.table import Row


def select_video_rows(rows: list[Row], video: Path) -> list[Row]:
    """Return the `rows` whose `file` is `video`, or all of them if they have no such column.

    A relative `file` matches the end of the path of `video`, and the longest match is used.
    """
    if not any("file" in row.cells for row in rows):
        return rows
    parts_by_name = {name: _split_path(name) for name in {row.get_text("file") for row in rows}}
    video_paths = [_split_path(str(path)) for path in (video.absolute(), video.resolve())]
    matches = [
        parts
        for parts in parts_by_name.values()
        if any(path[-len(parts) :] == parts for path in video_paths)
    ]
    longest = max(matches, key=len, default=None)
    return [row for row in rows if parts_by_name[row.cells["file"]] == longest]


def _split_path(name: str) -> tuple[str, ...]:
    """Either separator is accepted. The apostrophe is the formula escape of `replay`."""
    path = PureWindowsPath(name.removeprefix("'"))
    return tuple(part for part in path.parts if part not in ("..", path.anchor))
