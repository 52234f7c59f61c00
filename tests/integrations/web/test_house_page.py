"""The page for all cameras, in Chromium at a phone's width."""

from playwright.sync_api import expect

from support.house import MEMBER_PASSWORD, run_hub, run_member, serve_instances, store_events
from support.servers import HOST, find_free_port, wait_until
from support.web_client import (
    HOSTILE_NAME,
    PASSWORD,
    PHONE,
    click_button,
    fits_viewport,
    open_tab,
    suspend_process,
)


def test_an_owner_adds_cameras_and_uses_them_under_one_login(browser, tmp_path, visitors_video):
    store_events(tmp_path / "door", range(1000, 1120, 2))
    store_events(tmp_path / "gate", range(1001, 1121, 2), "vehicle")
    with (
        serve_instances(tmp_path) as systemd,
        run_hub(tmp_path / "door", systemd.constants, name="door") as hub,
        run_member(
            tmp_path / "gate", name=HOSTILE_NAME, source=visitors_video, repeat=True
        ) as gate,
        open_tab(browser, **PHONE, timezone_id="UTC") as page,
    ):
        page.goto(f"{hub.url}#live")
        page.get_by_label("Password").fill(PASSWORD)
        click_button(page, "Sign in")
        expect(page.locator("nav")).to_be_visible()
        resources = page.evaluate("performance.getEntriesByType('resource').map((r) => r.name)")
        assert not [url for url in resources if "house" in url]

        page.get_by_role("link", name="Cameras", exact=True).tap()
        click_button(page, "Pair a camera")
        page.get_by_label("Address of its page").fill(gate.address)
        page.get_by_label("Its password").fill(MEMBER_PASSWORD)
        click_button(page, "Pair")
        expect(page.locator("dialog code")).to_have_text(gate.get("pairings")["fingerprint"])
        click_button(page, "Trust and pair")
        expect(page.locator(".tile strong")).to_have_text(["door", HOSTILE_NAME])
        click_button(page, "Add a camera on this machine")
        page.get_by_label("Name").fill("Tool shed")
        page.get_by_label("Address").fill(f"rtsp://{HOST}:{find_free_port()}/")
        click_button(page, "Add")
        expect(page.locator(".tile .badge")).to_have_text(["Offline", "Watching", "Offline"])
        expect(page.locator(".tile strong").last).to_have_text("tool-shed")
        gate_tile = page.locator(".tile").nth(1)
        expect(gate_tile.locator("img")).to_be_visible()
        assert fits_viewport(page)

        click_button(page, "Disarm all")
        expect(page.get_by_text("0 of 3 cameras armed")).to_be_visible()
        click_button(page, "Arm all")
        expect(page.get_by_text("3 of 3 cameras armed")).to_be_visible()
        gate_tile.locator("button").tap()
        expect(page.locator("dialog .facts")).to_contain_text("Working")
        click_button(page, "Close")

        gate_tile.locator("a").tap()  # the member's own views, through the hub
        expect(page.locator(".brand strong")).to_have_text(HOSTILE_NAME)
        page.get_by_role("link", name="Cameras", exact=True).tap()
        page.locator(".segments").get_by_text("Events").tap()
        event = gate.wait_for_event()
        wait_until(lambda: gate.get(f"events/{event['id']}")["duration"])
        card = page.locator(f".event[data-id='{event['id']}']")
        expect(card.locator("img")).to_have_js_property("naturalWidth", 400)
        assert fits_viewport(page)
        card.tap()
        click_button(page, "Keep")
        wait_until(lambda: gate.get(f"events/{event['id']}")["is_kept"])
        click_button(page, "Close")

        page.goto(f"{hub.url}#cameras?view=events&day=1970-01-01")
        expect(page.locator(".event")).to_have_count(48)
        click_button(page, "Show older")
        expect(page.locator(".event")).to_have_count(96)
        ids = page.locator(".event").evaluate_all("(cards) => cards.map((c) => c.dataset.id)")
        assert ids == [f"e{time}" for time in range(1119, 1023, -1)]
        page.get_by_label("Camera", exact=True).select_option(label="door")
        expect(page.locator(".event .one-line")).to_have_text(["door"] * 48)

        with suspend_process(gate.process):
            page.get_by_label("Camera", exact=True).select_option(label="All cameras")
            expect(page.locator(".banner", has_text="may be missing")).to_contain_text(HOSTILE_NAME)
            expect(page.locator(".event .one-line")).to_have_text(["door"] * 48)
        expect(page.locator(".event").first).to_have_attribute("data-id", "e1119")
