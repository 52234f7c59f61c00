"""Missing cameras, pushes that reach the site's files, withdrawn starters and copied lessons."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scenewise_models

from scenewise.config.toml_reader import read_config_values
from scenewise.core.errors import InputError
from scenewise.learning.custom_labels.lessons import read_lessons
from scenewise.learning.model.crops import encode_image
from scenewise_trainer.fleet.session import Session
from scenewise_trainer.fleet.site import get_owner_url
from support.fleet import FleetSite, run_trainer
from support.servers import TIMEOUT_SECONDS, wait_until


@pytest.fixture
def site(tmp_path):
    with FleetSite(tmp_path, ["dock", "yard"]) as site:
        yield site


def start_camera(site, name):
    service = site.start(name)
    with Session(get_owner_url(site.files, None), expected_names=[name]) as session:
        camera = session.cameras[name]
        assert session.wait_until(lambda: camera.report and camera.is_online, TIMEOUT_SECONDS)
    return service


def provision(site, table):
    (site.directory / "cameras.csv").write_text(table)
    arguments = "--cameras", site.directory / "cameras.csv", "--site", site.files
    run_trainer("provision", *arguments, "--key", site.key)


def read_site_settings(site, name):
    return read_config_values(site.files / f"cameras/{name}.toml")


def test_a_missing_camera_fails_status_and_push_and_its_files_get_the_push(
    site, walk_video, capsys
):
    start_camera(site, "dock")
    with pytest.raises(InputError, match="never been online: yard"):
        site.run_fleet_command("push", "--set", f"source={walk_video}", "--set", "repeat=true")
    assert read_site_settings(site, "yard")["repeat"] and read_site_settings(site, "dock")["repeat"]
    wait_until(lambda: site.read_status(capsys)["dock"]["state"] == "ok")
    site.run_fleet_command("status", "dock")
    with pytest.raises(InputError, match=r"^down: yard$"):
        site.run_fleet_command("status")
    header, dock, yard, summary = capsys.readouterr().out.splitlines()[-4:]
    assert "LAST CONTACT" in header and " ago " in dock and " shipped " in dock
    assert "never seen" in yard and summary == "2 cameras: 1 online, 1 watching"


def test_provision_keeps_a_push_until_the_table_changes_that_setting(site):
    provision(site, "name,media_days,rate\ndock,2,5\nyard,2,5\n")
    start_camera(site, "dock")
    changes = "--set", "media_days=3", "--set", "rate=", "--set", "notify_labels=person"
    site.run_fleet_command("push", "dock", *changes)
    provision(site, "name,media_days,rate\ndock,2,5\nyard,2,5\n")
    dock, yard = read_site_settings(site, "dock"), read_site_settings(site, "yard")
    assert (dock["media_days"], dock.get("rate"), dock["notify_labels"]) == (3, None, ["person"])
    assert (yard["media_days"], yard["rate"]) == (2, 5)
    provision(site, "name,media_days,rate\ndock,9,5\nyard,2,5\n")
    dock = read_site_settings(site, "dock")
    assert (dock["media_days"], dock.get("rate")) == (9, None)
    assert (site.files / "pushed.json").stat().st_mode & 0o077 == 0


def test_a_pushed_starter_is_shown_and_withdrawn(site, tmp_path, capsys):
    dock = start_camera(site, "dock")
    starter = shutil.copytree(Path(scenewise_models.__file__).parent, tmp_path / "starter")
    site.run_fleet_command("push", "dock", "--starter", starter)
    assert site.read_status(capsys)["dock"]["starter"].startswith("pushed ")
    site.run_fleet_command("push", "dock", "--shipped-starter")
    assert site.read_status(capsys)["dock"]["starter"] == "shipped"
    assert not (dock.state_directory / "starter").exists()
    site.stop("dock")
    assert start_camera(site, "dock").run_command("model", "a test")


def test_lessons_are_copied_once_and_without_images(site):
    dock, yard = start_camera(site, "dock"), start_camera(site, "yard")
    with pytest.raises(InputError, match="dock: it has no lessons"):
        site.run_fleet_command("push", "--lessons-from", "dock")
    image = encode_image(np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8))
    dock.run_command("teach", "a test", label="bin", pictures=[base64.b64encode(image).decode()])
    for _ in range(2):
        site.run_fleet_command("push", "--lessons-from", "dock")
    [original], [copy] = (read_lessons(camera.state_directory).lessons for camera in (dock, yard))
    assert copy.label == "bin" and (copy.features == original.features).all()
    assert any(original.images) and not any(copy.images)
    assert "bin" in yard.snapshot.alert_labels
    assert yard.run_command("unteach", "a test")["undone"]["label"] == "bin"


def test_a_row_can_be_a_second_camera_on_a_machine(site):
    provision(site, "name,machine,address\ngate,Front Door,\nFront Door,,192.0.2.7\n")
    hosts = json.loads((site.files / "inventory.json").read_text())["cameras"]["hosts"]
    assert hosts == {"front-door": {"ansible_host": "192.0.2.7", "further_cameras": ["gate"]}}
    assert read_site_settings(site, "gate")["broker_user"] == "camera-gate"


@pytest.mark.parametrize(
    ("table", "expected_error"),
    [
        ("name,machine\ngate,shed\n", "machine must name a camera"),
        ("name,machine\na,\nb,a\nc,b\n", "machine must name a camera"),
        ("name,machine\na,\nBack Gate,a\n", "use 1 to 32 of a-z"),
    ],
)
def test_an_invalid_machine_is_rejected(site, table, expected_error):
    with pytest.raises(InputError, match=expected_error):
        provision(site, table)
