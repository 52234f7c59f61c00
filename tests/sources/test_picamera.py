"""`make test-picamera`. Debian 12 has no libcamera for Python, so this makes a Debian 13 root."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

from scenewise.config.settings import Settings
from scenewise.service.control import send_command
from support import ROOT
from support.in_process_service import check_contract, decode_jpeg, read_clip_frames
from support.servers import wait_until
from support.synthetic_video import draw_one_walker, render_images

pytestmark = pytest.mark.slow

PACKAGES = "python3-libcamera,libcamera-ipa,python3-pil,python3-prctl"
CAMERA = """%YAML 1.1
---
"Virtual0":
  supported_formats:
  - {width: 1280, height: 960, frame_rates: [10, 10]}
  - {width: 640, height: 480, frame_rates: [10, 10]}
  frames:
    path: /tmp/frames
  model: "Virtual"
"""


@pytest.fixture(scope="module")
def root():
    root = Path(os.environ.get("SCENEWISE_DEBIAN_13", ROOT / "build" / "debian-13"))
    if not (root / "usr").exists():
        root.parent.mkdir(exist_ok=True)
        build = "mmdebstrap", "--variant=apt", f"--include={PACKAGES}", "trixie", root
        subprocess.run(build, check=True)
    if not (root / "opt/site").exists():
        pip = sys.executable, "-m", "pip", "install", "-q", "--target", root / "opt/site"
        pip += "--python-version=3.13", "--only-binary=:all:"
        others = "simplejpeg", "piexif", "videodev2", "tqdm", "jsonschema"
        subprocess.run([*pip, ROOT, *others], check=True)
        subprocess.run([*pip, "--no-deps", "picamera2"], check=True)
    shutil.copytree(ROOT / "edge/scenewise", root / "opt/site/scenewise", dirs_exist_ok=True)
    shutil.copytree(ROOT / "models", root / "opt/site/scenewise_models", dirs_exist_ok=True)
    for script in ("virtual_pi.py", "virtual_pi_faults.py"):
        shutil.copy(ROOT / "tests/support" / script, root / "opt")
    camera_config = root / "usr/share/libcamera/pipeline/virtual/virtual.yaml"
    camera_config.parent.mkdir(parents=True, exist_ok=True)
    camera_config.write_text(CAMERA)
    shutil.rmtree(root / "tmp")
    (root / "tmp/frames").mkdir(parents=True)
    for number, image in enumerate(render_images(draw_one_walker, 10, 10)):
        cv2.imwrite(root / f"tmp/frames/{number:03}.jpg", image[..., ::-1])
    return root


def start_in_chroot(root, script, *arguments):
    mounts = " && ".join(f"mount --rbind /{name} {root}/{name}" for name in ("proc", "sys", "dev"))
    python = "env", "PYTHONPATH=/opt/site", "/usr/bin/python3", f"/opt/{script}", *arguments
    return subprocess.Popen(
        ["unshare", "-m", "sh", "-c", f'{mounts} && exec chroot {root} "$@"', "-", *python]
    )


@pytest.mark.parametrize("fault", ["busy", "encoder", "noir", "slow_start", "focus"])
def test_faults_and_settings(fault, root):
    assert start_in_chroot(root, "virtual_pi_faults.py", fault).wait(120) == 0


def test_a_mask_covers_the_same_region_in_the_high_resolution_image(root, broker):
    inbox, state = broker.subscribe(), root / "tmp/masked"
    state.mkdir()
    mask = "masks = [{points = [[0, 0.6], [0.5, 0.6], [0.5, 1], [0, 1]]}]"
    (state / "scenewise.toml").write_text(f'source = "picamera"\nflip = "horizontal"\n{mask}')
    flags = "--broker", broker.url, "--state", "/tmp/masked", "--web-port=0"
    service = start_in_chroot(root, "virtual_pi.py", "run", *flags)
    try:
        [end, *_] = wait_until(lambda: inbox.get_events("end"))
    finally:
        service.terminate()
        service.wait(30)
    image_from_event = decode_jpeg((state / end["picture"]).read_bytes())
    assert image_from_event.shape == (960, 1280, 3)
    clip = [frame.to_ndarray(format="rgb24") for frame in read_clip_frames(state / end["clip"])]
    for image in (image_from_event, *clip):
        height, width = image.shape[:2]
        bottom = image[int(0.63 * height) :]
        assert bottom[:, : int(0.48 * width)].max() < 25 < bottom[:, int(0.52 * width) :].mean()


def test_alerts_images_clips_and_a_disconnected_cable(root, broker):
    inbox, state = broker.subscribe(), root / "tmp/state"
    flags = "--source", "picamera", "--broker", broker.url, "--state", "/tmp/state", "--web-port=0"
    service = start_in_chroot(root, "virtual_pi.py", "run", *flags)
    try:
        [end, *_] = wait_until(lambda: inbox.get_events("end"))
        health = send_command(Settings(state=str(state)), "health")
        print(health)
        (root / "tmp/unplugged").touch()
        wait_until(lambda: inbox.get_camera_state() == "offline")
        wait_until(
            lambda: "cable" in send_command(Settings(state=str(state)), "health")["camera_problem"]
        )
        (root / "tmp/unplugged").unlink()
        wait_until(lambda: inbox.get_camera_state() == "ok")
        service.terminate()
        assert service.wait(10) == 0
    finally:
        service.kill()
    check_contract(inbox)
    assert (end["label"], end["frame_size"]) == ("person", [640, 480])
    assert decode_jpeg((state / end["picture"]).read_bytes()).shape == (960, 1280, 3)
    clip = read_clip_frames(state / end["clip"])
    assert (clip[0].width, clip[0].height) == (1280, 960) and len(clip) > 30
