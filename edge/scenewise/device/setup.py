"""`scenewise setup`, which runs as root at every boot, before the service."""

import logging
import re
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scenewise.config import config_file
from scenewise.config.listener import uses_https
from scenewise.config.paths import CONFIG_NAME, INSTALLED_STATE_DIRECTORY, run_as_owner
from scenewise.config.settings import PATH_KEYS, Settings
from scenewise.config.toml_reader import read_config_values
from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically
from scenewise.device import card, fat
from scenewise.device.hostname import (
    CLOUD_INIT_FILE,
    DEFAULT_HOSTNAME,
    derive_hostname,
    generate_hostname,
    write_hostname,
)
from scenewise.device.validation import validate_settings
from scenewise.device.wifi import WIFI_KEYS, configure_wifi, parse_wifi

log = logging.getLogger(__name__)

REPORT_NAME = "scenewise-report.txt"
SUCCESS_REPORT = "The settings are in order.\n\nThis camera is called {name}.\n{page}\n"
ERROR_REPORT = """\
There is a mistake in the settings:

    {error}

No change was made. The camera runs with its last good settings, if it had any.
Mend scenewise.toml, save it, and start the camera again.
"""


@dataclass(frozen=True)
class Device:
    card: Path = fat.BOOT_DIRECTORY
    state: Path = INSTALLED_STATE_DIRECTORY
    secrets_directory: Path = Path(f"{INSTALLED_STATE_DIRECTORY}.card")
    etc: Path = Path("/etc")

    def start(self) -> None:
        """Apply the card's settings, and write a report to the card."""
        self.secrets_directory.mkdir(0o700, exist_ok=True)
        # Notepad adds .txt to a new file, and Windows then hides that.
        files = [self.card / name for name in (CONFIG_NAME, f"{CONFIG_NAME}.txt")]
        files = [file for file in files if file.exists()]
        for file in sorted(self.card.glob("*")):
            is_in_use = len(files) == 1 and file.samefile(files[0])  # FAT ignores letter case
            if not is_in_use and re.match(r"scenewise.*\.toml", file.name, re.IGNORECASE):
                with suppress(InputError, OSError):
                    card.redact_copy(file, self.secrets_directory)
        try:
            if len(files) > 1:
                raise InputError(f"there is also a {files[1].name}; keep only one of the two")
            for file in files:
                card.apply_card_settings(
                    file,
                    self.secrets_directory,
                    lambda changes: self.apply_settings(changes, self.card),
                )
            self.update_hostname()
            settings = validate_settings(
                {"name": self.read_hostname(), **self._read_current_values()}
            )
            report = SUCCESS_REPORT.format(
                name=settings.name, page=_describe_page(settings, self.read_hostname())
            )
        except (InputError, OSError) as error:
            log.error("the card's settings were not used: %s", error)
            report = ERROR_REPORT.format(error=str(error).replace(f"{self.card}/", ""))
            with suppress(InputError):
                self.update_hostname()
        if files:
            self._write_report(report)

    def apply_settings(self, changes: dict[str, Any], directory: Path) -> None:
        """Validate and store `changes`, resolving relative paths against `directory`."""
        if "state" in changes:
            raise InputError(f"state cannot be set: an installed camera keeps it in {self.state}")
        wifi = parse_wifi(changes)
        changes = {key: value for key, value in changes.items() if key not in WIFI_KEYS}
        resolved = validate_settings({**self._read_current_values(), **changes}, directory)
        changes |= {key: getattr(resolved, key) for key in (*PATH_KEYS, "source") if key in changes}
        if wifi:
            configure_wifi(wifi, self.etc)
        with run_as_owner(self.state):
            config_file.edit_config(self.state / CONFIG_NAME, changes)

    def update_hostname(self) -> None:
        """Derive the host name from the camera's name, so that NAME.local resolves."""
        current_host, name = self.read_hostname(), self._read_current_values().get("name")
        host = (
            derive_hostname(str(name))
            if name
            else generate_hostname(self.etc)
            if current_host == DEFAULT_HOSTNAME
            else current_host
        )
        if name or host != current_host or (self.etc / CLOUD_INIT_FILE).exists():
            write_hostname(host, self.etc)

    def read_hostname(self) -> str:
        return (self.etc / "hostname").read_text().strip()

    def _read_current_values(self) -> dict[str, Any]:
        with run_as_owner(self.state):
            return (
                read_config_values(self.state / CONFIG_NAME)
                if (self.state / CONFIG_NAME).exists()
                else {}
            )

    def _write_report(self, text: str) -> None:
        content, path = text.replace("\n", "\r\n").encode("utf-8-sig"), self.card / REPORT_NAME
        # FAT has no journal, so avoid redundant writes.
        if not path.exists() or path.read_bytes() != content:
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)


def _describe_page(settings: Settings, host: str) -> str:
    if not settings.web_port:
        return "Its page is turned off."
    if not settings.web_password:
        return "Its page stays closed until you give it a web_password."
    scheme = "https" if uses_https(settings) else "http"
    return f"Its page is at {scheme}://{host}.local:{settings.web_port}"


def set_up_device(settings: Path | None, is_after_cloud_init: bool) -> None:
    """Apply the file `settings`, or the card's settings if it is None.

    With `is_after_cloud_init`, only move the cloud-init files off the card.
    """
    device = Device()
    if not device.state.is_dir():
        raise InputError("this is for a device that install.sh has set up")
    if is_after_cloud_init:
        device.secrets_directory.mkdir(0o700, exist_ok=True)
        fat.move_cloud_init(device.card, device.secrets_directory)
        return
    previous_host = device.read_hostname()
    if settings:
        device.apply_settings(read_config_values(settings), settings.absolute().parent)
        device.update_hostname()
    else:
        device.start()
    if not Path("/run/systemd/system").is_dir():
        return
    if (host := device.read_hostname()) != previous_host:
        log.info("this device now answers at %s.local", host)
        socket.sethostname(host)
        _restart_unit("avahi-daemon.service")
    if settings:
        _restart_unit("scenewise.service")


def _restart_unit(unit: str) -> None:
    subprocess.run(["systemctl", "--quiet", "--no-block", "try-restart", unit], check=False)
