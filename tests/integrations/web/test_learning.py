"""Teaching, rolling back and downloading, in a real browser, against a real service."""

import cv2
import numpy as np
import onnx
from playwright.sync_api import expect

from support import synthetic_video
from support.commands import run_successfully
from support.servers import wait_until
from support.web_client import (
    DESKTOP,
    PHONE,
    WebCamera,
    click_button,
    fits_viewport,
    open_tab,
    suspend_process,
)

# A toast with Undo lasts 9 s, which a loaded machine can exceed between two clicks.
HOLD_NEXT_TOAST = """() => {
  const original = window.setTimeout;
  window.setTimeout = (callback, delay, ...rest) => {
    if (delay !== 9000) return original(callback, delay, ...rest);
    window.setTimeout = original;
  };
}"""
TAUGHT, FORGOTTEN = "<b>郵便</b>", "That lesson is forgotten."


def draw_van_then_walker(image, time):
    synthetic_video.draw_sprite(image, synthetic_video.get_van_sprite(), 150 * time - 200)
    synthetic_video.draw_crossing_walker(image, time, 5, speed=110)


def test_one_tap_corrects_an_event_and_a_new_label_then_alerts(browser, tmp_path):
    source = synthetic_video.write_video(
        tmp_path / "visitors.mp4", synthetic_video.render_images(draw_van_then_walker, 11)
    )
    with (
        WebCamera(tmp_path, source=source, repeat=True) as camera,
        open_tab(browser, **PHONE) as page,
    ):

        def find_ended_events(label):
            events = camera.get(f"events?label={label}")["events"]
            return next((event["id"] for event in events if event["duration"]), None)

        van, walker = (
            wait_until(lambda kind=kind: find_ended_events(kind)) for kind in ("vehicle", "person")
        )
        page.goto(f"{camera.url}#events")
        sheet = page.get_by_role("dialog")
        card = page.locator(f".event[data-id='{van}']")
        card.tap()
        page.evaluate(HOLD_NEXT_TOAST)
        click_button(sheet, "nothing")
        expect(sheet.get_by_role("heading")).to_contain_text("nothing")
        assert camera.get(f"events/{van}")["label"] == "clutter"
        click_button(sheet, "Close")
        expect(sheet).to_have_count(0)
        expect(card).to_contain_text("nothing")
        click_button(page, "Undo")  # it has outlived the sheet
        expect(card).to_contain_text("vehicle")
        expect(page.get_by_text(FORGOTTEN)).to_be_visible()
        assert camera.get("model")["lessons"] == []

        card = page.locator(f".event[data-id='{walker}']")
        card.tap()
        sheet.get_by_label("A new label").fill(" ")
        with suspend_process(camera.process):
            click_button(sheet, "Teach")
            click_button(sheet, "Close")
            expect(sheet).to_have_count(0)
        expect(page.locator(".toast.bad")).to_contain_text("label")  # though its sheet has gone

        card.tap()
        click_button(sheet, "nothing")
        expect(sheet.get_by_text("that looks like a person")).to_be_in_viewport()
        expect(card).to_contain_text("nothing")
        click_button(sheet, "Undo")
        expect(page.get_by_text(FORGOTTEN)).to_be_visible()
        expect(card).to_contain_text("person")
        sheet.get_by_label("A new label").fill(TAUGHT)
        click_button(sheet, "Teach")
        expect(card).to_contain_text(TAUGHT)
        click_button(sheet, "Close")
        page.get_by_role("link", name="Live").tap()
        expect(page.locator(".box", has_text=TAUGHT).first).to_be_visible()

        page.get_by_role("link", name="Learning").tap()
        expect(page.get_by_alt_text(TAUGHT).first).to_be_visible()
        corrected = page.locator(".figure", has_text="You corrected").locator("> *")
        expect(corrected).to_have_text(["You corrected", "1", "0 as nothing"])
        assert camera.get("model")["last_week"]["alerts"] >= 2
        assert fits_viewport(page)
        expect(page.locator(".lesson img")).not_to_have_js_property("naturalWidth", 0)
        page.get_by_role("switch", name=f"Alert for “{TAUGHT}”").uncheck()
        wait_until(lambda: camera.get("settings")["silent_labels"] == [TAUGHT])
        click_button(page, "Forget")
        expect(sheet).to_contain_text("cannot be undone")
        click_button(sheet, "Forget")
        wait_until(lambda: TAUGHT not in camera.get("model")["labels"])
        expect(page.get_by_text(FORGOTTEN)).to_be_visible()


