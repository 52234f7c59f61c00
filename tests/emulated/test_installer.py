"""Tests installation, upgrade, rollback and removal on three emulated arm64 systems."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from contextlib import suppress

import pytest

from emulated import disks, releases
from emulated.guest import TOKEN_SETTINGS, Guest, poll_until
from scenewise.config import config_file
from support.servers import HOST

pytestmark = pytest.mark.slow

STATE = "/var/lib/scenewise"
PYTHON = "/opt/scenewise/current/bin/python"
INSTALL = "SCENEWISE_PATIENCE={} /srv/payload/{}/install.sh"
WHERE = "import {0}; print({0}.__version__, {0}.__file__)"


def payload(directory, site, stream):
    releases.build_bundle(directory / "first")
    releases.build_bundle(directory / "next", "90.0")
    releases.build_bundle(directory / "wrecking", "91.0", releases.WRECKING)
    releases.build_bundle(directory / "blind", "92.0", releases.BLIND)
    releases.copy_checkout(directory / "checkout", "90.0")
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", directory / "index"]
    constraints = releases.CHECKOUT / "constraints/device-3.10.txt"
    disks.run(*download, "--constraint", constraints, "setuptools")
    write_settings(directory, site, stream)
    return directory


def write_settings(directory, site, stream):
    config_file.edit_config(
        settings := site.files / "cameras/porch.toml", {"source": stream.inside, **TOKEN_SETTINGS}
    )
    (directory / "porch.toml").write_bytes(settings.read_bytes())


def health(site):
    reports = [message.payload for message in site.inbox if message.topic.endswith("/health")]
    return json.loads(reports[-1]) if reports else {}


def is_watching(guest):
    probe = f"{PYTHON} -m scenewise.device.probe scenewise.service"
    return {"broker", "camera"} <= set(guest.run_shell(probe).split())


def read_persistent_state(guest):
    """Return the settings and fleet identity of `guest`."""
    return guest.run_shell(f"cat {STATE}/scenewise.toml {STATE}/.fleet.json")


def has_event(guest, event_id):
    query = "select count(*) from events where id = ?", (event_id,)
    script = f"import sqlite3; print(*sqlite3.connect('/var/tmp/events.db').execute(*{query}))"
    copy = f"rm -f /var/tmp/events.db*; cp {STATE}/events.db* /var/tmp"
    return guest.run_shell(f"{copy}; python3 -c {shlex.quote(script)}") == "(1,)"


def check_second_camera(guest, stream):
    """Exercise scenewise-instances.socket and scenewise@.service under the guest's systemd."""
    assert guest.call_api("house")["can_add_local"]
    member = guest.call_api("house/instances", {"name": "gate", "source": stream.inside})
    assert guest.run_shell("systemctl is-enabled scenewise@gate") == "enabled"
    guest.run_shell(f"grep -x 'web_port = 8081' {STATE}-gate/scenewise.toml")

    def has_frames():
        with suppress(AssertionError):  # status 502, while its listener changes to HTTPS
            return guest.call_api(f"/cameras/{member['id']}/api/health")["frame_size"]

    poll_until(has_frames, pause=5)
    assert guest.call_api("house/arming", {"armed": True}) == {"failures": []}
    guest.call_api(f"house/cameras/{member['id']}", method="DELETE")
    assert guest.attempt("systemctl is-enabled scenewise@gate")[1] == "disabled"
    assert guest.attempt("systemctl is-active scenewise@gate")[1] == "inactive"


