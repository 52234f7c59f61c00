"""Exports in the state directory: recent classifiers, `model.onnx` and `detector.onnx`."""

from pathlib import Path

from scenewise.core.files import write_atomically

LATEST_EXPORT_NAME, EXPORTS_DIRECTORY = "model.onnx", "exports"
DETECTOR_EXPORT_NAME = "detector.onnx"
MAX_EXPORT_COUNT = 3
NO_DETECTOR_MESSAGE = (
    "this camera has not learned a detector yet; `scenewise model show` gives its progress"
)


def get_export_path(state_directory: Path, version: int) -> Path:
    """Return the path of the export of model `version` in `state_directory`."""
    return state_directory / EXPORTS_DIRECTORY / f"model-{version:06}.onnx"


def publish_export(state_directory: Path, version: int, model: bytes) -> Path:
    """Store the ONNX `model` as `version` and as the latest export in `state_directory`.

    Delete old exports and return the new path.
    """
    path = get_export_path(state_directory, version)
    _write_and_link(path, model, state_directory / LATEST_EXPORT_NAME)
    for old_export in sorted(set(path.parent.glob("model-*.onnx")) - {path})[
        : 1 - MAX_EXPORT_COUNT
    ]:
        old_export.unlink()
    return path


def get_detector_export_path(state_directory: Path, digest: str) -> Path:
    """Return the path of the export of the detector with `digest` in `state_directory`."""
    return state_directory / EXPORTS_DIRECTORY / f"detector-{digest}.onnx"


def publish_detector_export(state_directory: Path, digest: str, model: bytes) -> Path:
    """Store the ONNX `model` with `digest` as the only detector export in `state_directory`.

    Return the path of `detector.onnx`.
    """
    _delete_detector_versions(state_directory)
    link_path = state_directory / DETECTOR_EXPORT_NAME
    _write_and_link(get_detector_export_path(state_directory, digest), model, link_path)
    return link_path


def delete_detector_export(state_directory: Path) -> None:
    """Delete the detector export in `state_directory`, if there is one."""
    _delete_detector_versions(state_directory)
    (state_directory / DETECTOR_EXPORT_NAME).unlink(missing_ok=True)


def _delete_detector_versions(state_directory: Path) -> None:
    for path in list((state_directory / EXPORTS_DIRECTORY).glob("detector-*.onnx")):
        path.unlink()


def _write_and_link(path: Path, model: bytes, link_path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(model)
    new_link_path = link_path.with_name(f".new-{link_path.name}")
    new_link_path.unlink(missing_ok=True)
    new_link_path.hardlink_to(path)  # a copy would double the SD card writes
    new_link_path.replace(link_path)
