"""Generates a site's passwords, broker files and Ansible inventory from a table of cameras."""

import json
import logging
import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import tomlkit

from scenewise.config.config_file import edit_config
from scenewise.config.credentials import split_credentials
from scenewise.config.instances import check_instance_name
from scenewise.config.settings import SETTING_KEYS, normalise_key, normalise_setting
from scenewise.config.toml_reader import read_config_values
from scenewise.core.errors import InputError
from scenewise.core.files import read_text
from scenewise.device.hostname import derive_hostname
from scenewise.device.validation import validate_settings
from scenewise.mqtt.broker import parse_broker_address
from scenewise_trainer.datasets.table import Row, read_table
from scenewise_trainer.fleet import mosquitto
from scenewise_trainer.fleet.changes import parse_value
from scenewise_trainer.fleet.keys import write_private_file
from scenewise_trainer.fleet.pushed_settings import PushedSettings

log = logging.getLogger(__name__)

FORMAT = 1
LOGINS_FILE_NAME = "logins.toml"
MAX_CAMERAS = 1000
MAX_TABLE_BYTES = 5_000_000


def generate_password() -> str:
    """Return a 100-bit random password of unambiguous lower-case letters and digits."""
    return "".join(secrets.choice("abcdefghjkmnpqrstuvwxyz123456789") for _ in range(20))


