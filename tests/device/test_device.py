"""Tests a card, from `provision` on a workstation to the settings on a camera."""

import io
import json
import re
import runpy
import shutil
import subprocess

import pytest
import tomlkit
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from scenewise.config import config_file
from scenewise.config.settings import load_settings
from scenewise.config.toml_reader import read_config_values
from scenewise.core.errors import InputError
from scenewise.device import card, fat
from scenewise.device.hostname import derive_hostname
from scenewise.device.setup import Device
from scenewise.device.template import TEMPLATE
from support import ROOT
from support.fleet import run_trainer

SYSTEMD = ROOT / "systemd"


@pytest.fixture
def device(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    device = Device(*(tmp_path / name for name in ("card", "state", "vault", "etc")))
    for path, text in {
        "card/cmdline.txt": "rootwait ds=nocloud;i=old\n",
        "card/meta-data": "dsmode: local\n",
        "card/user-data": "#cloud-config\n# an example\n",
        "state/other": "",
        "etc/hostname": "scenewise\n",
        "etc/hosts": "127.0.0.1 localhost\n127.0.1.1 scenewise\n",
        "etc/machine-id": "0123\n",
    }.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    return device


def boot_device(device, text=None, encoding="utf-8"):
    if text is not None:
        (device.card / "scenewise.toml").write_bytes(text.encode(encoding))
    device.start()
    config = device.state / "scenewise.toml"
    return load_settings(config if config.exists() else None, {})


def read_card_file(device, name="scenewise.toml", encoding="utf-8-sig"):
    return (device.card / name).read_bytes().decode(encoding)


def fill_template(**values):
    text = TEMPLATE
    for key, value in values.items():
        text = text.replace(f"\n{key} = ''", f"\n{key} = '{value}'  # mine")
    return text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_notepad_is_applied_and_redacted(device, encoding):
    secrets = {"web_password": r"C:\new#horse", "broker_password": "mosquito"}
    source = "rtsp://admin:p@ss/w:rd@192.0.2.9/live?password=other&x=1"
    text = fill_template(
        name="Front Dör", broker="mqtt://hub", broker_user="u", source=source, **secrets
    )
    with (device.card / "scenewise.toml").open("w+b") as old:
        got = boot_device(device, text, encoding)
        assert set(old.read()) == {0}  # the clusters that the file had
    assert (got.name, got.source, got.web_password) == ("Front Dör", source, r"C:\new#horse")
    for secret in (*secrets.values(), "p@ss/w:rd", "other&"):
        text = text.replace(secret, "********" + "&" * secret.endswith("&"))
    assert read_card_file(device, encoding=encoding) == text
    assert "https://front-dor.local:8080" in read_card_file(device, "scenewise-report.txt")
    assert (device.etc / "hosts").read_text() == "127.0.0.1 localhost\n127.0.1.1\tfront-dor\n"
    assert "horse" not in (device.secrets_directory / "card.json").read_text()


def test_only_changed_card_settings_are_reapplied(device):
    boot_device(
        device,
        fill_template(name="porch", broker="mqtt://u:secret@old", web_password="the first one"),
    )
    config_file.edit_config(
        device.state / "scenewise.toml", {"name": "gate", "web_password": "by page!"}
    )
    got = boot_device(device, read_card_file(device).replace("@old", "@new"))
    assert (got.name, got.web_password, got.broker) == ("gate", "by page!", "mqtt://u:secret@new")
    assert device.read_hostname() == "gate"
    got = boot_device(device, read_card_file(device).replace("'********'", "'the first one'"))
    assert got.web_password == "the first one"


@pytest.mark.parametrize(
    ("mistake", "expected_error"),
    [
        ("frozen = yes", "line 3"),
        ("source = \u201crtsp://x\u201d", "line 3: use plain quotes"),
        ("rotaton = 90", "did you mean 'rotation'"),
        ("rotation = 45", "must be one of 0, 90"),
        ("broker = 'hub.local'", "broker must look like mqtt://"),
        ("NAME = 'again'", "name is set twice"),
        ("broker_password = '********'", "type the password again"),
        ("state = '/tmp'", "state cannot be set"),
    ],
)
def test_an_error_is_reported_and_the_last_valid_settings_remain(device, mistake, expected_error):
    good = boot_device(device, "name = 'porch'\n")
    assert (
        boot_device(device, f"name = 'gate'\nweb_password = 'correct horse'\n{mistake}\n") == good
    )
    assert expected_error in read_card_file(device, "scenewise-report.txt")
    assert "horse" not in read_card_file(device) and device.read_hostname() == "porch"
    mended = boot_device(device, read_card_file(device).replace(mistake, ""))
    assert (mended.name, mended.web_password) == ("gate", "correct horse")
    assert "in order" in read_card_file(device, "scenewise-report.txt")


@pytest.mark.parametrize(
    "line",
    [
        "source = 'http://cam/videostream.cgi?loginuse=admin&loginpas=hunter2'",
        "source = 'http://cam/video?channel=1&k=hunter2'",
        "source = 'rtsp://cam/user=admin_password=hunter2_channel=1.sdp?real_stream'",
        "source = 'rtsps://cam:7441/Xq3hunter2mPzK9w?enableSrtp'",
        "# record_source = 'rtsps://u:p@cam/live/0f8e-hunter2-77c1-4b2a/main'",
        "# source = 'rtsp://admin:hunter2@cam/old'",
        "#broker_password = 'it''s # hunter2'",
        "# the router's password: hunter2",
        "# old one: rtsp://admin:hunter2@cam/ and mqtt://u:hunter2@hub",
        "name = 'porch'  # was rtsp://admin:hunter2@cam/old",
        "frozen = true # web_password = hunter2",
        "broker_password = 'other'  # broker_password = 'hunter2'",
        'broker_password = """\nhunter2"""',
        "broker_password = hunter2",
        "broker_password = 'hunter2",
        "broker_password = \u201chunter2\u201d",
        "broker_pasword = 'hunter2'",
        "sorce = 'rtsp://admin:hunter2@cam/'",
    ],
)
def test_no_password_stays_on_the_card_wherever_it_is_written(device, line):
    (device.card / "scenewise - Copy.toml.bak").write_text(TEMPLATE + line.replace('"""\n', '"""'))
    boot_device(device, first := f"{TEMPLATE}{line}\r\n".replace("\nbroker_password = ''", ""))
    assert not any("hunter2" in read_card_file(device, path.name) for path in device.card.iterdir())
    assert (starred := read_card_file(device)).startswith(first[: -len(line) - 2])
    boot_device(device)
    assert read_card_file(device) == starred


def test_a_redacted_comment_or_invalid_line_works_once_it_is_a_setting(device):
    first, second = "rtsp://a:one@cam/?loginpas=uno&channel=2", 'rtsp://b:t"wo@other/'
    assert (
        boot_device(device, f"source = '{first}'\n#source = {json.dumps(second)}\n").source == first
    )
    assert "channel=2" in read_card_file(device) and "uno" not in read_card_file(device)
    assert boot_device(device, "#" + read_card_file(device).replace("#", "")).source == second
    boot_device(device, "broker_password = \u201chunter 2\u201d\n")
    assert (
        boot_device(device, re.sub("[\u201c\u201d]", "'", read_card_file(device))).broker_password
        == "hunter 2"
    )


def test_a_key_in_a_path_is_redacted_and_still_used(device):
    source = "rtsps://u:one@a-rather-long-host-name/Xq3TbnRvamPzK9wd/h264Preview_01_sub?pwd=two"
    assert boot_device(device, f"source = '{source}'").source == source
    assert "host-name/********/h264Preview_01_sub" in read_card_file(device)
    moved = boot_device(device, read_card_file(device).replace("host", "new"))
    assert moved.source == source.replace("host", "new")


def test_a_card_partly_redacted_by_0_3_0_changes_no_setting(device):
    left = "http://u:********@cam/?loginpas=two&pwd=********"
    stored = {"taken": {"source": left}, "secrets": {"source": ["one", "three"]}, "format": 1}
    device.secrets_directory.mkdir()
    (device.secrets_directory / "card.json").write_text(json.dumps(stored))
    (device.state / "scenewise.toml").write_text("source = 'rtsp://from-the-page/'")
    assert boot_device(device, f"source = '{left}'").source == "rtsp://from-the-page/"
    moved = boot_device(device, read_card_file(device).replace("cam", "new"))
    assert moved.source == "http://u:one@new/?loginpas=two&pwd=three"
    assert "two" not in read_card_file(device)


def test_an_unnamed_device_generates_a_hostname_and_a_txt_suffix_is_accepted(device):
    boot_device(device, TEMPLATE)
    assert re.fullmatch("scenewise-[0-9a-f]{6}", device.read_hostname())
    assert "stays closed" in read_card_file(device, "scenewise-report.txt")
    (device.card / "scenewise.toml").unlink()
    (device.card / "scenewise.toml.txt").write_text("Name = 'porch'\nweb-password = 12345678")
    assert boot_device(device).web_password == "12345678"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(min_size=1).filter(lambda text: "\0" not in text and text != card.PLACEHOLDER))
