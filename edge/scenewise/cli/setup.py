"""`scenewise setup`: apply the settings file of an installed device."""

from argparse import Namespace

from scenewise.device.setup import set_up_device
from scenewise.device.template import TEMPLATE


def execute_command(args: Namespace) -> None:
    """Run `scenewise setup` with the parsed `args`."""
    if args.template:
        print(TEMPLATE, end="")
    else:
        set_up_device(args.settings, args.after_cloud_init)
