"""Runs the manual's commands in a shell against real servers, as a new user would."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from urllib.request import ProxyHandler, Request, build_opener

import cv2
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from scenewise.config.toml_reader import read_config_values
from support import synthetic_video
from support.commands import BIN_DIRECTORY, read_first_track_rows, run_listener
from support.docs import get_page_path, read_code_blocks, read_commands, read_prose, read_table_rows
from support.fleet import FleetSite
from support.in_process_service import SCHEMA
from support.servers import HOST, RtspCamera, find_free_port, wait_until


class ManualRunner(ExitStack):
    """Runs commands from the manual, with `substitutions` applied to the example values."""

    def __init__(self, directory):
        super().__init__()
        self.directory, self.substitutions = directory, {}
        self.env = {key: value for key, value in os.environ.items() if "XDG_" not in key}
        self.env |= {
            "HOME": str(directory),
            "PATH": f"{BIN_DIRECTORY}:{os.environ['PATH']}",
            "no_proxy": "*",
        }

    def build_command(self, name, start):
        line = next(line for line in read_commands(get_page_path(name)) if start in line)
        for example, value in self.substitutions.items():
            line = line.replace(example, str(value))
        assert not re.search(r"\.local\b", line), "a test reaches only its own servers"
        return ["bash", "-c", "exec " + re.sub(r"^sudo | \[[^]]*\]", "", line)]

    def run_command(self, name, start, stdin=""):
        options = {"cwd": self.directory, "env": self.env, "text": True, "timeout": 120}
        process = subprocess.run(
            self.build_command(name, start), input=stdin, capture_output=True, **options
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def start(self, name, start, ready):
        log, options = self.directory / f"{start}.log", {"cwd": self.directory, "env": self.env}
        return self.enter_context(
            run_listener(log, self.build_command(name, start), ready, **options)
        )


@pytest.fixture
def runner(tmp_path):
    (tmp_path / "user").mkdir()
    with ManualRunner(tmp_path / "user") as runner:
        yield runner


def write_van_images(directory):
    (directory / "photos").mkdir()
    for number, name in enumerate(["van1.jpg", "van2.jpg", "photos/a.jpg", "photos/b.jpg"]):
        image = synthetic_video.make_background()
        x, y, w, h = map(
            round,
            synthetic_video.draw_sprite(
                image, synthetic_video.get_van_sprite(), 150 + 60 * number, 250, 1.5
            ),
        )
        cv2.imwrite(directory / name, image[..., ::-1])
    cv2.imwrite(directory / "crop.png", image[y - 50 : y + h + 50, x - 15 : x + w + 15, ::-1])


def test_from_a_camera_with_a_zone_to_a_taught_and_exported_model(runner, broker, walk_frames):
    state, port = runner.directory / ".local/state/scenewise/door", find_free_port()
    state.mkdir(parents=True)
    areas = read_code_blocks(get_page_path("zones"), "toml")[0].replace("seconds = 5", "")
    areas = areas.replace("0.55]", "0.35]").replace("0.5]", "0.35]")  # up to our walker's feet
    (state / "scenewise.toml").write_text(f"web_port = {port}\n{areas}")
    camera = runner.enter_context(RtspCamera(walk_frames, login=("USER", "PASSWORD")))
    runner.substitutions = {"camera.local/sub": f"USER:PASSWORD@{HOST}:{camera.port}/live"}
    runner.substitutions |= {"mqtt://broker.local": broker.url, "--cacert door.crt ": ""}
    runner.substitutions |= {
        "https://door.local:8080": f"http://{HOST}:{port}"
    }  # it has no web_password

    watched = runner.start("mqtt", "scenewise watch", "Watching")
    runner.start("usage", "scenewise run", "reading the stream")
    [event, *_] = wait_until(lambda: re.findall(r"door  person .*entered porch  (\S+)", watched()))
    assert re.search(
        "ok +camera +480x360.*ok +broker", runner.run_command("install", "doctor"), re.DOTALL
    )

    token = subprocess.check_output(
        [BIN_DIRECTORY / "scenewise", "token"], env=runner.env, text=True
    )
    runner.env["TOKEN"] = token.strip()
    listed = json.loads(runner.run_command("api", "/api/events"))["events"]
    assert listed[-1].keys() == json.loads(read_code_blocks(get_page_path("api"), "json")[0]).keys()
    assert_api_matches_docs(f"http://{HOST}:{port}", token.strip())

    write_van_images(runner.directory)
    assert "from 4 pictures" in runner.run_command("teaching", "delivery van")
    assert "delivery van" in runner.run_command("teaching", "teach --undo")
    runner.run_command("teaching", "delivery van")
    runner.substitutions |= {"deer 1798862400-5f3a9c01": f"postman {event}"}
    assert "Taught postman" in runner.run_command("teaching", "teach deer")
    assert "delivery van, 4 pictures" in runner.run_command("teaching", "model show")
    runner.run_command("teaching", "scenewise export")
    script = [sys.executable, "-c", read_code_blocks(get_page_path("teaching"), "python")[0]]
    assert subprocess.check_output(script, cwd=runner.directory) == b"delivery van\n"

    assert "postman" in runner.run_command("recordings", "events --daily")
    runner.run_command("api", "PATCH")
    assert read_config_values(state / "scenewise.toml")["alerts"] is False
    runner.run_command("service", "scenewise backup")
    runner.close()
    runner.run_command("teaching", "teach --undo")
    runner.run_command("service", "scenewise restore")
    assert "postman" in runner.run_command("teaching", "model reset")


def assert_api_matches_docs(url, token):
    def get(path):
        request = Request(url + path, headers={"Authorization": f"Bearer {token}"})
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.read()

    for request, response in (
        row for row in read_table_rows(get_page_path("api")) if len(row) == 2
    ):
        if path := re.fullmatch(r"`GET (/api/(model|examples|settings))`", request):
            assert re.search(r"`(\w+)`", response)[1] in json.loads(get(path[1]))
    health = json.loads(get("/api/health"))
    described = SCHEMA["$defs"]["health"]["properties"]
    assert not [field for field in health if "description" not in described[field]]
    series = re.findall(r"# TYPE scenewise_(\w+)", get("/metrics").decode())
    assert series and not [
        name for name in series if f"`{name}" not in read_prose(get_page_path("api"))
    ]


def test_a_video_is_replayed(runner, walk_video):
    shutil.copy(walk_video, runner.directory / "video.mp4")
    runner.run_command("usage", "scenewise replay")
    [row] = read_first_track_rows(runner.directory / "tracks.csv")
    assert all(f"`{column}`" in read_prose(get_page_path("usage")) for column in row)
    assert (runner.directory / "boxes.mp4").stat().st_size > 10_000


def test_a_card_and_a_site_are_provisioned(runner, broker):
    for path in ("card/cmdline.txt", "card/meta-data", ".ssh/id_ed25519.pub"):
        (runner.directory / path).parent.mkdir(exist_ok=True)
        (runner.directory / path).touch()
    ssh = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    (runner.directory / path).write_bytes(
        Ed25519PrivateKey.generate().public_key().public_bytes(*ssh)
    )
    runner.substitutions = {"/media/$USER/bootfs": "card", "mqtt://hub.local": broker.url}
    password = runner.run_command("install", "provision", stdin="wifi password\n").split()[-1]
    card = read_config_values(runner.directory / "card/scenewise.toml")
    assert (card["name"], card["web_password"]) == ("porch", password)
    assert "My Network" in (runner.directory / "card/network-config").read_text()

    header, _, *cameras = read_table_rows(get_page_path("fleet"))[:4]
    (runner.directory / "cameras.csv").write_text("\n".join(map(",".join, [header, *cameras])))
    assert "cameras: 2" in runner.run_command("fleet", "provision --cameras")
    runner.run_command("fleet", "--name dock-1")
    card = read_config_values(runner.directory / "card/scenewise.toml")
    assert (card["name"], card["media_days"], card["source"]) == ("dock-1", 3, cameras[1][1])


def test_a_fleet_is_seen_pulled_from_and_pushed_to(runner, walk_video, capsys):
    site = runner.enter_context(FleetSite(runner.directory, ["dock-1"]))
    (runner.directory / ".config/scenewise").mkdir(parents=True)
    shutil.copy(site.key, runner.directory / ".config/scenewise")
    runner.substitutions = {" --set labels": " --soak 0 --set labels"}
    camera = site.start("dock-1")
    changes = {"source": str(walk_video), "repeat": True}  # `status` fails without a picture
    camera.run_command("configure", "test", changes=changes)
    wait_until(lambda: site.read_status(capsys)["dock-1"]["state"] == "ok")
    assert "1 online" in runner.run_command("fleet", "fleet status")
    runner.run_command("fleet", "fleet pull")
    assert (runner.directory / "exports/dock-1.onnx").stat().st_size > 100_000
    runner.run_command("fleet", "--set labels")
    assert camera.settings.labels == ("person", "animal")