def test_any_password_reaches_the_camera_as_typed(device, password):
    applied = {}
    (file := device.card / "scenewise.toml").write_text(
        f"broker_password = {json.dumps(password, ensure_ascii=False)}\n".replace(
            "\x7f", r"\u007f"
        ),
        "utf-8",
    )
    card.apply_card_settings(file, device.etc, applied.update)
    assert applied == {"broker_password": password}
    assert read_config_values(file) == {"broker_password": card.PLACEHOLDER}


@given(st.text(min_size=1, max_size=64))
def test_every_name_has_a_valid_host_name(name):
    assert re.fullmatch("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", derive_hostname(name))
    assert derive_hostname("Ворота 1") != derive_hostname("Гараж 1")


def test_a_provisioned_card_sets_up_a_camera_and_is_redacted(device, monkeypatch, capsys):
    ssh = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    key = Ed25519PrivateKey.generate().public_key().public_bytes(*ssh).decode() + " me: #1"
    (public := device.etc / "id.pub").write_text(key + "\r\n")
    monkeypatch.setattr("sys.stdin", io.StringIO("password\n"))
    run_trainer("provision", device.card, "--name", "Porch", "--broker", "mqtt://hub", "--set",
            "rotation=180", "--wifi", "IEEE", "--country", "de", "--ssh-key", public)  # fmt: skip
    password = capsys.readouterr().out.split()[-1]
    radio = yaml.safe_load(read_card_file(device, "network-config"))["network"]["wifis"]["wlan0"]
    assert radio["access-points"]["IEEE"]["password"].startswith("f42c6fc52df0ebef")  # 802.11i
    assert yaml.safe_load(read_card_file(device, "user-data"))["user"]["ssh_authorized_keys"] == [
        key
    ]
    instance = yaml.safe_load(read_card_file(device, "meta-data"))["instance-id"]
    line = f"rootwait ds=nocloud;i={instance} cfg80211.ieee80211_regdom=DE\n"
    assert read_card_file(device, "cmdline.txt") == line
    assert "Type between the quotes" in read_card_file(device)

    got = boot_device(device)
    assert (got.name, got.rotation, got.web_password) == ("Porch", 180, password)
    run_trainer("fleet", "key")
    assert got.fleet_key in capsys.readouterr().out
    for _ in range(2):
        fat.move_cloud_init(device.card, device.secrets_directory)
    card_text = "".join(read_card_file(device, path.name) for path in device.card.iterdir())
    assert not any(secret in card_text for secret in (password, "f42c6f", key))
    assert "f42c6f" in (device.secrets_directory / "network-config").read_text()

    (device.card / "user-data").write_text("#cloud-config\nhostname: mine\n")
    with pytest.raises(InputError, match="already holds settings"):
        run_trainer("provision", device.card, "--name", "x", "--ssh-key", public)
    with pytest.raises(InputError, match="not a public SSH key"):
        run_trainer("provision", device.card, "--name", "x", "--ssh-key", device.etc / "hosts")
    with pytest.raises(InputError, match="not a Pi card"):
        run_trainer("provision", device.etc, "--name", "x")


