"""Saving an address keeps the login and main stream, or asks before it removes them."""

import pytest
from playwright.sync_api import expect

from scenewise.config.credentials import resolve_credentials
from scenewise.config.settings import load_settings
from support.servers import HOST, find_free_port
from support.web_client import WebCamera, click_button, open_tab

SECRET = "p@ss:/#%41"
AUTHORITY, OTHER_AUTHORITY = (f"{HOST}:{find_free_port()}" for _ in range(2))
SOURCE, MAIN = f"rtsp://{AUTHORITY}/sub", f"rtsp://{AUTHORITY}/main"
STORED = {
    "source": SOURCE,
    "record_source": MAIN,
    "source_user": "admin",
    "source_password": SECRET,
}


@pytest.fixture(scope="module")
def running_camera(tmp_path_factory):
    with WebCamera(tmp_path_factory.mktemp("door")) as camera:
        yield camera


@pytest.fixture
def camera(running_camera):
    running_camera.call_api("PATCH", "settings", {"source": None, "broker": None})
    running_camera.call_api("PATCH", "settings", STORED)
    return running_camera


def read_login(camera, key="source"):
    settings, prefix = load_settings(camera.config, {}), key.removeprefix("record_")
    user, password = (getattr(settings, f"{prefix}_{name}") for name in ("user", "password"))
    return getattr(settings, key) and resolve_credentials(getattr(settings, key), user, password)


@pytest.mark.parametrize("key", ["source", "record_source"])
def test_a_new_path_keeps_the_login_and_the_other_stream(camera, key):
    camera.call_api("PATCH", "settings", {key: f" {STORED[key]}2 "})
    for name in ("source", "record_source"):
        assert read_login(camera, name) == (STORED[name] + "2" * (name == key), "admin", SECRET)


@pytest.mark.parametrize(
    ("key", "scheme", "path"),
    [("source", "rtsp", "/new"), ("record_source", "rtsp", "/new"), ("broker", "mqtt", "")],
)
def test_a_login_inside_the_old_url_is_kept(camera, key, scheme, path):
    camera.call_api("PATCH", "settings", {key: f"{scheme}://me:a%40b%2F@{AUTHORITY}"})
    camera.call_api("PATCH", "settings", {key: (url := f"{scheme}://{AUTHORITY}{path}")})
    assert read_login(camera, key) == (url, "me", "a@b/")


@pytest.mark.parametrize(
    "changes",
    [
        {"source": f"rtsp://{OTHER_AUTHORITY}/sub"},
        {"source": f"http://{AUTHORITY}/sub"},
        {"source": SOURCE, "record_source": f"rtsp://{OTHER_AUTHORITY}/main"},
        {"source": None},
    ],
)
def test_another_origin_never_gets_the_stored_password(camera, changes):
    assert "source_password" in camera.call_api("POST", "settings/preview", changes)["removed"]
    assert read_login(camera).password == SECRET
    camera.call_api("PATCH", "settings", changes)
    assert SECRET not in camera.config.read_text()


def test_a_main_stream_on_another_origin_is_rejected_without_source(camera):
    changes = {"record_source": f"rtsp://{OTHER_AUTHORITY}/main"}
    assert camera.send_request("PATCH", "/api/settings", changes).status == 400


def test_the_page_asks_before_it_removes_stored_values(browser, camera):
    with open_tab(browser) as page:
        page.goto(f"{camera.url}#settings")
        form, dialog = page.get_by_role("form", name="source"), page.get_by_role("dialog")

        def save_address(address):
            form.get_by_label("Address").fill(address)
            click_button(form, "Save")
            expect(form.get_by_role("status")).to_contain_text("refuses")
            click_button(form, "Save anyway")

        save_address(f"{SOURCE}2")
        expect(form.get_by_role("status")).to_have_text("Saved.")
        save_address(new_url := f"rtsp://{OTHER_AUTHORITY}/sub")
        expect(dialog).to_contain_text("Forget the saved user, password and main stream?")
        click_button(dialog, "Cancel")
        expect(form.get_by_role("status")).to_have_text("Not saved.")
        assert read_login(camera, "record_source") == (MAIN, "admin", SECRET)
        save_address(new_url)
        click_button(dialog, "Forget and save")
        expect(form.get_by_role("status")).to_have_text("Saved.")
        assert read_login(camera) == (new_url, "", "")
