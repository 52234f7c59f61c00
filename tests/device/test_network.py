"""Wi-Fi and the host name, from the card. Scripts stand in for nmcli and raspi-config."""

import pytest
import yaml

from scenewise.config.toml_reader import read_config_values
from scenewise.device.hostname import CLOUD_INIT_FILE
from scenewise.device.setup import Device
from scenewise.device.template import TEMPLATE
from scenewise.device.wifi import CONNECTION_FILE

WIFI = {"wifi_network": "Café;1", "wifi_password": r" back\slash#1", "wifi_country": "gb"}


@pytest.fixture
def device(tmp_path, monkeypatch):
    device = Device(*(tmp_path / name for name in ("card", "state", "secrets", "etc")))
    for path in (device.card, device.state, (device.etc / CONNECTION_FILE).parent):
        path.mkdir(parents=True)
    (device.etc / CLOUD_INIT_FILE).parent.mkdir(parents=True)
    (device.etc / "hostname").write_text("imager-name\n")
    (device.etc / "hosts").write_text("127.0.1.1 imager-name imager-name\n")
    for name in ("nmcli", "raspi-config"):
        script = f'#!/bin/sh\necho {name} "$@" >>{device.etc}/commands\n[ "$3" != ZZ ]\n'
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("os.sync", lambda: None)
    return device


def boot_with_values(device, **values):
    """Fill in the template, start `device`, and return its report."""
    text = TEMPLATE
    for key, value in values.items():
        text = text.replace(f"\n{key} = ''", f"\n{key} = '{value}'")
    (device.card / "scenewise.toml").write_text(text, "utf-8", newline="")
    device.start()
    return (device.card / "scenewise-report.txt").read_text()


def test_wifi_is_configured_once_and_its_password_leaves_the_card(device):
    assert "in order" in boot_with_values(device, name="porch", **WIFI)
    device.start()
    connection = device.etc / CONNECTION_FILE
    lines = connection.read_text().splitlines()
    assert {"ssid=67;97;102;195;169;59;49;", r"psk=\sback\\slash#1"} <= set(lines)
    assert connection.stat().st_mode & 0o777 == 0o600
    assert (device.etc / "commands").read_text().splitlines() == [
        "raspi-config nonint do_wifi_country GB",
        "nmcli connection reload",
        "nmcli radio wifi on",
    ]
    assert read_config_values(device.card / "scenewise.toml")["wifi_password"] == "********"
    assert read_config_values(device.state / "scenewise.toml") == {"name": "porch"}


def test_a_changed_network_keeps_the_redacted_password(device):
    boot_with_values(device, **WIFI)
    boot_with_values(device, **WIFI | {"wifi_network": "AB", "wifi_password": "********"})
    lines = (device.etc / CONNECTION_FILE).read_text().splitlines()
    assert {"ssid=65;66;", r"psk=\sback\\slash#1"} <= set(lines)


def test_an_open_network_has_no_security_section(device):
    boot_with_values(device, wifi_network="cafe", wifi_country="DE")
    assert "security" not in (device.etc / CONNECTION_FILE).read_text()


@pytest.mark.parametrize(
    ("mistake", "expected_error"),
    [
        ({"wifi_country": ""}, "until it has a country"),
        ({"wifi_country": "UK"}, "such as GB"),
        ({"wifi_country": "ZZ"}, "do_wifi_country ZZ` failed"),
        ({"wifi_password": "slash"}, "8 to 63"),
        ({"wifi_network": ""}, "1 to 32"),
        ({"broker": "hub"}, "mqtt://"),
    ],
)
def test_a_mistake_changes_nothing_and_still_redacts(device, mistake, expected_error):
    assert expected_error in boot_with_values(device, name="porch", **WIFI | mistake)
    assert not (device.etc / CONNECTION_FILE).exists()
    assert not (device.state / "scenewise.toml").exists()
    assert "slash" not in (device.card / "scenewise.toml").read_text()


def test_cloud_init_keeps_the_host_name_only_if_the_camera_has_no_name(device):
    boot_with_values(device)
    assert not (device.etc / CLOUD_INIT_FILE).exists()
    boot_with_values(device, name="porch")
    assert yaml.safe_load((device.etc / CLOUD_INIT_FILE).read_text()) == {"preserve_hostname": True}
    (device.etc / "hosts").write_text("127.0.1.1 imager-name\n")  # as manage_etc_hosts does
    device.start()
    assert (device.etc / "hosts").read_text() == "127.0.1.1\tporch\n"
