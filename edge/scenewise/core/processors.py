"""Detects a library that aborts when some CPU cores are offline, as ONNX Runtime 1.21-1.23 can."""

import subprocess
import sys
from pathlib import Path

from scenewise.core.errors import InputError

CPU_DIRECTORY = Path("/sys/devices/system/cpu")


def check_offline_cores(module: str, cpu_directory: Path = CPU_DIRECTORY) -> None:
    """Raise InputError if `cpu_directory` shows offline cores and importing `module` aborts.

    The import runs in a child process, because an abort cannot be caught.
    """
    try:
        online, present = (
            (cpu_directory / name).read_text().strip() for name in ("online", "present")
        )
    except OSError:  # sysfs is not mounted
        return
    if online == present:
        return
    command = [sys.executable, "-c", f"import {module}"]
    if subprocess.run(command, capture_output=True, cwd="/").returncode < 0:
        raise InputError(
            f"{module} aborts because some CPU cores are offline (of {present}, {online} are on)",
            code="offline_cores",
            fix="On a Jetson, choose a power mode with all cores, such as MAXN "
            "(sudo nvpmodel -m 0 on an AGX Orin), and reboot.",
        )
