"""Persists a camera's key pair and the results of its orders."""

from pathlib import Path

import msgspec

from scenewise.core.child_process import ChildProcess
from scenewise.integrations.fleet.protocol import MAX_PENDING_ORDERS, OrderResult
from scenewise.storage.json_file import JsonFile

# Backups exclude dot files, so a restore cannot enable the replay of an old order.
STATE_FILE_NAME = ".fleet.json"
# Named, not imported, to keep cryptography out of the service's memory.
KEY_GENERATOR_MODULE = f"{__package__}.encryption"


class FleetState(msgspec.Struct, frozen=True):
    secret: bytes = msgspec.field(name="secret")
    identity: bytes = msgspec.field(name="identity")
    serial: int = msgspec.field(name="serial", default=0)
    results: tuple[OrderResult, ...] = msgspec.field(name="answers", default=())

    @classmethod
    def open(cls, state_directory: Path) -> "FleetState":
        """Load the state from `state_directory`, or create it with a new key pair."""
        if stored := _get_state_file(state_directory).load():
            return stored
        # Old orders are bound to the old key, so they cannot be replayed to a new one.
        key_pair = ChildProcess(KEY_GENERATOR_MODULE).read_output("cannot make this camera's key")
        return cls(*msgspec.json.decode(key_pair, type=tuple[bytes, bytes])).save(state_directory)

    def with_result(self, result: OrderResult) -> "FleetState":
        """Return a copy with `result` as the latest result."""
        others = [old for old in self.results if old.serial != result.serial]
        results = (*others, result)[-MAX_PENDING_ORDERS:]
        return msgspec.structs.replace(self, serial=result.serial, results=results)

    def save(self, state_directory: Path) -> "FleetState":
        """Write the state to `state_directory` and return it."""
        _get_state_file(state_directory).save(self)
        return self


def _get_state_file(state_directory: Path) -> JsonFile[FleetState]:
    consequence = "this camera takes a new identity"
    return JsonFile(state_directory / STATE_FILE_NAME, FleetState, consequence, is_essential=True)
