"""A snooze starts at once or not at all, never days after it was set."""

import time

import pytest

from scenewise.config.settings import Settings
from scenewise.service.arming import get_arming_state
from support.web_client import WebCamera

DAY = 86_400


@pytest.mark.parametrize("day_count", [1, 10, 30])
def test_a_snooze_covers_every_day_until_its_end(day_count):
    settings = Settings(snooze_until=1.8e9 + day_count * DAY)
    states = [get_arming_state(settings, 1.8e9 + day * DAY) for day in range(day_count + 1)]
    assert states == ["snoozed"] * day_count + ["armed"]


def test_a_snooze_beyond_the_limit_is_ignored_at_startup_and_rejected_later(tmp_path):
    with WebCamera(tmp_path, snooze_until=time.time() + 40 * DAY) as camera:
        assert "more than 30 days ahead" in camera.log
        assert camera.get("settings")["snooze_until"] is None
        camera.call_api(
            "PATCH", "settings", {"snooze_until": (valid := int(time.time()) + 10 * DAY)}
        )
        response = camera.send_request(
            "PATCH", "/api/settings", {"snooze_until": time.time() + 31 * DAY}
        )
        assert response.status == 400 and "30 days" in response.json["error"]
        assert camera.get("settings")["snooze_until"] == valid
        assert camera.get("health")["arming"] == "snoozed"
