"""The page uses HTTPS by default on every non-loopback address."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

from scenewise.config.settings import Settings
from scenewise.integrations.web.endpoint import Endpoint
from scenewise.integrations.web.passwords import hash_password, hash_secret
from support.docs import get_page_path, read_commands
from support.servers import HOST
from support.web_client import DESKTOP, PASSWORD, WebCamera, click_button, open_tab


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, True),
        ({"web_address": "::"}, True),
        ({"web_address": "192.0.2.7"}, True),
        ({"web_address": "door.local"}, True),
        ({"web_https": False}, False),
        ({"web_address": "127.0.0.1"}, False),
        ({"web_address": "::1"}, False),
        ({"web_address": "localhost"}, False),
        ({"web_password": None}, False),
        ({"web_password": None, "web_https": True}, True),
    ],
)
def test_scheme_follows_the_listen_address(settings, expected):
    assert (
        Endpoint.from_settings(Settings(**{"web_password": PASSWORD} | settings)).is_secure
        is expected
    )


def test_http_only_redirects_until_web_https_is_false(tmp_path):
    (tmp_path / "web.pem").write_text("-----BEGIN CERTIFICATE-----\ntruncated")
    settings = {
        "web_address": "",
        "web_password": hash_password(PASSWORD),
        "web_token": hash_secret("token"),
    }
    with WebCamera(tmp_path, **settings) as camera:
        response = camera.send_request("GET", "/")
        assert response.status == 307
        assert response.headers["Location"] == f"https://{HOST}:{camera.port}/"
        for host in ("door.local", "[fd00::5]"):  # as sent to web_port = 80
            assert (
                camera.send_request("GET", "/", Host=host).headers["Location"]
                == f"https://{host}:80/"
            )
        assert (
            "upstream" in camera.send_request("GET", "/", X_Forwarded_Proto="https").json["error"]
        )
        assert camera.send_request("POST", "/api/session", {"password": PASSWORD}).status == 400
        assert (
            camera.send_request("GET", "/api/live.jpg", Authorization="Bearer token").status == 400
        )

        script = "\n".join(
            line for line in read_commands(get_page_path("api")) if "door.crt" in line
        )
        script = script.replace("door.local:8080", f"localhost:{camera.port}")
        script = script.replace("sudo ", "").replace("/var/lib/scenewise", str(tmp_path))
        script = f"export TOKEN=token no_proxy='*'\n{script}"
        output = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, text=True)
        assert '"events"' in output and '"web_https":true' in output
        assert "PRIVATE" not in (tmp_path / "door.crt").read_text()

        camera.trust_certificate(tmp_path / "door.crt")
        camera.sign_in()
        assert camera.get("health")["page"].startswith("https://")
        camera.call_api("PATCH", "settings", {"web_https": False})
    camera.tls = None
    with camera:
        camera.sign_in()
        assert camera.get("health")["page"].startswith("http://")


def test_first_password_moves_the_browser_to_https(browser, tmp_path):
    with (
        WebCamera(tmp_path, web_address="") as camera,
        open_tab(browser, ignore_https_errors=True, **DESKTOP) as browser_tab,
    ):
        browser_tab.goto(f"{camera.url}#settings")
        click_button(browser_tab, "Set a password")
        browser_tab.get_by_label("New password").fill(PASSWORD)
        browser_tab.get_by_label("The same again").fill(PASSWORD)
        click_button(browser_tab.get_by_role("dialog"), "Save")
        browser_tab.wait_for_url(re.compile("^https:"))
        browser_tab.get_by_label("Password").fill(PASSWORD)
        click_button(browser_tab, "Sign in")
        expect(browser_tab.get_by_role("switch", name="HTTPS")).to_be_checked()
