"""The choice of Python, and the pinned libraries."""

import runpy
import shutil
import subprocess
import sys

import pytest
import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support import ROOT

PROJECT = tomlkit.parse((ROOT / "pyproject.toml").read_text()).unwrap()
PYTHON_VERSIONS = [
    classifier.split()[-1]
    for classifier in PROJECT["project"]["classifiers"]
    if "Python :: 3." in classifier
]


def list_unpinned(requirements, constraints_name, python_version):
    """Return the `requirements` that no pin in that file satisfies on `python_version`."""
    environment = {"python_version": python_version, "python_full_version": f"{python_version}.1"}

    def parse_applicable(lines):
        parsed = [Requirement(line) for line in lines if not line.startswith("#")]
        return [one for one in parsed if not one.marker or one.marker.evaluate(environment)]

    lines = (ROOT / "constraints" / constraints_name).read_text().splitlines()
    pins = {pin.name: str(pin.specifier).removeprefix("==") for pin in parse_applicable(lines)}
    return [
        requirement
        for requirement in parse_applicable(requirements)
        if (version := pins.get(canonicalize_name(requirement.name))) is None
        or version not in requirement.specifier
    ]


@pytest.mark.parametrize("python_version", PYTHON_VERSIONS)
def test_every_requirement_is_pinned(python_version):
    runtime = PROJECT["project"]["dependencies"]
    groups = PROJECT["project"]["optional-dependencies"] | PROJECT["dependency-groups"]
    development = runtime + [line for group in groups.values() for line in group]
    advice = "run `make update-constraints`"
    assert not list_unpinned(runtime, f"device-{python_version}.txt", python_version), advice
    assert not list_unpinned(development, "development.txt", python_version), advice


def test_the_installer_omits_the_numpy_pin_if_the_system_has_numpy(tmp_path):
    module = runpy.run_path(str(ROOT / "systemd/installer/libraries.py"))
    read_constraints = module["read_constraints"]
    (tmp_path / "device-3.11.txt").write_text("av==19.2.0\nnumpy==1.24.2\n")
    assert read_constraints(tmp_path, {"python": "3.11"}) == ["av==19.2.0", "numpy==1.24.2"]
    assert read_constraints(tmp_path, {"python": "3.11", "numpy": "1.26.4"}) == ["av==19.2.0"]
    with pytest.raises(SystemExit, match=r"no libraries for Python 3\.12"):
        read_constraints(tmp_path, {"python": "3.12"})


@pytest.fixture
def plan_venv(tmp_path):
    """Dry-run the creation of an environment, with a PATH whose Pythons all fail."""
    for name in ("python3", "python3.14"):
        (tmp_path / name).symlink_to(shutil.which("false"))
    for name in ("id", "uname"):
        (tmp_path / name).symlink_to(shutil.which(name))
    venv = tmp_path / "venv"
    command = [shutil.which("make"), "--dry-run", f"VENV={venv}", f"{venv}/.created"]
    environment = {"PATH": str(tmp_path)}
    return lambda: subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True
    )


def test_make_names_the_python_to_install(plan_venv):
    result = plan_venv()
    [line] = result.stderr.splitlines()
    assert result.returncode != 0
    assert f"install Python {(ROOT / '.python-version').read_text().strip()}" in line


def test_make_finds_a_supported_python(plan_venv, tmp_path):
    (tmp_path / "python3").unlink()
    (tmp_path / "python3").symlink_to(sys.executable)
    result = plan_venv()
    assert result.returncode == 0, result.stderr
    assert f"{tmp_path}/python3 -m venv" in result.stdout
