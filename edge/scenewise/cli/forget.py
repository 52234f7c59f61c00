"""`scenewise forget`: erase every stored image and clip."""

from argparse import Namespace
from pathlib import Path

from scenewise.cli.parsing import parse_camera_settings
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.service.control import run_command


def execute_command(args: Namespace) -> None:
    """Run `scenewise forget` with the parsed `args`."""
    forget_media(parse_camera_settings(args))


def forget_media(settings: Settings) -> None:
    """Erase the images, clips and learned crops of the camera of `settings`."""
    if not Path(settings.state or "").is_dir():
        raise InputError(f"there is no state directory {settings.state}; give --state or --config")
    result = run_command(settings, "forget")
    print(f"Erased {result['files']} pictures and clips, and the crops, from {settings.state}.")
    if result["broker_problem"]:
        raise InputError(
            f"{result['broker_problem']}; it keeps the last picture until the service next connects"
        )
