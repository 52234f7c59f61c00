"""The service as it is operated: systemd, its commands and `forget`."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from scenewise.config import paths
from scenewise.config.paths import load_service_settings, run_as_owner
from scenewise.core.errors import InputError
from scenewise.service.control import run_command, send_command
from support import ROOT
from support.commands import BIN_DIRECTORY, run_expecting_error, run_service, run_successfully
from support.in_process_service import (
    block_frame_loop,
    get_pipeline,
    get_stored_messages,
    run_in_process,
)
from support.servers import HOST, TIMEOUT_SECONDS, find_free_port, wait_until
from support.synthetic_video import DEMO_CLIP

UNITS = ROOT / "systemd"
FULL_FRAME_ZONE = {"name": "all", "points": [[0, 0], [1, 0], [1, 1], [0, 1]]}


def load_state_settings(directory):
    return load_service_settings(None, {"state": str(directory)})


@pytest.mark.parametrize("name", ["scenewise.service", "scenewise@gate.service"])
def test_the_units_are_valid_and_hardened(name, tmp_path):
    text = (UNITS / name.replace("gate", "")).read_text()
    (tmp_path / name).write_text(text.replace("/opt/scenewise/current/bin", str(BIN_DIRECTORY)))
    for check in ("verify --recursive-errors=no", "security --offline=true --threshold=30"):
        process = subprocess.run(
            ["systemd-analyze", *check.split(), tmp_path / name], capture_output=True
        )
        assert process.returncode == 0, process
    assert text.split("Type=")[1] == (UNITS / "scenewise.service").read_text().split("Type=")[1]


def test_systemd_is_notified_without_a_camera(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("")
        manager.settimeout(TIMEOUT_SECONDS)
        address = f"@{manager.getsockname()[1:].decode()}"
        environment = {**os.environ, "NOTIFY_SOCKET": address, "WATCHDOG_USEC": "400000"}
        with run_service("--source", f"rtsp://{HOST}:{find_free_port()}/", env=environment):
            notifications = iter(lambda: manager.recv(99).decode(), "")
            assert next(notifications) == "READY=1"
            wait_until(lambda: next(notifications) == "STATUS=camera: offline")
            assert [next(notifications) for _ in range(3)] == ["WATCHDOG=1"] * 3


def test_watchdog_notifications_stop_when_the_frame_loop_hangs(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("")
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{manager.getsockname()[1:].decode()}")
        monkeypatch.setenv("WATCHDOG_USEC", "400000")
        with run_in_process(tmp_path, source=DEMO_CLIP, repeat=True) as service:
            while manager.recv(99) != b"WATCHDOG=1":
                pass
            manager.settimeout(0.7)
            with block_frame_loop(service), pytest.raises(TimeoutError):
                for _ in range(300):  # drains earlier notifications
                    manager.recv(99)


def test_a_second_service_on_a_state_directory_is_refused(tmp_path):
    state = tmp_path / ("long" * 40)  # too long for a socket's address
    with run_service(
        "--source", f"rtsp://{HOST}:{find_free_port()}/", "--state", state, "--frozen"
    ):
        wait_until(lambda: send_command(load_state_settings(state), "health"))
        assert "another Scenewise" in run_expecting_error(
            "run", "--source", DEMO_CLIP, "--state", state, "--frozen"
        )
        assert run_command(load_state_settings(state), "health")["frozen"]
        for name, arguments, cause in [
            ("dance", {}, "no command 'dance'"),
            ("health", {"colour": 1}, "unknown argument 'colour'"),
            ("health", {"origin": "me"}, "origin"),
            ("configure", {"changes": 3}, "changes: Expected object"),
            ("configure", {"changes": {"rotation": 45}}, "one of 0, 90, 180, 270"),
        ]:
            with pytest.raises(InputError, match=cause):
                run_command(load_state_settings(state), name, **arguments)


def test_settings_apply_immediately_and_persist(walk_video, tmp_path, caplog):
    config = tmp_path / "scenewise.toml"
    config.write_text("# mine\nrepeat = true\nalerts = false\n")
    caplog.set_level("INFO", "scenewise")

    def configure(**changes):
        return service.run_command("configure", "the test", changes=changes)

    with run_in_process(tmp_path, source=f"rtsp://{HOST}:{find_free_port()}/") as service:
        learner, before = get_pipeline(service).learner, config.read_text()
        for invalid_changes in ({"source": "absent.mp4"}, {"broker": "secret"}, {"zones": [{}, 3]}):
            with pytest.raises(InputError):
                configure(frozen=True, **invalid_changes)
        assert config.read_text() == before and not get_pipeline(service).frozen

        configure(source=str(walk_video), zones=[FULL_FRAME_ZONE], frozen=True)
        wait_until(lambda: (latest := service.latest_result) and latest.observations)
        assert not service.stored_messages
        configure(alerts=None)  # objects already in view alert
        [alert] = wait_until(lambda: get_stored_messages(service, "new"))
        assert alert.entered == alert.zones == ("all",) and service.store.get_image_path(alert.id)
        assert configure(alerts=False, name="gate") == {"restart": ["name"]}
        wait_until(lambda: get_stored_messages(service, "end"))
        assert get_pipeline(service).frozen and get_pipeline(service).learner is learner
    saved_settings = load_state_settings(tmp_path)
    assert (saved_settings.source, saved_settings.name, saved_settings.zones[0].name) == (
        str(walk_video),
        "gate",
        "all",
    )
    assert config.read_text().startswith("# mine\n")
    assert "command from the test: configure alerts name" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize("is_running", [True, False])
def test_forget_erases_media_and_the_retained_picture(is_running, broker, walk_video, tmp_path):
    state, inbox = tmp_path / "state", broker.subscribe()
    state.mkdir()
    (state / "scenewise.toml").write_text(
        f"broker = '{broker.url}'\nexport_minutes = 0\nrepeat = {str(is_running).lower()}"
    )
    (state / "learned.damaged-1").write_text("crops")
    with run_service("--source", walk_video, "--state", state) as service:
        wait_until(lambda: inbox.get_events("new"))
        if is_running:
            run_command(
                load_state_settings(state),
                "configure",
                changes={"source": f"rtsp://{HOST}:{find_free_port()}"},
            )
        wait_until(lambda: inbox.get_events("end") and inbox.get_camera_state() == "offline")
        if not is_running:
            service.wait(TIMEOUT_SECONDS)
        assert inbox.get_payloads("picture")[-1] and list(state.rglob("*.jpg"))
        assert re.search(r"Erased [1-9]", run_successfully("forget", "--state", state))
        wait_until(lambda: inbox.get_payloads("picture")[-1] == b"")
    assert not [*(state / "media").iterdir(), *state.glob("*.damaged-*")]
    late_subscriber = broker.subscribe()
    assert wait_until(late_subscriber.get_statuses) and not late_subscriber.get_payloads("picture")
    assert "no state directory" in run_expecting_error("forget", "--state", tmp_path / "mistyped")


def test_commands_find_the_installed_state_directories(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(paths, "INSTALLED_STATE_DIRECTORY", main := tmp_path / "scenewise")
    for directory in (main, gate := tmp_path / "scenewise-gate"):
        directory.mkdir()
        (directory / "scenewise.toml").write_text("rate = 7")
    for config, name, directory in [
        (None, None, main),
        (None, "gate", gate),
        (gate / "scenewise.toml", None, gate),
    ]:
        settings = load_service_settings(config, {"name": name})
        assert (settings.state, settings.rate) == (str(directory), 7)
    assert load_service_settings(None, {"name": "x"}).state == str(
        tmp_path / ".local/state/scenewise/x"
    )


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another")
def test_root_creates_files_as_the_state_directory_owner():
    with tempfile.TemporaryDirectory() as name:
        shutil.chown(name, 12345, 12345)
        with run_as_owner(Path(name)):
            Path(name, "made").touch()
        assert (Path(name, "made").stat().st_uid, os.geteuid()) == (12345, 0)


def test_reaching_a_running_service_loads_no_heavy_library():
    code = "import sys, scenewise.service.control; sys.exit(bool({'numpy', 'av'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
