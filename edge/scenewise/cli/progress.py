"""A progress bar for a video, shown only on a terminal."""

import sys
from collections.abc import Iterator

from progress.bar import Bar

from scenewise.core.frame import Frame
from scenewise.sources.video import Video


def iterate_with_progress(video: Video) -> Iterator[Frame]:
    """Yield the frames of `video`, with a progress bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield from video
        return
    with Bar(max=max(1, round(video.duration_seconds)), suffix="%(index)d of %(max)d s") as bar:
        for frame in video:
            if (second := round(frame.time)) != bar.index:
                bar.goto(second)
            yield frame
