"""Who may reach the page: its address, login, token and HTTPS, on a real service."""

import json
import re
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.config.config_file import edit_config
from scenewise.config.settings import Settings
from scenewise.integrations.web import login_limiter
from scenewise.integrations.web.endpoint import DEFAULT_PORTS, Endpoint, is_allowed_host, parse_host
from scenewise.integrations.web.passwords import hash_password, hash_secret, verify_password
from scenewise.integrations.web.persistence import SESSION_SECONDS, WebState
from scenewise.integrations.web.server import ROUTE_MODULES
from support.commands import BIN_DIRECTORY
from support.servers import HOST, find_free_port, wait_until
from support.web_client import PASSWORD, WebCamera

OTHER_ADDRESS = "127.0.0.2"  # unreachable for a socket bound to 127.0.0.1
STORED = (
    "pbkdf2-1:a279731b1173bc154bcb9ffa83c78568:"
    "052dfb73a1d625f63b3c5ddbbdf8ea008282af83614cab2d45acc6577b88ab38"
)
EXAMPLES = {"id": "1", "lesson": "1", "what": "broker", "key": "zones"}


def run_cli(camera, *arguments, typed=""):
    line = [BIN_DIRECTORY / "scenewise", *arguments, "--state", camera.directory]
    return subprocess.run(line, input=typed, capture_output=True, text=True)


@pytest.fixture(scope="module")
def running_camera(tmp_path_factory):
    settings = {"web_password": STORED, "web_hosts": ["https://Door.Example.org/"]}
    with WebCamera(tmp_path_factory.mktemp("locked"), **settings) as camera:
        yield camera


@pytest.fixture
def protected_camera(running_camera):
    running_camera.headers.clear()
    return running_camera


def test_every_route_except_login_requires_authentication(protected_camera):
    opened = set()
    for route in (route for part in ROUTE_MODULES for route in part.routes):
        path = re.sub(r"\{name:(\w+)[^}]*\}", r"\1", route.path)
        path = re.sub(r"\{(\w+)[^/]*\}", lambda found: EXAMPLES[found[1]], path)
        if protected_camera.send_request(route.method, path, {}).status != 401:
            opened.add((route.method, path))
    assert opened == {("GET", "/api/session"), ("POST", "/api/session"), ("POST", "/api/pairings")}
    for body, status in (({}, 400), ({"password": "not this one"}, 401)):  # pairing is a login
        assert protected_camera.send_request("POST", "/api/pairings", body).status == status
    assert protected_camera.get("session") == {"is_signed_in": False}
    assert protected_camera.send_request("GET", "/static/..%2Fsite.py").status != 200


def test_signing_in_and_out(protected_camera):
    assert (
        protected_camera.send_request("POST", "/api/session", {"password": "not this one"}).status
        == 401
    )
    cookie = protected_camera.sign_in().headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie
    assert protected_camera.get("settings")["name"] == "Front door"
    protected_camera.call_api("DELETE", "session")
    assert (
        protected_camera.send_request("GET", "/api/settings").status == 401
    )  # with the same cookie


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example.net"}, 403),
        ({"Host": "door.example.org.example.net"}, 403),
        ({"Origin": "http://example.net"}, 403),
        ({"Origin": f"http://{HOST}:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Host": "door.example.org", "Origin": "https://door.example.org"}, 200),
        ({"Origin": "https://door.example.org"}, 200),  # a proxy that sends its own Host
        ({"Host": "Door.local:8080", "Origin": "http://Door.local:8080"}, 200),
        ({"Host": "[fd00::5]:8080"}, 200),
    ],
)
def test_other_sites_and_names_are_refused(protected_camera, headers, status):
    protected_camera.sign_in()
    assert protected_camera.send_request("POST", "/api/token", {}, **headers).status == status


def test_a_token_serves_scripts_until_it_is_removed(protected_camera):
    token = run_cli(protected_camera, "token").stdout.strip()
    assert token not in protected_camera.config.read_text() + protected_camera.log
    assert (
        protected_camera.send_request("GET", "/metrics", Authorization=f"Bearer {token}").status
        == 200
    )
    for wrong in (token[:-1], hash_secret(token), "é"):
        assert (
            protected_camera.send_request("GET", "/metrics", Authorization=f"Bearer {wrong}").status
            == 401
        )
    run_cli(protected_camera, "token", "--remove")
    assert (
        protected_camera.send_request("GET", "/metrics", Authorization=f"Bearer {token}").status
        == 401
    )


