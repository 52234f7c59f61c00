"""Single ownership of the pipeline: other threads submit commands and read snapshots."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from scenewise.analysis.events.lifecycle import ObjectCounts
from scenewise.analysis.pipeline import Pipeline
from scenewise.service.detector_report import count_unnamed_objects

P = ParamSpec("P")
T = TypeVar("T")


class PipelineSnapshot(NamedTuple):
    """The pipeline's state after the last frame or command. It is replaced, never modified."""

    model_version: int
    alert_labels: tuple[str, ...]
    counts: ObjectCounts
    parked_counts: Mapping[str, int]  # by zone name
    detector_budget: float  # regions per second
    unnamed_count: int  # objects that wait for the owner's label


class PipelineOwner:
    """Runs commands on the frame loop's thread, or on the caller's while no loop runs."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._queue: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._lock = threading.RLock()  # guards `_loop_thread`; serialises commands without a loop
        self._loop_thread: threading.Thread | None = None
        self._wake_loop: Callable[[], object] = lambda: None
        self.refresh_snapshot()

    @property
    def has_loop(self) -> bool:
        """Whether a frame loop owns the pipeline."""
        return self._loop_thread is not None

    def execute(
        self, command: Callable[Concatenate[Pipeline, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `command(pipeline, *args, **kwargs)` between two frames and return its result.

        Its exception is raised in the caller. It delays the next frame, so it must do no I/O.
        """

        def run_command() -> T:
            try:
                return command(self._pipeline, *args, **kwargs)
            finally:
                self.refresh_snapshot()

        if self._loop_thread is threading.current_thread():
            return run_command()
        future: Future[T] = Future()
        with self._lock:
            if not self.has_loop:
                return run_command()
            self._queue.append((run_command, future))
        self._wake_loop()
        return future.result()

    @contextmanager
    def acquire(self, wake_loop: Callable[[], object]) -> Iterator[Pipeline]:
        """Give the pipeline to this thread. `wake_loop` is called for each queued command."""
        with self._lock:
            self._loop_thread, self._wake_loop = threading.current_thread(), wake_loop
        try:
            yield self._pipeline
        finally:
            with self._lock:
                self._loop_thread = None
                self.run_queued_commands()

    def run_queued_commands(self) -> None:
        """Run the commands queued so far. Later ones wait, so that they cannot starve analysis."""
        for _ in range(len(self._queue)):
            run_command, future = self._queue.popleft()
            try:
                future.set_result(run_command())
            except Exception as error:
                future.set_exception(error)

    def refresh_snapshot(self) -> None:
        """Replace `snapshot`. Only the thread that owns the pipeline may call this."""
        pipeline = self._pipeline
        self.snapshot = PipelineSnapshot(
            pipeline.learner.version,
            tuple(pipeline.get_alert_labels()),
            pipeline.events.counts,
            pipeline.events.parked_counts,
            pipeline.scheduler.budget,
            sum(count_unnamed_objects(pipeline.learner).values()),
        )
