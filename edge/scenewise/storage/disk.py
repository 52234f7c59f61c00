"""A media root that may be unmounted or may block, such as a USB disk or a network share."""

import errno
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from scenewise.core.threads import SupervisedThread

T = TypeVar("T")

IO_TIMEOUT_SECONDS = 1.0


class Disk:
    def __init__(self, root: Path, may_hang: bool = False) -> None:
        self.root, self.may_hang = root, may_hang
        self._blocked_thread: threading.Thread | None = None

    def run(self, operation: Callable[[Path], T], timeout: float | None = None) -> T:
        """Return `operation(root)`, or raise OSError after `timeout` seconds.

        After a timeout, all calls fail immediately until the blocked call returns.
        """
        if not self.may_hang:
            return operation(self.root)
        future: Future[T] = Future()

        def run_operation() -> None:
            try:
                future.set_result(operation(self.root))
            except Exception as error:
                future.set_exception(error)

        if not (self._blocked_thread and self._blocked_thread.is_alive()):
            # A daemon thread, because a blocked pool thread would prevent process exit.
            thread = SupervisedThread(run_operation, "disk", restart=False)
            thread.start()
            thread.join(timeout or IO_TIMEOUT_SECONDS)
            if future.done():
                return future.result()
            self._blocked_thread = thread
        raise OSError(errno.ETIMEDOUT, "I/O timed out")
