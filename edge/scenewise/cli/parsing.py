"""Shared by all commands: flags that override settings, and one-line errors."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeAlias

from scenewise.core.errors import InputError

if TYPE_CHECKING:
    from scenewise.config.settings import Settings

Subparsers: TypeAlias = "argparse._SubParsersAction[Parser]"

FLAGS = {
    "source": ("FILE_OR_URL", "rtsp://…, http://…, a file, /dev/videoN, picamera or jetson"),
    "broker": ("URL", "mqtt://HOST:PORT; without it, events are only logged"),
    "name": ("NAME", "the camera's name in topics and messages (default: the host name)"),
    "state": ("DIR", "the directory for learned state and events"),
    "preset": ("NAME", "default, or paper: the published method, with no network"),
    "starter": ("DIR", "a starter model from `scenewise-trainer train`"),
    "labels": (
        "LIST",
        "what raises alerts, of person, vehicle and animal (default: person,vehicle)",
    ),
    "sensitivity": ("0_TO_1", "higher alerts more eagerly (default: 0.5)"),
    "detector": ("FILE", "your own YOLO, YOLOX or SSD model, as ONNX or TFLite"),
    "provider": ("NAME", "the ONNX Runtime provider for that model"),
}
ANALYSIS_FLAGS = ("state", "preset", "starter", "labels", "sensitivity", "detector", "provider")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


class _VersionAction(argparse.Action):
    """Looks the version up lazily, since argparse's action would slow every start."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(parser.prog, version("scenewise"))
        parser.exit()


def create_parser(name: str, description: str) -> tuple[Parser, Subparsers]:
    """Return the parser of program `name`, with `description`, and its subparsers."""
    epilog = f"`{name} COMMAND --help` tells more."
    parser = Parser(prog=name, description=description, epilog=epilog)
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="show the release and exit"
    )
    return parser, parser.add_subparsers(required=True, title="commands", metavar="COMMAND")


def add_camera_arguments(parser: argparse.ArgumentParser, names: Sequence[str] = ()) -> None:
    """Add the flags that select a camera, and the settings `names`, to `parser`."""
    parser.add_argument("--name", help="which camera, if there are several here")
    parser.add_argument("--state", metavar="DIR", help="or its state directory, if `run` had one")
    add_setting_arguments(parser, names)


def add_setting_arguments(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
    """Add `--config` and a flag for each setting in `names` to `parser`."""
    for name in names:
        parser.add_argument(f"--{name}", metavar=FLAGS[name][0], help=FLAGS[name][1])
    if "labels" in names:
        parser.add_argument("--frozen", action="store_true", default=None, help="do not learn")
    parser.add_argument("--config", type=Path, metavar="FILE", help="settings, in TOML")


def run_command(parser: Parser) -> None:
    """Run the command that `parser` selects. Input and I/O errors exit with one line."""
    args = parser.parse_args(None if sys.argv[1:] not in ([], ["help"]) else ["--help"])
    logging.basicConfig(format="%(message)s")
    for package in ("scenewise", "scenewise_trainer"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        args.handler(args)
    except InputError as error:
        sys.exit(f"{parser.prog}: {error}")
    except OSError as error:
        prefix = f"{error.filename}: ".replace(".draft-", "") if error.filename else ""
        sys.exit(f"{parser.prog}: {prefix}{error.strerror or error}")
    except KeyboardInterrupt:
        sys.exit(130)


def parse_settings(args: argparse.Namespace) -> "Settings":
    """Return the settings from `args` and its `--config` file alone."""
    from scenewise.config.settings import load_settings

    return load_settings(args.config, vars(args))


def parse_service_settings(args: argparse.Namespace) -> "Settings":
    """Return the settings that `scenewise run` would use with `args`."""
    from scenewise.config.paths import load_service_settings

    return load_service_settings(args.config, vars(args))


def parse_camera_settings(args: argparse.Namespace) -> "Settings":
    """Return the settings of the existing camera that `args` selects."""
    from scenewise.config.paths import load_camera_settings

    return load_camera_settings(args.config, vars(args))
