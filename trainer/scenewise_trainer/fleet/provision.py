"""`provision`: prepares a card for headless setup, or the files for a site."""

import getpass
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from scenewise.config import config_file
from scenewise.config.paths import CONFIG_NAME
from scenewise.config.toml_reader import read_config_values
from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically
from scenewise.device.hostname import derive_hostname
from scenewise.device.template import TEMPLATE
from scenewise.device.validation import validate_settings
from scenewise.integrations.fleet.encryption import encode_fleet_key
from scenewise_trainer.fleet import cloud_init, site
from scenewise_trainer.fleet.changes import parse_changes
from scenewise_trainer.fleet.keys import load_owner_key


def run_provision(args: Namespace) -> None:
    """Write the site and the card that the command-line `args` describe."""
    card: Path | None = args.card
    if not (card or args.cameras):
        raise InputError("give a card, or --cameras, or both")
    if not card and (args.wifi or args.ssh_key or args.name):
        raise InputError("--name, --wifi and --ssh-key are for a card, and none was given")
    if card and not (card / "cmdline.txt").is_file():
        raise InputError(f"{card} is not a Pi card's FAT partition (bootfs): it has no cmdline.txt")
    if card and not args.name:
        raise InputError("give the --name of the camera that this card is for")
    if args.site and not args.cameras:
        raise InputError("--site goes with --cameras")
    changes = {k: v for k, v in parse_changes(args.set, args.settings).items() if v is not None}
    changes |= {key: getattr(args, key) for key in ("broker", "name") if getattr(args, key)}
    validate_settings(changes)
    seed_files = _build_seed_files(card, args) if card else {}
    changes.setdefault("fleet_key", encode_fleet_key(load_owner_key(args.key, may_create=True)))
    if args.cameras:
        site_directory = args.site or Path("site")
        cameras = site.build_site(args.cameras, site_directory, changes)
        print(
            f"wrote {site_directory} (cameras: {len(cameras)}); "
            f"the passwords are in its {site.LOGINS_FILE_NAME}"
        )
        if card:
            changes = _find_camera_settings(cameras, args.name)
            if machine := site.find_machine(site_directory, changes["name"]):
                raise InputError(
                    f"{args.name} runs on {machine}: write that card, then run the Ansible playbook"
                )
    if card:
        _write_card(card, changes, seed_files)


def _build_seed_files(card: Path, args: Namespace) -> dict[str, str]:
    keys, wifi = cloud_init.read_ssh_keys(args.ssh_key), None
    if args.wifi:
        if sys.stdin.isatty():
            password = getpass.getpass(f"Password for {args.wifi} (none if it is open): ")
        elif not (password := sys.stdin.readline()):
            raise InputError("no Wi-Fi password came from the pipe; an empty line means none")
        wifi = cloud_init.Wifi(args.wifi, password.rstrip("\r\n"), args.country.upper())
    return cloud_init.build_seed_files(card, wifi, args.user, keys)


def _find_camera_settings(cameras: dict[str, dict[str, Any]], camera_name: str) -> dict[str, Any]:
    for name, settings in cameras.items():
        if derive_hostname(name) == derive_hostname(camera_name):
            return settings
    raise InputError(f"no camera in the table is called {camera_name!r}")


def _write_card(card: Path, changes: dict[str, Any], seed_files: dict[str, str]) -> None:
    file, password_notice = card / CONFIG_NAME, ""
    if not file.exists():
        file.write_bytes(TEMPLATE.encode())
    if "web_password" not in {**read_config_values(file), **changes}:
        changes["web_password"] = site.generate_password()
        password_notice = (
            f"; the card will forget its page's password, so note it: {changes['web_password']}"
        )
    config_file.edit_config(file, changes)
    for name, text in seed_files.items():
        with write_atomically(card / name) as temporary_path:
            temporary_path.write_bytes(text.encode())
    print(f"{card} is ready for {derive_hostname(changes['name'])}.local{password_notice}")
