"""Executes the tasks in fleet orders."""

import base64
import hashlib
import queue
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scenewise.analysis.factory import get_starter_directory
from scenewise.config.credentials import split_credentials
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.integrations.fleet.protocol import (
    CHUNK_BYTES,
    STARTERS_TOPIC,
    FileManifest,
    get_camera_topic,
)
from scenewise.service.configuration import RESTART_KEYS, find_changed_keys, validate_changes
from scenewise.storage.model_exports import LATEST_EXPORT_NAME

if TYPE_CHECKING:
    from scenewise.service.runtime import Service

ORIGIN = "fleet"
BROKER_TIMEOUT_SECONDS = 60.0  # for a round-trip check, or for one chunk


def check_pushable(changes: Mapping[str, Any]) -> None:
    """Raise InputError if `changes` has a setting that cannot be pushed."""
    if "starter" in changes:
        raise InputError("starter names a directory on the camera; push the model with --starter")
    for key in changes:
        if key in RESTART_KEYS:
            raise InputError(f"{key} cannot be pushed: it is read at start, so cannot be tried out")


def change_settings(
    service: "Service", changes: dict[str, Any], report_success: Callable[[], None]
) -> None:
    """Test `changes` on `service`, then apply them. Raise InputError if the test fails.

    `report_success` is called on the old broker before the camera switches to a new one.
    """
    check_pushable(changes)
    old_settings = service.settings
    changes = _preserve_credentials(old_settings, changes)
    new_settings = validate_changes(old_settings, changes)
    if find_changed_keys(old_settings, new_settings, "source"):
        service.run_command("check_source", ORIGIN, changes=changes)
    if keys := find_changed_keys(old_settings, new_settings, "broker"):
        # Nothing is persisted before the round trip, so a restart also reverts a bad broker.
        is_reachable = _switch_broker(service, {key: getattr(new_settings, key) for key in keys})
        error = service.mqtt_client.error_message or "nothing that the camera sent came back"
        is_restored = _switch_broker(service, {key: getattr(old_settings, key) for key in keys})
        if not is_reachable:
            raise InputError(f"undone, as it lost the broker: {error}")
        if is_restored:
            report_success()
            _check_round_trip(service)
    service.run_command("configure", ORIGIN, changes=changes)


def describe_starter(settings: Settings) -> str:
    """Return "shipped", "own" (the `starter` in `settings`), or "pushed" and a short digest."""
    if settings.starter:
        return "own"
    if not (directory := get_starter_directory(settings)):
        return "shipped"
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, directory.iterdir())):
        digest.update(path.read_bytes())
    return f"pushed {digest.hexdigest()[:8]}"


def apply_starter(service: "Service", manifest: FileManifest | None) -> None:
    """Apply to `service` the starter model that `manifest` identifies, or else the shipped one."""
    from scenewise.integrations.fleet.starter_archive import unpack_starter

    if not manifest:
        service.run_command("use_starter", ORIGIN, folder=None)
        return
    content = _download_file(service, manifest)
    directory = service.state_directory / ".draft-starter"
    shutil.rmtree(directory, ignore_errors=True)  # left by an interrupted run
    try:
        unpack_starter(content, directory)
        service.run_command("use_starter", ORIGIN, folder=str(directory))
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def send_model(service: "Service") -> FileManifest:
    """Export the model of `service`, publish it in chunks and return its manifest."""
    service.run_command("export", ORIGIN)
    return _upload_file(service, (service.state_directory / LATEST_EXPORT_NAME).read_bytes())


def send_lessons(service: "Service") -> FileManifest:
    """Export the lessons of `service`, publish them in chunks and return their manifest."""
    content = service.run_command("export_lessons", ORIGIN)["content"]
    return _upload_file(service, base64.b64decode(content))


def import_lessons(service: "Service", manifest: FileManifest) -> None:
    """Download the lessons that `manifest` identifies and add them to `service`."""
    content = base64.b64encode(_download_file(service, manifest)).decode()
    service.run_command("import_lessons", ORIGIN, content=content)


def _download_file(service: "Service", manifest: FileManifest) -> bytes:
    content = b"".join(
        _fetch_chunk(service, topic) for topic in manifest.get_chunk_slices(STARTERS_TOPIC)
    )
    if FileManifest.from_content(content) != manifest:
        raise InputError("the file at the broker is not the one that was signed")
    return content


def _upload_file(service: "Service", content: bytes) -> FileManifest:
    manifest = FileManifest.from_content(content)
    for topic, chunk_slice in manifest.get_chunk_slices(
        get_camera_topic(service.settings.name, "model")
    ).items():
        # Wait for each acknowledgement, so that alerts can interleave with the chunks.
        if not service.mqtt_client.publish_and_wait(topic, content[chunk_slice]):
            raise InputError(f"the broker did not take the model, in pieces of {CHUNK_BYTES} bytes")
    return manifest


def _preserve_credentials(settings: Settings, changes: dict[str, Any]) -> dict[str, Any]:
    """Add the camera's credentials to `changes` if a new broker URL would discard them."""
    credentials = split_credentials(settings.broker or "")
    if (
        "broker" not in changes
        or not credentials.user
        or split_credentials(str(changes["broker"])).user
    ):
        return changes
    password = credentials.password or settings.broker_password
    return {"broker_user": credentials.user, "broker_password": password, **changes}


def _switch_broker(service: "Service", changes: dict[str, Any]) -> bool:
    connection = service.mqtt_client.connection
    service.run_command("configure", ORIGIN, changes=changes, persist=False)
    return _check_round_trip(service, connection)


def _check_round_trip(service: "Service", old_connection: object = None) -> bool:
    """Return whether a published token comes back. An ACL can deny topics after login."""
    topic, token = get_camera_topic(service.settings.name, "echo"), secrets.token_bytes(8)
    deadline = time.monotonic() + BROKER_TIMEOUT_SECONDS
    with _subscribe_queue(service, topic) as payloads:
        while time.monotonic() < deadline:
            connection = service.mqtt_client.connection
            is_sent = connection and connection is not old_connection
            if connection and is_sent:
                connection.publish(topic, token)
            with suppress(queue.Empty):
                if payloads.get(timeout=1.0 if is_sent else 0.1) == token:
                    return True
    return False


def _fetch_chunk(service: "Service", topic: str) -> bytes:
    with _subscribe_queue(service, topic) as payloads:
        try:
            return payloads.get(timeout=BROKER_TIMEOUT_SECONDS)
        except queue.Empty:
            raise InputError("the pushed file did not come from the broker") from None


@contextmanager
def _subscribe_queue(service: "Service", topic: str) -> Iterator["queue.SimpleQueue[bytes]"]:
    payloads: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    service.mqtt_client.subscribe(topic, lambda _topic, payload, _retained: payloads.put(payload))
    try:
        yield payloads
    finally:
        service.mqtt_client.unsubscribe(topic)
