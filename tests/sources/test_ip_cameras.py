"""Behaviour of real IP cameras and the resulting error messages, against a real RTSP server."""

import io
import re
import socket
import subprocess
from contextlib import contextmanager
from itertools import islice

import av
import cv2
import pytest

from scenewise.cli.doctor.camera import check_camera, check_record_source
from scenewise.cli.doctor.context import CheckContext
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.packets import AudioPacket, VideoPacket
from scenewise.sources import live_stream
from scenewise.sources.base import CaptureRequest
from scenewise.sources.camera_input import CameraInput
from scenewise.sources.check import check_source
from scenewise.sources.factory import capture_frames
from scenewise.sources.video import Video
from support.idle_gate import create_keyframe_gate
from support.in_process_service import get_stored_messages, run_in_process
from support.ip_camera import IpCamera, write_encoded_frames
from support.servers import HOST, find_free_port, wait_until
from support.synthetic_video import draw_one_walker, make_background, render_images


def make_still_images(count, size=(160, 120)):
    return [cv2.resize(make_background(), size)] * count


@pytest.fixture(scope="module")
def small_frames(tmp_path_factory):
    return write_encoded_frames(tmp_path_factory.mktemp("small"), make_still_images(10))


def capture_first_frames(count, on_packet=None, **settings):
    capture = capture_frames(CaptureRequest(Settings(**settings), on_packet=on_packet))
    frames = [captured.frame for captured in islice(capture, count)]
    capture.close()
    return frames


def get_capture_error(**settings):
    with pytest.raises(InputError) as error:
        capture_first_frames(1, **settings)
    return str(error.value)


@pytest.mark.parametrize("udp_mode", ["refuses", "ignores"])
def test_a_camera_with_only_udp_is_read(udp_mode, small_frames):
    with IpCamera(small_frames, 50, udp=udp_mode) as camera:
        assert len(capture_first_frames(5, source=camera.url)) == 5


@pytest.mark.usefixtures("lossless_capture")
def test_h265_with_packet_loss_still_yields_frames(tmp_path):
    frames = write_encoded_frames(tmp_path / "h265", render_images(draw_one_walker, 4, 10), "h265")
    with IpCamera(frames, 40, codec="h265", lose=5) as camera:
        assert capture_first_frames(35, source=camera.url)[-1].number < 60


@pytest.mark.usefixtures("lossless_capture")
def test_a_visitor_alerts_in_time_though_every_keyframe_loses_packets(tmp_path):
    frames = write_encoded_frames(
        tmp_path / "h264", render_images(draw_one_walker, 10, 10), extra_parameters=":crf=28"
    )
    with (
        IpCamera(frames, 20, lose=5) as camera,
        run_in_process(tmp_path, source=camera.url) as service,
    ):
        [alert, *_] = wait_until(lambda: get_stored_messages(service, "new"))
        wait_until(lambda: service.get_health()["corrupt_frames"] >= 4)
    assert alert.label == "person" and alert.frame < 40  # they come into view at 14


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_a_distant_keyframe_is_waited_for(codec, tmp_path, monkeypatch):
    monkeypatch.setattr(live_stream, "DECODE_TIMEOUT_SECONDS", 2)  # a third of the wait
    frames = write_encoded_frames(tmp_path / "frames", make_still_images(150), codec, keyint=100)
    for path in sorted(frames.iterdir())[1:2]:  # the server needs the parameter sets to begin
        sets = re.split(rb"\0\0\x01[\x65\x26\x28]", (frames / "00000").read_bytes())[0]
        path.write_bytes(sets + path.read_bytes())
    with IpCamera(frames, 16, codec=codec, start=1) as camera:
        [frame] = capture_first_frames(1, source=camera.url)
    assert frame.number > 90 and frame.planes[0].std() > 20


