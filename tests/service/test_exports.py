"""When the service exports its model."""

from scenewise.service.control import serve_commands
from scenewise.storage.model_exports import get_export_path
from support.commands import run_successfully
from support.in_process_service import get_pipeline, run_in_process
from support.servers import wait_until


def test_a_new_export_interval_applies_immediately(walk_video, tmp_path):
    with run_in_process(tmp_path, source=walk_video, repeat=True) as service:
        wait_until((tmp_path / "learned.npz").exists)
        assert service.run_command("configure", "the test", changes={"export_minutes": 5}) == {
            "restart": []
        }
        wait_until((tmp_path / "model.onnx").exists)


def test_a_frozen_camera_exports_what_its_owner_changes(walk_video, tmp_path):
    with run_in_process(
        tmp_path, source=walk_video, repeat=True, frozen=True, export_minutes=60
    ) as service:
        wait_until((tmp_path / "learned.npz").exists)
        version = service.run_command("reset", "the test")["version"]
        wait_until(get_export_path(tmp_path, version).exists)


def test_an_export_has_what_a_running_service_has_not_yet_saved(walk_video, tmp_path):
    state = tmp_path / "state"
    with run_in_process(state, source=walk_video, repeat=True, frozen=True) as service:
        wait_until((state / "learned.npz").exists)
        with serve_commands(state, service.run_command):
            for version, out in {41: ("--out", tmp_path / "a.onnx"), 42: ()}.items():
                get_pipeline(service).learner.version = version
                assert f"version {version}" in run_successfully("export", "--state", state, *out)
    assert (state / "exports" / "model-000042.onnx").exists()


def test_modules_in_the_working_directory_are_not_imported(tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('this is a script of the user')")
    (tmp_path / "state").mkdir()
    run_successfully("model", "reset", "--state", "state", cwd=tmp_path)
    assert (tmp_path / "state" / "model.onnx").exists()
