"""`scenewise-trainer paper`: the co-training paper's curves, for each initial model."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from scenewise.core.errors import InputError
from scenewise.core.frame import Array
from scenewise.learning.model.starter import Starter
from scenewise_trainer.experiment.paper import (
    CHECKPOINTS,
    Point,
    Trial,
    build_trial,
    compute_curve,
    fit_initial_model,
)
from scenewise_trainer.experiment.scenes import read_scene
from scenewise_trainer.experiment.splicing import extract_sprites

STARTS = ("the shipped starter", "the other cameras", "its own first seconds")
LABEL_SOURCES = {"self-labels": False, "true labels": True}

# by initial model and label source; axes: run, checkpoint, Point field
Curves = dict[tuple[str, str], Array]


def write_paper_report(videos: Sequence[Path], output_directory: Path, runs: int) -> None:
    """Run the experiment `runs` times on `videos`, and plot it in `output_directory`."""
    cv2.setNumThreads(1)
    scenes = [read_scene(path, False, None) for path in videos]
    sprites = [sprite for scene in scenes for sprite in extract_sprites(scene)]
    if len(scenes) < 2 or len({sprite.object_class for sprite in sprites}) < 2:
        raise InputError("give at least two videos, which show both people and vehicles")
    rng = np.random.default_rng(0)
    curves = compute_curves([build_trial(scene, sprites, rng) for scene in scenes], runs)
    output_directory.mkdir(parents=True, exist_ok=True)
    _plot_curves(curves, output_directory / "paper.png")
    for (start, label_source), points in curves.items():
        first, last = (Point(*points[:, index].mean(axis=0)) for index in (0, -1))
        print(
            f"From {start}, with {last.examples:.0f} {label_source} "
            f"({last.correct_label_count / max(last.examples, 1e-9):.0%} right): "
            f"accuracy {first.accuracy:.0%} to {last.accuracy:.0%}, "
            f"found {first.recall:.0%} to {last.recall:.0%}"
        )
    print(f"Wrote {output_directory / 'paper.png'}.")


def compute_curves(trials: Sequence[Trial], runs: int) -> Curves:
    """Return `runs` curves for each of `trials`, initial model and label source."""
    curves: dict[tuple[str, str], list[list[Point]]] = {}
    for trial in trials:
        others = [
            example for other in trials if other is not trial for example in other.initial_examples
        ]
        for run in range(runs):
            rng = np.random.default_rng(run)
            fitted = (
                fit_initial_model(examples, rng) for examples in (others, trial.initial_examples)
            )
            for start, starter in zip(STARTS, (Starter.load("paper"), *fitted), strict=True):
                for label_source, is_supervised in LABEL_SOURCES.items():
                    run_curves = curves.setdefault((start, label_source), [])
                    run_curves.append(compute_curve(trial, starter, run, is_supervised))
    return {key: np.array(points) for key, points in curves.items()}


def _plot_curves(curves: Curves, path: Path) -> None:
    figure = Figure((9, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for (start, label_source), points in curves.items():
        mean, style = points.mean(axis=0), ":" if LABEL_SOURCES[label_source] else "o-"
        for column, axes in enumerate(panels):
            colour, label = f"C{STARTS.index(start)}", f"from {start}, {label_source}"
            axes.plot(mean[:, 3], mean[:, column], style, color=colour, markersize=3, label=label)
    for axes, title in zip(panels, ("detections that are right", "objects found"), strict=True):
        axes.set(title=title, xlabel="labelled examples", xlim=(0, CHECKPOINTS[-1]), ylim=(0, 1))
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, fontsize=8
    )
    figure.savefig(path, dpi=90)
