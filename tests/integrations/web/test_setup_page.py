"""The first set-up and the settings, in a real browser."""

import re
import subprocess

from playwright.sync_api import expect

from scenewise.config.toml_reader import read_config_values
from support.ip_camera import IpCamera
from support.onvif_camera import OnvifCamera
from support.servers import HOST, Mosquitto, find_free_port, wait_until
from support.web_client import (
    DESKTOP,
    PASSWORD,
    PHONE,
    WebCamera,
    approximate_points,
    click_button,
    fits_viewport,
    get_screen_point,
    open_tab,
)

LOGIN = ("me", "p@ss:/#%!")


def test_the_first_visit_on_a_phone(browser, tmp_path, visitors_video):
    with (
        Mosquitto(tmp_path, LOGIN) as broker,
        WebCamera(tmp_path / "door", "# by hand\n", repeat=True, web_password=PASSWORD) as camera,
        open_tab(browser, **PHONE) as page,
    ):
        inbox = broker.subscribe()
        page.goto(camera.url)
        page.get_by_label("Password").fill("not this one")
        click_button(page, "Sign in")
        expect(page.get_by_text("That is not the password.")).to_be_visible()
        page.get_by_label("Password").fill(PASSWORD)
        click_button(page, "Sign in")

        page.get_by_label("Address").fill(f"rtsp://{HOST}:{find_free_port()}/none")
        click_button(page, "Continue")
        expect(page.locator(".outcome")).to_contain_text("refuses")
        expect(page.locator(".outcome")).to_be_in_viewport(ratio=1)
        page.get_by_label("Address").fill(str(visitors_video))
        click_button(page, "Continue")

        expect(page.get_by_role("heading")).to_have_text("Get alerts on your phone")
        click_button(page, "Skip")
        expect(page.get_by_role("heading")).to_have_text("Do you use Home Assistant or MQTT?")
        page.get_by_label("Address").fill(f"{HOST}:{broker.port}")
        click_button(page, "Continue")
        expect(page.get_by_text("Not authorized")).to_be_visible()
        page.get_by_label("User").fill(LOGIN[0])
        page.get_by_label("Password").fill(LOGIN[1])
        click_button(page, "Continue")

        expect(page.get_by_role("heading")).to_have_text("Which part matters most?")
        corners = [(0.1, 0.2), (0.9, 0.2), (0.9, 0.7), (0.1, 0.7)]
        for corner in corners:
            page.touchscreen.tap(*get_screen_point(page, *corner))
        page.get_by_label("Name").fill("玄関")
        assert fits_viewport(page)
        click_button(page, "Save")

        expect(page.locator(".box").first).to_have_text("person")
        wait_until(lambda: any("玄関" in event["zones"] for event in inbox.get_events()))
        camera.sign_in()
        assert camera.get("settings")["zones"] == [
            {"name": "玄関", "points": approximate_points(corners)}
        ]
        assert camera.config.read_text().startswith("# by hand\n")
        page.goto(camera.url)
        expect(page.get_by_role("heading", name="Live")).to_be_visible()


def test_a_camera_is_found_and_trusted_and_its_h265_clip_plays(
    browser, tmp_path, h265_visitor_frames, monkeypatch
):
    pem, make = tmp_path / "camera.pem", "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=cam"
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    login, options = ("admin", "secret"), {"codec": "h265", "sound": "pcm_alaw", "tls": pem}
    with (
        IpCamera(h265_visitor_frames, 5, login, **options) as source,
        OnvifCamera(main_url := source.url.replace("/live", "/main"), source.url) as onvif,
    ):
        monkeypatch.setenv("SCENEWISE_DISCOVERY_ADDRESS", onvif.discovery_address)
        with (
            WebCamera(tmp_path / "door", clip_sound=True) as camera,
            open_tab(browser, **PHONE) as page,
        ):
            page.goto(camera.url)
            expect(page.get_by_label("Address")).to_be_visible()
            assert not onvif.probes
            click_button(page, "Find cameras on the network")
            sheet = page.get_by_role("dialog")
            sheet.get_by_text("Front Door C1").tap()
            sheet.get_by_label("User").fill(login[0])
            sheet.get_by_label("Password").fill(login[1])
            click_button(sheet, "Use this camera")
            click_button(page, "Trust this certificate")
            expect(page.get_by_text("It works")).to_be_visible()
            expect(page.get_by_label("Main stream")).to_have_value(main_url)
            click_button(page, "Continue")

            page.goto(f"{camera.url}#events/{camera.wait_for_event('duration')['id']}")
            click_button(page, "Play the clip")
            playing = "v => v.videoWidth == 480 && v.currentTime && v.webkitAudioDecodedByteCount"
            wait_until(lambda: page.locator("video").evaluate(playing))


