"""A list of callbacks whose exceptions are logged and never propagate to the caller."""

import logging
from collections.abc import Callable
from typing import Generic, ParamSpec

log = logging.getLogger(__name__)

P = ParamSpec("P")


class Callbacks(Generic[P]):
    def __init__(self) -> None:
        self._callbacks: list[Callable[P, object]] = []
        self._failed_indices: set[int] = set()

    def add(self, callback: Callable[P, object]) -> None:
        """Append `callback`. Callbacks run in the order in which they were added."""
        self._callbacks.append(callback)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for index, callback in enumerate(self._callbacks):
            try:
                callback(*args, **kwargs)
            except Exception:
                if index not in self._failed_indices:  # log once per callback
                    log.exception("a listener failed")
                self._failed_indices.add(index)