def run_playbook(guest, site, bundle, *more):
    variables = {"bundle": str(bundle), "patience": 600, "ansible_host": HOST}
    variables["ansible_ssh_common_args"] = shlex.join(guest.get_ssh_options())
    command = ["ansible-playbook", "-i", site.files / "inventory.json", "-u", "root", *more]
    command += ["-e", json.dumps(variables), releases.CHECKOUT / "ansible/scenewise.yml"]
    environment = {**os.environ, "ANSIBLE_PIPELINING": "1", "LC_ALL": "C.UTF-8"}
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("system", ["bookworm", "trixie", "jetson"])
def test_install_repeat_upgrade_go_back_and_uninstall(system, site, stream, step, tmp_path):
    files = payload(tmp_path / "payload", site, stream)
    public = site.ssh_key.with_suffix(".pub").read_text()
    image = disks.build_stock_image(system, tmp_path / "disk.img", public, 2000, files)
    with Guest(image, site.ssh_key, "root", [site.broker.port, stream.port]) as guest:
        with step(f"{system}: boot"):
            guest.boot()
        library = WHERE.format("onnxruntime" if system == "jetson" else "numpy")
        original_library = guest.run_shell(f"python3 -c '{library}'")

        with step("install"):
            print(
                guest.run_shell(
                    INSTALL.format(600, "first") + " --settings /srv/payload/porch.toml"
                )
            )
            poll_until(lambda: is_watching(guest) and health(site), pause=10)
        assert (
            guest.run_shell(f"{PYTHON} -c '{library}'")
            == guest.run_shell(f"python3 -c '{library}'")
            == original_library
        )
        if system == "jetson":
            assert "render" in guest.run_shell("systemctl show -p SupplementaryGroups scenewise")
            assert guest.run_shell(f"{PYTHON} -c '{WHERE.format('numpy')}'").startswith("1.26")
        else:
            guest.run_shell(f"{PYTHON} -c 'import picamera2, cv2, av'")
            assert "in order" in guest.run_shell("cat /boot/firmware/scenewise-report.txt")
        guest.run_shell("getent -s mdns4_minimal ahostsv4 porch.local")
        poll_until(lambda: site.inbox.get_events("new"))

        with step("repeat"):
            process = guest.run_shell("systemctl show -p MainPID scenewise")
            assert "already installed" in guest.run_shell(INSTALL.format(600, "first"))
            assert guest.run_shell("systemctl show -p MainPID scenewise") == process

        if system != "jetson":
            with step("add and remove a second camera through the API"):
                check_second_camera(guest, stream)

        preserved = read_persistent_state(guest)
        with step("upgrade"):
            if system == "bookworm":
                guest.run_shell("cp -al /srv/payload/first /var/cache/scenewise-bundle")
                run_playbook(guest, site, files / "next")
                [backup] = (site.files / "backups/porch").iterdir()
                assert zipfile.Path(backup, "scenewise.toml").read_text() in preserved
                assert "changed=0" in run_playbook(guest, site, files / "next", "--tags", "upgrade")
            elif system == "trixie":
                print(guest.run_shell(INSTALL.format(600, "next")))
            else:
                index = "PIP_NO_INDEX=1 PIP_FIND_LINKS=/srv/payload/index "
                print(guest.run_shell(index + INSTALL.format(600, "checkout/systemd")))
        assert health(site)["version"] == "90.0" and read_persistent_state(guest) == preserved
        good = guest.run_shell("ls /opt/scenewise/releases")

        def has_rolled_back():
            poll_until(lambda: is_watching(guest), pause=10)
            assert health(site)["version"] == "90.0" and read_persistent_state(guest) == preserved
            assert guest.run_shell("ls /opt/scenewise/releases") == good
            assert has_event(guest, site.inbox.get_events("new")[0]["id"])

        if system == "jetson":
            with step("an upgrade that wrecks the state and crashes"):
                status, output = guest.attempt(INSTALL.format(600, "wrecking"))
                assert status == 1 and "went back to 90.0" in output, output
        elif system == "bookworm":
            with step("an upgrade that runs, but loses the camera"):
                status, output = guest.attempt(INSTALL.format(60, "blind"))
                assert status == 1 and "scenewise.service camera" in output, output
        else:
            with step("an upgrade that wrecks the state, and then a power cut"):
                installer = guest.start(INSTALL.format(600, "wrecking"))
                is_wrecked = f"grep -q future {STATE}/.fleet.json && sync"
                guest.run_shell(f"until {is_wrecked}; do sleep 1; done")
                guest.cut_power()
                installer.communicate()
                guest.boot()
                guest.run_shell("while systemctl is-active scenewise-recover; do sleep 3; done")
        has_rolled_back()

        with step("uninstall"):
            guest.run_shell("/opt/scenewise/current/kit/install.sh --uninstall")
            assert not guest.run_shell("find /opt /etc /usr/local -name '*scenewise*'")
            assert (
                not guest.is_successful("pgrep -u scenewise")
                and read_persistent_state(guest) == preserved
            )
            guest.run_shell("/srv/payload/first/install.sh --purge")
            assert not guest.run_shell("find /var/lib -name '*scenewise*'")
            assert guest.run_shell(f"python3 -c '{library}'") == original_library
    image.unlink()


def test_upgrade_from_the_previous_release(site, stream, step, tmp_path):
    files = tmp_path / "payload"
    shutil.copytree(releases.PREVIOUS_BUNDLE, files / "previous")
    releases.build_bundle(files / "next", "90.0")
    write_settings(files, site, stream)
    public_key = site.ssh_key.with_suffix(".pub").read_text()
    image = disks.build_stock_image("bookworm", tmp_path / "disk.img", public_key, 2000, files)
    with Guest(image, site.ssh_key, "root", [site.broker.port, stream.port]) as guest:
        with step("boot"):
            guest.boot()
        with step("install the previous release"):
            settings_option = " --settings /srv/payload/porch.toml"
            print(guest.run_shell(INSTALL.format(600, "previous") + settings_option))
            poll_until(lambda: health(site) and site.inbox.get_events("end"))
        assert health(site)["version"] == "0.4.0"
        settings_and_identity = read_persistent_state(guest)

        with step("upgrade"):
            assert "upgraded to 90.0" in guest.run_shell(INSTALL.format(600, "next"))
            poll_until(lambda: health(site)["version"] == "90.0")
        assert is_watching(guest)
        assert read_persistent_state(guest) == settings_and_identity
        assert has_event(guest, site.inbox.get_events("end")[0]["id"])
        guest.run_shell(f"{PYTHON} -c 'import apprise, av, cv2, picamera2'")
    image.unlink()
