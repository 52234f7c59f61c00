"""An open page follows the service, whoever or whatever changes it."""

import re
import time
from contextlib import ExitStack

from playwright.sync_api import expect

from scenewise.config.schedule import DAYS, to_local_time
from scenewise.core import threads
from scenewise.integrations import web
from scenewise.integrations.web import relay
from support.in_process_service import block_frame_loop, run_in_process
from support.servers import Mosquitto, find_free_port, wait_until
from support.web_client import (
    DESKTOP,
    HOSTILE_NAME,
    PASSWORD,
    PHONE,
    ROAD_ZONE,
    WebCamera,
    click_button,
    fits_viewport,
    open_tab,
    suspend_process,
)

STATE = "import('./static/state.js').then(module => module.state)"


def get_status_badge(page):
    return page.locator(".heading .badge")


def test_what_another_device_changes_is_shown(browser, camera):
    with open_tab(browser, **DESKTOP) as page:
        page.goto(f"{camera.url}#live")
        expect(get_status_badge(page)).to_have_text("Watching")
        camera.call_api("PATCH", "settings", {"alerts": False, "zones": []})
        expect(page.get_by_role("switch", name="Alerts")).not_to_be_checked()
        expect(page.locator("polygon")).to_have_count(0)
        camera.call_api("PATCH", "settings", {"alerts": True, "labels": [], "zones": [ROAD_ZONE]})
        expect(get_status_badge(page)).to_have_text("Cannot alert")
        camera.call_api("PATCH", "settings", {"labels": None})

        page.get_by_role("link", name="Zones").click()
        page.locator(".entry", has_text=HOSTILE_NAME).click()
        camera.call_api("PATCH", "settings", {"zones": [ROAD_ZONE | {"seconds": 3}]})
        page.get_by_label("Name").fill("Road")
        click_button(page, "Save")
        page.locator(".entry", has_text="Road").click()
        assert camera.get("settings")["zones"] == [ROAD_ZONE | {"name": "Road", "seconds": 3}]
        camera.call_api("PATCH", "settings", {"zones": [ROAD_ZONE]})
        click_button(page, "Delete")
        click_button(page.get_by_role("dialog"), "Delete")
        expect(page.get_by_role("heading", name="Add")).to_be_visible()
        expect(page.locator(".entry:not([aria-label])")).to_have_count(0)
        assert camera.get("settings")["zones"] == []


def test_the_last_of_several_rapid_changes_wins(browser, camera):
    with open_tab(browser, **DESKTOP) as page:
        page.goto(f"{camera.url}#settings")
        clips = page.get_by_role("switch", name="Clips", exact=True)
        clips.wait_for()
        before = camera.log.count("configure")
        with suspend_process(camera.process):  # so that all clicks precede the first response
            clips.dblclick()
            for label in ("person", "vehicle", "animal"):
                page.get_by_role("group", name="Alert for").get_by_label(label).click()
        expect(page.get_by_text("Saved.")).to_be_visible()
        wait_until(lambda: not page.evaluate(f"{STATE}.then(state => state.saving)"))
        wait_until(lambda: camera.log.count("configure") >= before + 5)
        assert camera.log.count("configure") == before + 5
        saved = camera.get("settings")
        assert (saved["clips"], saved["labels"]) == (True, ["animal"])
        expect(clips).to_be_checked()
        expect(page.locator("fieldset :checked")).to_have_value("animal")

        page.route("**/api/settings", lambda route: route.abort(), times=1)
        clips.click()
        expect(page.get_by_text("The camera does not answer.", exact=True)).to_be_visible()
        expect(clips).to_be_checked()
        camera.call_api("PATCH", "settings", {"labels": None})


def test_a_late_response_does_not_undo_a_newer_change(browser, camera):
    with open_tab(browser, **DESKTOP) as page:
        page.goto(f"{camera.url}#settings")
        held_routes, sound = [], page.get_by_role("switch", name="Sound in clips")
        page.route(
            "**/api/settings", lambda route: held_routes.append((route, route.fetch())), times=1
        )
        page.get_by_role("slider").fill("0.6")
        wait_until(lambda: page.evaluate("1") and held_routes)  # which lets the route be handled
        camera.call_api("PATCH", "settings", {"clip_sound": True})
        wait_until(lambda: page.evaluate(f"{STATE}.then(state => state.settings.clip_sound)"))
        with suspend_process(camera.process):  # so that no later message corrects the state
            held_routes[0][0].fulfill(response=held_routes[0][1])
            wait_until(lambda: not page.evaluate(f"{STATE}.then(state => state.saving)"))
            assert sound.is_checked()
        camera.call_api("PATCH", "settings", {"clip_sound": None, "sensitivity": None})