def build_site(table: Path, site: Path, common: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Write the directory `site` for the cameras in `table`, and return their settings.

    `common` applies to every camera. Passwords persist while a camera is listed and are never
    reused. Pushed settings persist until `table` or `common` changes them.
    """
    logins: dict[str, Any] = (
        _read_logins(site) if (site / LOGINS_FILE_NAME).exists() else {"format": FORMAT}
    )
    logins["broker"] = common.get("broker") or logins.get("broker")
    if not logins["broker"]:
        raise InputError("a site needs its --broker")
    if split_credentials(logins["broker"]).user:
        raise InputError("give --broker with no login, as each camera gets its own")
    accounts, pages = logins.setdefault("accounts", {}), logins.setdefault("pages", {})
    previous_hosts = set(pages)
    _drop_revoked(site, accounts, pages)
    in_use = [mosquitto.OWNER, mosquitto.READER, mosquitto.HOME]
    for user in in_use:
        accounts.setdefault(user, generate_password())
    cameras, prefixes = {}, {}
    rows, pushed = _read_camera_rows(table), PushedSettings(site)
    inventory = _build_inventory(rows)
    for row in rows:
        name = row.cells["name"]
        host, user = derive_hostname(name), mosquitto.get_account_name(name)
        overrides = {
            key: parse_value(key, text)
            for key, text in row.cells.items()
            if text and key in SETTING_KEYS
        }
        settings = {**common, "broker": logins["broker"], **overrides}
        settings.setdefault("web_password", pages.get(host) or generate_password())
        settings["broker_user"] = user
        settings["broker_password"] = accounts.setdefault(user, generate_password())
        pages[host] = settings["web_password"]
        cameras[name] = settings = pushed.apply(host, settings)
        pages[host] = settings.get("web_password", pages[host])
        try:
            prefixes[name] = validate_settings(settings).discovery_prefix
        except InputError as error:
            raise InputError(f"{row.location}: {error}") from None
        in_use.append(user)
    logins["accounts"] = {user: accounts[user] for user in in_use}
    logins["pages"] = {host: pages[host] for host in map(derive_hostname, cameras)}
    files = {
        LOGINS_FILE_NAME: tomlkit.dumps(logins),
        "mosquitto/passwords": mosquitto.format_password_file(logins["accounts"]),
        "mosquitto/acl": mosquitto.format_acl(prefixes),
        "inventory.json": json.dumps({"cameras": {"hosts": inventory}}, indent=2) + "\n",
        **{
            f"cameras/{derive_hostname(name)}.toml": tomlkit.dumps(cameras[name])
            for name in cameras
        },
    }
    for path, text in files.items():
        write_private_file(site / path, text.encode())
    for host in previous_hosts - logins["pages"].keys():
        pushed.remove(host)
        (site / "cameras" / f"{derive_hostname(host)}.toml").unlink(missing_ok=True)
    pushed.save()
    return cameras


def list_camera_names(site: Path) -> list[str]:
    """Return the names of the cameras that were provisioned in the directory `site`."""
    files = sorted(site.glob("cameras/*.toml"))
    return [str(read_config_values(file).get("name", file.stem)) for file in files]


def find_machine(site: Path, name: str) -> str | None:
    """Return the host of the camera `name` if it is a further camera there, in `site`."""
    hosts = json.loads(read_text(site / "inventory.json"))["cameras"]["hosts"]
    return next((host for host in hosts if name in hosts[host].get("further_cameras", ())), None)


def record_push(site: Path, names: Iterable[str], changes: dict[str, Any]) -> None:
    """Write the pushed `changes` to the files in `site` of the cameras `names`."""
    pushed = PushedSettings(site)
    files = [site / "cameras" / f"{derive_hostname(name)}.toml" for name in names]
    files = list(filter(Path.exists, files))
    for file in files:
        pushed.add(file.stem, read_config_values(file), changes)
    pushed.save()
    for file in files:
        edit_config(file, changes)


def _build_inventory(rows: list[Row]) -> dict[str, dict[str, Any]]:
    """Return Ansible's variables by host. A row with a `machine` is a further camera there."""
    hosts: dict[str, dict[str, Any]] = {}
    for row in sorted(rows, key=lambda row: bool(row.cells.get("machine"))):
        name, machine = row.cells["name"], row.cells.get("machine")
        if not machine:
            host = derive_hostname(name)
            hosts[host] = {"ansible_host": row.cells.get("address") or f"{host}.local"}
            continue
        if derive_hostname(machine) not in hosts:
            raise InputError(
                f"{row.location}: machine must name a camera whose own machine is empty"
            )
        try:
            check_instance_name(name)
        except InputError as error:
            raise InputError(f"{row.location}: for a camera with a machine, {error}") from None
        hosts[derive_hostname(machine)].setdefault("further_cameras", []).append(name)
    return hosts


def _drop_revoked(site: Path, accounts: dict[str, str], pages: dict[str, str]) -> None:
    """Drop logins that release 0.3.0 revoked at the broker but left in `logins.toml`."""
    if (file := site / "mosquitto" / "passwords").exists():
        users = {line.partition(":")[0] for line in read_text(file).splitlines()}
        for host in [host for host in pages if mosquitto.get_account_name(host) not in users]:
            accounts.pop(mosquitto.get_account_name(host), None)
            del pages[host]


def get_owner_url(site: Path, broker: str | None) -> str:
    """Return the URL of `broker` (default: that of `site`) with the owner's credentials."""
    logins = _read_logins(site)
    broker = broker or str(logins["broker"])
    parse_broker_address(broker)
    login = f"{mosquitto.OWNER}:{quote(logins['accounts'][mosquitto.OWNER], safe='')}"
    return split_credentials(broker).url.replace("://", f"://{login}@", 1)


def _read_logins(site: Path) -> dict[str, Any]:
    logins = read_config_values(site / LOGINS_FILE_NAME)
    if logins.get("format") != FORMAT or not {"broker", "accounts"} <= logins.keys():
        raise InputError(
            f"{site / LOGINS_FILE_NAME} is damaged, or was written by a newer Scenewise"
        )
    return logins


def _read_camera_rows(table: Path) -> list[Row]:
    if table.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(
            f"{table} is over {MAX_TABLE_BYTES // 10**6} MB, so it is no list of cameras"
        )
    rows: dict[str, Row] = {}
    for row in read_table(table, ["name"]):
        name = normalise_setting("name", " ".join(row.get_text("name").split()))
        if name.casefold() in ("total", "totals", "sum") or not any(map(str.isalnum, name)):
            raise InputError(
                f"{row.location}: {name!r} does not look like a camera; delete that row"
            )
        cells = {
            normalise_key(re.sub(r"\s+", "_", column)): text for column, text in row.cells.items()
        }
        first = rows.setdefault(
            derive_hostname(name), row := Row(row.location, {**cells, "name": name})
        )
        if first is not row:
            line = first.location.rpartition(", ")[2]
            raise InputError(f"{row.location}: the name {name!r} is taken, on {line}")
        if not re.fullmatch(r"[\w.:-]*", cells.get("address", "")):
            raise InputError(f"{row.location}: address must be a host name or an IP address")
        if len(rows) > MAX_CAMERAS:
            raise InputError(f"{table}: a site may have {MAX_CAMERAS} cameras at most")
    if not rows:
        raise InputError(f"{table} lists no cameras")
    columns = {column for row in rows.values() for column in row.cells}
    if unknown_columns := sorted(columns - {*SETTING_KEYS, "address", "machine", ""}):
        log.warning(
            "these columns are not settings, and were left out: %s", ", ".join(unknown_columns)
        )
    return list(rows.values())
