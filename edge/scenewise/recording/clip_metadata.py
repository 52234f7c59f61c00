"""A clip's metadata, stored as JSON in its comment tag."""

import json
from typing import NamedTuple

import av

PREROLL_SECONDS = 3.0  # of video before an event
MAX_SKEW_SECONDS = 2.0  # the maximum offset between the main and the analysed stream


class ClipMetadata(NamedTuple):
    lead: float | None = None  # seconds before the first event; absent from older clips
    turns: int = 0  # anticlockwise quarter turns
    is_mirrored: bool = False

    @classmethod
    def from_container(cls, clip: av.container.InputContainer) -> "ClipMetadata":
        """Read the metadata of `clip`."""
        tag = json.loads(clip.metadata.get("comment", "{}"))
        return cls(tag.get("lead"), tag.get("turns", 0), tag.get("is_mirrored", False))

    def write(self, clip: av.container.OutputContainer, video: av.VideoStream) -> None:
        """Write the comment tag of `clip` and the orientation of its `video` stream."""
        tag = {"lead": self.lead, "turns": self.turns, "is_mirrored": self.is_mirrored}
        clip.metadata["comment"] = json.dumps(tag)
        self.apply_orientation(video)

    def apply_orientation(self, video: av.VideoStream) -> None:
        """Set the display matrix of `video`."""
        if self.turns or self.is_mirrored:
            video.set_display_rotation(90 * self.turns, hflip=self.is_mirrored)
