"""The embedding network, and the reference set from which custom labels are distinguished."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from scenewise.analysis.detection.runtimes import open_session
from scenewise.core.frame import Array
from scenewise.core.object_classes import CLASS_NAMES
from scenewise.learning.model.crops import CROP_SIDE, decode_image
from scenewise.learning.model.starter import EMBEDDER_FILE, REFERENCE_FILE, resolve_model_file
from scenewise.storage.archive import load_archive, save_archive

BIAS_FEATURE = 0.5
REFERENCE_CLASSES = CLASS_NAMES


class Embedder:
    def __init__(self, model: bytes | Path) -> None:
        # It runs rarely, so its weights stay quantised: 4 MiB less memory, twice the latency.
        self._session = open_session(model, disabled_optimisers=["ConstantFolding"])

    def extract_features(self, image: Array) -> Array:
        """Return the feature vector of `image`, an RGBA crop."""
        return self._session.run(None, {"image": image[None]})[0][0]

    def extract_lesson_features(self, encoded_image: bytes) -> Array:
        """Return the mean features of `encoded_image` and its horizontal flip."""
        image = cv2.resize(decode_image(encoded_image), (CROP_SIDE, CROP_SIDE))
        mean: Array = (self.extract_features(image) + self.extract_features(cv2.flip(image, 1))) / 2
        return mean


@dataclass
class ReferenceSet:
    roots: Array  # square roots of the features, as uint8 to save resident memory
    step: Array
    labels: Array
    network: Path  # the embedder's ONNX file

    @classmethod
    def from_features(cls, features: Array, labels: Array, network: Path) -> "ReferenceSet":
        """Quantise `features` (one row for each of `labels`), which `network` produced."""
        step = np.sqrt(features.max()) / np.float32(63)
        return cls((np.sqrt(features) / step).round().astype(np.uint8), step, labels, network)

    @classmethod
    def load(cls, starter_directory: Path | None = None) -> "ReferenceSet":
        """Load the set in `starter_directory`, or the shipped one if that has none."""
        _, arrays = load_archive(resolve_model_file(starter_directory, REFERENCE_FILE))
        return cls(
            roots=arrays["roots"],
            step=arrays["step"],
            labels=arrays["labels"],
            network=resolve_model_file(starter_directory, EMBEDDER_FILE),
        )

    def save(self, directory: Path) -> None:
        """Write the set to `directory`."""
        arrays = {"roots": self.roots, "step": self.step, "labels": self.labels}
        save_archive(directory / REFERENCE_FILE, {}, arrays)

    def get_features(self, rows: Array | slice = slice(None)) -> Array:
        """Return the dequantised features of `rows`."""
        roots = self.roots[rows].astype(np.float32) * self.step
        return np.square(roots, out=roots)

    @cached_property
    def identity(self) -> str:
        return f"{zlib.crc32(self.network.read_bytes()):08x}"

    @cached_property
    def centre(self) -> Array:
        return self.get_features().mean(axis=0)

    def normalise_features(self, features: Array) -> Array:
        """Centre `features`, scale each row to unit length, and append `BIAS_FEATURE`."""
        embeddings = np.full((len(features), len(self.centre) + 1), BIAS_FEATURE, np.float32)
        unit_vectors = np.subtract(features, self.centre, out=embeddings[:, :-1])
        unit_vectors /= np.sqrt(np.einsum("ij,ij->i", unit_vectors, unit_vectors))[:, None]
        return embeddings
