"""The page and the API report only what is true, in terms that their reader knows."""

import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from scenewise.storage.events import EventStore, StoredEvent
from support.servers import HOST, Mosquitto, RtspCamera, find_free_port
from support.web_client import DESKTOP, ROAD_ZONE, WebCamera, click_button, open_tab


@pytest.fixture(scope="module")
def idle_camera(tmp_path_factory):
    with WebCamera(tmp_path_factory.mktemp("idle")) as camera:
        yield camera


def test_an_error_has_a_code_and_details_only_if_its_cause_has_a_code(idle_camera):
    response = idle_camera.send_request("PATCH", "/api/settings", {"clips": 7})
    assert (response.status, response.json) == (
        400,
        {
            "error": "clips: expected true or false",
            "code": "invalid_setting",
            "details": {"setting": "clips", "problem": "expected true or false"},
        },
    )
    response = idle_camera.send_request("POST", "/api/areas/zones", {"old": ROAD_ZONE})
    assert (response.status, response.json["code"]) == (409, "edit_conflict")
    response = idle_camera.send_request("PATCH", "/api/settings", {"colour": 7})
    assert (response.status, list(response.json)) == (400, ["error"])


def test_broker_errors_give_advice_and_name_the_fields_of_the_page(browser, idle_camera, tmp_path):
    with Mosquitto(tmp_path, ("me", "secret")) as broker, open_tab(browser, **DESKTOP) as page:
        page.goto(f"{idle_camera.url}#settings")
        form, authority = page.get_by_role("form", name="broker"), f"{HOST}:{broker.port}"
        for values, advice in [
            (("", "", ""), "Type the broker's address first."),
            ((authority, "", "secret"), "Fill in User too"),
            ((authority, "me", "wrong"), "Check User and Password."),
            ((f"{HOST}:{find_free_port()}", "", ""), "check its address and port"),
            ((f"mqtts://{authority}", "", ""), "if that port is not encrypted, use mqtt://"),
        ]:
            for label, value in zip(("Address", "User", "Password"), values, strict=True):
                form.get_by_label(label).fill(value)
            click_button(form, "Test")
            expect(form.get_by_role("status")).to_contain_text(advice)


def test_a_failing_main_stream_fails_the_test_and_is_not_shown_as_in_use(
    browser, idle_camera, walk_frames
):
    with RtspCamera(walk_frames, 10) as source, open_tab(browser, **DESKTOP) as page:
        page.goto(f"{idle_camera.url}#settings")
        form = page.get_by_role("form", name="source")
        form.get_by_label("Address").fill(source.url)
        form.get_by_label("Main stream").fill(f"rtsp://{HOST}:{find_free_port()}/main")
        click_button(form, "Save")
        expect(form.get_by_role("status")).to_contain_text("the main stream does not")
        assert idle_camera.get("settings")["source"] is None
        click_button(form, "Save anyway")
        expect(form.locator(".current")).to_contain_text(
            "without its main stream, because it fails"
        )

        form.get_by_label("Main stream").fill(source.url)
        click_button(form, "Save")
        expect(form.locator(".current")).to_contain_text("with its main stream for clips")
        idle_camera.call_api("PATCH", "settings", {"masks": [ROAD_ZONE]})
        expect(form.locator(".current")).to_contain_text("because there is a privacy mask")


def test_a_clip_plays_again_after_an_outage(browser, camera):
    with open_tab(browser, **DESKTOP) as page:
        page.goto(f"{camera.url}#events/{camera.wait_for_event('duration')['id']}")
        page.route("**/clip.mp4*", lambda route: route.abort())
        click_button(page, "Play the clip")
        retry_button = page.get_by_role("button", name="Try again")
        retry_button.wait_for()
        page.unroute("**/clip.mp4*")
        retry_button.click()
        expect(page.locator("video")).to_have_js_property("videoWidth", 480)


def test_disarmed_and_scene_events_are_not_counted_as_alerts(tmp_path):
    with closing(EventStore(tmp_path)) as store:
        store.add(
            StoredEvent(f"e{n}", time.time() - n, "person", duration=1, armed=n % 3 == 0)
            for n in range(1500)
        )
        store.add(
            StoredEvent(kind, time.time(), label, duration=0, kind=kind, text=label)
            for kind, label in (("parcel", "left"), ("region", "open"))
        )
    with WebCamera(tmp_path) as camera:
        assert camera.get("model")["last_week"]["alerts"] == 500


def test_debug_does_not_report_an_alert_while_disarmed(browser, camera):
    camera.call_api("PATCH", "settings", {"armed": False})
    with open_tab(browser, **DESKTOP) as page:
        page.goto(f"{camera.url}#live?debug")
        expect(page.locator(".reasons")).to_contain_text("Recorded only")


def test_a_forgotten_label_leaves_the_silent_labels(camera):
    event_ids = [camera.wait_for_event("duration")["id"]]
    lessons = [
        camera.call_api("POST", "lessons", {"label": "postman", "events": event_ids})["lesson"]
        for _ in range(2)
    ]
    camera.call_api("PATCH", "settings", {"silent_labels": ["postman", "other"]})
    for lesson, expected in zip(lessons, (["postman", "other"], ["other"]), strict=True):
        camera.call_api("DELETE", f"lessons/{lesson}")
        assert camera.get("settings")["silent_labels"] == expected
