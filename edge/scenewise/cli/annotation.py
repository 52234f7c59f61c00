"""A copy of a video with the events drawn on it."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import cv2

from scenewise.analysis.events.lifecycle import ObjectObservation
from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame

MAX_IMAGE_SIDE = 1280
COLOURS = {"person": (80, 230, 110), "vehicle": (80, 180, 255), "animal": (255, 200, 60)}
TICKS_PER_SECOND = 90_000


def render_frame(frame: Frame, max_side: int = MAX_IMAGE_SIDE) -> Array:
    """Return `frame` as RGB, downscaled to at most `max_side` pixels."""
    scale = min(1.0, max_side / frame.bounds.longer_side)
    width, height = (max(2, int(side * scale) // 2 * 2) for side in (frame.width, frame.height))
    return cv2.cvtColor(frame.crop_and_resize(frame.bounds, width, height), cv2.COLOR_RGBA2RGB)


def draw_box(image: Array, frame: Frame, box: Box, text: str, colour: tuple[int, int, int]) -> None:
    """Draw `box`, in pixels of `frame`, and `text` on `image` in the RGB `colour`."""
    x_scale, y_scale = image.shape[1] / frame.width, image.shape[0] / frame.height
    x0, y0, x1, y1 = (
        round(c * scale) for c, scale in zip(box, (x_scale, y_scale) * 2, strict=True)
    )
    cv2.rectangle(image, (x0, y0), (x1, y1), colour, 2)
    font = cv2.FONT_HERSHEY_SIMPLEX
    (width, height), _ = cv2.getTextSize(text, font, 0.45, 1)
    left, baseline = max(min(x0 - 1, image.shape[1] - width - 4), 0), max(y0, height + 6)
    cv2.rectangle(image, (left, baseline - height - 6), (left + width + 4, baseline), colour, -1)
    cv2.putText(image, text, (left + 2, baseline - 4), font, 0.45, (0, 0, 0), 1, cv2.LINE_AA)


class AnnotatedVideoWriter:
    def __init__(self, path: Path, rate: Fraction) -> None:
        self._container = av.open(f"file:{path}", "w", "mp4")
        self._stream = self._container.add_stream(
            "libx264", rate.limit_denominator(1001), {"preset": "veryfast"}
        )
        self._stream.codec_context.time_base = Fraction(1, TICKS_PER_SECOND)
        self._stream.codec_context.thread_count = 1  # deterministic on any machine
        self._observations: Iterable[ObjectObservation] = ()

    def __enter__(self) -> "AnnotatedVideoWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._container.mux(self._stream.encode())
        self._container.close()

    def add(self, frame: Frame, observations: Iterable[ObjectObservation] | None) -> None:
        """Encode `frame` with `observations`. None, if not analysed, repeats the last boxes."""
        image = render_frame(frame)
        if frame.number == 0:
            encoder = self._stream.codec_context
            encoder.height, encoder.width = image.shape[:2]
        self._observations = self._observations if observations is None else observations
        for observation in self._observations:
            draw_box(
                image,
                frame,
                observation.box,
                f"{observation.label} {observation.event_id}",
                COLOURS[observation.object_class],
            )
        video_frame = av.VideoFrame.from_ndarray(image, format="rgb24")
        video_frame.pts, video_frame.time_base = (
            round(frame.time * TICKS_PER_SECOND),
            Fraction(1, TICKS_PER_SECOND),
        )
        self._container.mux(self._stream.encode(video_frame))