def test_a_rollback_the_download_and_teaching_from_pictures(browser, tmp_path):
    run_successfully(
        "replay", synthetic_video.DEMO_CLIP, "--out", tmp_path / "tracks.csv", "--state", tmp_path
    )
    with WebCamera(tmp_path) as camera, open_tab(browser, **DESKTOP) as page:
        model = camera.get("model")
        assert model["history"] and model["checkpoints"]
        page.goto(f"{camera.url}#learning")
        expect(page.get_by_alt_text("person").first).not_to_have_js_property("naturalWidth", 0)

        with page.expect_download() as download:
            click_button(page, "Download ONNX")
        assert download.value.suggested_filename == "Front door.onnx"
        onnx.checker.check_model(onnx.load_from_string(download.value.path().read_bytes()))

        click_button(page, "Roll back")
        expect(page.get_by_role("dialog")).to_contain_text("cannot be undone")
        click_button(page.get_by_role("dialog"), "Roll back")
        expect(page.get_by_text("Rolled back to version 0.")).to_be_visible()
        assert camera.get("model")["checkpoints"] == []
        with page.expect_download() as download:
            click_button(page, "Download ONNX")
        metadata = {
            item.key: item.value for item in onnx.load(download.value.path()).metadata_props
        }
        expect(page.locator(".row", has_text="In use").locator(".grow > *")).to_have_text(
            [f"Version {metadata['version']}", "The starter model"]
        )

        image = synthetic_video.make_background()
        x, y, width, height = map(
            round, synthetic_video.draw_sprite(image, synthetic_video.get_van_sprite(), 150)
        )
        photo = cv2.resize(image[y : y + height, x : x + width, ::-1], (480, 480 * height // width))
        grain = np.random.default_rng(0).integers(0, 48, photo.shape, np.uint8)
        cv2.imwrite(str(tmp_path / "van.png"), cv2.add(photo, grain))
        click_button(page, "Teach from pictures")
        page.get_by_label("Label").fill("Our van")
        page.get_by_label("Pictures", exact=True).set_input_files(tmp_path / "tracks.csv")
        click_button(page, "Teach")
        expect(page.get_by_text("tracks.csv is not a picture")).to_be_visible()
        assert (tmp_path / "van.png").stat().st_size > 100_000
        for count, expected_text in ((101, "at most 100 pictures"), (60, "60 pictures ·")):
            page.get_by_label("Pictures", exact=True).set_input_files(
                [tmp_path / "van.png"] * count
            )
            click_button(page, "Teach")
            expect(page.get_by_text(expected_text)).to_be_visible()
        expect(page.get_by_alt_text("our van").first).to_be_visible()
        click_button(page, "Undo")
        expect(page.get_by_text(FORGOTTEN)).to_be_visible()
        assert camera.get("model")["lessons"] == []

        click_button(page, "Reset")
        click_button(page.get_by_role("dialog"), "Reset")
        expect(page.get_by_text("The model is reset.")).to_be_visible()
        expect(page.get_by_text("Nothing yet")).to_be_visible()
        assert camera.get("model")["history"] == []
        page.get_by_role("switch", name="Keep learning").uncheck()
        wait_until(lambda: not camera.get("model")["is_learning"])
