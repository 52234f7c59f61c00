"""Validates a starter model and installs it in the state directory."""

import shutil
from pathlib import Path

import numpy as np

from scenewise.analysis.factory import create_input_completer
from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically
from scenewise.learning.model.examples import WINDOW_SIDE, stack_inputs
from scenewise.learning.model.starter import Starter


def validate_starter(starter: Starter) -> None:
    """Raise if the parts of `starter` are incompatible, or it fails its validation examples."""
    blank = {"window": np.zeros((WINDOW_SIDE, WINDOW_SIDE, 4), np.uint8)}
    example = create_input_completer(starter)(blank)
    starter.ensemble.predict_scores(starter.coefficients.compute_bins(stack_inputs([example])))
    predictions = starter.ensemble.predict_scores(starter.validation.bins).argmax(axis=1)
    if np.mean(predictions == starter.validation.labels) <= 1 / len(starter.labels):
        raise InputError("it does no better than chance")


def remove_starter(directory: Path) -> None:
    """Delete the starter model in `directory`, if any. One rename commits the deletion."""
    old = directory.with_name(f".old-{directory.name}")
    shutil.rmtree(old, ignore_errors=True)
    if directory.exists():
        directory.rename(old)
    shutil.rmtree(old, ignore_errors=True)


def install_starter(source: Path, destination: Path) -> None:
    """Copy `source` to `destination`, replacing the previous starter model by two renames."""
    new, old = (destination.with_name(f".{age}-{destination.name}") for age in ("new", "old"))
    for directory in (new, old):
        shutil.rmtree(directory, ignore_errors=True)
    new.mkdir()
    for path in filter(Path.is_file, source.iterdir()):
        with write_atomically(new / path.name) as draft:
            shutil.copyfile(path, draft)
    if destination.exists():
        destination.rename(old)
    new.rename(destination)
    shutil.rmtree(old, ignore_errors=True)
