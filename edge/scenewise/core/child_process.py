"""Runs a module in a child process, so that its memory is released when it exits."""

import subprocess
import sys
from collections.abc import Callable

from scenewise.core.errors import InputError

CHUNK_SIZE = 65536  # bytes


class ChildProcess:
    def __init__(self, module: str, *arguments: str) -> None:
        """Start `python -m module arguments`. Pass a module's `__name__`, and absolute paths."""
        command, pipe = [sys.executable, "-m", module, *arguments], subprocess.PIPE
        # `python -m` puts the working directory, which may be untrusted, first on sys.path.
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, cwd="/")

    def read_output(self, error_prefix: str, input_bytes: bytes = b"") -> bytes:
        """Write `input_bytes` to stdin, wait for the exit, and return stdout.

        On failure, raise InputError with `error_prefix` and the last line of stderr.
        """
        output, stderr_bytes = self._process.communicate(input_bytes)
        self._check_status(error_prefix, stderr_bytes)
        return output

    def stream_output(self, error_prefix: str, write: Callable[[bytes], object]) -> None:
        """Pass stdout to `write` in chunks, and kill the process if `write` raises.

        On failure, raise InputError with `error_prefix` and the last line of stderr.
        """
        with self._process as process:
            assert process.stdout and process.stderr
            try:
                while chunk := process.stdout.read(CHUNK_SIZE):
                    write(chunk)
            except BaseException:
                process.kill()
                raise
            stderr_bytes = process.stderr.read()
        self._check_status(error_prefix, stderr_bytes)

    def _check_status(self, error_prefix: str, stderr_bytes: bytes) -> None:
        if status := self._process.returncode:
            cause = stderr_bytes.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(
                f"{error_prefix}: {cause or f'its process ended with status {status}'}"
            )

    def stop(self) -> None:
        """Send SIGTERM to the process."""
        self._process.terminate()
