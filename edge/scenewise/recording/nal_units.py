"""Converting H.265 frames from Annex B to the length-prefixed samples of an MP4 file."""

PARAMETER_SET_TYPES = (32, 33, 34)  # VPS, SPS and PPS


class HevcSampleWriter:
    """FFmpeg drops all in-band parameter sets from an `hvc1` track, even those that changed.

    This drops them only while they equal those in the file's header.
    """

    def __init__(self, first_keyframe: bytes) -> None:
        """`first_keyframe` is the Annex B frame from which the file's header was built."""
        self._header_sets = set(filter(_is_parameter_set, _split_units(first_keyframe)))
        self._has_changed = False

    def convert_frame(self, frame: bytes) -> bytes:
        """Return the Annex B `frame` as NAL units with 4-byte length prefixes."""
        units = _split_units(frame)
        self._has_changed |= any(
            _is_parameter_set(unit) and unit not in self._header_sets for unit in units
        )
        retained = (unit for unit in units if self._has_changed or not _is_parameter_set(unit))
        return b"".join(part for unit in retained for part in (len(unit).to_bytes(4, "big"), unit))


def _split_units(frame: bytes) -> list[bytes]:
    return [unit for part in frame.split(b"\0\0\1")[1:] if (unit := part.rstrip(b"\0"))]


def _is_parameter_set(unit: bytes) -> bool:
    return unit[0] >> 1 in PARAMETER_SET_TYPES
