"""Areas stay on their part of the scene when the image is rotated, flipped or resized."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenewise.config.areas import Line, compute_cross_product
from scenewise.config.config_file import edit_config
from scenewise.config.paths import load_service_settings
from scenewise.config.view import View, transform_area
from scenewise.core.errors import InputError
from scenewise.service import area_alignment, configuration
from scenewise.service.area_alignment import align_areas_at_start
from scenewise.sources import factory
from support import ROOT

VIEWS = st.builds(
    View,
    st.sampled_from([0, 90, 180, 270]),
    st.sampled_from(["none", "horizontal", "vertical"]),
    st.none(),
)
CORNER = {"points": [[0, 0], [0.25, 0], [0, 0.5]]}
OPPOSITE = ((1, 1), (0.75, 1), (1, 0.5))


@pytest.fixture
def start(tmp_path):
    def edit_and_start(**changes):
        edit_config(tmp_path / "scenewise.toml", changes)
        return align_areas_at_start(load_service_settings(None, {"state": str(tmp_path)}))

    return edit_and_start


@given(VIEWS, VIEWS)
def test_a_line_keeps_its_position_and_direction(old, new):
    line, inside = Line(name="gate", points=((0.1, 0.2), (0.7, 0.3))), (0.4, 0.9)
    after = transform_area(line, old, new)
    assert (
        compute_cross_product(*line.points, inside)
        > 0
        < compute_cross_product(*after.points, new.sensor_to_image(old.image_to_sensor(inside)))
    )
    assert transform_area(after, new, old) == line


def test_an_edit_of_the_file_moves_old_areas_once_and_new_ones_never(start, tmp_path):
    start(masks=[CORNER])
    new_area = {"points": [[0, 0], [1, 0], [1, 0.1]]}
    for changes in ({"rotation": 180, "ignore": [new_area]}, {}, {"masks": [CORNER]}):
        settings = start(**changes)  # the last is a deployed file, which brings the old mask back
        assert settings.masks[0].points == OPPOSITE
        assert settings.ignore[0].points == ((0, 0), (1, 0), (1, 0.1))
    assert load_service_settings(None, {"state": str(tmp_path)}).masks == settings.masks


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_still_opens(version, start, tmp_path):
    shutil.copy(ROOT / f"tests/support/stored/areas-format-{version}.json", tmp_path / "areas.json")
    assert start(rotation=180, masks=[CORNER]).masks[0].points == OPPOSITE


def test_rotating_a_running_camera_also_moves_areas_not_yet_loaded(start, tmp_path):
    running = start(ignore=[CORNER])
    edit_config(tmp_path / "scenewise.toml", {"masks": [CORNER]})
    rotated = configuration.validate_changes(running, {"rotation": 180})
    configuration.save_settings(rotated, {"rotation": 180}, running)
    restarted = start()
    assert rotated.ignore[0].points == restarted.ignore[0].points == OPPOSITE
    assert restarted.masks[0].points == OPPOSITE


@pytest.mark.parametrize(
    ("source", "drawn_size", "requested", "expected_size", "keeps_sensor_shape"),
    [
        ("picamera", [1280, 960], [1920, 1080], (1920, 1440), False),
        ("picamera", [1920, 1080], None, (1280, 720), False),
        ("picamera", [1280, 720], [640, 360], (640, 360), False),
        ("picamera", None, [1920, 1080], (1920, 1080), True),
        ("/dev/video0", None, [1280, 720], None, False),
        ("jetson", None, [640, 480], (640, 480), False),
    ],
)
def test_a_new_size_does_not_crop_the_view(
    start, source, drawn_size, requested, expected_size, keeps_sensor_shape
):
    start(source=source, size=drawn_size)
    running = start(masks=[CORNER])
    for settings in (
        configuration.validate_changes(running, {"size": requested}),
        start(size=requested),
        start(),
    ):
        assert (settings.size, settings.keeps_sensor_shape) == (expected_size, keeps_sensor_shape)
    assert start(masks=None).size == (requested and tuple(requested))


CROPPED_IN_0_3_0 = [{"source": "jetson"}, {"source": "picamera", "size": [1920, 1080]}]


FULL_IMAGE = {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}
JETSON, PI_1080P = CROPPED_IN_0_3_0
IMX219_CROP = (1920 / 3280, 1080 / 2464)


@pytest.fixture
def attach_sensor(tmp_path, monkeypatch):
    """Return a function that lists a CSI sensor in a stand-in for sysfs."""
    devices = tmp_path / "video4linux"
    monkeypatch.setattr(factory, "DEVICES", devices)

    def write_devices(model):
        for device, name in (("video0", "unicam-image"), ("v4l-subdev0", f"{model} 10-0010")):
            (devices / device).mkdir(parents=True)
            (devices / device / "name").write_text(f"{name}\n")
            (devices / device / "index").write_text("0\n")

    return write_devices


def assert_scaled(area, original, scale):
    expected = 0.5 + (np.array(original["points"]) - 0.5) * scale
    np.testing.assert_allclose(area.points, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("camera", "model", "scale"),
    [
        (JETSON, "imx219", IMX219_CROP),
        (JETSON | {"rotation": 90, "flip": "vertical"}, "imx219", IMX219_CROP[::-1]),
        (JETSON | {"rate": 60}, "imx219", (2560 / 3280, 1440 / 2464)),
        (JETSON, "imx477", 1),
        (PI_1080P, "imx219", 1920 / 3280),
        (PI_1080P, "ov5647", 1920 / 2592),
        (PI_1080P, "imx708", 1),
        (PI_1080P | {"size": [1280, 720]}, "imx219", 1),
        (PI_1080P | {"size": [3280, 2464]}, "imx219", 1),
    ],
)
def test_areas_from_0_3_0_are_migrated_once(camera, model, scale, start, attach_sensor, tmp_path):
    attach_sensor(model)
    zone = CORNER | {"name": "path"}
    migrated = start(**camera, masks=[FULL_IMAGE], zones=[zone])
    assert_scaled(migrated.masks[0], FULL_IMAGE, scale)
    assert_scaled(migrated.zones[0], zone, scale)
    assert migrated.whole_view and start() == migrated
    assert start(masks=[FULL_IMAGE], whole_view=None) == migrated  # the old mask is redeployed
    (tmp_path / "areas.json").unlink()
    assert start() == migrated


def test_cropped_views_saved_by_0_4_0_are_migrated(start, attach_sensor, tmp_path):
    attach_sensor("imx219")
    stored = (ROOT / "tests/support/stored/areas-format-2.json").read_text()
    (tmp_path / "areas.json").write_text(stored.replace("true", "false"))
    settings = start(**JETSON, rotation=180, masks=[CORNER], ignore=[FULL_IMAGE])
    assert_scaled(settings.masks[0], {"points": OPPOSITE}, IMX219_CROP)
    assert_scaled(settings.ignore[0], FULL_IMAGE, IMX219_CROP)


def test_migration_is_repeated_for_an_unwritable_file(start, attach_sensor, monkeypatch):
    def reject_edit(*_):
        raise InputError("read-only file system")

    attach_sensor("imx219")
    monkeypatch.setattr(area_alignment, "edit_config", reject_edit)
    for settings in (start(**JETSON, masks=[CORNER]), start(), start(ignore=[FULL_IMAGE])):
        assert_scaled(settings.masks[0], CORNER, IMX219_CROP)
    assert_scaled(settings.ignore[0], FULL_IMAGE, 1)  # drawn after the migration


def test_migration_waits_for_the_sensor_and_uses_the_original_size(start, attach_sensor):
    assert start(**PI_1080P, masks=[CORNER]).whole_view is False
    assert start(size=[1280, 720]).size == start(size=None).size == (1920, 1080)
    attach_sensor("imx219")
    settings = start()
    assert settings.size == (1280, 720)
    assert_scaled(settings.masks[0], CORNER, 1920 / 3280)


def test_a_mask_on_an_unknown_jetson_sensor_covers_every_possible_crop(start, attach_sensor):
    attach_sensor("ar0234")
    [mask] = start(**JETSON, masks=[CORNER]).masks
    for x_scale, y_scale in ((1, 1), (1, 0.75), IMX219_CROP, (0.35, 0.35)):
        assert mask.contains(0.5 - 0.45 * x_scale, 0.5 - 0.45 * y_scale)
    assert not mask.contains(0.6, 0.6)


@pytest.mark.parametrize("camera", CROPPED_IN_0_3_0)
@pytest.mark.parametrize("by_hand", [False, True])
def test_new_areas_are_not_migrated_even_in_a_new_state_directory(camera, by_hand, start, tmp_path):
    running, changes = start(**camera), {"masks": [CORNER]}
    if by_hand:
        assert View.from_settings(start(**changes)).is_whole
    else:
        configuration.save_settings(
            configuration.validate_changes(running, changes), changes, running
        )
    (tmp_path / "areas.json").unlink()
    assert View.from_settings(start()).is_whole


@pytest.mark.parametrize("source", ["picamera", "/dev/video0", "jetson.mp4"])
def test_areas_of_other_cameras_need_no_migration(source, start):
    assert start(source=source, masks=[CORNER]).whole_view is None
