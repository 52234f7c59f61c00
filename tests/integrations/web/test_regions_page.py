"""Drawing and teaching a region on a phone, through to MQTT and a backup."""

import json
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

from support.gate_camera import REGION, write_gate_videos
from support.servers import TIMEOUT_SECONDS, wait_until
from support.web_client import (
    HOSTILE_NAME,
    PHONE,
    WebCamera,
    click_button,
    fits_viewport,
    get_screen_point,
    open_tab,
)


def test_a_region_is_drawn_taught_published_and_restored(browser, broker, tmp_path):
    inbox, video, name = (
        broker.subscribe(),
        write_gate_videos(tmp_path)["closed"],
        HOSTILE_NAME[:40].strip(),
    )
    camera = WebCamera(tmp_path / "state", source=video, repeat=True, broker=broker.url)
    with camera, open_tab(browser, **PHONE) as page:
        page.goto(f"{camera.url}#zones")
        click_button(page, "Add region")
        for point in REGION["points"]:
            page.touchscreen.tap(*get_screen_point(page, *point))
        page.get_by_label("Name").fill(name)
        page.get_by_label("Notify when it is").select_option("closed")
        page.get_by_label("For at least this many minutes").fill("0.01")
        assert fits_viewport(page)
        page.screenshot(path=tmp_path / "form.png", full_page=True)
        click_button(page, "Save")
        expect(page.get_by_text("Which is it now?")).to_be_visible(timeout=1000 * TIMEOUT_SECONDS)
        page.goto(f"{camera.url}#live")
        click_button(page, "closed")
        page.get_by_text("When it is open, tap that too.").wait_for()
        page.locator(".event-row").wait_for()
        assert fits_viewport(page)
        page.screenshot(path=tmp_path / "live.png", full_page=True)
        page.locator(".event-row").click()
        page.get_by_text(f"{name} has been closed for 0.01 min").wait_for()
        wait_until(lambda: json.loads(inbox.get_payloads("regions")[-1])[name]["state"] == "closed")
        assert camera.get("regions")[name]["untaught"] == ["open"]
    program, backup = Path(sys.executable).with_name("scenewise"), tmp_path / "backup.zip"
    subprocess.run([program, "backup", backup, "--state", camera.directory], check=True)
    subprocess.run([program, "restore", backup, "--state", tmp_path / "new"], check=True)
    stored = json.loads((tmp_path / "new" / "regions.json").read_text())
    assert stored["regions"][0]["examples"][0]["state"] == "closed"