def test_settings_apply_without_a_restart(browser, tmp_path, broker, visitors_video, walk_video):
    with (
        WebCamera(tmp_path / "door", source=walk_video, repeat=True) as camera,
        open_tab(browser) as page,
    ):
        event, inbox = camera.wait_for_event(), broker.subscribe()
        page.goto(f"{camera.url}#settings")
        for name, address, works in (
            ("source", visitors_video, "480\u00d7360"),
            ("broker", broker.url, ""),
        ):
            form = page.get_by_role("form", name=name)
            form.get_by_label("Address").fill(str(address))
            click_button(form, "Test")
            expect(form.get_by_role("status")).to_have_text(re.compile(f"It works.*{works}"))
            assert camera.get("settings")[name] != str(address)
            click_button(form, "Save")
            expect(form.get_by_role("status")).to_have_text("Saved.")
            expect(form.locator(".current")).to_contain_text(str(address))
        for field, text in (("User", "me"), ("Password", "secret")):  # each alone
            form.get_by_label(field).fill(text)
            click_button(form, "Save")
            expect(form.get_by_label(field)).to_be_empty()
        assert read_config_values(camera.config).items() >= {
            ("broker_user", "me"),
            ("broker_password", "secret"),
        }
        page.get_by_label("Keep pictures and clips").select_option("0")
        click_button(page, "Cancel")
        expect(page.get_by_label("Keep pictures and clips")).to_have_value("7")
        page.get_by_label("animal").check()
        page.get_by_label("Turn the picture").select_option("90")
        page.get_by_role("slider").fill("0.8")
        wait_until(lambda: "sensitivity = 0.8" in camera.config.read_text())
        wait_until(lambda: camera.get("health")["frame_size"] == [360, 480])
        wait_until(lambda: "online" in inbox.get_statuses())
        assert "animal" in camera.get("settings")["labels"]
        assert camera.get(f"events/{event['id']}")["has_picture"]


def test_setting_a_password_a_token_and_https(browser, tmp_path):
    with (
        WebCamera(tmp_path) as camera,
        open_tab(browser, ignore_https_errors=True, **DESKTOP) as page,
    ):
        page.goto(f"{camera.url}#settings")
        click_button(page, "Set a password")
        page.get_by_label("New password").fill(PASSWORD)
        page.get_by_label("The same again").fill(PASSWORD)
        click_button(page.get_by_role("dialog"), "Save")
        expect(page.get_by_text("Every visitor must sign in")).to_be_visible()
        assert camera.send_request("GET", "/api/health").status == 401

        click_button(page, "Make one")
        token = page.get_by_role("textbox", name="Token").input_value()
        assert (
            camera.send_request("GET", "/api/health", Authorization=f"Bearer {token}").status == 200
        )
        click_button(page, "Close")

        page.get_by_role("switch", name="HTTPS").click()
        page.wait_for_url(re.compile("^https:"))
        page.get_by_label("Password").fill(PASSWORD)  # the old session was sent in the clear
        click_button(page, "Sign in")
        expect(page.get_by_role("heading", name="Settings")).to_be_visible()
        page.goto(f"{camera.url}#settings")  # an old bookmark
        assert page.url.startswith("https:")
        page.get_by_role("switch", name="HTTPS").click()
        page.wait_for_url(re.compile("^http:"))
        page.get_by_label("Password").fill(PASSWORD)  # and it does not come back
        click_button(page, "Sign in")
        click_button(page, "Sign out")
        expect(page.get_by_role("button", name="Sign in")).to_be_visible()
