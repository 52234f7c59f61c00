"""`fleet pull`: each camera's exported model, as NAME.onnx; and one camera's lessons."""

import logging
from collections.abc import Sequence
from pathlib import Path

from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically
from scenewise.integrations.fleet.protocol import FileManifest, OrderResult, Task, get_camera_topic
from scenewise_trainer.fleet.dispatch import Dispatcher
from scenewise_trainer.fleet.session import Camera
from scenewise_trainer.fleet.status import sanitize_text

log = logging.getLogger(__name__)

BATCH_SIZE = 10  # cameras per batch, which bounds memory use here and at the broker


def pull_models(dispatcher: Dispatcher, cameras: Sequence[Camera], output_directory: Path) -> None:
    """Save the models of `cameras` in `output_directory`, requested through `dispatcher`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    online = [camera for camera in cameras if camera.is_online]
    errors = {camera.name: "offline" for camera in cameras if not camera.is_online}
    chunks: dict[str, bytes] = {}
    dispatcher.session.subscribe(get_camera_topic("+", "model/#"), chunks.__setitem__)
    for start in range(0, len(online), BATCH_SIZE):
        for name, result in dispatcher.run_task(
            online[start : start + BATCH_SIZE], Task("export")
        ).items():
            if problem := result.problem or _save_model(name, result, chunks, output_directory):
                errors[name] = problem
        chunks.clear()
    for name, problem in sorted(errors.items()):
        log.warning("%s: %s", name, sanitize_text(problem))
    summary = f"{len(cameras) - len(errors)} of {len(cameras)} models are in {output_directory}"
    if errors:
        raise InputError(summary)
    log.info("%s", summary)


def fetch_lessons(dispatcher: Dispatcher, name: str) -> tuple[Camera, bytes]:
    """Return the camera `name` and its exported lessons, requested through `dispatcher`."""
    camera, *others = dispatcher.select_managed_cameras([name])
    if others or not camera.is_online:
        raise InputError(f"--lessons-from must name one camera that is online, not {name!r}")
    chunks: dict[str, bytes] = {}
    dispatcher.session.subscribe(get_camera_topic(camera.name, "model/#"), chunks.__setitem__)
    result = dispatcher.run_task([camera], Task("export_lessons"))[camera.name]
    if result.problem or not (content := _join_chunks(camera.name, result, chunks)):
        problem = sanitize_text(result.problem) or "its lessons arrived incomplete"
        raise InputError(f"{camera.name}: {problem}")
    return camera, content


def _join_chunks(name: str, result: OrderResult, chunks: dict[str, bytes]) -> bytes | None:
    topics = result.model.get_chunk_slices(get_camera_topic(name, "model")) if result.model else {}
    content = b"".join(chunks.get(topic, b"") for topic in topics)
    return content if FileManifest.from_content(content) == result.model else None


def _save_model(
    name: str, result: OrderResult, chunks: dict[str, bytes], output_directory: Path
) -> str:
    if not (content := _join_chunks(name, result, chunks)):
        return "its model arrived incomplete"
    with write_atomically(output_directory / f"{name}.onnx") as temporary_path:
        temporary_path.write_bytes(content)
    return ""
