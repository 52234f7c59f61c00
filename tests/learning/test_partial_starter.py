"""A starter directory may have any subset of the parts, and each part is used."""

import base64
import shutil

import cv2
import pytest

from scenewise.analysis.factory import open_pipeline
from scenewise.config.paths import load_service_settings
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.integrations.fleet.starter_archive import pack_starter
from scenewise.learning.model.starter import BUNDLED_MODELS_DIRECTORY
from scenewise.service.factory import open_service
from support import synthetic_video
from support.in_process_service import get_pipeline

EMBEDDER_FILES = ("describer.onnx", "stock.npz")


def copy_parts(directory, names):
    directory.mkdir()
    for name in names:
        shutil.copy(BUNDLED_MODELS_DIRECTORY / name, directory)
    return directory


def teach_label(service):
    _, jpeg = cv2.imencode(".jpg", synthetic_video.make_background()[250:, :110])
    pictures = [base64.b64encode(jpeg).decode()]
    service.run_command("teach", origin="test", label="lawn", pictures=pictures)


def get_embedder_path(pipeline):
    return pipeline.custom_labeller.classifier.reference.network


@pytest.mark.parametrize(
    "name", ["generalist.onnx", "verifier.onnx", "decision.json", "default.npz", "paper.npz"]
)
def test_a_directory_with_one_part_detects_and_can_be_pushed(tmp_path, name):
    directory = copy_parts(tmp_path / "starter", [name])
    events = synthetic_video.detect_events(
        synthetic_video.draw_one_walker, 3, starter=str(directory)
    )
    assert synthetic_video.get_labels(events) == ["person"]
    assert name.encode() in pack_starter(directory)


@pytest.mark.parametrize(
    ("names", "expected_message"), [((), "no starter model"), (EMBEDDER_FILES[:1], "stock.npz")]
)
def test_a_directory_with_no_complete_part_is_an_error(tmp_path, names, expected_message):
    settings = Settings(starter=str(copy_parts(tmp_path / "starter", names)))
    with pytest.raises(InputError, match=expected_message), open_pipeline(settings):
        pass


def test_a_trained_embedder_is_used_for_teaching_and_after_a_restart(tmp_path):
    names = [*EMBEDDER_FILES, "default.npz", "generalist.onnx"]
    directory = copy_parts(tmp_path / "starter", names)
    values = {"name": "door", "state": str(tmp_path / "state"), "starter": str(directory)}
    with open_service(load_service_settings(None, values)) as service:
        teach_label(service)
        assert get_embedder_path(get_pipeline(service)) == directory / "describer.onnx"
    with open_pipeline(Settings(**values)) as pipeline:
        assert get_embedder_path(pipeline) == directory / "describer.onnx"


def test_a_pushed_embedder_is_used_after_its_upload_directory_is_deleted(tmp_path):
    directory = copy_parts(tmp_path / "upload", EMBEDDER_FILES)
    state_directory = tmp_path / "state"
    with open_service(
        load_service_settings(None, {"name": "door", "state": str(state_directory)})
    ) as service:
        teach_label(service)
        service.run_command("use_starter", origin="test", folder=str(directory))
        shutil.rmtree(directory)
        teach_label(service)
        assert get_embedder_path(get_pipeline(service)).is_relative_to(state_directory)
