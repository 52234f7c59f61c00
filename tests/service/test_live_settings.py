"""Settings that change while the service runs act as they do after a restart."""

import pytest

from scenewise.service import governor
from support import synthetic_video
from support.in_process_service import get_pipeline, run_in_process
from support.servers import wait_until


@pytest.mark.parametrize("looks_per_second", [10, 90])
def test_looks_per_second_does_not_change_the_verifier_budget(
    tmp_path, monkeypatch, looks_per_second
):
    monkeypatch.setattr(governor, "MAX_LOAD", 1e9)  # no throttling on a loaded machine
    video = synthetic_video.write_video(
        tmp_path / "walker.mp4", synthetic_video.render_images(synthetic_video.draw_one_walker, 7)
    )
    efforts = {}  # by the detector's budget

    def prepare(service):
        pipeline, update = get_pipeline(service), get_pipeline(service).classifier.update

        def record_effort(*arguments):
            efforts[pipeline.scheduler.budget] = arguments[-1]
            return update(*arguments)

        monkeypatch.setattr(pipeline.classifier, "update", record_effort)

    with run_in_process(tmp_path / "state", prepare, source=video) as service:
        changes = {"looks_per_second": looks_per_second}
        service.run_command("configure", origin="test", changes=changes, persist=False)
        wait_until(lambda: looks_per_second in efforts)
    assert set(efforts.values()) == {1}
