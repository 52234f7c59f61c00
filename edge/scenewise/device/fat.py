"""Writes to the card's FAT partition, which has no access control."""

import os
from pathlib import Path

from scenewise.core.files import read_text, write_atomically

BOOT_DIRECTORY = Path("/boot/firmware")
STUB_COMMENT = "# Scenewise has moved this file off the card, because it may hold passwords.\n"
# These stubs make cloud-init leave the system unchanged.
CLOUD_INIT_STUBS = {
    "user-data": f"#cloud-config\n{STUB_COMMENT}preserve_hostname: true\n",
    "network-config": f"{STUB_COMMENT}network: {{config: disabled}}\n",
}


def overwrite_securely(path: Path, content: bytes) -> None:
    """Replace `path` with `content`, then zero the old data so that free space has no copy."""
    with path.open("r+b") as old:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
        old.write(bytes(os.fstat(old.fileno()).st_size))
        old.flush()
        os.fsync(old.fileno())


def has_user_content(path: Path) -> bool:
    """Return whether the cloud-init file `path` has more than comments or a stub."""
    if not path.exists() or (text := read_text(path)) in CLOUD_INIT_STUBS.values():
        return False
    return any(line.strip()[:1] not in ("", "#") for line in text.splitlines())


def move_cloud_init(card: Path, secrets_directory: Path) -> None:
    """Move cloud-init files from `card` to `secrets_directory`, leaving stubs."""
    for name, stub in CLOUD_INIT_STUBS.items():
        if has_user_content(card / name):
            with write_atomically(secrets_directory / name) as temporary_path:
                temporary_path.write_bytes((card / name).read_bytes())
            os.sync()  # persist cloud-init's output before destroying its input
            overwrite_securely(card / name, stub.encode())
