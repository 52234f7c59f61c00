"""`scenewise doctor`."""

import re

import pytest

from scenewise.config.paths import load_service_settings
from support.commands import start_command
from support.servers import HOST, find_free_port
from support.synthetic_video import DEMO_CLIP


def run_doctor(*flags):
    doctor = start_command("doctor", *flags)
    report = doctor.communicate()[0]
    statuses = {check: status for status, check in re.findall(r"^(\w+) +(\w+)", report, re.M)}
    assert doctor.returncode == ("FAIL" in statuses.values()) and "Traceback" not in report
    assert report.count("Fix: ") >= list(statuses.values()).count("FAIL")
    return statuses, report


def test_doctor_passes_valid_checks_and_prints_a_fix_for_each_failure(broker, tmp_path):
    statuses, report = run_doctor(
        "--source", DEMO_CLIP, "--broker", broker.url, "--state", tmp_path / "new"
    )
    assert " ".join(statuses) == "config camera broker alerts disk clock model speed"
    assert "FAIL" not in report and "768x576" in report and not (tmp_path / "new").exists()

    (tmp_path / "file").touch()
    statuses, report = run_doctor(
        *(
            "--source",
            f"rtsp://{HOST}:{find_free_port()}/",
            "--broker",
            f"mqtt://{HOST}:{find_free_port()}",
        ),
        *("--state", tmp_path / "file", "--provider", "CUDAExecutionProvider"),
    )
    assert [statuses[check] for check in ("camera", "broker", "disk", "model")] == ["FAIL"] * 4

    (tmp_path / "s.toml").write_text("brocker = 1")
    assert run_doctor("--config", tmp_path / "s.toml")[0] == {"config": "FAIL"}


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_doctor_detects_a_provider_fallback_to_the_cpu(monkeypatch, tmp_path):
    import onnxruntime

    from scenewise.cli.doctor.context import CheckContext
    from scenewise.cli.doctor.model import check_model

    # As with a GPU build whose CUDA is missing: it is listed, but the session takes the CPU.
    gpu, model = "CUDAExecutionProvider", DEMO_CLIP.parents[1] / "models" / "generalist.onnx"
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: [gpu, "CPUExecutionProvider"]
    )
    flags = {"state": str(tmp_path), "detector": str(model), "provider": gpu}
    result = check_model(CheckContext(load_service_settings(None, flags)))
    assert result.status == "FAIL" and "failed to start" in result.text and "GPU" in result.fix