@pytest.mark.usefixtures("lossless_capture")
def test_frames_keep_their_size_until_the_scene_is_idle_and_clips_never_mix_sizes(tmp_path):
    frames, packets, gates = tmp_path / "h264", [], [None]
    for size, count in (((160, 120), 10), ((320, 180), 200)):
        write_encoded_frames(frames, make_still_images(count, size))
    with IpCamera(frames, 40) as camera:
        request = CaptureRequest(
            Settings(source=camera.url), on_packet=packets.append, get_idle_gate=lambda: gates[0]
        )
        capture = capture_frames(request)
        busy = [captured.frame for captured in islice(capture, 30)]
        gates[0] = create_keyframe_gate()
        idle = [captured.frame for captured in islice(capture, 2)][-1]
        capture.close()
    assert {frame.planes[0].shape for frame in busy} == {(120, 160)}
    assert (idle.width, idle.height) == (320, 180)
    sizes = {}
    for packet in packets:
        sizes.setdefault(packet.session, []).append(packet)
    assert [*map(decode_frame_sizes, sizes.values())] == [{(160, 120)}, {(320, 180)}]


def decode_frame_sizes(packets):
    with av.open(io.BytesIO(b"".join(p.data for p in packets)), "r", packets[0].codec) as video:
        return {(frame.width, frame.height) for frame in video.decode()}


def test_pixels_that_are_not_square_are_made_so(tmp_path):
    frames = write_encoded_frames(
        tmp_path / "h264", make_still_images(10, (176, 144)), extra_parameters=":sar=16/11"
    )
    (tmp_path / "file.h264").write_bytes(b"".join(p.read_bytes() for p in sorted(frames.iterdir())))
    with IpCamera(frames, 50) as camera, Video(str(tmp_path / "file.h264")) as video:
        for frame in (*capture_first_frames(1, source=camera.url, rotation=180), next(iter(video))):
            assert (frame.height, frame.width) == frame.planes[0].shape == (144, 256)


@contextmanager
def serve_tls_camera(frames, directory, *request):
    pem, subject = directory / "camera.pem", request or ("-subj", "/CN=unifi.local")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    subprocess.run([*make.split(), *subject, "-keyout", pem, "-out", pem], check=True)
    with IpCamera(frames, 50, tls=pem) as camera:
        yield camera


@pytest.mark.parametrize(
    "subject", [(), ("-subj", "/CN=A Camera", "-addext", "subjectAltName=DNS:*.example.com")]
)
def test_a_self_signed_certificate_is_refused_until_its_fingerprint_is_set(
    subject, small_frames, tmp_path
):
    with serve_tls_camera(small_frames, tmp_path, *subject) as camera:
        message = get_capture_error(source=camera.url)
        [fingerprint] = re.findall(r'not trusted.*source_fingerprint = "([0-9A-F:]+)"', message)
        show = "openssl", "x509", "-noout", "-fingerprint", "-sha256", "-in", "camera.pem"
        printed = subprocess.check_output(show, text=True, cwd=tmp_path)
        for form in (fingerprint, fingerprint.replace(":", "").lower(), printed):
            assert capture_first_frames(1, source=camera.url, source_fingerprint=form)
    with serve_tls_camera(small_frames, tmp_path, *subject) as camera:
        assert "not the one" in get_capture_error(source=camera.url, source_fingerprint=fingerprint)


def test_ffmpeg_itself_verifies_the_pinned_certificate(small_frames, tmp_path, monkeypatch):
    """Another certificate is shown to FFmpeg than was shown to the first handshake."""
    fields = {"subject": [[("commonName", "unifi.local")]]}
    with serve_tls_camera(small_frames, tmp_path) as camera:
        fingerprint = get_capture_error(source=camera.url).split('"')[1]
    trusted = "-----BEGIN CERT" + (tmp_path / "camera.pem").read_text().split("-----BEGIN CERT")[1]
    monkeypatch.setattr("ssl.get_server_certificate", lambda *_, timeout: trusted)
    monkeypatch.setattr("scenewise.sources.tls._perform_handshake", lambda *_: fields)
    with serve_tls_camera(small_frames, tmp_path) as camera:
        assert "cannot reach" in get_capture_error(
            source=camera.url, source_fingerprint=fingerprint
        )
        assert "cannot reach" in get_capture_error(source=camera.url)


