"""Delta files: the changes since a state file was written.

Most of a state is examples, of which few change per hour. Writing only those reduces SD card wear.
"""

import io
import logging
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from scenewise.core.frame import Array
from scenewise.storage.archive import DamagedFileError, load_archive, save_archive

log = logging.getLogger(__name__)

MAX_DELTA_FILES = 23  # then the full state is rewritten

ArchiveContents = tuple[dict[str, Any], dict[str, Array]]


def list_delta_files(state_path: Path) -> list[Path]:
    """Return the deltas of `state_path`, oldest first, including stale ones."""
    return sorted(state_path.parent.glob(f"{state_path.stem}-changes-*.npz"))


def load_with_deltas(state_path: Path) -> ArchiveContents:
    """Return the metadata and arrays of `state_path` with its deltas applied."""
    return _load_state(state_path)[0]


def save_delta(state_path: Path, contents: ArchiveContents) -> bool:
    """Save `contents` as a delta of `state_path`. Return False if a full write is due."""
    files = list_delta_files(state_path)
    try:
        (_, old_arrays), delta_count, checksum = _load_state(state_path)
    except (FileNotFoundError, DamagedFileError):
        return False
    is_over_limit = (
        delta_count >= MAX_DELTA_FILES
        or sum(file.stat().st_size for file in files) > state_path.stat().st_size
    )
    if is_over_limit or delta_count != len(files):
        return False
    metadata, new_arrays = contents
    arrays: dict[str, Array] = {}
    for name in new_arrays:
        old_indices = {chunk: index for index, chunk in enumerate(_split_chunks(old_arrays, name))}
        chunks = _split_chunks(new_arrays, name)
        if chunks != _split_chunks(old_arrays, name):
            added = [chunk for chunk in chunks if chunk not in old_indices]
            # Per chunk: its index in the old array, or -1 - size for a new chunk.
            arrays[f"{name} from"] = np.array(
                [old_indices.get(p, -1 - len(p)) for p in chunks], np.int64
            )
            arrays[f"{name} new"] = np.frombuffer(b"".join(added), np.uint8)
    layouts = {name: [array.dtype.str, array.shape] for name, array in new_arrays.items()}
    save_archive(
        _get_delta_path(state_path, checksum, delta_count),
        {"about": metadata, "forms": layouts},
        arrays,
    )
    return True


def _load_state(state_path: Path) -> tuple[ArchiveContents, int, int]:
    """Return the contents, the delta count, and the checksum that names the deltas."""
    metadata, arrays = load_archive(state_path)
    delta_count, checksum = 0, zlib.crc32(state_path.read_bytes())
    while (path := _get_delta_path(state_path, checksum, delta_count)).exists():
        try:
            delta_metadata, delta = load_archive(path)
        except (FileNotFoundError, DamagedFileError) as error:
            log.warning("%s; continuing from the last valid state", error)
            break
        metadata = {"format": delta_metadata["format"], **delta_metadata["about"]}
        arrays = {
            name: np.frombuffer(_apply_delta(arrays, delta, name), dtype).reshape(shape).copy()
            for name, (dtype, shape) in delta_metadata["forms"].items()
        }
        delta_count += 1
    return (metadata, arrays), delta_count, checksum


def _get_delta_path(state_path: Path, checksum: int, number: int) -> Path:
    return state_path.with_name(f"{state_path.stem}-changes-{checksum:08x}-{number:02}.npz")


def _apply_delta(old_arrays: dict[str, Array], delta: dict[str, Array], name: str) -> bytes:
    chunks = _split_chunks(old_arrays, name)
    if f"{name} from" not in delta:
        return b"".join(chunks)
    added = io.BytesIO(delta[f"{name} new"].tobytes())
    indices = delta[f"{name} from"].tolist()
    return b"".join(chunks[index] if index >= 0 else added.read(-1 - index) for index in indices)


def _split_chunks(arrays: dict[str, Array], name: str) -> list[bytes]:
    """Split array `name` into independently changing chunks: blobs, or else rows."""
    if (array := arrays.get(name)) is None:
        return []
    if (
        name.endswith("_pictures")
        and (ends := arrays.get(name.replace("_pictures", "_ends"))) is not None
    ):
        return [part.tobytes() for part in np.split(array, ends)]
    return [row.tobytes() for row in (array if array.ndim > 1 else [array])]
