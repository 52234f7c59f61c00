"""The list of events and an event's sheet, in a real browser, against a real service."""

import re
from contextlib import closing
from datetime import datetime
from urllib.parse import urlencode

import av
import pytest
from playwright.sync_api import expect

from scenewise.storage.events import EventStore, StoredEvent
from support.servers import wait_until
from support.web_client import (
    DESKTOP,
    HOSTILE_NAME,
    PHONE,
    WebCamera,
    click_button,
    fits_viewport,
    open_tab,
)

LONG_DAY = datetime.fromisoformat("2026-10-25T00:00+02:00").timestamp()  # Berlin's, of 25 hours


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    evening = datetime.fromisoformat("2026-03-01T23:00+09:00").timestamp()
    with closing(EventStore(directory)) as store:
        store.add(
            StoredEvent(
                f"e{n}",
                evening + 120 * n,
                ("person", HOSTILE_NAME)[n % 2],
                "person",
                0.9,
                1,
                zones=((HOSTILE_NAME,), (), ())[n % 3],
            )
            for n in range(70)
        )
        store.add(
            StoredEvent(
                f"h{n}",
                LONG_DAY + 3600 * hour,
                "van",
                "vehicle",
                0.9,
                1,
                crossed=(("Gate", "in"),) * n,
            )
            for n, hour in enumerate((2.5, 3.5, 3.6, 24.5))
        )
    with WebCamera(directory) as camera:
        yield camera


def open_ongoing_event(page, camera):
    """Tap the next event as it appears. Gives its id, unless it has ended by then."""
    known = [event["id"] for event in camera.get("events")["events"]]
    others = "".join(f":not([data-id='{identity}'])" for identity in known)
    identity = page.locator(f".event{others}").first.get_attribute("data-id")
    page.locator(f".event[data-id='{identity}']").tap()
    sheet = page.get_by_role("dialog")
    if "Still going on" in sheet.locator(".facts").text_content():
        return identity
    click_button(sheet, "Close")
    page.wait_for_url(re.compile("#events$"))
    return None


def test_a_new_event_appears_ends_plays_and_is_kept_downloaded_and_deleted(browser, camera):
    with open_tab(browser, **PHONE) as page:
        page.goto(f"{camera.url}#events")
        expect(page.locator(".hours")).to_contain_text("Today")
        sheet, identity = (
            page.get_by_role("dialog"),
            wait_until(lambda: open_ongoing_event(page, camera)),
        )
        card = page.locator(f".event[data-id='{identity}']")
        expect(sheet).not_to_contain_text("Still going on")
        expect(card.locator("img")).to_have_js_property("naturalWidth", 400)
        event = camera.get(f"events/{identity}")
        click_button(page, "Play the clip")
        video = page.locator("video")
        wait_until(
            lambda: video.evaluate("video => video.currentTime") > event["clip_offset"] + 0.5
        )
        expect(video).to_have_js_property("videoWidth", 480)

        click_button(sheet, "Keep")
        expect(card).to_contain_text("Kept")
        assert camera.get("events?kept=true")["events"] == [camera.get(f"events/{identity}")]
        with page.expect_download() as download:
            click_button(sheet, "Download")
        assert re.search(r"門-\d{4}-\d\d-\d\d-\d{6}\.mp4$", download.value.suggested_filename)
        with av.open(download.value.path()) as clip:
            assert clip.duration / 1e6 >= event["duration"] - 1

        click_button(sheet, "Delete")
        click_button(sheet.last, "Delete")
        expect(page.get_by_text("Deleted.")).to_be_visible()
        expect(card).to_have_count(0)
        assert camera.send_request("GET", f"/api/events/{identity}/picture.jpg").status == 404
        assert not list(camera.directory.glob(f"media/*/{identity}*.jpg"))


def test_an_event_has_an_address_and_back_and_reload_work(browser, archive):
    with open_tab(browser, **DESKTOP) as page:
        cards, sheet = page.locator(".event"), page.get_by_role("dialog")
        page.goto(f"{archive.url}#events?kind=vehicle")
        page.locator(".event[data-id=h1]").click()
        expect(sheet).to_contain_text("Gate, in")
        assert page.url.endswith("#events/h1?kind=vehicle")
        page.go_back()
        expect(sheet).to_have_count(0)
        page.go_forward()
        page.reload()
        expect(sheet).to_contain_text("Gate, in")
        click_button(sheet, "Close")
        page.wait_for_url(re.compile(r"#events\?kind=vehicle$"))
        expect(cards).to_have_count(4)
        page.goto(f"{archive.url}#events/none")
        expect(sheet).to_contain_text("no such event")


def test_the_day_on_which_summer_time_ends_has_25_hours(browser, archive):
    with open_tab(browser, timezone_id="Europe/Berlin", **PHONE) as page:
        page.goto(f"{archive.url}#events?day=2026-10-25")
        cards, bars = page.locator(".event"), page.locator(".bars a")
        expect(bars).to_have_count(25)
        expect(cards).to_have_count(4)
        counts = bars.evaluate_all("bars => bars.map(bar => parseInt(bar.title.split(': ')[1]))")
        assert counts == [0, 0, 1, 2, *[0] * 20, 1] and fits_viewport(page)
        page.get_by_label("Line").select_option("Gate")
        expect(cards).to_have_count(3)
        bars.nth(3).click()
        expect(cards).to_have_count(2)


def test_an_open_list_passes_midnight(browser, archive):
    with open_tab(browser, timezone_id="Europe/Berlin", **DESKTOP) as page:
        page.clock.set_fixed_time(LONG_DAY + 25 * 3600 - 1)
        page.goto(f"{archive.url}#events")
        expect(page.locator("figcaption")).to_have_text("Today4 events")
        page.clock.set_fixed_time(LONG_DAY + 25 * 3600 + 1)
        expect(page.locator("figcaption")).to_have_text("Today0 events")
        expect(page.locator("h2.day").first).to_have_text("Yesterday")


def test_events_are_filtered_by_label_zone_and_the_viewers_day(browser, archive):
    with open_tab(browser, timezone_id="Asia/Tokyo", **PHONE) as page:
        page.goto(f"{archive.url}#events?kind=person")
        cards = page.locator(".event")
        expect(cards).to_have_count(48)
        click_button(page, "Show older")
        expect(cards).to_have_count(70)
        expect(page.locator("h2.day")).to_have_count(2)
        page.get_by_label("Label").select_option(HOSTILE_NAME)
        expect(cards).to_have_count(35)
        page.get_by_label("Zone").select_option(HOSTILE_NAME)
        expect(cards).to_have_count(12)
        page.get_by_label("Day").fill("2026-03-01")
        expect(cards).to_have_count(5)
        expect(cards.first).to_contain_text(HOSTILE_NAME)
        page.get_by_label("Day").fill("2026-03-03")
        expect(page.get_by_text("Nothing matches")).to_be_visible()


def test_the_api_takes_dates_and_names_in_any_case(archive):
    def query_events(query):
        return [event["id"] for event in archive.get(f"events?{query}")["events"]]

    archive.call_api("PATCH", "settings", {"time_zone": "Europe/Berlin"})
    assert query_events("since=2026-10-25&until=2026-10-26&line=gATE") == ["h3", "h2", "h1"]
    assert query_events("since=2026-10-25T02:00+01:00&until=2026-10-25T02:35%2B01:00") == ["h1"]
    assert query_events(urlencode({"zone": HOSTILE_NAME.upper(), "limit": 1})) == ["e69"]
