"""A library that aborts when CPU cores are offline, as on an AGX Orin in its default power mode."""

import subprocess
import sys

import pytest

from scenewise.core.errors import InputError
from scenewise.core.processors import check_offline_cores
from support import ROOT

PRELUDE = """import pathlib, runpy, sys
from scenewise.core import processors
processors.check_offline_cores.__defaults__ = (pathlib.Path(sys.argv[1]),)
"""
PROGRAMS = {
    "installer": f"runpy.run_path({str(ROOT / 'systemd/installer/libraries.py')!r})"
    "['check_imports']()",
    "doctor": """from scenewise import cli
sys.argv[1:] = ["doctor", "--state", sys.argv[1], "--source", sys.argv[1] + "/missing.mp4"]
cli.main()""",
}


@pytest.fixture
def cpu_directory(tmp_path, monkeypatch):
    (tmp_path / "present").write_text("0-11\n")
    (tmp_path / "online").write_text("0-7\n")
    (tmp_path / "onnxruntime.py").write_text("import os; os.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return tmp_path


def test_only_an_abort_with_offline_cores_is_an_error(cpu_directory):
    check_offline_cores("json", cpu_directory)
    with pytest.raises(InputError, match="of 0-11, 0-7 are on"):
        check_offline_cores("onnxruntime", cpu_directory)
    (cpu_directory / "online").write_text("0-11\n")
    check_offline_cores("onnxruntime", cpu_directory)


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_cause_and_the_fix_are_named(program, cpu_directory):
    command = [sys.executable, "-c", PRELUDE + PROGRAMS[program], cpu_directory]
    result = subprocess.run(command, capture_output=True, text=True)
    output = result.stdout + result.stderr
    assert "cores are offline" in output and "nvpmodel" in output
    assert result.returncode == 1 and "Traceback" not in output