def provision_site(device, text, *more, encoding="utf-8"):
    table, site = device.etc / "cameras.csv", device.etc / "site"
    table.write_bytes(text.encode(encoding))
    run_trainer("provision", "--cameras", table, "--site", site, "--broker", "mqtt://hub", *more)
    return {path.stem: tomlkit.parse(path.read_text("utf-8")) for path in site.glob("cameras/*")}


def test_a_table_from_a_spreadsheet_gives_the_same_site_and_keeps_its_passwords(device):
    clean = provision_site(
        device, 'name,frozen,labels,source_user\nDör,true,"person,animal",007\n12,,,\n'
    )
    assert {key: clean["dor"][key] for key in ("frozen", "source_user")} == {
        "frozen": True,
        "source_user": "007",
    }
    assert clean["dor"]["broker_password"] != clean["12"]["broker_password"]
    saved = "Cameras;;;\r\n NAME;Frozen;Labels;Source User;Notes\r\nDör ;TRUE;person,animal;007;x"
    saved += "\r\n;;;\r\n12;;;\r\n"
    assert provision_site(device, saved, encoding="utf-16") == clean
    run_trainer("provision", device.card, "--cameras", device.etc / "cameras.csv", "--site",
            device.etc / "site", "--name", "DOR")  # fmt: skip
    got = boot_device(device)
    assert (got.name, got.labels) == ("Dör", ("person", "animal"))
    assert got.broker_password == clean["dor"]["broker_password"]
    assert all(path.stat().st_mode & 0o077 == 0 for path in (device.etc / "site").glob("*"))


