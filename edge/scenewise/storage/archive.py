"""Versioned .npz files of arrays and JSON metadata. Pickle is never used."""

import json
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically
from scenewise.core.frame import Array

FORMAT = 2


class DamagedFileError(InputError):
    """A stored file cannot be parsed."""

    pass


def save_archive(path: Path, metadata: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Atomically write JSON `metadata` and `arrays` to `path`."""
    header = np.frombuffer(json.dumps({"format": FORMAT, **metadata}).encode(), np.uint8)
    with write_atomically(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, about=header, **arrays)  # type: ignore[arg-type]


def load_archive(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the metadata and arrays in `path`, or raise `DamagedFileError`."""
    with path.open("rb") as file:
        try:
            arrays = dict(np.load(file, allow_pickle=False))
            metadata = json.loads(arrays.pop("about").tobytes())
            version = metadata["format"]
        except (
            ValueError, KeyError, EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error
        ):  # fmt: skip
            raise DamagedFileError(f"{path} is damaged") from None
    if version > FORMAT:
        raise InputError(f"{path} was written by a newer Scenewise (format {version}); upgrade")
    return metadata, arrays


def pack_blobs(name: str, blobs: Sequence[bytes]) -> dict[str, Array]:
    """Return `blobs` as two arrays, of bytes and of offsets, with keys prefixed by `name`."""
    return {
        f"{name}_pictures": np.frombuffer(b"".join(blobs), np.uint8),
        f"{name}_ends": np.cumsum([0, *map(len, blobs)]),
    }


def unpack_blobs(name: str, arrays: dict[str, Array]) -> list[bytes]:
    """Return the blobs that `pack_blobs` stored under `name` in `arrays`."""
    return [
        part.tobytes()
        for part in np.split(arrays[f"{name}_pictures"], arrays[f"{name}_ends"])[1:-1]
    ]
