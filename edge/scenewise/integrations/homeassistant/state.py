"""Persists what was announced to Home Assistant, so that a later run can remove it."""

from pathlib import Path

import msgspec

from scenewise.integrations.homeassistant.missed_alerts import Backlog
from scenewise.storage.json_file import JsonFile

STATE_FILE_NAME = "home-assistant.json"


class StateEntries(msgspec.Struct):
    device: str = msgspec.field(name="device", default="")
    topic: str = msgspec.field(name="topic", default="")  # of the discovery message
    # The platform of each announced component, by key.
    announced: dict[str, str] = msgspec.field(name="announced", default_factory=dict)
    # The platform of each component whose removal is unconfirmed, by key.
    removed: dict[str, str] = msgspec.field(name="removed", default_factory=dict)
    next_slot: int = msgspec.field(name="next_slot", default=0)  # first unreserved image slot
    backlog: Backlog = msgspec.field(name="backlog", default=Backlog())


class HomeAssistantState:
    def __init__(self, state_directory: Path) -> None:
        self._file = JsonFile(state_directory / STATE_FILE_NAME, StateEntries, "it starts afresh")
        self.entries = self._file.load() or StateEntries()

    def save(self) -> None:
        self._file.save(self.entries)
