"""Builds the cloud-init files for Wi-Fi and SSH that Raspberry Pi OS Trixie reads at first boot."""

import hashlib
import json
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from scenewise.core.errors import InputError
from scenewise.core.files import read_text
from scenewise.device.fat import has_user_content
from scenewise.device.wifi import Wifi as Wifi

HEADER_COMMENT = "# Written by scenewise-trainer provision.\n"


def read_ssh_keys(paths: Sequence[Path]) -> list[str]:
    """Return the validated public SSH keys in the files `paths`."""
    keys = []
    for path in paths:
        lines = [line.strip() for line in read_text(path).splitlines()]
        for line in [line for line in lines if line and not line.startswith("#")] or [""]:
            try:
                load_ssh_public_key(line.encode())
            except (ValueError, UnsupportedAlgorithm):
                raise InputError(f"{path} is not a public SSH key; give the .pub file") from None
            keys.append(line)
    return keys


def build_seed_files(card: Path, wifi: Wifi | None, user: str, keys: list[str]) -> dict[str, str]:
    """Return {file name: text} for `card`, to join `wifi` and authorise `keys` for `user`."""
    files = {}
    if wifi:
        files["network-config"] = HEADER_COMMENT + _format_yaml(_build_network_config(wifi))
    if keys:
        files["user-data"] = (
            f"#cloud-config\n{HEADER_COMMENT}{_format_yaml(_build_user_config(user, keys))}"
        )
    if not files:
        return files
    if not (card / "meta-data").exists():
        raise InputError(
            f"the system on {card} has no cloud-init: flash the current Raspberry Pi OS, "
            "or set Wi-Fi and SSH in Raspberry Pi Imager"
        )
    for name in files:
        if has_user_content(card / name) and HEADER_COMMENT not in read_text(card / name):
            raise InputError(f"{card / name} already holds settings; delete it to replace them")
    # A new instance ID makes cloud-init run again on a card that has already booted.
    instance = f"scenewise-{secrets.token_hex(6)}"
    files["meta-data"] = f"dsmode: local\ninstance-id: {instance}\n"
    line = re.sub(r"(ds=nocloud;i=)\S+", rf"\g<1>{instance}", read_text(card / "cmdline.txt"))
    if wifi:
        option = "cfg80211.ieee80211_regdom="
        words = [word for word in line.split() if not word.startswith(option)]
        line = " ".join([*words, option + wifi.country]) + "\n"
    return {**files, "cmdline.txt": line}


def _build_network_config(wifi: Wifi) -> dict[str, Any]:
    access: dict[str, Any] = {"auth": {"key-management": "none"}}
    if wifi.password:  # WPA's derived key, so that the password itself never reaches the card
        key = hashlib.pbkdf2_hmac("sha1", wifi.password.encode(), wifi.network.encode(), 4096, 32)
        access = {"password": key.hex()}
    interface = {"dhcp4": True, "optional": True}
    wifi_interface = {
        **interface,
        "regulatory-domain": wifi.country,
        "access-points": {wifi.network: access},
    }
    return {
        "network": {
            "version": 2,
            "ethernets": {"eth0": interface},
            "wifis": {"wlan0": wifi_interface},
        }
    }


def _build_user_config(user: str, keys: list[str]) -> dict[str, Any]:
    if not re.fullmatch("[a-z][a-z0-9_-]{0,31}", user) or user in ("root", "scenewise"):
        raise InputError(f"{user!r} cannot be the login: use a lower-case name of your own")
    # `user` modifies the default account, which preserves its groups.
    get_account_name = {"name": user, "shell": "/bin/bash", "lock_passwd": True}
    return {
        "user": {**get_account_name, "sudo": "ALL=(ALL) NOPASSWD:ALL", "ssh_authorized_keys": keys},
        "preserve_hostname": True,
        "ssh_pwauth": False,
        "runcmd": [["systemctl", "enable", "--now", "ssh"]],
    }


def _format_yaml(content: dict[str, Any]) -> str:
    """Serialise `content` as JSON, which is valid YAML if non-ASCII text is not escaped."""
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"
