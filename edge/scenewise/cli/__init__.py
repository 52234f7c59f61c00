"""The `scenewise` command line.

`arguments` declares the commands. `scenewise NAME` runs `execute_command` of the module NAME in
this package, which is imported only then.
"""

from argparse import Namespace
from importlib import import_module

from scenewise.cli import arguments
from scenewise.cli.parsing import Parser, create_parser, run_command


def build_parser() -> Parser:
    """Return the parser of all commands."""
    parser, commands = create_parser("scenewise", "A camera that learns its own scene.")
    arguments.add_camera_commands(commands)
    arguments.add_subscriber_commands(commands)
    arguments.add_access_commands(commands)
    arguments.add_learning_commands(commands)
    arguments.add_device_commands(commands)
    for name, command in commands.choices.items():
        command.set_defaults(handler=_dispatch_command, command_module=f"{__name__}.{name}")
    return parser


def _dispatch_command(args: Namespace) -> None:
    import_module(args.command_module).execute_command(args)


def main() -> None:
    run_command(build_parser())