def test_idle_connections_are_bounded_and_do_not_block_other_clients(protected_camera):
    def count_open_files():
        return len(list(protected_camera.get_proc_path("fd").iterdir()))

    protected_camera.get("session")
    before = count_open_files()
    with ExitStack() as stack:
        for _ in range(120):
            stack.enter_context(socket.create_connection((HOST, protected_camera.port)))
        protected_camera.sign_in()
        wait_until(lambda: count_open_files() <= before + 48)


def test_without_a_password_only_loopback_clients_are_allowed(tmp_path):
    with WebCamera(tmp_path, web_address=OTHER_ADDRESS) as camera:
        assert not camera.is_listening(OTHER_ADDRESS)
        assert camera.get("settings")["has_password"] is False
        for headers in ({"Host": "door.local"}, {"X-Forwarded-For": "192.0.2.7"}):
            assert camera.send_request("GET", "/api/settings", **headers).status == 403

        short = run_cli(camera, "password", typed="short\n")
        assert short.returncode and "8 to 256" in short.stderr
        done = run_cli(camera, "password", typed=f"\ufeff{PASSWORD}\r\n")
        assert f"http://{OTHER_ADDRESS}:{camera.port}/" in done.stdout
        wait_until(lambda: camera.is_listening(OTHER_ADDRESS))
        assert camera.send_request("GET", "/api/settings", host=OTHER_ADDRESS).status == 401
        assert (
            camera.send_request(
                "POST", "/api/session", {"password": PASSWORD}, OTHER_ADDRESS
            ).status
            == 200
        )
        assert "unchanged" in run_cli(camera, "password", typed=PASSWORD).stdout

        run_cli(camera, "password", "--remove")
        wait_until(lambda: camera.is_listening() and not camera.is_listening(OTHER_ADDRESS))


def test_only_a_password_opens_every_address():
    assert (
        Endpoint.from_settings(Settings()).address
        == Endpoint.from_settings(Settings(web_address="::")).address
        == HOST
    )
    assert Endpoint.from_settings(Settings(web_password=STORED)).address == ""


def test_a_plain_text_password_is_hashed_and_a_change_ends_sessions(tmp_path):
    camera = WebCamera(tmp_path, f'web_password = "{PASSWORD}"  # mine\n')
    with camera:
        assert PASSWORD not in camera.config.read_text() + camera.log
        assert "# mine" in camera.config.read_text()
        camera.sign_in()
    with camera:
        assert camera.get("session")["is_signed_in"]
        change = {"password": "another good one", "current": "not this one"}
        assert camera.send_request("POST", "/api/password", change).status == 403
        camera.call_api("POST", "password", change | {"current": PASSWORD})
        assert not camera.get("session")["is_signed_in"]

        with ThreadPoolExecutor(8) as pool:
            guesses = [{"password": f"guess {number}"} for number in range(8)]
            responses = pool.map(
                lambda guess: camera.send_request("POST", "/api/session", guess), guesses
            )
        assert sorted(response.status for response in responses) == [401] * 5 + [429] * 3
        refusal = camera.send_request("POST", "/api/session", {"password": "another good one"})
        assert refusal.status == 429 and 0 < int(refusal.headers["Retry-After"]) <= 300

        for typed in ("another good one", PASSWORD):  # the same one again, and a new one
            run_cli(camera, "password", typed=typed)
            camera.sign_in(typed)
            statuses = [
                camera.send_request("POST", "/api/session", guess).status for guess in guesses
            ]
            assert statuses[4:6] == [401, 429]


def test_a_session_that_https_has_ended_stays_ended(tmp_path):
    def is_responding():
        with suppress(ssl.SSLError, ConnectionResetError):  # but it never refuses to connect
            return camera.send_request("GET", "/api/session").status == 200

    camera = WebCamera(tmp_path, web_password=STORED)
    with camera:
        camera.sign_in()
        first = dict(camera.headers)
        camera.call_api("PATCH", "settings", {"web_https": True})
        camera.trust_certificate(tmp_path / "web.pem")
        wait_until(is_responding)
        camera.sign_in()
        camera.call_api("PATCH", "settings", {"web_https": False})
        camera.tls, camera.headers = None, first
        wait_until(is_responding)
        assert not camera.get("session")["is_signed_in"]
        camera.sign_in()
    for is_on in (True, False):  # and through the file
        edit_config(camera.config, {"web_https": is_on})
        with camera:
            assert is_on or not camera.get("session")["is_signed_in"]


