import re
from datetime import datetime, timedelta
from importlib.metadata import version

import pytest

from scenewise.cli.parsing import FLAGS
from scenewise.config.credentials import resolve_credentials
from scenewise.config.paths import load_camera_settings, load_service_settings
from scenewise.config.schedule import Period
from scenewise.config.settings import SETTING_KEYS, Settings, load_settings
from scenewise.config.timestamps import parse_timestamp
from scenewise.core.errors import InputError
from scenewise.device.template import TEMPLATE
from scenewise.sources.errors import redact_source
from support.commands import run_expecting_error, run_successfully

CLEAN = 'name = "Einfahrt Süd"\nlabels = ["person", "animal"]\nlooks_per_second = 12\n'
EXPECTED = Settings(name="Einfahrt Süd", labels=("person", "animal"), looks_per_second=12)


def load_from_content(content, tmp_path, **flags):
    (tmp_path / "s.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings(tmp_path / "s.toml", flags)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("name", "Name")
        .replace("looks_per_", "LOOKS-PER-")
        .replace("person", "Person"),
        CLEAN.replace('["person", "animal"]', '"person, animal"'),
        CLEAN.replace("12", '"12"') + "frozen = 'False'\nrotation = '0'\nmedia_days = '7,0'",
        CLEAN.replace(" Süd", "\xa0Su\u0308d"),
        CLEAN + TEMPLATE.replace("name = ''", ""),
    ],
)
def test_a_file_as_people_save_it(content, tmp_path):
    assert load_from_content(content, tmp_path) == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('brocker = "x"', "unknown setting 'brocker'; did you mean 'broker'"),
        ("name = 3", "name: expected text, in quotes"),
        ('frozen = "yes"', "frozen: expected true or false"),
        ("looks_per_second = 0", "looks_per_second: expected a number >= 1"),
        ("media_days = '5000'", "media_days: expected a number <= 3650"),
        ("media_days = '1,000'", "media_days: expected a number, with no unit or thousands"),
        ("media_days = '1.000'", "thousands separator"),
        ("rate = 5\nname = \u201cdoor\u201d", "line 2: use plain quotes"),
        ("name =\xa0'door'", "line 1: it holds a no-break space"),
        ('detector = "C:\\Users\\me.onnx"', "line 1: put text that holds a \\ in 'single quotes'"),
        ("frozen = True", "line 1: expected key = 'text' in quotes"),
        ("rate = 5\nrate = 6\n", "line 2: this is set twice"),
        ("[zones]\nname = 'a'\n[zones]\n", "[[double brackets]]"),
        ("[[masks]]\npoints = [[0, 0], [1, 0], [1, 1]]\nrate = 5", "move rate above the first"),
        ("looks_per_second = nan", "looks_per_second"),
        ('name = "a/b"', "MQTT topic"),
        ("rotation = 45", "rotation: must be one of 0, 90, 180, 270"),
        ('config = "other.toml"', "unknown setting"),
        ('name = ".."', "MQTT topic"),
        ('labels = ["cat"]', "'cat' is not one of"),
        ('name = "a"\nNAME = "b"', "set twice"),
        ("\nname = door", "line 2"),
        (CLEAN.encode("cp1252"), "line 1: this is not UTF-8"),
        ("labels = " + "[" * 100_000, "deeper than any setting"),
        ("zones = " + "{a=" * 100_000, "deeper than any setting"),
        ("labels" + ".a" * 100_000 + " = 1", "deeper than any setting"),
        ("[" * 100_000, "line 1"),
        ("rate = " + "9" * 100_000, "thousands of digits"),
        ("#" * 1_000_001, "too large"),
        ("sensitivity = 2", "sensitivity: expected a number <= 1"),
        ("time_zone = 'Berlin'", "such as 'Europe/Berlin'"),
        ("record_source = 'a.mp4'", "must be a stream's address"),
        ("[[schedule]]\nstart = '25:00'\nend = '6:00'", "not a time of day"),
        ("[[schedule]]\ndays = 'monkey'\nstart = '5:00'\nend = '6:00'", "'monkey' is not one of"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_invalid_file_reports_its_cause(content, cause, tmp_path):
    with pytest.raises(InputError, match=re.escape(cause)) as caught:
        load_from_content(content, tmp_path)
    assert "s.toml" in str(caught.value)


def test_errors_are_printed_as_one_line(tmp_path):
    (tmp_path / "s.toml").write_text("sauce = 1")
    assert "'source'" in run_expecting_error("run", "--config", tmp_path / "s.toml")
    assert "No such file" in run_expecting_error("run", "--config", tmp_path / "absent.toml")
    assert "too large" in run_expecting_error("run", "--config", "/dev/zero")
    with pytest.raises(InputError, match="too large"):
        resolve_credentials("mqtt://hub", "me", None, "/dev/zero")
    assert "--out" in run_expecting_error("replay", "video.mp4")


def test_flags_win_and_paths_start_from_the_file(tmp_path):
    settings = load_from_content(
        'state = "kept"\nname = "a"\nsource = "rtsp://c/1"', tmp_path, name="b", state=None
    )
    assert (settings.name, settings.state, settings.source) == (
        "b",
        str(tmp_path / "kept"),
        "rtsp://c/1",
    )


def test_every_flag_is_a_setting():
    assert set(FLAGS) <= set(SETTING_KEYS)


def test_a_schedule_as_people_type_it(tmp_path):
    typed = "[Schedule]\nDays = 'Friday, sun'\nstart = 22:00:00\nend = '6.30'"
    [period] = load_from_content(typed, tmp_path).schedule
    assert period == Period(days=("fri", "sun"), start="22:00", end="06:30")
    monday = datetime(2027, 1, 4)
    hours = [hour for hour in range(168) if period.contains(monday + timedelta(hours=hour))]
    assert hours == [*range(7), *range(4 * 24 + 22, 5 * 24 + 7), 166, 167]


@pytest.mark.parametrize(
    "text", ["1798844400", "2027-01-02", "2027-01-01t23:00z", "2027-01-02T01:00:00 02:00"]
)
def test_a_time_as_people_type_it(text):
    assert parse_timestamp(text, "Europe/Berlin") == 1798844400


def test_the_camera_settings_as_people_type_them(tmp_path):
    typed = 'Source = " picamera:1"\nsize = "1280 X 720"\nflip = "Vertical"\nbroker-ca = "ca.crt"'
    assert load_from_content(typed, tmp_path) == Settings(
        source="picamera:1", size=(1280, 720), flip="vertical", broker_ca=str(tmp_path / "ca.crt")
    )


@pytest.mark.parametrize(
    "source",
    [
        "rtsp://admin:secret@cam/live",
        "rtsp://admin:se/c#r@et:secret@cam/live",
        "rtsp:/admin:secret@cam/live",
        "rtsp//admin:secret@cam",
        "rtsp://cam/user=admin&password=secret",
        "http://cam?pwd=secret",
        "rtsp://admin:secret/live",
    ],
)
def test_no_form_of_password_is_shown(source):
    assert "secret" not in redact_source(source)


@pytest.mark.parametrize("content", [" pa ss", " pa ss\r\n  \r\n", "\ufeff\n pa ss\n"])
def test_a_password_file_holds_one_line_exactly(content, tmp_path):
    (tmp_path / "password").write_text(content, "utf-8")
    assert (
        resolve_credentials("mqtt://hub", "me", None, str(tmp_path / "password")).password
        == " pa ss"
    )


def test_a_command_finds_the_only_camera_and_never_guesses_among_several(tmp_path):
    def add_camera_file(name, file):
        (directory := tmp_path / "home" / "scenewise" / name).mkdir(parents=True, exist_ok=True)
        (directory / file).touch()

    host = Settings().name
    add_camera_file(host, "scenewise.toml")
    assert load_camera_settings(None, {}).name == host
    add_camera_file("door", "events.db")
    assert load_camera_settings(None, {}).state == str(tmp_path / "home" / "scenewise" / "door")
    add_camera_file("gate", "events.db")
    with pytest.raises(InputError, match="one of: door, gate"):
        load_camera_settings(None, {})
    assert load_camera_settings(None, {"name": "gate"}).name == "gate"
    add_camera_file(host, "events.db")
    assert load_camera_settings(None, {}).name == host


@pytest.mark.parametrize("program", ["scenewise", "scenewise-trainer"])
def test_a_program_tells_its_version_and_its_commands(program):
    assert run_successfully("--version", program=program) == f"{program} {version('scenewise')}\n"
    assert "commands:" in run_successfully(program=program)


def test_a_state_directory_with_an_unnormalised_name_is_renamed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    typed = "entre\u0301e\xa01"
    (directory := tmp_path / "scenewise" / typed).mkdir(parents=True)
    (directory / "scenewise.toml").write_text("rate = 7")
    expected = directory.with_name("entr\xe9e 1")
    for _ in range(2):
        settings = load_service_settings(None, {"name": typed})
        assert (settings.state, settings.rate) == (str(expected), 7)
    assert list(directory.parent.iterdir()) == [expected]
