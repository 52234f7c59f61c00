"""The inputs that the ensemble receives for one object."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from scenewise.analysis.motion.foreground import Foreground
from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame
from scenewise.core.object_classes import ANIMAL, CLASS_NAMES, CLUTTER, PERSON, VEHICLE, ObjectClass
from scenewise.learning.model.crops import get_crop_square
from scenewise.learning.model.time_span import TimeSpan

# The class of each ensemble column. This order is a stored format (starters, learned state and
# exports), and an example's label is a column index. The paper's ensemble has the first three.
CLASS_OF_COLUMN = (PERSON, VEHICLE, CLUTTER, ANIMAL)
COLUMN_OF_CLASS = tuple(map(CLASS_OF_COLUMN.index, ObjectClass))
CLUTTER_COLUMN = COLUMN_OF_CLASS[CLUTTER]  # the columns before it alert by default
LABELS = tuple(CLASS_NAMES[object_class] for object_class in CLASS_OF_COLUMN)

WINDOW_SIDE = 64  # side of the input crop, in pixels
CENTRAL_CELLS = slice(2, 6)  # of the detector's 8 x 8 output grid for a window
MASK_SIDE = 16
CONTEXT_FEATURES = ("log_aspect", "log_size", "fill", "fill_around", "activity", "restlessness")

# The values of one example or a batch, by name: `window` (RGBA), `mask`, `context`, and from the
# detector `scores` and `embedding`. Any may be missing; the views that need it then abstain,
# unless their features are given as `VIEW_features`.
Inputs = dict[str, Array]


@dataclass
class Sample:
    """The inputs of one observation, retained for training."""

    inputs: Inputs
    bins: Array | None = None  # usually computed later in a batch, which is several times faster
    span: TimeSpan | None = None  # of its track; the learner sets it


def extract_inputs(box: Box, frame: Frame, foreground: Foreground) -> Inputs:
    """Return the window, mask and context of `box`, from `frame` and its `foreground`."""
    square = get_crop_square(box)
    step, scale = square.width / MASK_SIDE / foreground.scale, foreground.scale
    left, top, _, _ = square.scale(1 / scale).translate(step / 2 - 0.5, step / 2 - 0.5)
    warp = np.array((step, 0.0, left, 0.0, step, top)).reshape(2, 3)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    context = (
        math.log(box.width / box.height),
        math.log(box.longer_side / frame.height) / 4,
        2 * foreground.measure_ratio(box),
        2 * foreground.measure_ratio(square),
        2 * foreground.measure_activity(box),
        foreground.measure_noise(square) / 10,
    )
    return {
        "window": frame.crop_and_resize(square, WINDOW_SIDE, WINDOW_SIDE),
        "mask": cv2.warpAffine(foreground.mask, warp, (MASK_SIDE, MASK_SIDE), flags=flags),
        "context": np.array(context, np.float32),
    }


def add_detection_inputs(inputs: Inputs, scores: list[float], embedding: Array | None) -> Inputs:
    """Return `inputs` plus the detector's `scores` and, if not None, its `embedding`."""
    extra_inputs = {} if embedding is None else {"embedding": embedding.copy()}
    return inputs | extra_inputs | {"scores": np.array(scores, np.float32)}


def stack_inputs(examples: Sequence[Inputs]) -> Inputs:
    """Stack `examples`, which must have the same keys, into one batch."""
    return {name: np.array([example[name] for example in examples]) for name in examples[0]}
