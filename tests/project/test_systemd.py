"""Checks the Python module paths in the units and installer scripts."""

import importlib
import re
import runpy
from pathlib import Path

from support import ROOT

SYSTEMD = ROOT / "systemd"


def test_modules_that_systemd_runs_are_importable_programs():
    paths = [*SYSTEMD.rglob("*.sh"), *SYSTEMD.glob("*.service")]
    names = {name for path in paths for name in re.findall(r"-m (scenewise\S*)", path.read_text())}
    assert len(names) >= 2
    for name in names:
        module = importlib.import_module(name)
        assert 'if __name__ == "__main__":' in Path(module.__file__).read_text()


def test_modules_that_the_installer_precompiles_are_importable():
    for name in runpy.run_path(str(SYSTEMD / "installer/libraries.py"))["LAZY_MODULES"]:
        assert importlib.import_module(name)
