"""The `provision` and `fleet` commands."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from scenewise.cli.parsing import Subparsers
from scenewise.core.errors import InputError

if TYPE_CHECKING:
    from scenewise_trainer.fleet.session import Session

KEY_HELP = "the owner's key (default: ~/.config/scenewise/fleet.key)"


def add_commands(commands: Subparsers) -> None:
    """Add the `provision` and `fleet` parsers to `commands`."""
    provision = commands.add_parser("provision", help="set up a card, or a site of many cameras")
    add = provision.add_argument
    add("card", type=Path, nargs="?", help="where the card's FAT partition is mounted")
    add("--name", help="the camera that this card is for")
    add("--broker", metavar="URL", help="mqtt://HOST, as the cameras reach it")
    add("--cameras", type=Path, metavar="CSV", help="a column of names, and any of settings")
    add("--site", type=Path, metavar="DIR", help="passwords and files for those (default: site)")
    add("--wifi", metavar="NETWORK", help="its password is asked for, or read from a pipe")
    add("--country", default="", metavar="CODE", help="for Wi-Fi: GB, US, DE…")
    add("--ssh-key", type=Path, action="append", default=[], metavar="PUB")
    add("--user", default="pi", help="the login for that key (default: %(default)s)")
    _add_settings_arguments(provision)
    provision.set_defaults(handler=_run_provision)

    fleet = commands.add_parser("fleet", help="see and change many cameras, through their broker")
    actions = fleet.add_subparsers(required=True, metavar="ACTION")
    key = actions.add_parser("key", help="print the fleet_key for cameras, making one if need be")
    key.add_argument("--key", type=Path, metavar="FILE", help=KEY_HELP)
    key.set_defaults(handler=_print_key)

    status = _add_action(actions, "status", "show each camera's health, and fail if one is down")
    status.add_argument("--json", action="store_true", help="print all that the cameras report")
    status.set_defaults(handler=_print_status)

    remove = _add_action(actions, "remove", "clear what retired cameras have left at the broker")
    remove.set_defaults(handler=_remove_cameras)

    pull = _add_action(actions, "pull", "collect each camera's exported model")
    pull.add_argument("--out", type=Path, required=True, metavar="DIR")
    pull.add_argument("--key", type=Path, metavar="FILE", help=KEY_HELP)
    pull.set_defaults(handler=_run_pull)

    push = _add_action(actions, "push", "roll out settings, a starter model or lessons")
    _add_settings_arguments(push)
    add = push.add_argument
    add("--starter", type=Path, metavar="DIR", help="a model from `scenewise-trainer train`")
    add("--shipped-starter", action="store_true", help="withdraw a pushed starter model")
    add("--lessons-from", metavar="CAMERA", help="copy that camera's lessons, without pictures")
    add(
        "--first",
        type=_parse_positive_integer,
        default=2,
        metavar="N",
        help="cameras to try it on (default: 2)",
    )
    add(
        "--soak",
        type=_parse_whole_number,
        default=30,
        metavar="S",
        help="to watch them for (default: 30)",
    )
    push.set_defaults(handler=_run_push)
    for parser in (pull, push):
        help_text = "to wait for an answer (default: 300)"
        parser.add_argument(
            "--timeout", type=_parse_whole_number, default=300, metavar="S", help=help_text
        )


def _add_action(actions: Subparsers, name: str, summary: str) -> ArgumentParser:
    action = actions.add_parser(name, help=summary)
    add = action.add_argument
    add(
        "names", nargs="*", metavar="CAMERA", help="names, or patterns like 'dock-*' (default: all)"
    )
    add("--broker", metavar="URL", help="default: that of --site, or $SCENEWISE_BROKER")
    add("--broker-ca", metavar="FILE", help="the certificate that signed an mqtts broker's")
    add("--site", type=Path, metavar="DIR", help="a directory from `provision --cameras`")
    return action


def _add_settings_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting")
    add("--settings", type=Path, metavar="TOML", help="a file of settings")
    add("--key", type=Path, metavar="FILE", help=KEY_HELP)


def _parse_positive_integer(text: str) -> int:
    if not (number := _parse_whole_number(text)):
        raise ArgumentTypeError("it must be 1 or more")
    return number


def _parse_whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _create_session(args: Namespace) -> "Session":
    from scenewise_trainer.fleet.session import Session

    broker, names = args.broker, []
    if args.site:
        from scenewise_trainer.fleet.site import get_owner_url, list_camera_names

        broker, names = get_owner_url(args.site, broker), list_camera_names(args.site)
    if not (broker := broker or os.environ.get("SCENEWISE_BROKER")):
        raise InputError("no broker: give --broker or --site, or set SCENEWISE_BROKER")
    return Session(broker, args.broker_ca, names)


def _run_provision(args: Namespace) -> None:
    from scenewise_trainer.fleet.provision import run_provision

    run_provision(args)


def _print_key(args: Namespace) -> None:
    from scenewise.integrations.fleet.encryption import encode_fleet_key
    from scenewise_trainer.fleet.keys import load_owner_key

    print(f'fleet_key = "{encode_fleet_key(load_owner_key(args.key, may_create=True))}"')


def _print_status(args: Namespace) -> None:
    from scenewise_trainer.fleet.status import check_cameras_are_up, format_json, format_table

    with _create_session(args) as session:
        cameras = session.select_cameras(args.names)
    print((format_json if args.json else format_table)(cameras))
    check_cameras_are_up(cameras)


def _remove_cameras(args: Namespace) -> None:
    if not args.names:
        raise InputError("name the cameras to remove")
    with _create_session(args) as session:
        cameras = session.select_cameras(args.names)
        session.remove(cameras)
        print(f"removed {', '.join(camera.name for camera in cameras)}")


def _run_pull(args: Namespace) -> None:
    from scenewise_trainer.fleet.dispatch import Dispatcher
    from scenewise_trainer.fleet.keys import load_owner_key
    from scenewise_trainer.fleet.pull import pull_models

    owner = load_owner_key(args.key)
    with _create_session(args) as session, Dispatcher(session, owner, args.timeout) as dispatcher:
        pull_models(dispatcher, dispatcher.select_managed_cameras(args.names), args.out)


def _run_push(args: Namespace) -> None:
    from scenewise_trainer.fleet.dispatch import Dispatcher
    from scenewise_trainer.fleet.keys import load_owner_key
    from scenewise_trainer.fleet.pull import fetch_lessons
    from scenewise_trainer.fleet.push import prepare_task, push_task
    from scenewise_trainer.fleet.site import record_push

    task, content = prepare_task(
        args.set, args.settings, args.starter, args.shipped_starter, bool(args.lessons_from)
    )
    owner = load_owner_key(args.key)
    with _create_session(args) as session, Dispatcher(session, owner, args.timeout) as dispatcher:
        cameras = dispatcher.select_managed_cameras(args.names)
        if args.lessons_from:
            source, content = fetch_lessons(dispatcher, args.lessons_from)
            if not (cameras := [camera for camera in cameras if camera is not source]):
                raise InputError(f"there is no camera but {source.name} to copy its lessons to")
        accepted_names: list[str] = []
        try:
            push_task(dispatcher, cameras, task, content, args.first, args.soak, accepted_names)
        finally:  # after a failure too, because those cameras keep the settings
            if args.site and task.settings:
                record_push(args.site, accepted_names, task.settings)
