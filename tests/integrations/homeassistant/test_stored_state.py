"""Pins the keys and the array order of home-assistant.json."""

import json

from scenewise.integrations.homeassistant.state import STATE_FILE_NAME, HomeAssistantState

STORED = {
    "device": "scenewise-door",
    "topic": "homeassistant/device/scenewise-door/config",
    "announced": {"view": "camera"},
    "removed": {"schedule": "text"},
    "next_slot": 20,
    "backlog": [[[["zone-porch", "porch", "postman", "person"], [2, 10.0, 20.0]]], True],
    "format": 1,
}


def test_stored_state_loads_into_the_right_fields_and_saves_unchanged(tmp_path):
    (path := tmp_path / STATE_FILE_NAME).write_text(json.dumps(STORED))
    state = HomeAssistantState(tmp_path)
    [(group, span)] = state.entries.backlog.alerts
    assert (group.key, group.area_name) == ("zone-porch", "porch")
    assert (group.label, group.object_class) == ("postman", "person")
    assert (span.alert_count, span.first, span.last) == (2, 10, 20)
    path.unlink()
    state.save()
    assert json.loads(path.read_text()) == STORED
