"""The messages and topics between cameras and the owner's workstation."""

import hashlib
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

FORMAT = 1
# Outside `scenewise/`, so that subscribers to all alerts do not receive models.
TOPIC_ROOT = "scenewise-fleet"
STARTERS_TOPIC = f"{TOPIC_ROOT}/starters"
CHUNK_BYTES = 256 * 1024  # small enough for alerts to interleave on a slow link
MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_ORDERS_BYTES = 1_000_000
MAX_PENDING_ORDERS = 20  # orders for one camera


def get_camera_topic(name: str, subtopic: str) -> str:
    """Return the fleet topic `subtopic` of the camera `name`."""
    return f"{TOPIC_ROOT}/cameras/{name}/{subtopic}"


class FileManifest(Struct, frozen=True):
    """Identifies a file that is sent in chunks, on the topics PREFIX/DIGEST/INDEX."""

    digest: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")] = field(name="digest")
    size: Annotated[int, Meta(ge=1, le=MAX_FILE_BYTES)] = field(name="size")

    @classmethod
    def from_content(cls, content: bytes) -> "FileManifest":
        """Return the manifest of `content`."""
        return cls(hashlib.sha256(content).hexdigest(), len(content))

    def get_chunk_slices(self, topic_prefix: str) -> dict[str, slice]:
        """Return each chunk's byte slice, keyed by its topic under `topic_prefix`."""
        return {
            f"{topic_prefix}/{self.digest}/{start // CHUNK_BYTES}": slice(
                start, start + CHUNK_BYTES
            )
            for start in range(0, self.size, CHUNK_BYTES)
        }


class Task(Struct, frozen=True):
    kind: Literal[
        "settings", "starter", "remove_starter", "export", "export_lessons", "import_lessons"
    ] = field(name="kind")
    settings: dict[str, Any] = field(name="settings", default_factory=dict)


class Order(Struct, frozen=True):
    """A task that is encrypted to one camera and signed by its owner."""

    serial: int = field(name="serial")
    # Unencrypted, so that the owner can tell which starters and lessons are still referenced.
    starter: FileManifest | None = field(name="starter")
    sender: bytes = field(name="sender")
    ciphertext: bytes = field(name="sealed")
    signature: bytes = field(name="signature", default=b"")
    format: int = field(name="format", default=FORMAT)


class OrderResult(Struct, frozen=True):
    serial: int = field(name="serial")
    problem: str = field(name="problem", default="")
    model: FileManifest | None = field(name="model", default=None)


class Report(Struct, frozen=True):
    owner: str = field(name="owner")  # the camera's `fleet_key`
    identity: bytes = field(name="identity")  # the public key that orders are encrypted to
    serial: int = field(name="serial")  # of the last order started
    results: tuple[OrderResult, ...] = field(name="answers")
    format: int = field(name="format", default=FORMAT)
    starter: str = field(name="starter", default="")  # see `tasks.describe_starter`

    def find_result(self, serial: int) -> OrderResult | None:
        """Return the result of order `serial`, or None."""
        return next((result for result in self.results if result.serial == serial), None)
