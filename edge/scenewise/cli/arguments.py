"""The arguments of every command. It imports no command module, so `--help` is fast."""

from argparse import SUPPRESS
from pathlib import Path

from scenewise.cli.parsing import (
    ANALYSIS_FLAGS,
    Subparsers,
    add_camera_arguments,
    add_setting_arguments,
)
from scenewise.core.object_classes import OBJECT_CLASSES

FORMATS = ("table", "csv", "json")


def add_camera_commands(commands: Subparsers) -> None:
    """Add the commands that analyse video and manage events to `commands`."""
    run = commands.add_parser("run", help="watch a camera and send alerts over MQTT")
    add_setting_arguments(run, ("source", "broker", "name", *ANALYSIS_FLAGS))
    run.add_argument("--web-port", type=int, metavar="PORT", help="of the web page; 0 is none")

    doctor = commands.add_parser("doctor", help="check the set-up, and say how to fix it")
    add_setting_arguments(doctor, ("source", "broker", "name", *ANALYSIS_FLAGS))
    doctor.add_argument(
        "--find",
        nargs="?",
        const="",
        metavar="HOST",
        help="list the network's cameras, or one camera's streams",
    )

    events = commands.add_parser("events", help="list or export events, or their daily counts")
    for name in ("label", "zone", "line"):
        events.add_argument(f"--{name}", metavar="NAME", help=f"only those with this {name}")
    events.add_argument(
        "--kind", type=str.lower, choices=OBJECT_CLASSES, help="only those of this kind"
    )
    events.add_argument("--kept", action="store_true", default=None, help="only the kept ones")
    events.add_argument("--since", metavar="TIME", help="such as 2027-01-02 or 2027-01-02T18:30")
    events.add_argument("--until", metavar="TIME", help="up to, and without, this time")
    events.add_argument("--daily", action="store_true", help="count them, and crossings, by day")
    events.add_argument("--format", type=str.lower, choices=FORMATS, default=FORMATS[0])
    events.add_argument("--limit", type=int, metavar="N", help="of rows (default: 50 in a table)")
    add_camera_arguments(events)

    delete = commands.add_parser("delete", help="delete an event, with its pictures and crops")
    delete.add_argument("event", metavar="ID", help="as listed by `scenewise events`")
    delete.add_argument("--erase-lessons", action="store_true", help="also erase it from lessons")
    delete.add_argument("--erase-shared-clip", action="store_true", help="also a shared clip")
    delete.add_argument("--yes", action="store_true", help="ask no questions")
    add_camera_arguments(delete)

    forget = commands.add_parser("forget", help="erase all pictures, clips and learned crops")
    add_camera_arguments(forget, ["broker"])

    replay = commands.add_parser("replay", help="analyse videos as fast as possible")
    replay.add_argument("videos", nargs="+", metavar="VIDEO", help="files or directories")
    replay.add_argument("--out", type=Path, required=True, metavar="CSV", help="the tracks")
    replay.add_argument("--annotate", type=Path, metavar="MP4", help="the video, with boxes")
    add_setting_arguments(replay, ANALYSIS_FLAGS)


def add_subscriber_commands(commands: Subparsers) -> None:
    """Add the MQTT subscriber command to `commands`."""
    watch = commands.add_parser("watch", help="print the alerts of every camera on a broker")
    watch.add_argument("cameras", nargs="*", metavar="CAMERA", help="only these (default: all)")
    watch.add_argument(
        "--broker", metavar="URL", help="mqtt://HOST:PORT (default: that of a camera here)"
    )
    watch.add_argument("--json", action="store_true", help="every event message, one on a line")
    add_camera_arguments(watch)


def add_access_commands(commands: Subparsers) -> None:
    """Add the web authentication commands to `commands`."""
    password = commands.add_parser(
        "password", help="set the web page's password, which opens it to other devices"
    )
    token = commands.add_parser("token", help="print a new token for the API; revoke the old one")
    for parser in (password, token):
        add_camera_arguments(parser)
        parser.add_argument("--remove", action="store_true", help="remove it")


def add_learning_commands(commands: Subparsers) -> None:
    """Add the model and backup commands to `commands`."""
    teach = commands.add_parser("teach", help="add a label, or correct an event")
    teach.add_argument("label", nargs="?", help="your own, or clutter for: this was nothing")
    teach.add_argument("examples", nargs="*", metavar="PICTURE_OR_EVENT_ID", help="or a directory")
    teach.add_argument(
        "--undo", nargs="?", type=int, const=0, metavar="LESSON", help="default: the newest"
    )
    add_camera_arguments(teach, ["starter"])

    model = commands.add_parser("model", help="show, roll back or reset what was learned")
    actions = model.add_subparsers(dest="action", required=True, metavar="ACTION")
    show = actions.add_parser("show", help="detectors, examples, checkpoints and lessons")
    show.add_argument("--json", action="store_true")
    rollback = actions.add_parser("rollback", help="restore a checkpoint of the classifier")
    rollback.add_argument("version", nargs="?", type=int, help="default: one back; 0: the starter")
    reset = actions.add_parser("reset", help="forget the scene; lessons stay")
    for action in (show, rollback, reset):
        add_camera_arguments(action, ["starter"])

    export = commands.add_parser("export", help="write the camera's model as ONNX")
    export.add_argument(
        "--kind",
        type=str.lower,
        choices=("classifier", "detector"),
        default="classifier",
        help="classifier (the default) labels a crop, and detector finds boxes in frames",
    )
    export.add_argument("--out", type=Path, metavar="ONNX", help="default: in the state directory")
    add_camera_arguments(export, ["preset", "starter"])

    backup = commands.add_parser("backup", help="save settings, events and all that was learned")
    backup.add_argument("file", type=Path, metavar="ZIP")
    backup.add_argument("--media", action="store_true", help="with the pictures and clips")
    restore = commands.add_parser("restore", help="put a backup on this device")
    restore.add_argument("file", type=Path, metavar="ZIP")
    for command in (backup, restore):
        add_camera_arguments(command)


def add_device_commands(commands: Subparsers) -> None:
    """Add the device setup command to `commands`."""
    setup = commands.add_parser("setup", help="apply the card's settings, as each boot does")
    add = setup.add_mutually_exclusive_group().add_argument
    add("--settings", type=Path, metavar="FILE", help="apply this file instead, and restart")
    add("--template", action="store_true", help="print an empty settings file for a card")
    add("--after-cloud-init", action="store_true", help=SUPPRESS)
