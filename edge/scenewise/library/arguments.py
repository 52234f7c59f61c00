"""Validation of the library's arguments: keyword settings and image arrays."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from scenewise.config import areas
from scenewise.config.settings import SETTING_KEYS, Settings, apply_changes, normalise_key
from scenewise.core.errors import InputError
from scenewise.core.frame import Array
from scenewise.sources.video import FRAME_SIDE_LIMITS

ANALYSIS_KEYS = (
    *("state", "preset", "frozen", "labels", "silent_labels", "sensitivity", "looks_per_second"),
    *("starter", "detector", "detector_classes", "provider", "rotation", "flip", "media_days"),
    *(key for key in areas.AREA_KEYS if key != "regions"),
)


def parse_keyword_settings(keywords: Mapping[str, Any], allowed: Collection[str]) -> Settings:
    """Return `keywords` as settings; raise `InputError` for a key that is not in `allowed`."""
    for key in map(normalise_key, keywords):
        if key in SETTING_KEYS and key not in allowed:
            raise InputError(f"{key} has no effect here; it is a setting of `scenewise run`")
    return apply_changes(
        Settings(), msgspec.to_builtins(keywords, enc_hook=_convert_to_builtin), Path()
    )


def _convert_to_builtin(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise InputError(f"a setting cannot be a {type(value).__name__}")


def check_image(image: Array, min_side: int = FRAME_SIDE_LIMITS[0]) -> None:
    """Raise `InputError` unless `image` is uint8 RGB or grey, with sides of `min_side` or more."""
    if not isinstance(image, np.ndarray):
        raise InputError(f"a picture must be a NumPy array, not {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
        raise InputError(
            "a picture must be uint8, as (height, width, 3) in RGB or (height, width) in grey; "
            f"this is {image.dtype} {image.shape}"
        )
    height, width = image.shape[:2]
    if min(width, height) < min_side or max(width, height) > FRAME_SIDE_LIMITS[1]:
        raise InputError(
            f"the picture is {width}x{height}; sides must be {min_side} to "
            f"{FRAME_SIDE_LIMITS[1]} pixels"
        )


def convert_to_rgb(image: Array) -> Array:
    """Return the RGB or grey `image` as RGB."""
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
