"""Pins the fleet protocol's JSON keys, which deployed cameras depend on."""

import msgspec
import pytest

from scenewise.integrations.fleet.protocol import FileManifest, Order, OrderResult, Report, Task

MANIFEST = FileManifest("a" * 64, 3)
MANIFEST_JSON = {"digest": "a" * 64, "size": 3}
CASES = [
    (Task("settings", {"rate": 5}), {"kind": "settings", "settings": {"rate": 5}}),
    (
        Order(7, MANIFEST, b"\1", b"\2", b"\3"),
        {"serial": 7, "starter": MANIFEST_JSON, "sender": "AQ==", "sealed": "Ag=="}
        | {"signature": "Aw==", "format": 1},
    ),
    (
        Report("key", b"\1", 7, (OrderResult(7, "error", MANIFEST),)),
        {"owner": "key", "identity": "AQ==", "serial": 7, "format": 1, "starter": ""}
        | {"answers": [{"serial": 7, "problem": "error", "model": MANIFEST_JSON}]},
    ),
]


@pytest.mark.parametrize(("message", "expected"), CASES)
def test_messages_have_the_keys_of_format_1(message, expected):
    assert msgspec.json.decode(msgspec.json.encode(message)) == expected
    assert msgspec.convert(expected, type(message)) == message


def test_a_report_without_the_optional_starter_key_is_read():
    report, encoded = CASES[-1]
    without_starter = {key: value for key, value in encoded.items() if key != "starter"}
    assert msgspec.convert(without_starter, Report) == report
