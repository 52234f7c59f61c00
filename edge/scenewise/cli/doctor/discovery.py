"""`scenewise doctor --find`: the network's cameras, or the streams of one."""

import getpass
import json
import sys

from scenewise.core.errors import InputError
from scenewise.sources.discovery import find_cameras
from scenewise.sources.onvif_streams import choose_streams, list_streams


def discover_cameras(host: str) -> None:
    """Print the streams of `host`, or the network's cameras if it is empty."""
    if host:
        _print_streams(host)
    else:
        _print_cameras()


def _print_cameras() -> None:
    if not (cameras := find_cameras()):
        raise InputError(
            "no camera answered. Turn ONVIF on in its menu; "
            "if it is on another network, give its address: scenewise doctor --find HOST"
        )
    for camera in cameras:
        print(f"{camera['name']}: scenewise doctor --find {camera['address'].split('/')[2]}")


def _print_streams(host: str) -> None:
    user, password = (
        _read_input("The camera's user: "),
        _read_input("Its password: ", is_secret=True),
    )
    if not (streams := list_streams(host, user, password)):
        raise InputError("the camera lists no RTSP stream. Turn RTSP on in its menu.")
    for stream in streams:
        print("{name}: {width}x{height}, {codec}, {url}".format(**stream))
    print("\nFor the settings file, beside the login:")
    for choice in (choices := choose_streams(streams)):
        if len(choices) > 1:
            print(f"# channel {choice['channel']}")
        for key in ("source", "record_source"):
            if choice[key]:
                print(f"{key} = {json.dumps(choice[key])}")


def _read_input(prompt: str, is_secret: bool = False) -> str:
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    return getpass.getpass(prompt) if is_secret else input(prompt)
