"""Detection of a covered or moved camera, from reference edge maps for each lighting."""

import math

import cv2
import numpy as np

from scenewise.analysis.lighting import LIGHTINGS, classify_lighting
from scenewise.core.frame import Array, Frame

CHECK_INTERVAL_SECONDS = 1.99
LIGHTING_SWITCH_SECONDS = 3.0
COVERED_SECONDS = 15.0
MOVED_SECONDS = 120.0  # longer than a lorry usually fills the view
MOVED_REPORT_SECONDS = 600.0  # for how long `moved` is reported

MAX_DARK_BRIGHTNESS = 30.0  # a darker featureless image at night is not reported as covered
MIN_EDGE_RATIO = 0.2  # of the reference edge strength; below it, the image is featureless
EDGE_MAP_SIZE = (48, 36)
MIN_EDGE_STRENGTH = 0.1  # grey levels; below it, any image is featureless
SAME_VIEW_CORRELATION = (
    0.75  # with a reference view; below it, the view is stored as a new reference
)
MIN_VIEW_CORRELATION = 0.3  # below it, the camera appears moved
MAX_VIEWS = 4  # per lighting, for variations such as sun, cloud, lamps and snow


class TamperMonitor:
    def __init__(self) -> None:
        self.lighting, self.status = "day", "clear"
        self.reference_views: dict[str, list[Array]] = {lighting: [] for lighting in LIGHTINGS}
        self.move_count = 0
        self.restart()

    def restart(self) -> None:
        """Reset the timers after a discontinuity, when video time may restart."""
        self._checked_at = self._moved_at = -math.inf
        self._observed, self._observed_since = "", 0.0

    def update(self, frame: Frame, thumbnail: Array) -> bool:
        """Check `frame` and its grey `thumbnail`; return True when a move is first confirmed."""
        if frame.time - self._checked_at < CHECK_INTERVAL_SECONDS:
            return False
        is_first, self._checked_at = self._checked_at == -math.inf, frame.time
        brightness = cv2.mean(thumbnail)[0]
        lighting = classify_lighting(frame, brightness)
        if is_first:
            self.lighting = lighting
        edges = _compute_edge_map(thumbnail)
        reference_strength = min(
            (cv2.mean(v)[0] for views in self.reference_views.values() for v in views), default=0
        )
        if cv2.mean(edges)[0] < max(MIN_EDGE_RATIO * reference_strength, MIN_EDGE_STRENGTH):
            observed = (
                "covered"
                if reference_strength
                and (brightness > MAX_DARK_BRIGHTNESS or self.lighting == "day")
                else "dark"
            )
        elif lighting != self.lighting:
            observed = lighting
        else:
            observed = "clear" if self._match_reference_view(edges) else "moved"
        if observed != self._observed:
            self._observed, self._observed_since = observed, frame.time
        return self._update_status(observed, frame.time - self._observed_since, frame.time)

    def _update_status(self, observed: str, duration: float, time: float) -> bool:
        has_moved = observed == "moved" and duration >= MOVED_SECONDS
        if has_moved:
            self._moved_at, self.move_count = time, self.move_count + 1
            self.clear_reference_views()
        elif observed in LIGHTINGS and duration >= LIGHTING_SWITCH_SECONDS:
            self.lighting = observed
        if observed == "covered" and duration >= COVERED_SECONDS:
            self.status = "covered"
        elif observed != "covered":
            self.status = "moved" if time - self._moved_at < MOVED_REPORT_SECONDS else "clear"
        return has_moved

    def clear_reference_views(self) -> None:
        for views in self.reference_views.values():
            views.clear()

    def _match_reference_view(self, edges: Array) -> bool:
        """Return whether `edges` matches a reference view. A weak match is stored as another."""
        views = self.reference_views[self.lighting]
        correlations = [cv2.compareHist(view, edges, cv2.HISTCMP_CORREL) for view in views]
        best = max(correlations, default=MIN_VIEW_CORRELATION)
        if MIN_VIEW_CORRELATION <= best < SAME_VIEW_CORRELATION:
            if len(views) >= MAX_VIEWS:
                del views[1]  # keep the first, so that slow drift is detected
            views.append(edges)
        return best >= MIN_VIEW_CORRELATION


def _compute_edge_map(thumbnail: Array) -> Array:
    """Return the high-frequency edges, whose positions do not depend on illumination."""
    small = cv2.resize(cv2.blur(thumbnail, (3, 3)), EDGE_MAP_SIZE).astype(np.float32)
    return cv2.absdiff(small, cv2.blur(small, (3, 3)))
