"""The learned detectors on the page, in the API and in `model show`, and the first label."""

import shutil
from contextlib import contextmanager

import numpy as np
import onnxruntime
import pytest
from playwright.sync_api import expect

from scenewise.analysis.factory import create_learner
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.object_classes import VEHICLE
from scenewise.integrations.web import attach_web
from scenewise.storage.state_directory import read_state
from support.commands import run_successfully
from support.in_process_service import run_in_process
from support.scene_training import LANES, collect_alerts, make_block_sprite, make_traffic
from support.servers import HOST, find_free_port, wait_until
from support.synthetic_video import HEIGHT, WIDTH, render_images, write_video
from support.web_client import PHONE, WebCamera, click_button, fits_viewport, open_tab


@pytest.fixture(scope="module")
def empty_video(tmp_path_factory):
    path = tmp_path_factory.mktemp("videos") / "empty.mp4"
    return write_video(path, render_images(lambda *_: None, 2))


def test_a_trusted_detector_is_shown_downloaded_and_reset(
    browser, scene_detector_state, empty_video, tmp_path
):
    state = shutil.copytree(scene_detector_state, tmp_path / "state")
    with (
        WebCamera(state, source=empty_video, repeat=True, export_minutes=0) as camera,
        open_tab(browser, **PHONE) as page,
    ):
        model = camera.get("model")
        [detector] = model["detectors"]
        assert model["frame_size"] == [WIDTH, HEIGHT] and model["unnamed"] == {}
        assert (detector["label"], detector["lighting"]) == ("person", "day")
        assert detector["found"] > 0 and detector["status"] in ("trusted", "proven")
        boxes = sorted(detector["boxes"], key=lambda box: box[1])
        assert boxes[-1][3] > 1.5 * boxes[0][3]
        assert all(np.abs(np.subtract(LANES, y + height)).min() < 25 for _, y, _, height in boxes)
        output = run_successfully("model", "show", "--state", state)
        assert f"person by day: {detector['status']}" in output
        assert "{2}x{3} at".format(*boxes[0]) in output

        with page.expect_response("**/api/live.jpg") as background:
            page.goto(f"{camera.url}#learning")
        assert background.value.ok
        expect(page.locator(".sizes rect")).to_have_count(len(boxes))
        cell_count = int(np.count_nonzero(detector["occupancy"]))
        expect(page.locator(".occupancy rect")).to_have_count(cell_count)
        assert fits_viewport(page)
        with page.expect_download() as download:
            click_button(page, "Download the detector")
        session = onnxruntime.InferenceSession(download.value.path().read_bytes())
        assert session.get_outputs()[0].name == "boxes"

        click_button(page, "Reset")
        click_button(page.get_by_role("dialog"), "Reset")
        expect(page.get_by_text("Nothing yet")).to_be_visible()
        response = camera.send_request("GET", "/api/detector.onnx")
        assert response.status == 400 and b"has not learned a detector" in response.body
        assert not (state / "detector.onnx").exists()


@contextmanager
def run_with_unnamed_objects(state, **settings):
    """Run a service that has seen a series of blocks, which no network recognises."""

    def prepare(service):
        service.owner.execute(collect_alerts, make_traffic(get_sprite=make_block_sprite), 35)

    with run_in_process(state, prepare, repeat=True, **settings) as service:
        yield service


def test_one_tap_names_the_unnamed_objects(browser, empty_video, tmp_path):
    port = find_free_port()
    with (
        run_with_unnamed_objects(
            tmp_path, source=empty_video, web_port=port, web_address=HOST
        ) as service,
        attach_web(service),
        open_tab(browser, **PHONE) as page,
    ):
        count = service.get_health()["unnamed_objects"]
        page.goto(wait_until(lambda: service.page_url))
        click_button(page, "Skip set-up")
        page.get_by_role("link", name="Name them").tap()
        images = page.get_by_alt_text("Unnamed object")
        expect(images).to_have_count(6)
        expect(images.first).not_to_have_js_property("naturalWidth", 0)
        assert fits_viewport(page)
        click_button(page, "Vehicle")
        expect(page.locator(".detector")).to_contain_text("vehicle by day")
        expect(images).to_have_count(0)
        assert service.get_health()["unnamed_objects"] == 0
        stored = create_learner(Settings(), read_state(tmp_path))
        assert stored.scene_trainers["day"].models[VEHICLE].seed_count == count >= 6


def test_unnamed_objects_have_no_images_without_media_and_can_be_dismissed(empty_video, tmp_path):
    with run_with_unnamed_objects(tmp_path, source=empty_video, media_days=0) as service:
        assert list(service.run_command("model", "the test")["unnamed"]) == ["day"]
        assert service.run_command("examples", "the test")["unnamed"] == []
        for label, lighting, message in [
            ("cat", "day", "label"),
            ("animal", "night", "no objects"),
        ]:
            with pytest.raises(InputError, match=message):
                service.run_command("name_objects", "the test", label=label, lighting=lighting)
        model = service.run_command("name_objects", "the test", label="nothing", lighting="day")
        assert model["unnamed"] == {} and model["detectors"] == []
    assert create_learner(Settings(), read_state(tmp_path)).scene_trainer.unnamed.is_dismissed
