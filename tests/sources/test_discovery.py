"""ONVIF, against a stand-in on the loopback address. Nothing is sent anywhere else."""

import io

import pytest

from scenewise.cli.doctor.discovery import discover_cameras
from scenewise.core.errors import InputError
from scenewise.sources.discovery import find_cameras
from scenewise.sources.onvif_streams import choose_streams, list_streams
from support.onvif_camera import OnvifCamera, Profile
from support.servers import HOST, find_free_port

MAIN, SUB = f"rtsp://{HOST}/main?a=1&b=2", f"rtsp://{HOST}/sub"


@pytest.fixture(autouse=True)
def camera(monkeypatch):
    monkeypatch.setattr("scenewise.sources.discovery.PROBE_SECONDS", 0.2)
    sub = SUB.replace("//", "//admin:secret@")
    with OnvifCamera(MAIN, sub, name="Front%20%1BDoor") as camera:
        monkeypatch.setenv("SCENEWISE_DISCOVERY_ADDRESS", camera.discovery_address)
        yield camera


def test_a_camera_is_found_once_and_cannot_point_to_another_host(camera):
    expected = [{"name": "Front Door C1", "host": HOST, "address": camera.address}]
    assert find_cameras() == expected
    assert set(camera.probes) == {"dn:NetworkVideoTransmitter"}
    camera.address = camera.address.replace(HOST, "localhost")
    assert find_cameras() == expected


def test_the_doctor_lists_cameras_and_then_streams_without_their_login(camera, capsys, monkeypatch):
    discover_cameras("")
    assert capsys.readouterr().out == f"Front Door C1: scenewise doctor --find {camera.host}\n"
    monkeypatch.setattr("sys.stdin", io.StringIO("admin\nsecret\n"))
    discover_cameras(camera.host)
    output = capsys.readouterr().out
    assert output.startswith("sub: 640x360, H264") and "secret" not in output
    assert output.endswith(f'source = "{SUB}"\nrecord_source = "{MAIN}"\n')


def test_a_wrong_login_port_or_address_is_named(camera):
    for address, expected in {
        camera.address: "refuses the login",
        f"{HOST}:{find_free_port()}": "Turn ONVIF on",
        f"{HOST}:port": "no camera's address",
    }.items():
        with pytest.raises(InputError, match=expected):
            list_streams(address, "admin", "wrong")


def choose_paths(camera, **profiles):
    """Give `camera` the `profiles` (name=(width, codec, source)), and return the chosen names."""
    prefix = f"rtsp://{HOST}/"
    camera.profiles |= {name: Profile(prefix + name, *fields) for name, fields in profiles.items()}
    return [
        (
            choice["source"].removeprefix(prefix),
            (choice["record_source"] or "").removeprefix(prefix),
        )
        for choice in choose_streams(list_streams(camera.address, *camera.login))
    ]


@pytest.mark.parametrize("media_versions", [(), (1,), (2,), (1, 2)])
def test_both_streams_of_a_choice_show_one_channel_and_are_not_jpeg(camera, media_versions):
    camera.media_versions = media_versions
    assert choose_paths(
        camera,
        main=(1920, "H264", "one"),
        sub=(640, "H264", "one"),
        jpeg=(320, "JPEG", "one"),
        main2=(3840, "H264", "two"),
        sub2=(704, "H264", "two"),
        jpeg3=(640, "JPEG", "three"),
    ) == [("sub", "main"), ("sub2", "main2"), ("jpeg3", "")]


@pytest.mark.parametrize(("media_versions", "codec"), [((1,), "unknown"), ((1, 2), "H265")])
def test_an_h265_profile_is_listed(camera, media_versions, codec):
    camera.media_versions = media_versions
    assert choose_paths(camera, main=(2560, "H265")) == [("sub", "main")]
    assert list_streams(camera.address, *camera.login)[-1]["codec"] == codec


def test_a_failed_stream_uri_omits_only_that_profile(camera):
    camera.profiles = {"broken": Profile(None, 320), **camera.profiles}
    assert [stream["url"] for stream in list_streams(camera.address, *camera.login)] == [SUB, MAIN]


@pytest.mark.parametrize("algorithm", ["MD5", "SHA-256"])
def test_a_camera_may_require_http_digest(camera, algorithm):
    camera.digest_algorithm = algorithm
    assert len(list_streams(camera.address, *camera.login)) == 2
    with pytest.raises(InputError, match="refuses the login"):
        list_streams(camera.address, "admin", "wrong")