def test_arming_snoozing_and_the_schedule(browser, camera):
    with open_tab(browser, timezone_id="Pacific/Auckland", **PHONE) as page:
        page.goto(f"{camera.url}#live")
        click_button(page, "2 h")
        expect(get_status_badge(page)).to_have_text("Snoozed")
        assert abs(camera.get("settings")["snooze_until"] - time.time() - 7200) < 120
        page.get_by_role("switch", name="Armed").uncheck()
        expect(get_status_badge(page)).to_have_text("Disarmed")
        page.get_by_role("switch", name="Armed").check()
        expect(get_status_badge(page)).to_have_text("Watching")

        later = DAYS[(to_local_time(time.time(), "Pacific/Auckland").weekday() + 3) % 7]
        click_button(page, "Edit the schedule")
        click_button(page, "Add a period")
        for day in set(DAYS) - {later}:
            page.get_by_label(day.capitalize(), exact=True).uncheck()
        page.get_by_label("From").fill("08:30")
        assert fits_viewport(page)
        click_button(page, "Save")
        expect(get_status_badge(page)).to_have_text("Outside schedule")
        saved = camera.get("settings")
        assert saved["schedule"] == [{"days": [later], "start": "08:30", "end": "06:00"}]
        assert not saved.get("time_zone")
        click_button(page, "Edit the schedule")
        click_button(page, "Use Pacific/Auckland")
        click_button(page, "Save")
        wait_until(lambda: camera.get("settings").get("time_zone") == "Pacific/Auckland")
        camera.call_api("PATCH", "settings", {"schedule": None})


def test_a_lost_broker_a_hang_and_a_new_password_are_shown(browser, tmp_path, visitors_video):
    with ExitStack() as stack, open_tab(browser, **DESKTOP) as live:
        broker = stack.enter_context(Mosquitto(tmp_path))
        links = {"broker": broker.url, "repeat": True, "web_password": PASSWORD}
        with WebCamera(tmp_path / "door", flags=("--source", visitors_video), **links) as camera:
            live.goto(camera.url)
            live.get_by_label("Password").fill(PASSWORD)
            click_button(live, "Sign in")
            expect(get_status_badge(live)).to_have_text("Watching")
            settings = live.context.new_page()
            settings.goto(f"{camera.url}#settings")
            expect(settings.locator(".facts")).to_contain_text("BrokerConnected")
            expect(settings.get_by_text("was started with --source")).to_be_visible()

            stack.close()
            expect(get_status_badge(live)).to_have_text("Not sending")
            expect(live.get_by_text(re.compile(r"\d+ messages? waiting"))).to_be_visible()
            expect(settings.locator(".facts")).not_to_contain_text("BrokerConnected")
            with suspend_process(camera.process):
                expect(get_status_badge(live)).to_have_text("Not connected")
                expect(live.locator(".notice")).to_have_text("The camera does not answer.")
                expect(settings.locator(".facts")).to_contain_text("CameraUnknown")
            expect(settings.locator(".facts")).to_contain_text("CameraWorking")

            settings.get_by_role("link", name="Events").click()
            expect(settings.locator(".event").first).to_be_visible()
            camera.sign_in()
            camera.call_api(
                "POST", "password", {"current": PASSWORD, "password": "another good one"}
            )
            expect(settings.get_by_role("button", name="Sign in")).to_be_visible()
            expect(settings.locator(".event")).to_have_count(0)


def test_a_hung_frame_loop_is_reported_as_stalled(browser, tmp_path, visitors_video, monkeypatch):
    flags = {"source": str(visitors_video), "repeat": True, "web_port": find_free_port()}
    with (
        run_in_process(tmp_path, **flags) as service,
        web.attach_web(service),
        open_tab(browser) as page,
    ):
        page.goto(wait_until(lambda: service.page_url))
        with page.expect_response("**/api/setup"):
            click_button(page, "Skip set-up")
        expect(get_status_badge(page)).to_have_text("Watching")
        expect(page.locator(".notice")).to_be_hidden()
        with block_frame_loop(service), monkeypatch.context() as patch:
            patch.setattr(relay, "STALL_SECONDS", 0.5)
            expect(get_status_badge(page)).to_have_text("Stalled")
            expect(page.locator(".notice")).to_be_visible()
        expect(get_status_badge(page)).to_have_text("Watching")

        threads.SupervisedThread(lambda: 1 / 0, "example", restart=False).start()
        expect(page.locator(".banner", has_text="The example thread failed")).to_be_visible()

        with open_tab(browser) as other:  # and set-up stays skipped in another browser
            other.goto(service.page_url)
            expect(other.get_by_role("heading", level=1)).to_have_text("Live")
