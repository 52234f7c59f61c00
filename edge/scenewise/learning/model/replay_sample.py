"""Stored examples, with the inputs that another starter needs to relearn them."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from scenewise.core.frame import Array
from scenewise.learning.model.crops import decode_image, encode_image
from scenewise.learning.model.examples import Inputs, Sample, stack_inputs
from scenewise.learning.model.time_span import TimeSpan
from scenewise.learning.model.views import GRADIENT_SIDE, VIEWS, Batch

UNDATED = 1e18  # later than any time
POOLED_SIDE = 10  # side of the pooled gradient grid; too coarse to identify a person
QUANTISATION_STEP = 1 / 64  # of a feature's square root, which is stored as uint8


@dataclass
class ReplaySample:
    bins: Array
    image: bytes  # empty once it has been erased
    mask: Array
    context: Array
    summary: bytes = b""  # replaces an erased image
    # running time in seconds; set by the service, as the pipeline has no clock
    time: float = UNDATED
    span: TimeSpan = field(default_factory=TimeSpan)  # shared by a track's examples; may be empty
    saved_at: float = UNDATED  # Unix seconds; `time` is running time, which only the service has

    @classmethod
    def from_sample(cls, sample: Sample) -> "ReplaySample":
        """Create a replay sample from `sample`, whose bins must have been computed."""
        assert sample.bins is not None
        window, mask, context = (sample.inputs[name] for name in ("window", "mask", "context"))
        return cls(
            sample.bins.copy(), encode_image(window), mask, context, span=sample.span or TimeSpan()
        )

    def erase_image(self) -> None:
        """Replace the image with its summary."""
        if self.image:
            self.image, self.summary = b"", summarise_image(self.image)

    def to_inputs(self) -> Inputs:
        """Return the inputs. Samples erased by release 0.3.0 have only a mask and context."""
        inputs = {"mask": self.mask, "context": self.context}
        if self.image:
            return inputs | {"window": decode_image(self.image)}
        return inputs | (_decode_summary(self.summary) if self.summary else {})


def summarise_image(image: bytes) -> bytes:
    """Return coarse gradient magnitudes and orientations of the encoded `image`.

    The summary does not depend on the starter.
    """
    batch = Batch(stack_inputs([{"window": decode_image(image)}]))
    [gradient], [orientation] = (
        VIEWS[v].extract_features(batch) for v in ("gradient", "orientation")
    )
    pooled = cv2.resize(
        gradient.reshape(GRADIENT_SIDE, GRADIENT_SIDE),
        (POOLED_SIDE, POOLED_SIDE),
        None,
        0,
        0,
        cv2.INTER_AREA,
    )
    roots = np.sqrt(np.concatenate([pooled.ravel(), orientation])) / QUANTISATION_STEP
    return roots.round().clip(0, 255).astype(np.uint8).tobytes()


def _decode_summary(summary: bytes) -> Inputs:
    values = np.square(np.frombuffer(summary, np.uint8) * np.float32(QUANTISATION_STEP))
    pooled, orientation = np.split(values, [POOLED_SIDE * POOLED_SIDE])
    gradient = cv2.resize(
        pooled.reshape(POOLED_SIDE, POOLED_SIDE),
        (GRADIENT_SIDE, GRADIENT_SIDE),
        None,
        0,
        0,
        cv2.INTER_CUBIC,
    )
    return {"gradient_features": gradient.ravel(), "orientation_features": orientation}
