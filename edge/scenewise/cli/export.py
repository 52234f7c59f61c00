"""`scenewise export`: write the current model as one validated ONNX file."""

from argparse import Namespace
from pathlib import Path

from scenewise.cli.parsing import parse_camera_settings, parse_settings
from scenewise.config.paths import is_camera_directory
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.service.control import send_command
from scenewise.service.model_export import write_detector_export, write_export
from scenewise.storage.model_exports import DETECTOR_EXPORT_NAME, get_export_path


def execute_command(args: Namespace) -> None:
    """Run `scenewise export` with the parsed `args`."""
    settings = parse_settings(args)
    if args.name or not (settings.state or args.preset or args.starter):
        camera = parse_camera_settings(args)
        if args.name or is_camera_directory(Path(camera.state or "")):
            settings = camera
    if args.kind == "detector":
        export_detector(settings, args.out)
    else:
        export_model(settings, args.out)  # without a state, this exports the starter


def export_model(settings: Settings, output_path: Path | None) -> None:
    """Export the model of `settings` to `output_path`, or to its state directory if None."""
    if not (output_path or settings.state):
        raise InputError("give --out, or --state to export into that directory")
    # A running service has unsaved learning, and is the only writer of its directory.
    result = send_command(settings, "save" if output_path else "export") if settings.state else None
    if result and not output_path:
        version = result["version"]
        print(f"Wrote {get_export_path(Path(settings.state or ''), version)}: version {version}.")
    else:
        write_export(settings, output_path)


def export_detector(settings: Settings, output_path: Path | None) -> None:
    """Export the scene detector of `settings` to `output_path`, or to its state directory."""
    if settings.state and output_path:
        send_command(settings, "save")
    elif settings.state and send_command(settings, "export", kind="detector"):
        print(f"Wrote {Path(settings.state, DETECTOR_EXPORT_NAME)}.")
        return
    write_detector_export(settings, output_path)
