"""Checks that the tests override only constants that exist."""

import subprocess

from support.extended_timeouts import EXTENDED_TIMEOUTS, UNLIMITED_READ_TIMEOUTS, build_command


def run_help(constants):
    return subprocess.run([*build_command(constants), "--help"], capture_output=True, text=True)


def test_every_overridden_constant_exists():
    process = run_help(EXTENDED_TIMEOUTS | UNLIMITED_READ_TIMEOUTS)
    assert process.returncode == 0, process.stderr


def test_overriding_a_missing_constant_fails():
    process = run_help({"scenewise.core.errors.MISSING_CONSTANT": 1})
    assert process.returncode == 1 and "AttributeError" in process.stderr
