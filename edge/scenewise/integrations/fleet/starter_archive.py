"""Packs a starter model's directory into one ZIP archive, and unpacks it."""

import io
import zipfile
import zlib
from pathlib import Path

from scenewise.config.settings import PRESET_NAMES
from scenewise.core.errors import InputError
from scenewise.integrations.fleet.protocol import MAX_FILE_BYTES
from scenewise.learning.model.starter import Starter

# Training artefacts that cameras do not need.
EXCLUDED_SUFFIXES = (".pt", ".safetensors", ".py", ".md", ".html", ".log")
TOO_LARGE_MESSAGE = f"a starter model may have {MAX_FILE_BYTES // 2**20} MB at most"


def pack_starter(directory: Path) -> bytes:
    """Validate the starter model in `directory` and return it as a reproducible archive."""
    files = sorted(path for path in directory.iterdir() if _should_pack(path))
    if sum(path.stat().st_size for path in files) > 0.99 * MAX_FILE_BYTES:
        raise InputError(f"{directory}: {TOO_LARGE_MESSAGE}")
    for preset in PRESET_NAMES:
        Starter.load(preset, directory)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in files:
            archive.writestr(zipfile.ZipInfo(path.name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return content.getvalue()


def unpack_starter(content: bytes, directory: Path) -> None:
    """Extract the archive `content` into `directory`. Raise InputError if it is invalid."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise InputError(TOO_LARGE_MESSAGE)
            archive.extractall(directory)
    except (zipfile.BadZipFile, zlib.error):
        raise InputError("the starter model is damaged") from None


def _should_pack(path: Path) -> bool:
    return path.is_file() and path.suffix not in EXCLUDED_SUFFIXES and not path.name.startswith(".")
