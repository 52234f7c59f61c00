"""A common address loads only its own Apprise plugin, and means the same. Nothing is sent."""

import subprocess
import sys

import pytest
from apprise import Apprise

from scenewise.integrations.notifications.delivery import PLUGIN_NAMES, create_plugin

ADDRESSES = [
    f"discord://{'1' * 18}/{'t' * 64}",
    "gotifys://127.0.0.1/token",
    "json://127.0.0.1:8000/path?+Key=value",
    "mailtos://user:password@example.org?to=owner@example.org",
    "ntfy://topic",
    "ntfys://user:password@127.0.0.1/door?priority=high",
    f"pover://{'u' * 30}@{'a' * 30}",
    "signal://127.0.0.1:8080/+15551234567",
    "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
    "tgram://123456789:abcdefg_hijklmnop/12345",
]
IRREGULAR_ADDRESSES = [
    "ntfy://topic?",
    "ntfy://topic/#a",
    "NTFY://topic",
    "tgram://x",
    "povers://x",
]


@pytest.mark.parametrize("address", ADDRESSES + IRREGULAR_ADDRESSES)
def test_a_plugin_equals_the_one_that_apprise_creates(address):
    actual, expected = create_plugin(address), Apprise.instantiate(address)
    assert type(actual) is type(expected)
    assert expected is None or actual.url() == expected.url()


def test_common_addresses_import_no_other_plugin():
    assert {address.split(":")[0].removesuffix("s") for address in ADDRESSES} == {*PLUGIN_NAMES}
    script = (
        "import sys; from scenewise.integrations.notifications.delivery import Destination;"
        "[*map(Destination, sys.argv[1:])]; sys.exit('apprise.plugins.twilio' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, *ADDRESSES], check=True)
