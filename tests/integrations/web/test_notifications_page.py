"""Notifications, from the set-up page to a real ntfy server."""

import subprocess
import sys

from playwright.sync_api import expect

from scenewise.config.toml_reader import read_config_values
from support.in_process_service import decode_jpeg
from support.ntfy import TOPIC, NtfyServer, requires_ntfy
from support.servers import wait_until
from support.web_client import PHONE, WebCamera, click_button, fits_viewport, open_tab


@requires_ntfy
def test_an_address_is_tested_saved_kept_secret_and_removed(browser, tmp_path, visitors_video):
    server = NtfyServer(tmp_path)
    with (
        WebCamera(tmp_path / "door", source=visitors_video, repeat=True) as camera,
        open_tab(browser, **PHONE) as page,
    ):
        page.goto(f"{camera.url}#setup?step=phone")
        page.get_by_label("Send to").fill(server.address)
        click_button(page, "Continue")
        expect(page.locator(".outcome")).to_contain_text("cannot be reached", timeout=60_000)
        assert fits_viewport(page)
        with server:
            click_button(page, "Send a test")
            expect(page.locator(".outcome")).to_contain_text("It was sent")
            click_button(page, "Continue")
            expect(page.get_by_role("heading")).to_have_text("Do you use Home Assistant or MQTT?")
            test, visitor = wait_until(lambda: len(m := server.get_messages()) > 1 and m)[:2]
            assert test["message"] == "This is a test." and test["title"] == "Front door"
            assert visitor["message"].startswith("Person, ")
            assert decode_jpeg(server.download(visitor["attachment"]["url"])).shape[0] > 100
        assert read_config_values(camera.config)["notify"] == [server.address]
        command = [sys.executable, "-m", "scenewise", "doctor", "--state", camera.directory]
        report = subprocess.run(command, capture_output=True, text=True)
        assert "ntfy://…" in report.stdout
        outputs = [report.stdout, report.stderr, camera.log, camera.get("settings")]
        assert TOPIC not in str([*outputs, camera.get("health")])

        page.goto(f"{camera.url}#settings")
        page.get_by_role("form", name="notify").get_by_role("button", name="Remove").click()
        click_button(page, "Forget it")
        wait_until(lambda: not read_config_values(camera.config).get("notify"))
