"""Parcels on the page, at phone width."""

from playwright.sync_api import expect

from support.parcel_scenes import POINTS, write_delivery_video
from support.web_client import PHONE, WebCamera, click_button, open_tab


def test_parcels_are_enabled_and_reported_on_a_phone(browser, tmp_path):
    video = write_delivery_video(tmp_path / "delivery.mp4")
    zone = {"name": "porch", "points": [list(point) for point in POINTS]}
    with WebCamera(tmp_path / "state", zones=[zone]) as camera, open_tab(browser, **PHONE) as page:
        page.goto(f"{camera.url}#zones")
        page.locator(".entry", has_text="porch").tap()
        page.get_by_role("switch", name="Report parcels").check()
        click_button(page, "Save")
        expect(page.locator(".entry", has_text="porch")).to_contain_text("parcels")
        assert "parcels = true" in camera.config.read_text()

        page.goto(f"{camera.url}#live")
        camera.call_api("PATCH", "settings", {"source": str(video)})
        expect(page.get_by_text("parcel 1")).to_be_visible()
        event = camera.wait_for_event("visit")
        page.goto(f"{camera.url}#events/{event['id']}")
        expect(page.get_by_role("dialog")).to_contain_text("A parcel was left at porch")
        expect(page.get_by_role("dialog").get_by_text("Open the visit")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
