"""An event's image: initially that of its alert, then replaced by each better view."""

import logging
import queue
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from scenewise.config.areas import Mask
from scenewise.core.box import Box
from scenewise.core.callbacks import Callbacks
from scenewise.core.child_process import ChildProcess
from scenewise.core.errors import InputError
from scenewise.core.frame import Frame
from scenewise.core.threads import SupervisedThread
from scenewise.recording import main_stream_image
from scenewise.recording.clip_metadata import MAX_SKEW_SECONDS
from scenewise.recording.images import mask_jpeg
from scenewise.recording.main_stream_image import FrameMatch, FrameQuery, sample_box
from scenewise.storage.events import EventStore, StoredEvent

log = logging.getLogger(__name__)

CLIP_WRITE_DELAY_SECONDS = MAX_SKEW_SECONDS + 2.0  # until a frame is certainly in the clip's file
MAX_QUEUED_EVENTS = 20  # further events keep their image from `source`


@dataclass
class BestView:
    query: FrameQuery
    capture_time: float  # on the monotonic clock
    is_first: bool = True
    unsaved: bytes | None = None  # the JPEG, if the event has no image file


def create_best_view(event: StoredEvent, seconds: float, frame: Frame, box: Box) -> BestView:
    """Return the view of `box` in `frame`, taken `seconds` after the start of `event`."""
    size, sample = (frame.width, frame.height), sample_box(frame.planes[0], box)
    query = FrameQuery(event.clip_offset + seconds, (box.x0, box.y0, box.x1, box.y1), size, sample)
    return BestView(query, time.monotonic())


class EventImages:
    def __init__(self, store: EventStore) -> None:
        self.image_callbacks = Callbacks[[str, bytes, bool]]()
        self.masks: tuple[Mask, ...] = ()  # the current ones; a view or a clip may predate them
        self._store = store
        self._queue: queue.Queue[tuple[str, BestView]] = queue.Queue(MAX_QUEUED_EVENTS)
        self._thread: threading.Thread | None = None

    def replace(self, event: StoredEvent, view: BestView, jpeg: bytes) -> None:
        """Replace the image of `event` with `jpeg`, the analysed stream's image of `view`."""
        view.is_first, view.unsaved = False, None if event.picture else jpeg
        if self._save_image(event, jpeg, Box(*view.query.box), view.query.frame_size):
            self.image_callbacks(event.id, jpeg, False)

    def finish(self, event: StoredEvent, view: BestView, has_main: bool) -> None:
        """Publish the final image of the ended `event`.

        With `has_main`, `view` is first extracted from the main-stream clip.
        """
        if has_main and event.picture and event.clip:
            with suppress(queue.Full):
                self._queue.put_nowait((event.id, view))
                if not self._thread:
                    self._thread = SupervisedThread(self._run_worker, "images")
                    self._thread.start()
                return
        self._publish_final_image(event, view)

    def _run_worker(self) -> None:
        while True:
            event_id, view = self._queue.get()
            time.sleep(max(0.0, view.capture_time + CLIP_WRITE_DELAY_SECONDS - time.monotonic()))
            match = self._extract_main_image(self._store.get_clip_path(event_id), view.query)
            if event := self._store.get_event(event_id):
                if match:
                    (width, height), (x0, y0, x1, y1) = view.query.frame_size, view.query.box
                    x_scale, y_scale = match.size[0] / width, match.size[1] / height
                    box = Box(x0 * x_scale, y0 * y_scale, x1 * x_scale, y1 * y_scale)
                    jpeg = mask_jpeg(match.jpeg, self.masks)
                    view.is_first &= not self._save_image(event, jpeg, box, match.size)
                self._publish_final_image(event, view)

    def _extract_main_image(self, clip: Path | None, query: FrameQuery) -> FrameMatch | None:
        if not clip:
            return None
        try:
            child = ChildProcess(main_stream_image.__name__, str(clip.absolute()))
            output = child.read_output("the clip cannot be decoded", msgspec.msgpack.encode(query))
        except (InputError, OSError) as error:
            log.warning("no image was extracted from the main stream: %s", error)
            return None
        return msgspec.msgpack.decode(output, type=FrameMatch | None)

    def _save_image(
        self, event: StoredEvent, jpeg: bytes, box: Box, frame_size: tuple[int, int]
    ) -> bool:
        if not (event.picture and self._store.media.replace(event.picture, jpeg)):
            return False
        event.box, event.frame_size = box.to_xywh(), frame_size
        event.picture_version += 1
        self._store.update(event)
        return True

    def _publish_final_image(self, event: StoredEvent, view: BestView) -> None:
        if not view.is_first and (jpeg := view.unsaved or self._store.media.read(event.picture)):
            self.image_callbacks(event.id, mask_jpeg(jpeg, self.masks), True)
