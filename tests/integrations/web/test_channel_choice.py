"""Choosing a recorder's channel during set-up, in a real browser."""

from playwright.sync_api import expect

from support.onvif_camera import OnvifCamera, Profile
from support.servers import HOST, find_free_port
from support.web_client import PHONE, WebCamera, click_button, open_tab


def test_both_streams_come_from_the_chosen_channel(browser, tmp_path, monkeypatch):
    origin = f"rtsp://{HOST}:{find_free_port()}"
    with OnvifCamera(f"{origin}/main1", f"{origin}/sub1") as recorder:
        recorder.profiles["main2"] = Profile(f"{origin}/main2", 1920, source_token="second")
        recorder.profiles["sub2"] = Profile(f"{origin}/sub2", 704, source_token="second")
        monkeypatch.setenv("SCENEWISE_DISCOVERY_ADDRESS", recorder.discovery_address)
        with WebCamera(tmp_path / "door") as camera, open_tab(browser, **PHONE) as page:
            page.goto(camera.url)
            click_button(page, "Find cameras on the network")
            dialog = page.get_by_role("dialog")
            dialog.get_by_text("Front Door C1").tap()
            dialog.get_by_label("User").fill(recorder.login[0])
            dialog.get_by_label("Password").fill(recorder.login[1])
            click_button(dialog, "Use this camera")
            dialog.get_by_text("Channel 2").tap()
            expect(page.get_by_label("Address")).to_have_value(f"{origin}/sub2")
            expect(page.get_by_label("Main stream")).to_have_value(f"{origin}/main2")
