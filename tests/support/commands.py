"""Runs the command-line programs as subprocesses."""

import csv
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support import extended_timeouts
from support.servers import wait_until

BIN_DIRECTORY = Path(sys.executable).parent


def start_command(
    *arguments,
    program="scenewise",
    command_prefix=(),
    constants=extended_timeouts.EXTENDED_TIMEOUTS,
    **options,
):
    launcher = (
        extended_timeouts.build_command(constants)
        if arguments[:1] == ("run",)
        else [BIN_DIRECTORY / program]
    )
    command = [*command_prefix, *launcher, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, text=True, **pipes, **options)


@contextmanager
def run_service(*arguments, **options):
    """Run `scenewise run` and kill it on exit. The process's `log` lists its output lines."""
    service = start_command("run", "--web-port", 0, *arguments, **options)
    service.log = []
    reader = threading.Thread(target=lambda: [service.log.append(s) for s in service.stdout])
    reader.start()
    try:
        yield service
    finally:
        service.kill()
        service.wait()
        reader.join()
        service.stdout.close()
    assert "Traceback" not in "".join(service.log), "".join(service.log)


@contextmanager
def run_listener(output, command, ready, **options):
    """Run `command` until `ready` appears in `output`. Yield a function that reads `output`."""
    with output.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
    try:
        wait_until(lambda: ready in output.read_text() or process.poll() is not None)
        assert process.poll() is None, output.read_text()
        yield output.read_text
    finally:
        process.kill()
        process.wait()


def run_successfully(*arguments, **options):
    process = start_command(*arguments, **options)
    output, _ = process.communicate(timeout=600)
    assert process.returncode == 0, output
    return output


def run_expecting_error(*arguments, **options):
    """Run a command that must fail, and return its one-line error."""
    process = start_command(*arguments, **options)
    output, _ = process.communicate(timeout=120)
    assert process.returncode > 0, output
    assert len(output.splitlines()) == 1, output
    return output


def read_csv_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def read_first_track_rows(path):
    first = {}
    for row in read_csv_rows(path):
        first.setdefault(row["track"], row)
    return list(first.values())


@contextmanager
def mount_small_disk(mount_point, size):
    """Mount a file system of `size` at `mount_point`, in a separate mount namespace.

    Yield the command prefix that enters the namespace, and a path to it for this process.
    """
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    mount_point.mkdir()
    script = f"mount -t tmpfs -o size={size} small {mount_point} && echo && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", script], **pipes) as holder:
        holder.stdout.readline()
        under = ("nsenter", f"--target={holder.pid}", "-U", "-m", "--preserve-credentials")
        yield under, Path(f"/proc/{holder.pid}/root{mount_point}")


def fill_disk(inside):
    """Use all free space in the directory `inside`."""
    with suppress(OSError), (inside / "other").open("ab", 0) as other:
        while other.write(bytes(4096)):
            pass
