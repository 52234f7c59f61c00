"""`scenewise model`: show, roll back or reset the learned model."""

import json
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from scenewise.cli.parsing import parse_camera_settings
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.service.control import run_command

DETECTOR_STATUSES = {
    "collecting": "collecting examples ({seeds} so far, of at least {min_seeds})",
    "trial": "on trial",
    "trusted": "trusted",
    "proven": "proven",
}


def execute_command(args: Namespace) -> None:
    """Run `scenewise model` with the parsed `args`."""
    settings = parse_camera_settings(args)
    if args.action == "show":
        show_model(settings, args.json)
    elif args.action == "rollback":
        roll_back_model(settings, args.version)
    else:
        reset_model(settings)


def show_model(settings: Settings, as_json: bool) -> None:
    """Print the model summary of the camera of `settings`, as JSON if `as_json`."""
    model = send_state_command(settings, "model")
    print(json.dumps(model, ensure_ascii=False, indent=2) if as_json else _format_model(model))


def roll_back_model(settings: Settings, version: int | None) -> None:
    """Restore checkpoint `version`: None is the previous one, and 0 the starter."""
    print(
        f"Rolled back.\n{_format_model(send_state_command(settings, 'rollback', version=version))}"
    )


def reset_model(settings: Settings) -> None:
    print(
        "The scene is forgotten; lessons stay.\n"
        f"{_format_model(send_state_command(settings, 'reset'))}"
    )


def send_state_command(settings: Settings, name: str, **arguments: Any) -> dict[str, Any]:
    """Run command `name` with `arguments` on the existing state directory of `settings`."""
    if not Path(settings.state or "").is_dir():  # run_command would create it
        raise InputError(f"{settings.state} holds no learned state")
    return run_command(settings, name, **arguments)


def _format_model(model: dict[str, Any]) -> str:
    version, preset = model["version"], model["preset"]
    mode = "learning" if model["is_learning"] else "frozen"
    lines = [f"Version {version}, {mode}; {preset} preset, starter {model['starter']}."]
    lines += map(_format_detector, model["detectors"])
    lines += [
        f"{count} similar objects passed by {lighting} without being recognised. "
        "Name them on the Learning page."
        for lighting, count in model["unnamed"].items()
    ]
    for lighting, summary in model["lightings"].items():
        learned = ", ".join(f"{count} {label}" for label, count in summary["learned"].items())
        lines.append(f"{lighting.capitalize()}: examples {learned}.")
        if summary["is_starter"] and any(summary["learned"].values()):
            lines[-1] += " The starter is live: nothing learned has done better."
        if outlines := summary["outlines_only"]:
            lines[-1] += f" A new starter can learn only the outline of {outlines} erased examples."
    lines += [
        f"Checkpoint {checkpoint['version']}: {checkpoint['lighting']}, "
        f"{checkpoint['examples']} examples, {_format_date(checkpoint['time'])}"
        for checkpoint in sorted(model["checkpoints"], key=lambda checkpoint: checkpoint["version"])
    ]
    lines += [
        f"Lesson {lesson['lesson']}: {lesson['label']}, "
        f"{lesson['pictures']} pictures, {_format_date(lesson['time'])}"
        for lesson in model["lessons"]
    ]
    return "\n".join(lines)


def _format_detector(detector: dict[str, Any]) -> str:
    status = DETECTOR_STATUSES[detector["status"]].format(**detector)
    line = f"Detector, {detector['label']} by {detector['lighting']}: {status}."
    if detector["found"]:
        line += " It found {found}; the networks had not recognised {found_exclusively}.".format(
            **detector
        )
    sizes = [
        f"{width}x{height} at ({x + width // 2}, {y + height // 2})"
        for x, y, width, height in detector["boxes"]
    ]
    return f"{line}\n  Size in pixels: {', '.join(sizes)}." if sizes else line


def _format_date(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)) if seconds else "from a replay"
