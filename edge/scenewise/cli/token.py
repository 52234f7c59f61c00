"""`scenewise token`: replace or remove the API token."""

from argparse import Namespace

from scenewise.cli.parsing import parse_camera_settings
from scenewise.config.settings import Settings
from scenewise.integrations.web import passwords
from scenewise.service.control import run_command


def execute_command(args: Namespace) -> None:
    """Run `scenewise token` with the parsed `args`."""
    (remove_token if args.remove else set_token)(parse_camera_settings(args))


def set_token(settings: Settings) -> None:
    """Print a new API token, and store its hash for the camera of `settings`."""
    token, token_hash = passwords.generate_token()
    run_command(settings, "configure", changes={"web_token": token_hash})
    print(token)


def remove_token(settings: Settings) -> None:
    run_command(settings, "configure", changes={"web_token": None})
    print("There is no token now.")
