"""No control moves under the pointer and no edit is lost, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from support.servers import wait_until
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

NIGHT_PERIOD = {"start": "22:00", "end": "06:00"}


@pytest.fixture(autouse=True)
def reset_settings(camera):
    keys = ("schedule", "time_zone", "masks", "armed", "alerts", "snooze_until", "rotation")
    camera.call_api("PATCH", "settings", dict.fromkeys(keys))
    camera.call_api("PATCH", "settings", {"zones": [ROAD_ZONE]})


def test_a_double_click_keeps_the_token_which_can_be_copied(browser, camera):
    with open_tab(browser, permissions=["clipboard-read", "clipboard-write"], **DESKTOP) as page:
        page.goto(f"{camera.url}#settings")
        click_button(page, "Make one")
        token_input = page.get_by_role("textbox", name="Token")
        token = token_input.input_value()
        close_box = page.get_by_role("button", name="Close").bounding_box()
        for point in ((close_box["x"] + 20, close_box["y"] + 20), (5, 5)):
            page.mouse.move(*point)
            page.mouse.down(click_count=2)
            page.mouse.up(click_count=2)
        page.mouse.click(5, 5)
        click_button(page, "Copy")
        expect(page.get_by_text("Copied.")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == token
        click_button(page, "Close")
        click_button(page, "Revoke")
        expect(page.get_by_role("dialog")).to_contain_text("still get in without it")


def test_the_backdrop_closes_only_an_unchanged_dialog_and_not_after_a_drag(browser, camera):
    with open_tab(browser, **DESKTOP) as page:
        page.goto(f"{camera.url}#settings")
        click_button(page, "Set a password")
        page.get_by_label("New password").hover()
        page.mouse.down()
        page.mouse.move(5, 5)
        page.mouse.up()
        page.get_by_label("New password").fill("half typed")
        page.mouse.click(5, 5)
        page.get_by_label("New password").clear()
        page.mouse.click(5, 5)
        expect(page.get_by_role("dialog")).to_have_count(0)


def test_going_back_asks_before_it_discards_a_drawing(browser, camera):
    with open_tab(browser, **DESKTOP) as page:
        page.goto(f"{camera.url}#settings")
        page.get_by_role("link", name="Zones").click()
        click_button(page, "Add zone")
        click_button(page, "Start with a rectangle")
        page.evaluate("history.back()")
        click_button(page.get_by_role("dialog"), "Cancel")
        expect(page.locator("button.handle")).to_have_count(4)
        assert page.url.endswith("#zones")
        page.evaluate("history.back()")
        click_button(page, "Discard")
        expect(page.get_by_role("heading", level=1)).to_have_text("Settings")


def test_save_reveals_an_invalid_field_in_a_closed_section(browser, camera):
    with open_tab(browser, **DESKTOP) as page:
        page.goto(f"{camera.url}#zones")
        page.locator(".entry", has_text=HOSTILE_NAME).click()
        page.get_by_text("More options").click()
        page.get_by_label("Least seconds").fill("9999")
        page.get_by_text("More options").click()
        click_button(page, "Save")
        expect(page.get_by_label("Least seconds")).to_be_focused()


def test_a_conflicting_area_edit_is_reported_and_can_then_be_saved(browser, camera):
    with open_tab(browser, **DESKTOP) as page:
        page.goto(f"{camera.url}#zones")
        page.locator(".entry", has_text=HOSTILE_NAME).click()
        page.get_by_label("Name").fill("Mine")
        camera.call_api("PATCH", "settings", {"zones": [ROAD_ZONE | {"name": "Theirs"}]})
        click_button(page, "Save")
        expect(page.locator(".outcome")).to_contain_text("changed on another device")
        assert camera.get("settings")["zones"] == [ROAD_ZONE | {"name": "Theirs"}]
        click_button(page, "Save")
        expect(page.locator(".entry", has_text="Mine")).to_be_visible()
        assert camera.get("settings")["zones"] == [ROAD_ZONE | {"name": "Mine"}]


def test_a_schedule_saves_only_its_edits_and_reports_a_conflict(browser, camera):
    with open_tab(browser, **PHONE) as page:
        page.goto(f"{camera.url}#live")
        click_button(page, "Edit the schedule")
        page.get_by_label("Time zone").select_option("Europe/Berlin")
        saved = camera.call_api("PATCH", "settings", {"schedule": [NIGHT_PERIOD] * 4})["schedule"]
        click_button(page, "Save")
        expect(page.get_by_role("dialog")).to_have_count(0)
        settings = camera.get("settings")
        assert (settings["schedule"], settings["time_zone"]) == (saved, "Europe/Berlin")

        click_button(page, "Edit the schedule")
        expect(page.get_by_role("button", name="Save")).to_be_in_viewport(ratio=1)
        click_button(page, "Remove this period")
        camera.call_api("PATCH", "settings", {"schedule": [NIGHT_PERIOD]})
        click_button(page, "Save")
        expect(page.locator(".outcome")).to_contain_text("changed on another device")
        assert camera.get("settings")["schedule"] == saved[:1]
        click_button(page, "Save")
        wait_until(lambda: camera.get("settings")["schedule"] == saved[:3])


def test_a_mask_reaches_the_edges_on_a_phone_with_save_in_view(browser, camera):
    camera.call_api("PATCH", "settings", {"rotation": 90})
    wait_until(lambda: camera.get("health")["frame_size"] == [360, 480])
    with open_tab(browser, **PHONE) as page:
        page.goto(f"{camera.url}#zones")
        click_button(page, "Add privacy mask")
        for corner in ((0.04, 0.03), (1.01, -0.01), (0.96, 0.5)):
            page.touchscreen.tap(*get_screen_point(page, *corner))
        expect(page.get_by_role("button", name="Save")).to_be_in_viewport(ratio=1)
        assert fits_viewport(page)
        click_button(page, "Save")
        [mask] = wait_until(lambda: camera.get("settings")["masks"])
        assert mask["points"] == [[0, 0], [1, 0], [1, pytest.approx(0.5, abs=0.01)]]


def test_event_filters_keep_the_focus_and_the_hour(browser, camera):
    label = camera.wait_for_event()["label"]
    with open_tab(browser, locale="en-US", **DESKTOP) as page:
        page.goto(f"{camera.url}#events?day=2026-03-20&hour=1774000800")
        page.get_by_label("Label").select_option(label)
        expect(page).to_have_url(re.compile(f"label={label}.*hour=1774000800"))
        page.get_by_label("Day", exact=True).focus()
        page.keyboard.type("0307", delay=100)
        expect(page).to_have_url(re.compile("day=2026-03-07$"))
        expect(page.get_by_label("Day", exact=True)).to_be_focused()
        page.goto(f"{camera.url}#events?day=2026-04-01")
        expect(page.get_by_label("Day", exact=True)).to_have_value("2026-04-01")
        expect(page.get_by_label("Label")).to_have_value("")


def test_the_arming_controls_stay_in_position(browser, tmp_path):
    with WebCamera(tmp_path) as camera, open_tab(browser, **PHONE) as page:

        def get_positions():
            controls = page.locator(".switch, .snooze button, [aria-label='Edit the schedule']")
            return controls.evaluate_all(
                "all => all.map(control => control.getBoundingClientRect().top + scrollY)"
            )

        page.goto(f"{camera.url}#live")
        page.get_by_role("switch", name="Armed").wait_for()
        positions = get_positions()
        for role, name, banner in [
            ("button", "8 h", "nobody is notified until"),
            ("switch", "Armed", "nobody is notified."),
            ("switch", "Alerts", "Alerts are off"),
        ]:
            page.get_by_role(role, name=name).tap()
            expect(page.get_by_text(banner)).to_be_visible()
            assert get_positions() == positions
