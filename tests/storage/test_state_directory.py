"""The lock of the state directory."""

import fcntl

import pytest

from scenewise.core.errors import InputError
from scenewise.storage.state_directory import lock_state_directory


def test_the_lock_and_the_flock_of_release_0_4_exclude_each_other(tmp_path):
    with (tmp_path / "lock").open("w") as file:
        with lock_state_directory(tmp_path), pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(InputError, match="another Scenewise"), lock_state_directory(tmp_path):
            pass


def test_the_lock_is_not_reentrant(tmp_path):
    with lock_state_directory(tmp_path), pytest.raises(InputError, match="another Scenewise"):
        lock_state_directory(tmp_path).__enter__()
