"""The experiment's plots."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from scenewise_trainer.experiment.late_class import CHECKPOINTS, LATE_CLASS_CHUNK


def plot_late_class(curves: Mapping[str, list[float]], path: Path) -> None:
    """Plot each method's accuracy in `curves` to the image file `path`."""
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    for method, accuracies in curves.items():
        axes.plot(CHECKPOINTS, accuracies, "o-", markersize=3, label=method)
    axes.axvline(LATE_CLASS_CHUNK + 0.5, color="grey", linestyle=":", label="people enter")
    axes.set(xlabel="chunks of 20 examples", ylabel="accuracy on all three classes")
    axes.legend()
    figure.savefig(path, dpi=90)
