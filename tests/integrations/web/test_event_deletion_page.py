"""The page and the API report what else shows a visit, and erase that on request."""

from playwright.sync_api import expect

from support.visits import count_jpegs, record_two_visits
from support.web_client import PHONE, WebCamera, click_button, fits_viewport, open_tab


def test_the_confirmation_offers_to_erase_lessons_and_a_shared_clip(browser, tmp_path):
    state = record_two_visits(tmp_path)
    with WebCamera(state, export_minutes=0) as camera, open_tab(browser, **PHONE) as page:
        second, first = (event["id"] for event in camera.get("events")["events"])
        camera.call_api("POST", "lessons", {"label": "<b>postman", "events": [first]})
        for query in ("erase_lessons=perhaps", "erase_lesson=true"):
            assert camera.send_request("DELETE", f"/api/events/{first}?{query}").status == 400

        page.goto(f"{camera.url}#events/{first}")
        click_button(page, "Delete")
        dialog = page.get_by_role("dialog").last
        expect(dialog).to_contain_text("also stored in a lesson (<b>postman)")
        expect(dialog).to_contain_text("shared with another event")
        dialog.get_by_label("Erase it from lessons too").check()
        dialog.get_by_label("Erase the shared clip too").check()
        assert fits_viewport(page)
        click_button(dialog, "Delete")
        expect(page.get_by_text("Deleted.", exact=True)).to_be_visible()

        assert not camera.get("examples")["examples"] and not camera.get("model")["lessons"]
        assert not camera.get(f"events/{second}")["has_clip"] and not count_jpegs(state)
        assert camera.get(f"events/{second}/deletion") == {"lessons": [], "clip_shared_with": []}
