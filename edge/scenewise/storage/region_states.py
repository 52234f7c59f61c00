"""The file of region states. It holds edge strengths on an 8 x 8 grid and a colour, not images."""

from pathlib import Path

from msgspec import Struct, field

from scenewise.storage.json_file import JsonFile

FILE_NAME = "regions.json"
FORMAT = 2


class StoredExample(Struct):
    state: str = field(name="state")
    features: bytes = field(name="features")  # little-endian float16; format 1 lacks the colour
    is_manual: bool = field(name="is_manual")


class ReportedState(Struct):
    """The last known state of a region, which outlasts `unknown`."""

    state: str | None = field(default=None, name="state")
    since: float = field(default=0.0, name="since")  # running time, in seconds
    is_notified: bool = field(default=False, name="is_notified")


class StoredRegion(Struct):
    name: str = field(name="name")
    points: tuple[tuple[float, float], ...] = field(name="points")
    reported: ReportedState = field(name="reported")
    examples: list[StoredExample] = field(name="examples")


class StoredRegions(Struct):
    regions: list[StoredRegion] = field(name="regions")


def open_region_file(state_directory: Path) -> JsonFile[StoredRegions]:
    """Return the region file in `state_directory`."""
    return JsonFile(
        state_directory / FILE_NAME, StoredRegions, "regions must be taught again", FORMAT
    )
