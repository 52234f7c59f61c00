"""Selects the source for the settings, and applies `rotation` and `flip` to its frames."""

import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from scenewise.config.settings import Settings, is_device
from scenewise.core.errors import InputError
from scenewise.core.frame import Array, Frame, Planes
from scenewise.core.packets import AudioPacket, VideoPacket
from scenewise.sources.base import IDLE_GRID_SIZE, CapturedFrames, CaptureRequest, IdleGate
from scenewise.sources.ffmpeg import capture_ffmpeg_frames
from scenewise.sources.jetson import ENABLE_CAMERA_HINT, capture_jetson_frames
from scenewise.sources.picamera import capture_pi_frames

DEVICES = Path("/sys/class/video4linux")
JETSON_RELEASE = Path("/etc/nv_tegra_release")
_READERS = {"picamera": capture_pi_frames, "jetson": capture_jetson_frames}
_CSI_SOURCES = {"unicam": "picamera", "rp1-cfe": "picamera", "vi-output": "jetson"}
_NON_CAMERA_PREFIXES = (
    "bcm2835-",
    "pispbe",
    "rpivid",
    "rpi-hevc",
)  # a Pi's codecs and image processors
_ROTATIONS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


def find_attached_camera(devices: Path | None = None) -> str | None:
    """Return the source name of a CSI camera, else of the first other camera, else None.

    `devices` is the sysfs directory to search (default: DEVICES).
    """
    devices, usb_cameras = devices or DEVICES, []
    for device in sorted(devices.glob("video*"), key=lambda path: (len(path.name), path.name)):
        try:
            name, index = (
                (device / attribute).read_text(errors="replace") for attribute in ("name", "index")
            )
        except OSError:  # unplugged since the directory was listed
            continue
        if csi := re.match("|".join(_CSI_SOURCES), name):
            return _CSI_SOURCES[csi[0]]
        # Index 1 is a webcam's metadata node.
        if index.strip() == "0" and not name.startswith(_NON_CAMERA_PREFIXES):
            usb_cameras.append(f"/dev/{device.name}")
    return usb_cameras[0] if usb_cameras else None


def capture_frames(request: CaptureRequest) -> CapturedFrames:
    """Yield oriented frames from the source in `request`, or from the attached camera."""
    source = request.settings.source or find_attached_camera()
    if not source:
        hint = "Enter a network camera's address, or check the cable with the power off."
        hint += f" {ENABLE_CAMERA_HINT}" if JETSON_RELEASE.exists() else ""
        raise InputError("no source is set, and no camera is attached", fix=hint)
    settings = request.settings
    if settings.whole_view is False and settings.masks and re.match("picamera|jetson", source):
        raise InputError(
            "the masks were drawn on a cropped view, and the service has not converted them",
            fix="Check the camera's cable with the power off, and start the service again.",
        )
    capture = _READERS.get(
        source.partition(":")[0] if is_device(source) else "", capture_ffmpeg_frames
    )
    with closing(capture(source, orient_request(request))) as frames:
        for captured in frames:
            high_resolution = captured.high_resolution_frame and orient_frame(
                captured.high_resolution_frame, settings
            )
            yield captured._replace(
                frame=orient_frame(captured.frame, settings), high_resolution_frame=high_resolution
            )


def orient_frame(frame: Frame, settings: Settings) -> Frame:
    """Apply `rotation` and `flip` of `settings` to a `frame` that is not from `capture_frames`."""
    orientation = _get_orientation(settings)
    return _transform_frame(frame, *orientation) if any(orientation) else frame


def orient_request(request: CaptureRequest) -> CaptureRequest:
    """Return `request` with callbacks that apply `rotation` and `flip`, which sources ignore."""
    quarter_turns, is_mirrored = _get_orientation(request.settings)
    if not (quarter_turns or is_mirrored):
        return request

    def forward_packet(packet: VideoPacket | AudioPacket) -> None:
        if isinstance(packet, VideoPacket):
            packet = packet._replace(
                quarter_turns=(packet.quarter_turns + quarter_turns) % 4, is_mirrored=is_mirrored
            )
        if request.on_packet:
            request.on_packet(packet)

    def get_idle_gate() -> IdleGate | None:
        gate = request.get_idle_gate()
        return gate and _orient_gate(gate, quarter_turns, is_mirrored)

    return replace(
        request, on_packet=request.on_packet and forward_packet, get_idle_gate=get_idle_gate
    )


def _orient_gate(gate: IdleGate, quarter_turns: int, is_mirrored: bool) -> IdleGate:
    """Return `gate` for frames to which `quarter_turns` and `is_mirrored` are not yet applied."""
    cells = gate.ignored_cells.view(np.uint8)
    cells = np.rot90(cells[:, ::-1] if is_mirrored else cells, -quarter_turns)
    return IdleGate(
        lambda frame: gate.is_unchanged(_transform_frame(frame, quarter_turns, is_mirrored)),
        cv2.resize(cells, IDLE_GRID_SIZE, interpolation=cv2.INTER_NEAREST).view(bool),
        gate.min_change,
    )


def _get_orientation(settings: Settings) -> tuple[int, bool]:
    """Return the anticlockwise quarter turns, and whether a horizontal flip follows them."""
    quarter_turns = (2 * (settings.flip == "vertical") - settings.rotation // 90) % 4
    return quarter_turns, settings.flip != "none"


def _transform_frame(frame: Frame, quarter_turns: int, is_mirrored: bool) -> Frame:
    def transform_plane(plane: Array) -> Array:
        plane = cv2.rotate(plane, _ROTATIONS[quarter_turns]) if quarter_turns else plane
        return cv2.flip(plane, 1) if is_mirrored else plane

    def load_planes() -> Planes:
        y, u, v = map(transform_plane, frame.planes)
        return y, u, v

    width, height = (
        (frame.height, frame.width) if quarter_turns % 2 else (frame.width, frame.height)
    )
    return Frame(frame.number, frame.time, width, height, load_planes)
