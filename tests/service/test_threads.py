"""Ownership of the pipeline, and supervision of threads."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from scenewise.core import threads
from scenewise.core.errors import InputError
from scenewise.service.storage_maintenance import StorageMaintenance
from support import ROOT
from support.in_process_service import get_stored_messages, run_in_process
from support.servers import TIMEOUT_SECONDS, wait_until


def get_thread(_pipeline):
    return threading.current_thread()


def test_commands_run_on_the_frame_loop_and_after_it_on_the_caller(walk_video, tmp_path):
    frame_threads = set()
    with run_in_process(tmp_path, source=walk_video, repeat=True) as service:
        service.on_frame(lambda _: frame_threads.add(threading.current_thread()))
        wait_until(lambda: frame_threads)
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(service.owner.execute, [get_thread] * 20)) == frame_threads
        with pytest.raises(InputError, match="nothing to roll back"):
            service.run_command("rollback", "the test")
        before = service.snapshot
        service.run_command("reset", "the test")
        assert service.snapshot.model_version > before.model_version
    assert service.owner.execute(get_thread) is threading.current_thread()


def test_a_failed_thread_is_reported_and_restarted(walk_video, tmp_path, monkeypatch):
    errors, run_due = [ValueError("secret")], StorageMaintenance.run_due

    def fail_once(*arguments):
        if errors:
            raise errors.pop()
        run_due(*arguments)

    monkeypatch.setattr(StorageMaintenance, "run_due", fail_once)
    with run_in_process(tmp_path, source=walk_video, repeat=True) as service:
        problem = wait_until(lambda: service.get_health()["thread_problem"])
        assert problem == "the event writer thread failed (ValueError)"
        wait_until(lambda: get_stored_messages(service, "new"))


def test_a_thread_that_keeps_failing_is_fatal(monkeypatch):
    monkeypatch.setattr(threads, "RESTART_DELAY_SECONDS", 0)
    start_time, attempts = time.monotonic(), []

    def fail():
        attempts.append(None)
        raise ValueError

    thread = threads.SupervisedThread(fail, "test")
    thread.start()
    thread.join(TIMEOUT_SECONDS)
    assert len(attempts) == threads.MAX_RESTARTS + 1
    with pytest.raises(RuntimeError, match="the test thread failed"):
        threads.check_threads(since=start_time)
    threads.check_threads(since=time.monotonic())


def test_the_product_starts_only_supervised_threads():
    paths = (ROOT / "edge" / "scenewise").rglob("*.py")
    assert [path.name for path in paths if "threading.Thread(" in path.read_text()] == []