def test_a_certificate_from_a_trusted_authority_needs_no_setting(
    small_frames, tmp_path, monkeypatch
):
    subject = "-subj", "/CN=camera", "-addext", f"subjectAltName=IP:{HOST}"
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "camera.pem"))
    with serve_tls_camera(small_frames, tmp_path, *subject) as camera:
        assert capture_first_frames(1, source=camera.url)


def test_a_digest_login_and_each_wrong_part_of_an_address(small_frames):
    login = {"source_user": "admin", "source_password": "right"}
    with IpCamera(small_frames, 50, ("admin", "right")) as camera:
        with socket.create_connection((HOST, camera.port)) as connection:
            connection.sendall(f"DESCRIBE {camera.url} RTSP/1.0\r\nCSeq: 1\r\n\r\n".encode())
            assert re.findall(rb"Authenticate: (\w+)", connection.recv(999)) == [b"Digest"]
        url = camera.url
        assert capture_first_frames(1, source=url, **login)
        assert "asks for a login" in get_capture_error(source=url)
        assert "user or password" in get_capture_error(
            source=url, **login | {"source_password": "wrong"}
        )
        for wrong, expected in {
            url + "x": "no stream at that path",
            url.replace(str(camera.port), str(find_free_port())): "Check the port",
            url.replace(str(camera.port), "55x"): "port is malformed",
            url.replace("rtsp", "rstp"): "before ://",
            url.removeprefix("rtsp://"): "does not begin with rtsp://",
            "/var/lib/scenewise/admin:right@camera/live": "does not begin with rtsp://",
            url.replace("//", "/"): "does not begin with rtsp://",
        }.items():
            message = get_capture_error(source=wrong, **login)
            assert (
                expected in message and re.search(r"\. [A-Z]", message) and "right" not in message
            )


def test_an_unknown_host_name_is_named_as_the_fault(monkeypatch):
    def fail_lookup(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", fail_lookup)
    assert "Check its spelling" in get_capture_error(
        source=f"rtsp://localhost:{find_free_port()}/live"
    )


@pytest.mark.usefixtures("lossless_capture")
def test_the_doctor_says_how_to_set_keyframes_and_what_is_wrong_with_the_main_stream(
    small_frames, tmp_path
):
    slow = write_encoded_frames(tmp_path / "h264", make_still_images(40), keyint=40)
    with IpCamera(small_frames) as good, IpCamera(slow) as costly:
        settings = Settings(source=costly.url, record_source=f"{good.url}x", state=str(tmp_path))
        finding = check_camera(context := CheckContext(settings))
        assert finding.status == "warn" and "I-frame interval" in finding.fix
        assert "manual" in check_record_source(context).fix
        assert check_source(Settings(source=good.url))["keyframe_seconds"] == pytest.approx(1, 0.15)


def test_the_main_stream_is_copied_with_its_sound_and_never_decoded(small_frames, tmp_path):
    frames, packets = (
        write_encoded_frames(tmp_path / "h265", make_still_images(10, (320, 240)), "h265"),
        [],
    )
    with IpCamera(frames, 20, codec="h265", sound="pcm_alaw") as main:
        settings = Settings(source="unused", record_source=main.url, clip_sound=True, rotation=90)
        camera = CameraInput(settings, print, packets.append, ("h264", "hevc"))
        camera.apply_settings(settings)
        wait_until(lambda: sum(isinstance(packet, VideoPacket) for packet in packets) > 15)
        assert camera.is_main_stream_receiving and not camera.main_stream_error
    wait_until(lambda: camera.main_stream_error and not camera.is_main_stream_receiving)
    assert camera.close(20) and not camera.frame_counts
    video = [packet for packet in packets if isinstance(packet, VideoPacket)]
    audio_packets = [packet for packet in packets if isinstance(packet, AudioPacket)]
    assert decode_frame_sizes(video[10:]) == {(320, 240)} and {p.quarter_turns for p in video} == {
        3
    }
    assert {(s.codec, s.sample_rate, s.channels, s.session) for s in audio_packets} == {
        ("pcm_alaw", 8000, 1, video[0].session)
    }
    assert abs(audio_packets[-1].time - video[-1].time) < 0.5