@pytest.mark.parametrize("by_0_3_0", [False, True])
def test_passwords_of_a_removed_camera_are_never_reused(device, by_0_3_0):
    before, logins = provision_site(device, "name\ndoor\ngate\n"), device.etc / "site/logins.toml"
    with_gate = logins.read_text()
    assert provision_site(device, "name\ndoor\n") == {"door": before["door"]}
    assert "gate" not in logins.read_text()
    if by_0_3_0:
        logins.write_text(with_gate)
    after = provision_site(device, "name\ndoor\ngate\n")
    assert after["door"] == before["door"]
    assert all(after["gate"][k] != before["gate"][k] for k in ("broker_password", "web_password"))


def test_a_table_from_a_german_mac_gives_the_numbers_and_names_that_were_typed(device):
    table = "name;media_days;size;labels;web_hosts\nDo\u0308r;2,5;640x360;['animal'];a.org, b.org"
    got = provision_site(device, table)["dor"]
    assert (got["name"], got["media_days"], got["size"]) == ("Dör", 2.5, [640, 360])
    assert (got["labels"], got["web_hosts"]) == (["animal"], ["a.org", "b.org"])
    assert "scenewise/Dör/#" in (device.etc / "site/mosquitto/acl").read_text("utf-8")
    with pytest.raises(InputError, match="save it as CSV"):
        run_trainer(
            "provision",
            "--cameras",
            shutil.copy(device.etc / "hosts", device.etc / "a.xlsx"),
            "--site",
            device.etc / "site",
        )


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        (
            "name\nFront Door\ngate\nfront-door\n",
            "line 4: the name 'front-door' is taken, on line 2",
        ),
        ("name\na/b\n", "line 2: name 'a/b' cannot be part of an MQTT topic"),
        ("name,rate\na,fast\n", "line 2: rate: expected a whole number"),
        ("name,media_days\na,inf\n", "line 2: media_days: expected a number <= 3650"),
        ("name,rate,Rate\na,5,6\n", "line 1: two columns are headed 'rate'"),
        ('name\n"a\n' + "b\n" * 70_000, "is a quote open"),
        ("name,rate\n,5\n", "line 2: name is empty"),
        ("name,address\na,{{ x }}\n", "line 2: address must be"),
        ("name,rate\na,5\nTotal,5\n", "line 3: 'Total' does not look like a camera"),
        ("camera\na\n", "no header with the columns name"),
        ("name\n" + "\n".join(map(str, range(1001))), "1000 cameras at most"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_table_writes_nothing(device, text, expected_error):
    with pytest.raises(InputError, match=expected_error):
        provision_site(device, text)
    assert not (device.etc / "site").exists()


def test_the_installer_adapts_its_requirements_to_the_system():
    adapt_requirements = runpy.run_path(str(SYSTEMD / "installer/libraries.py"))[
        "adapt_requirements"
    ]
    requirements = ["numpy>=1.24", "onnx>=1.17", "onnxruntime>=1.21", 'torch; extra == "trainer"']
    assert adapt_requirements(requirements, {}) == requirements[:3]
    assert adapt_requirements(requirements, {"numpy": "1.24.2"}) == [
        *requirements[:3],
        "numpy==1.24.2",
    ]
    assert adapt_requirements(requirements, {"numpy": "1.21.5", "onnxruntime-gpu": "1.23"}) == [
        *requirements[:2],
        "numpy<2",
    ]


def test_the_shell_scripts_pass_shellcheck():
    scripts = [*SYSTEMD.glob("*.sh"), *ROOT.glob("tests/emulated/*.sh")]
    subprocess.run(["shellcheck", "-ax", "--source-path=SCRIPTDIR", *scripts], check=True)
