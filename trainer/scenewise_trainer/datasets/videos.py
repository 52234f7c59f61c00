"""Videos with truth in MOT format, or in the table that `scenewise replay` writes."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.core.object_classes import IGNORE, OTHER, PERSON, VEHICLE, get_object_class
from scenewise_trainer.datasets.replay_tables import select_video_rows
from scenewise_trainer.datasets.table import Row, read_table

log = logging.getLogger(__name__)

MOT_COLUMNS = ("frame", "object", "x", "y", "w", "h", "counted", "class", "visible", "z")
MOT_CLASSES = {1: PERSON, 3: VEHICLE, 5: VEHICLE}  # as in MOT16; its other classes are not scored


class GroundTruthObject(NamedTuple):
    object_id: str
    object_class: int
    box: Box
    group: str = ""  # shared by objects that overlapped and may be identical


GroundTruth = dict[int, list[GroundTruthObject]]  # by frame, from 0


def find_ground_truth_file(video: Path) -> Path:
    """Return the ground-truth file beside `video`. Raise `InputError` if there is none."""
    directory = video.parent
    candidates = [video.with_suffix(".csv"), video.with_suffix(".txt"), directory / "truth.csv"]
    for path in [*candidates, directory / "gt.txt", directory / "gt" / "gt.txt"]:
        if path.exists():
            return path
    raise InputError(f"{video} has no truth beside it, such as {candidates[1].name} in MOT format")


def read_ground_truth(path: Path, video: Path | None = None) -> GroundTruth:
    """Read `path`. Frames count from 1 in plain MOT, and from 0 with a `label` column.

    `video` selects the rows of a table that has a `file` column.
    """
    rows = _read_rows(path)
    return _parse_rows(path, select_video_rows(rows, video) if video else rows)


def read_shared_ground_truth(path: Path, videos: Sequence[Path]) -> dict[Path, GroundTruth]:
    """Return the truth of each of `videos` from `path`, which needs a `file` column for several."""
    rows = _read_rows(path)
    if len(videos) > 1 and rows and "file" not in rows[0].cells:
        raise InputError(
            f"{path} has no `file` column, so --truth is for one video; "
            "with several, put each one's truth beside it"
        )
    rows_by_video = {video: select_video_rows(rows, video) for video in videos}
    if rows and not any(rows_by_video.values()):
        raise InputError(
            f"{rows[0].location}: file is {rows[0].cells['file']!r}, and no row names a given video"
        )
    return {video: _parse_rows(path, selected) for video, selected in rows_by_video.items()}


def _read_rows(path: Path) -> list[Row]:
    return list(read_table(path, MOT_COLUMNS[:6], MOT_COLUMNS, aliases={"track": "object"}))


def _parse_rows(path: Path, rows: list[Row]) -> GroundTruth:
    is_replay_table = bool(rows) and "track" in rows[0].cells and "object" not in rows[0].cells
    truth: GroundTruth = defaultdict(list)
    unknown_labels, has_mot_rows = set(), False
    for row in rows:
        is_labelled = is_replay_table or "label" in row.cells
        has_mot_rows |= not is_labelled
        frame = row.get_number("frame") - (not is_labelled)
        if frame < 0 or frame % 1:
            first_frame = int(not is_labelled)
            raise InputError(f"{row.location}: frames are whole numbers from {first_frame}")
        object_class = (
            get_object_class(row.get_text("label")) if is_labelled else _get_mot_class(row)
        )
        if object_class == OTHER:
            unknown_labels.add(row.get_text("label"))
        else:
            truth[int(frame)].append(
                GroundTruthObject(
                    row.get_text("track" if is_replay_table else "object"),
                    object_class,
                    Box(*row.get_box()),
                    row.cells.get("group", ""),
                )
            )
    if unknown_labels and not has_objects(truth):
        raise InputError(
            f"{path}: no label is a person, vehicle or animal: {sorted(unknown_labels)}; "
            "rename them, or label the rows `ignore`"
        )
    if has_mot_rows and not has_objects(truth):
        raise InputError(
            f"{path}: every row is an ignored region; an object needs a nonzero value in "
            "column 7 (counted), and 1 (person), 3 or 5 (vehicle) in column 8 (class)"
        )
    if unknown_labels:
        log.warning(
            "%s: no person, vehicle or animal, so left out: %s", path, sorted(unknown_labels)
        )
    if is_replay_table:
        _interpolate_skipped_frames(truth)
    return dict(truth)


def _interpolate_skipped_frames(truth: GroundTruth) -> None:
    """Fill in the frames that `replay` did not analyse. A longer gap is an occlusion, and stays."""
    tracks = defaultdict(list)
    for frame in sorted(truth):
        for target in truth[frame]:
            tracks[target.object_id].append((frame, target))
    for track in tracks.values():
        steps = list(pairwise(track))
        max_gap = 2 * median([end - start for (start, _), (end, _) in steps] or [0])
        for (start, first), (end, last) in steps:
            for frame in range(start + 1, end) if end - start < max_gap else ():
                weight = (frame - start) / (end - start)
                corners = (a + weight * (b - a) for a, b in zip(first.box, last.box, strict=True))
                truth.setdefault(frame, []).append(first._replace(box=Box(*corners)))


def has_objects(truth: GroundTruth) -> bool:
    """Return whether `truth` has any row that is not an ignored region."""
    return any(row.object_class != IGNORE for rows in truth.values() for row in rows)


def _get_mot_class(row: Row) -> int:
    if row.cells.get("counted") and row.get_number("counted") == 0:
        return IGNORE
    if row.cells.get("z") or not row.cells.get("class") or row.get_number("class") < 0:
        return PERSON  # MOT15 has world coordinates here, and only people
    return MOT_CLASSES.get(int(row.get_number("class")), IGNORE)
