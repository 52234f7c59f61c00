"""The live view and the page as a whole, in a real browser, against a real service."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from support.servers import HOST, wait_until
from support.web_client import (
    DESKTOP,
    HOSTILE_NAME,
    PHONE,
    ROAD_ZONE,
    WebCamera,
    click_button,
    fits_viewport,
    get_screen_point,
    open_tab,
)


def test_cameras_on_one_machine_link_to_each_other(browser, tmp_path):
    (cameras := tmp_path / "scenewise").mkdir()
    (cameras / "stopped").mkdir()
    with (
        WebCamera(cameras / "door") as door,
        WebCamera(cameras / "gate", name=HOSTILE_NAME) as gate,
        open_tab(browser, **PHONE) as page,
    ):
        page.goto(f"{door.url}#live")
        expect(page.locator(".others a")).to_have_text(HOSTILE_NAME)
        expect(page.locator(".others a")).to_have_attribute("href", gate.url)


def test_the_live_view_shows_boxes_zones_and_counts(browser, camera):
    with open_tab(browser, **DESKTOP) as page:
        page.goto(camera.url)
        expect(page.locator(".area-name")).to_have_text(HOSTILE_NAME)
        expect(page.locator(".brand strong")).to_have_text(HOSTILE_NAME)
        expect(page.locator(".facts")).to_have_text(f"{HOSTILE_NAME}person 1")
        feet = page.wait_for_function(
            "document.querySelector('.box')?.getBoundingClientRect().bottom"
        )
        assert (
            get_screen_point(page, 0, 0.42)[1]
            < feet.json_value()
            < get_screen_point(page, 0, 0.52)[1]
        )
        expect(page.locator(".event-row").first).to_contain_text("person")
        assert not page.locator("img[src=x]").count()

        page.get_by_role("switch", name="Alerts").uncheck()
        expect(page.get_by_text("Alerts are off")).to_be_visible()
        assert not camera.get("settings")["alerts"]
        page.get_by_role("link", name="Debug").click()
        silent = page.locator(".reasons > div", has_text="but alerts are off")
        expect(silent.first).to_contain_text("No alert")
        camera.call_api("PATCH", "settings", {"alerts": True})


def test_a_hidden_tab_sends_no_requests(browser, camera):
    hide = """hidden => {
        Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    with open_tab(browser, **DESKTOP) as page:
        page.goto(camera.url)
        get_screen_point(page, 0, 0)
        page.evaluate(hide, True)
        live_requests = []
        page.on(
            "request", lambda request: "api/live" in request.url and live_requests.append(request)
        )
        page.wait_for_timeout(2000)
        assert len(live_requests) <= 1
        with page.expect_request("**/api/live*"):
            page.evaluate(hide, False)


def test_the_debug_view_shows_explanations(browser, camera):
    with open_tab(browser, **DESKTOP) as page:
        page.goto(camera.url)
        page.get_by_role("link", name="Debug").click()
        expect(
            page.locator(".reasons .badge", has_text=re.compile("^Alert$")).first
        ).to_be_visible()
        expect(page.locator("img.motion")).to_be_visible()
        click_button(page, "Pause")
        picture = page.get_by_alt_text("The camera's view")
        held = picture.get_attribute("src")
        page.wait_for_timeout(1000)
        assert picture.get_attribute("src") == held
        click_button(page, "Resume")
        camera.call_api("PATCH", "settings", {"ignore": [ROAD_ZONE]})
        try:
            silent = page.locator(".reasons > div", has_text="No alert")
            expect(silent.filter(has_text=re.compile("ignore")).first).to_be_visible()
        finally:
            camera.call_api("PATCH", "settings", {"ignore": []})


def test_cross_site_browser_requests_are_rejected(browser, camera, tmp_path):
    request_script = """async (camera) => {
        const options = {mode: "no-cors", credentials: "include", method: "POST", body: "{}"};
        await fetch(`${camera}api/token`, options).catch(() => {});
        const picture = Object.assign(new Image(), {src: `${camera}api/live.jpg`});
        return picture.decode().then(() => true, () => false);
    }"""
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer((HOST, 0), files) as other, open_tab(browser) as page:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://{HOST}:{other.server_port}/")
        assert page.evaluate(request_script, camera.url) is False
        assert not camera.get("settings")["has_token"]
        other.shutdown()
        page.evaluate("address => location = address", camera.url)  # but it may link to the page
        expect(page.get_by_role("heading", name="Live")).to_be_visible()
        wait_until(
            lambda: page.evaluate(request_script.replace('"POST", body: "{}"', '"GET"'), camera.url)
        )


def test_every_view_fits_a_narrow_phone(browser, tmp_path, visitors_video):
    long = "W" * 40
    settings = {"name": "W" * 64, "zones": [ROAD_ZONE | {"name": long}], "repeat": True}
    narrow = PHONE | {"viewport": {"width": 320, "height": 568}}
    with (
        WebCamera(tmp_path, source=visitors_video, **settings) as camera,
        open_tab(browser, **narrow) as page,
    ):
        camera.wait_for_event("zones")
        page.goto(camera.url)
        for name in ("Events", "Zones", "Learning", "Settings", "Live"):
            page.get_by_role("link", name=name, exact=True).tap()
            expect(page.get_by_role("heading", level=1)).to_have_text(name)
            assert fits_viewport(page), name