def test_a_session_expires_after_thirty_days(tmp_path):
    ages = {"young": SESSION_SECONDS - 600, "old": SESSION_SECONDS + 1, "from the future": -1e8}
    start_times = {
        hash_secret(f"{key[0]}http {STORED}"): time.time() - age for key, age in ages.items()
    }
    stored = {
        "format": 1,
        "cookie": "c",
        "port": None,
        "sessions": start_times,
    }  # as 0.3.0 wrote it
    (tmp_path / "web.json").write_text(json.dumps(stored))
    with WebCamera(tmp_path, web_password=STORED) as camera:
        found = [
            camera.send_request("GET", "/api/events", Cookie=f"c={key[0]}").status for key in ages
        ]
        assert found == [200, 401, 401]
        assert f"Max-Age={30 * 86_400}" in camera.sign_in().headers["Set-Cookie"]


@given(st.lists(st.tuples(st.integers(0, 9), st.floats(0, 9)), min_size=60, max_size=200))
def test_login_attempts_per_window_never_exceed_the_limits(tries):
    limit, now, allowed = login_limiter.LoginLimiter(), 0.0, []
    for address, pause in tries:
        now += pause
        if not limit.register_attempt(str(address), now):
            allowed.append((now, address))
        recent = [client for time, client in allowed if time > now - login_limiter.WINDOW_SECONDS]
        assert len(recent) <= 30 and recent.count(address) <= 5
    assert not limit.register_attempt("0", now + login_limiter.WINDOW_SECONDS + 1)


def test_what_an_earlier_release_stored_still_opens(tmp_path):
    assert verify_password(PASSWORD.replace("ñ", "n\u0303"), STORED) and not verify_password(
        STORED, STORED
    )
    assert hash_password(PASSWORD) != hash_password(PASSWORD)
    (tmp_path / "web.json").write_text('{"format":1,"cookie":"c","port":8081,"sessions":{}}')
    assert (WebState(tmp_path).cookie, WebState(tmp_path).port) == ("c", 8081)
    (tmp_path / "web.json").write_text('{"format":1,"coo')
    assert WebState(tmp_path).port is None


@given(st.text(st.characters(exclude_characters="/?#:[]"), max_size=20))
def test_public_host_names_are_rejected(start):
    assert not is_allowed_host(parse_host(f"{start}.example.net"), Settings(web_password=STORED))


def test_https_with_its_own_certificate_and_then_the_owners(tmp_path):
    with WebCamera(tmp_path / "door", web_password=STORED, web_https=True) as camera:
        assert camera.send_request("GET", "/").headers["Location"] == camera.url.replace(
            "http", "https"
        )
        for method in ("GET", "POST"):
            refusal = camera.send_request(method, "/api/session", {"password": PASSWORD})
            assert refusal.status == 400 and "https://" in refusal.json["error"]
        camera.trust_certificate(camera.directory / "web.pem")
        assert "Secure" in camera.sign_in().headers["Set-Cookie"]
        assert (camera.directory / "web.pem").stat().st_mode & 0o077 == 0

    pair = {"web_certificate": tmp_path / "own.crt", "web_key": tmp_path / "own.key"}
    request = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=localhost"]
    request += ["-addext", "subjectAltName=DNS:localhost", "-out", "own.crt", "-keyout", "own.key"]
    subprocess.run(request, cwd=tmp_path, check=True, capture_output=True)
    with WebCamera(tmp_path / "door", web_password=STORED, **pair) as camera:
        for _ in ("at first", "renewed"):
            camera.trust_certificate(pair["web_certificate"])
            camera.sign_in()
            subprocess.run(request, cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.parametrize("fault", ["is taken", "PEM", "8 to 256", "newer release"])
def test_a_listener_failure_does_not_stop_alerts(tmp_path, walk_video, fault):
    with socket.create_server((HOST, 0)) as taken:
        settings = {
            "is taken": {"web_port": taken.getsockname()[1]},
            "PEM": {"web_certificate": walk_video},
            "8 to 256": {"web_password": "short"},
            "newer release": {"web_password": "pbkdf2-2:00"},
        }[fault]
        with WebCamera(tmp_path, source=walk_video, repeat=True, **settings) as camera:
            wait_until(lambda: '"type":"new"' in camera.log)
            assert camera.log.count(fault) == 1
            assert fault == "is taken" or not camera.is_listening()


def test_cameras_on_one_device_each_keep_a_port(monkeypatch):
    first = find_free_port()
    monkeypatch.setattr(
        "scenewise.integrations.web.endpoint.DEFAULT_PORTS",
        range(first, first + len(DEFAULT_PORTS)),
    )
    endpoint = Endpoint.from_settings(Settings(web_port=first))
    with endpoint.listen(None) as door, endpoint.listen(None) as gate:
        assert door.getsockname()[1] == first
        second = gate.getsockname()[1]
    with endpoint.listen(second) as gate:  # after a reboot it happens to start first
        assert gate.getsockname()[1] == second != first
