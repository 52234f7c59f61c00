"""Keeps a release compatible with the system's picamera2, numpy and ONNX Runtime.

system                  print the system versions that a release depends on
needed WHEEL            print the wheel's requirements, adapted to those versions
constraints DIRECTORY   print the pinned versions, adapted likewise
check                   inside a release, check that every module imports
"""

import importlib
import os
import pkgutil
import re
import subprocess
import sys
from email import message_from_bytes
from importlib import metadata
from itertools import chain
from pathlib import Path
from zipfile import ZipFile

MIN_NUMPY_VERSION = (1, 24)
# The service imports these lazily, and its user cannot write their bytecode.
LAZY_MODULES = (
    "aiohttp.web",
    "apprise",
    "av",
    "cryptography.x509",
    "cv2",
    "onnx",
    "prometheus_client",
    "scenewise.analysis.detection.runtimes",  # onnxruntime, after a check for offline CPU cores
    "tomlkit",
)


def get_system_versions() -> dict[str, str]:
    """Return the versions of Python, numpy and any accelerated build of ONNX Runtime."""
    versions = {"python": "{}.{}".format(*sys.version_info)}
    for name in ("numpy", "onnxruntime-gpu", "onnxruntime-openvino"):
        for distribution in metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions


def adapt_requirements(requirements: list[str], system_versions: dict[str, str]) -> list[str]:
    """Return the non-extra `requirements`, adapted to `system_versions`."""
    lines = [line for line in requirements if "extra ==" not in line]
    # pip's build would shadow it
    if any(name.startswith("onnxruntime-") for name in system_versions):
        lines = [line for line in lines if not re.match(r"onnxruntime\b", line)]
    if numpy := system_versions.get("numpy"):
        # The system's extensions load under a later numpy 1, but not under numpy 2.
        is_recent = tuple(map(int, numpy.split(".")[:2])) >= MIN_NUMPY_VERSION
        lines.append(f"numpy=={numpy}" if is_recent else "numpy<2")
    return lines


def read_constraints(directory: Path, system_versions: dict[str, str]) -> list[str]:
    """Return the pins in `directory` for the Python in `system_versions`.

    If the system has numpy, its pin is omitted, because `adapt_requirements` selects that version.
    """
    path = directory / f"device-{system_versions['python']}.txt"
    if not path.exists():
        sys.exit(f"scenewise: this bundle has no libraries for Python {system_versions['python']}")
    lines = path.read_text().splitlines()
    return [
        line for line in lines if not ("numpy" in system_versions and line.startswith("numpy=="))
    ]


def check_imports() -> None:
    """Import every module that the service may use, which also compiles its bytecode."""
    import scenewise

    # A generator, because walk_packages imports packages: LAZY_MODULES must come first.
    package_modules = (
        module.name for module in pkgutil.walk_packages(scenewise.__path__, "scenewise.")
    )
    for name in chain(LAZY_MODULES, package_modules, ["picamera2"]):
        try:
            if not name.endswith("__main__"):
                importlib.import_module(name)
        except Exception as error:
            if name != "picamera2" or _can_system_import(name):
                sys.exit(f"{name}: {error}")
    # Parsing an address imports all of Apprise's plugins, and sends nothing.
    importlib.import_module("apprise").Apprise.instantiate("json://localhost")


def _can_system_import(name: str) -> bool:
    command = [os.path.realpath(sys.executable), "-I", "-c", f"import {name}"]
    return subprocess.run(command, capture_output=True).returncode == 0


if __name__ == "__main__":
    if sys.argv[1] == "system":
        print(get_system_versions())
    elif sys.argv[1] == "needed":
        with ZipFile(sys.argv[2]) as wheel:
            wheel_metadata = wheel.read(
                next(n for n in wheel.namelist() if n.endswith("-info/METADATA"))
            )
        print(
            *adapt_requirements(
                message_from_bytes(wheel_metadata).get_all("Requires-Dist", []),
                get_system_versions(),
            ),
            sep="\n",
        )
    elif sys.argv[1] == "constraints":
        print(*read_constraints(Path(sys.argv[2]), get_system_versions()), sep="\n")
    else:
        check_imports()
