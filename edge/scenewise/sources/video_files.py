"""Expansion of command-line arguments to video files."""

from collections.abc import Iterable
from pathlib import Path

from scenewise.core.errors import InputError

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg"),
    *(".wmv", ".asf", ".flv", ".3gp", ".dav", ".h264", ".h265"),
)


def expand_directories(sources: Iterable[str]) -> list[str]:
    """Return `sources` without duplicates, with each directory replaced by the videos below it.

    Hidden files and directories are excluded. Raise InputError for a directory with no video.
    """
    expanded: dict[Path, str] = {}
    for source in sources:
        for video in _find_videos(Path(source)) if Path(source).is_dir() else [source]:
            expanded.setdefault(Path(video).resolve(), video)
    return list(expanded.values())


def _find_videos(directory: Path) -> list[str]:
    videos = [
        str(path)
        for path in sorted(directory.rglob("*"))
        if path.suffix.lower() in VIDEO_SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    ]
    if not videos:
        raise InputError(f"{directory} has no video file ({', '.join(VIDEO_SUFFIXES)})")
    return videos
