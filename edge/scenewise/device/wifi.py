"""Wi-Fi from the card's settings, as a NetworkManager connection."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically

WIFI_KEYS = ("wifi_network", "wifi_password", "wifi_country")  # not settings of the service
CONNECTION_FILE = "NetworkManager/system-connections/card-wifi.nmconnection"
COMMAND_TIMEOUT_SECONDS = 60
_CONNECTION = """\
[connection]
id=card-wifi
uuid=7c1d5a52-6b0e-4f0b-9a57-3e2f8d41c6b9
type=wifi
autoconnect-priority=10
autoconnect-retries=0

[wifi]
ssid={ssid}
hidden=true
powersave=2

[ipv4]
method=auto

[ipv6]
method=auto
"""
_SECURITY = "\n[wifi-security]\nkey-mgmt=wpa-psk\npsk={password}\n"


@dataclass(frozen=True)
class Wifi:
    """A validated Wi-Fi login."""

    network: str
    password: str = field(repr=False)  # empty for an open network
    country: str  # ISO 3166-1 code, in capitals

    def __post_init__(self) -> None:
        if not 0 < len(self.network.encode()) <= 32:
            raise InputError("the name of a Wi-Fi network has 1 to 32 bytes")
        if self.password and not 8 <= len(self.password.encode()) <= 63:
            raise InputError("a Wi-Fi password has 8 to 63 characters")
        if not re.fullmatch("[A-Z]{2}", self.country) or self.country == "UK":
            raise InputError("a Pi keeps Wi-Fi off until it has a country, such as GB, US or DE")


def parse_wifi(values: Mapping[str, Any]) -> Wifi | None:
    """Return the Wi-Fi that the WIFI_KEYS in `values` describe, or None if there are none."""
    if not any(key in values for key in WIFI_KEYS):
        return None
    for key in WIFI_KEYS:
        if type(values.get(key, "")) not in (str, int):
            raise InputError(f"{key}: expected 'text' in quotes")
    network, password, country = (str(values.get(key, "")) for key in WIFI_KEYS)
    return Wifi(network, password, country.strip().upper())


def configure_wifi(wifi: Wifi, etc: Path) -> None:
    """Store `wifi` under the directory `etc`, set its country, and turn the radio on.

    NetworkManager connects in the background, and keeps trying.
    """
    path = etc / CONNECTION_FILE
    if not path.parent.is_dir():
        raise InputError("wifi_network needs NetworkManager, which this system lacks")
    if shutil.which("raspi-config"):  # elsewhere, the radio does not wait for a country
        _run_command("raspi-config", "nonint", "do_wifi_country", wifi.country)
    with write_atomically(path) as temporary_path:
        temporary_path.touch(0o600)  # NetworkManager ignores a file that others can read
        temporary_path.write_text(format_connection(wifi), "utf-8")
    os.sync()
    _run_command("nmcli", "connection", "reload")
    _run_command("nmcli", "radio", "wifi", "on")


def format_connection(wifi: Wifi) -> str:
    """Return the NetworkManager keyfile for `wifi`. It also finds a hidden network."""
    escapes = {"\\": r"\\", " ": r"\s", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
    password = wifi.password.translate(str.maketrans(escapes))
    text = _CONNECTION.format(ssid="".join(f"{byte};" for byte in wifi.network.encode()))
    return text + (_SECURITY.format(password=password) if password else "")


def _run_command(*command: str) -> None:
    try:
        subprocess.run(command, capture_output=True, check=True, timeout=COMMAND_TIMEOUT_SECONDS)
    except subprocess.SubprocessError:
        raise InputError(f"Wi-Fi was not set up, because `{' '.join(command)}` failed") from None
