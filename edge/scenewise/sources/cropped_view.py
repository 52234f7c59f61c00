"""Migration of areas that were drawn on the cropped camera view of release 0.3.0.

That release let libcamera or Argus select the sensor mode. Each such mode reads a centred window of
the sensor, so the conversion to the full view is a scaling about the image centre.
"""

import re
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from scenewise.config.areas import Area, Mask
from scenewise.config.view import View

Size = tuple[int, int]
Scale = tuple[float, float]  # width and height of the cropped view, as fractions of the full view

UNCROPPED: Scale = (1.0, 1.0)
PI_CROP_SIZE = (1920, 1080)  # sensor pixels
# Binned and full resolution of the Pi Modules 1 and 2, the sensors that have a PI_CROP_SIZE mode.
PI_FULL_VIEW_MODES = {
    "ov5647": ((1296, 972), (2592, 1944)),
    "imx219": ((1640, 1232), (3280, 2464)),
}
ASPECT_RATIO_PENALTY = 1500  # libcamera's weight
# Argus selects 1920x1080 up to JETSON_1080P_MAX_RATE frames per second, and 1280x720 above it.
JETSON_1080P_MAX_RATE = 30
JETSON_SCALES = {
    "imx219": ((1920 / 3280, 1080 / 2464), (2560 / 3280, 1440 / 2464)),
    "imx477": (UNCROPPED, UNCROPPED),  # its 1920x1080 mode is the largest mode, binned
}
MIN_SCALE: Scale = (0.3, 0.3)  # lower bound for a Jetson sensor that is not in JETSON_SCALES


def read_sensor_models(devices: Path) -> list[str]:
    """Return the sensor models, such as "imx219", that the sysfs directory `devices` lists."""
    models: set[str] = set()
    for path in devices.glob("*/name"):
        with suppress(OSError):
            models.update(re.findall(r"\b(?:imx|ov)\d+", path.read_text(errors="replace")))
    return sorted(models)


def list_crop_scales(source: str, models: list[str], size: Size | None, rate: int) -> list[Scale]:
    """Return the scales that release 0.3.0 may have used for `source`, `size` and `rate`.

    There are several only if `models`, the attached sensors, do not determine the scale.
    """
    scales = []
    for model in models or [""]:
        if source.startswith("picamera") and size and model in PI_FULL_VIEW_MODES:
            scales.append(_compute_pi_scale(size, *PI_FULL_VIEW_MODES[model]))
        elif not source.startswith("jetson"):
            scales.append(UNCROPPED)
        elif model in JETSON_SCALES:
            scales.append(JETSON_SCALES[model][rate > JETSON_1080P_MAX_RATE])
        else:
            scales += [UNCROPPED, MIN_SCALE]
    return list(dict.fromkeys(scales))


def convert_to_full_view(area: Area, view: View, scales: list[Scale]) -> Area:
    """Return `area`, drawn on the cropped `view`, in fractions of the full view.

    With several `scales`, a mask becomes the bounding box of all its possible positions, so that
    it exposes nothing. Other areas use the first scale.
    """
    if view.rotation % 180:
        scales = [(y_scale, x_scale) for x_scale, y_scale in scales]
    points = [
        (round(0.5 + (x - 0.5) * x_scale, 9), round(0.5 + (y - 0.5) * y_scale, 9))
        for x_scale, y_scale in (scales if isinstance(area, Mask) else scales[:1])
        for x, y in area.points
    ]
    if len(points) > len(area.points):
        xs, ys = zip(*points, strict=True)
        points = [(min(xs), min(ys)), (max(xs), min(ys)), (max(xs), max(ys)), (min(xs), max(ys))]
    return replace(area, points=tuple(points))


def _compute_pi_scale(size: Size, binned_size: Size, full_size: Size) -> Scale:
    """Repeat libcamera's mode selection (`findBestFormat`) for the raw size that 0.3.0 set."""
    width, height = max(size[0], binned_size[0]), max(size[1], binned_size[1])

    def score_mode(mode: Size) -> float:
        aspect_score = _score_mismatch(width / height, mode[0] / mode[1])
        size_score = _score_mismatch(width, mode[0]) + _score_mismatch(height, mode[1])
        return size_score + ASPECT_RATIO_PENALTY * aspect_score

    if min((binned_size, PI_CROP_SIZE, full_size), key=score_mode) != PI_CROP_SIZE:
        return UNCROPPED
    # In both views, the image is the largest centred window with the aspect ratio of `size`.
    cropped_width, full_width = (
        min(mode[0], mode[1] * size[0] / size[1]) for mode in (PI_CROP_SIZE, full_size)
    )
    return cropped_width / full_width, cropped_width / full_width


def _score_mismatch(requested: float, actual: float) -> float:
    return 2 * (requested - actual) if requested > actual else (actual - requested) / 4
