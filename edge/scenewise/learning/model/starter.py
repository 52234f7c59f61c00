"""The starter model: the pretrained state from which learning of a scene begins."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scenewise_models

from scenewise.core.errors import InputError
from scenewise.core.frame import Array
from scenewise.learning.model.coefficients import Coefficients
from scenewise.learning.model.ensemble import AdaBoostEnsemble, Ensemble, RatedEnsemble
from scenewise.learning.model.examples import LABELS
from scenewise.storage.archive import load_archive, save_archive

VERIFIER_FILE, DECISION_FILE = "verifier.onnx", "decision.json"
DETECTOR_FILE = "generalist.onnx"
EMBEDDER_FILE, REFERENCE_FILE = "describer.onnx", "stock.npz"
PART_NAMES = (
    DETECTOR_FILE,
    VERIFIER_FILE,
    EMBEDDER_FILE,
    REFERENCE_FILE,
    DECISION_FILE,
    "default.npz",
    "paper.npz",
)
BUNDLED_MODELS_DIRECTORY = Path(scenewise_models.__file__).parent


def resolve_model_file(directory: Path | None, name: str) -> Path:
    """Return the path of the file `name` in `directory` if it exists, else the bundled one."""
    return (
        directory / name
        if directory and (directory / name).exists()
        else BUNDLED_MODELS_DIRECTORY / name
    )


def check_starter_directory(directory: Path) -> None:
    """Raise `InputError` if `directory` has no part of a starter model, or half an embedder."""
    if not any((directory / name).exists() for name in PART_NAMES):
        raise InputError(
            f"{directory} holds no starter model; expected at least one of {', '.join(PART_NAMES)}"
        )
    if (directory / EMBEDDER_FILE).exists() != (directory / REFERENCE_FILE).exists():
        raise InputError(
            f"{directory} must have both {EMBEDDER_FILE} and {REFERENCE_FILE}, or neither"
        )


@dataclass
class LabelledBins:
    bins: Array
    labels: Array

    @classmethod
    def from_examples(cls, examples: list[tuple[Array, int]]) -> "LabelledBins":
        """Stack `examples`, which are (bins, label) pairs."""
        bins, labels = map(np.array, zip(*examples, strict=True))
        return cls(bins, labels)

    def concatenate(self, other: "LabelledBins") -> "LabelledBins":
        """Return these examples followed by those of `other`."""
        return LabelledBins(
            np.concatenate([self.bins, other.bins]), np.append(self.labels, other.labels)
        )


@dataclass
class Starter:
    preset: str
    coefficients: Coefficients
    ensemble: Ensemble
    training: LabelledBins  # replayed for classes with few scene examples
    validation: LabelledBins
    detector: Path | None = None
    identity: str = ""  # checksum; learned ensembles are valid only with the same starter

    @property
    def labels(self) -> tuple[str, ...]:
        return LABELS[: self.ensemble.votes.shape[2]]

    @classmethod
    def load(cls, preset: str, directory: Path | None = None) -> "Starter":
        """Load `preset` from `directory`. Missing files default to the bundled ones."""
        if directory:
            check_starter_directory(directory)
        path = resolve_model_file(directory, f"{preset}.npz")
        _, arrays = load_archive(path)
        detector = None if preset == "paper" else resolve_model_file(directory, DETECTOR_FILE)
        views = arrays["views"]
        axes = {view: arrays[f"axes_{view}"] for view in dict.fromkeys(views.tolist())}
        return cls(
            preset,
            Coefficients(views, axes, arrays["offsets"]),
            _load_ensemble(preset, arrays),
            LabelledBins(arrays["training_bins"], arrays["training_labels"]),
            LabelledBins(arrays["validation_bins"], arrays["validation_labels"]),
            detector,
            "".join(f"{zlib.crc32(p.read_bytes() if p else b''):08x}" for p in (path, detector)),
        )

    def save(self, directory: Path) -> None:
        """Write the preset's archive to `directory`."""
        arrays = {
            "views": self.coefficients.views,
            "offsets": self.coefficients.offsets,
            **{f"axes_{view}": axes for view, axes in self.coefficients.axes.items()},
            **self.ensemble.to_arrays(),
            "training_bins": self.training.bins,
            "training_labels": self.training.labels,
            "validation_bins": self.validation.bins,
            "validation_labels": self.validation.labels,
        }
        save_archive(directory / f"{self.preset}.npz", {}, arrays)


def _load_ensemble(preset: str, arrays: dict[str, Array]) -> Ensemble:
    if "votes" in arrays:
        return RatedEnsemble.from_arrays(arrays)
    ensemble = AdaBoostEnsemble.from_arrays(arrays)
    # In format 1, the default preset also had an AdaBoost ensemble.
    return ensemble if preset == "paper" else RatedEnsemble(ensemble.votes)
