"""The root helper that enables and disables instances of scenewise@.service."""

import os
import subprocess
import sys

import pytest

from scenewise.config.instances import SOCKET_PATH
from support import ROOT

UNITS = ROOT / "systemd"


def run_helper(directory, request, exit_code=0):
    """Return the reply to `request`, and the arguments that a stand-in `systemctl` received."""
    log_path = directory / "arguments"
    log_path.touch()
    (directory / "systemctl").write_text(f'#!/bin/sh\necho "$@" >{log_path}\nexit {exit_code}\n')
    (directory / "systemctl").chmod(0o700)
    reply = subprocess.check_output(
        [sys.executable, "-m", "scenewise.device.instances"],
        input=request,
        env=os.environ | {"PATH": str(directory)},
    )
    return reply.decode().strip(), log_path.read_text().strip()


@pytest.mark.parametrize("action", ["enable", "disable"])
def test_a_valid_request_reaches_systemctl(tmp_path, action):
    expected = "ok", f"--quiet {action} --now scenewise@back-door.service"
    assert run_helper(tmp_path, f"{action} back-door\n".encode()) == expected


def test_a_failure_of_systemctl_is_reported(tmp_path):
    assert "could not enable" in run_helper(tmp_path, b"enable gate\n", exit_code=1)[0]


@pytest.mark.parametrize(
    "request_line",
    [b"", b"mask gate", b"enable ../gate", b"enable a b", b"disable *", b"enable " + 99 * b"a"],
)
def test_an_invalid_request_runs_nothing(tmp_path, request_line):
    reply, arguments = run_helper(tmp_path, request_line)
    assert reply != "ok" and not arguments


def test_the_units_are_valid_and_the_services_start_the_socket(tmp_path):
    for path in UNITS.glob("scenewise-instances*"):
        text = path.read_text().replace("/opt/scenewise/current/bin/python", sys.executable)
        (tmp_path / path.name).write_text(text)
    socket_unit = tmp_path / "scenewise-instances.socket"
    subprocess.run(["systemd-analyze", "verify", "--recursive-errors=no", socket_unit], check=True)
    assert f"ListenStream={SOCKET_PATH}\n" in socket_unit.read_text()
    for name in ("scenewise.service", "scenewise@.service"):
        assert f"Wants={socket_unit.name}\n" in (UNITS / name).read_text()
