"""An owner's first day, in the system's Firefox, which Playwright cannot drive."""

import shutil
import warnings
from contextlib import suppress

import pytest

from support.ip_camera import IpCamera
from support.servers import find_free_port, wait_until
from support.web_client import PASSWORD, WebCamera

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # of its support for phones
    from marionette_driver import By, errors, keys
    from marionette_driver.marionette import Marionette

NOT_YET = (
    *(errors.NoSuchElementException, errors.StaleElementException),
    *(errors.ElementNotInteractableException, errors.ElementClickInterceptedException),
)


class Firefox(Marionette):
    def use(self, path, action=lambda element: element.is_displayed()):
        """The page may draw an element again at any moment, so find it anew until that works."""

        def attempt():
            with suppress(*NOT_YET):
                return action(self.find_element(By.XPATH, f"({path})[last()]")) is not False

        wait_until(attempt)

    def see(self, tag, text):
        self.use(f"//{tag}[contains(., '{text}')]")

    def press(self, name):
        path = f"//*[self::button or self::a or self::label][normalize-space()='{name}']"
        self.use(f"{path} | //*[@aria-label='{name}']", lambda element: element.click())

    def fill(self, name, text):
        path = f"//label[span='{name}']/input | //input[@aria-label='{name}']"
        self.use(path, lambda element: element.send_keys(str(text)))

    def get_centre(self, element):
        self.execute_script("arguments[0].scrollIntoView({block: 'center'})", [element])

    def tap_picture(self, x, y):
        box = self.execute_script("return document.querySelector('.stage').getBoundingClientRect()")
        mouse = self.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        point = round(box["x"] + x * box["width"]), round(box["y"] + y * box["height"])
        mouse.pointer_move(*point).click().perform()


@pytest.fixture
def page(tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    files = {"workspace": str(tmp_path), "gecko_log": str(tmp_path / "firefox.log")}
    browser = Firefox(bin=program, port=find_free_port(), headless=True, **files)
    try:
        browser.start_session()
        browser.set_window_rect(width=1280, height=900)
        yield browser
    finally:
        browser.cleanup()


def test_setting_up_watching_and_playing_an_event(page, tmp_path, broker, h265_visitor_frames):
    with (
        IpCamera(h265_visitor_frames, 5, codec="h265", sound="pcm_alaw") as source,
        WebCamera(tmp_path / "door", clip_sound=True, web_password=PASSWORD) as camera,
    ):
        camera.sign_in()
        page.navigate(camera.url)
        page.fill("Password", PASSWORD)
        page.press("Sign in")
        for title, server in (("What should it", source), ("Do you use", broker)):
            if server is broker:
                page.see("h1", "Get alerts on your phone")
                page.navigate(f"{camera.url}#setup?step=broker")
            page.see("h1", title)
            page.fill("Address", server.url)
            page.press("Continue")
        page.see("h1", "Which part")
        page.use("//img[@class='picture']")
        for corner in ((0.1, 0.2), (0.9, 0.2), (0.9, 0.7), (0.1, 0.7)):
            page.tap_picture(*corner)
        page.get_active_element().send_keys(keys.Keys.DOWN)
        page.fill("Name", "Path")
        page.press("Save")

        page.see("header", "Watching")
        assert 0.705 < camera.get("settings")["zones"][0]["points"][3][1] < 0.715
        page.see("div[contains(@class, 'box')]", "person")
        page.press("Armed")
        page.see("header", "Disarmed")

        event = camera.wait_for_event("duration")
        page.press("Events")
        page.use(  # new events move the cards, so a click might miss
            f"//a[@data-id='{event['id']}']", lambda card: card.send_keys(keys.Keys.ENTER)
        )
        page.press("Play the clip")
        page.use("//video", lambda video: video.get_property("currentTime") > 0.5)
        page.use("//video", lambda video: video.get_property("videoWidth") == 480)
        page.fill("A new label", "postman")
        page.press("Teach")
        page.see("dialog//h2", "postman")
        page.press("Close")
        wait_until(lambda: page.get_url().endswith("#events"))

        page.press("Learning")
        page.see("div[contains(@class, 'lesson')]", "postman")
        page.press("Settings")
        page.use("//label[normalize-space()='animal']", page.get_centre)
        page.press("animal")
        wait_until(lambda: "animal" in camera.get("settings")["labels"])
        page.press("Sign out")
        page.see("button", "Sign in")
