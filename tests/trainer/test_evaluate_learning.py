"""`evaluate` compares before and after learning, and never scores what it learned from."""

import re
import shutil

import pytest

from scenewise.analysis.pipeline import Pipeline
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise_trainer.evaluation.evaluate import evaluate
from scenewise_trainer.evaluation.training_split import TrainingSplit
from support.commands import run_successfully
from support.labelled_video import write_labelled_video
from support.synthetic_video import get_walker_sprite


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Twelve seconds, in which walkers enter at 1, 4, 7 and 10 s."""
    path = tmp_path_factory.mktemp("evaluate") / "path.mp4"
    return write_labelled_video(path, "person", get_walker_sprite(), 12)


def test_objects_seen_in_the_training_part_are_not_scored(video, tmp_path):
    output = run_successfully(
        "evaluate", video, "--learn-seconds", 6, "--out", tmp_path / "report.html",
        program="scenewise-trainer",
    )  # fmt: skip
    rows = re.findall(r"(\w+) learning: objects: (\d+);.*alert errors: (\d+)", output)
    assert rows == [("Before", "2", "0"), ("After", "2", "0")]
    assert "all, after learning" in (tmp_path / "report.html").read_text()


def test_learning_is_on_only_for_the_training_frames(video, walk_video, tmp_path, monkeypatch):
    calls, process_frame = [], Pipeline.process_frame

    def record_call(pipeline, frame):
        calls.append((pipeline.frozen, frame.number, sum(pipeline.learner.learned_counts)))
        return process_frame(pipeline, frame)

    monkeypatch.setattr(Pipeline, "process_frame", record_call)
    evaluate(Settings(), [video], None, tmp_path / "report.html", TrainingSplit([walk_video], 9))
    scored = [(True, number) for number in range(45, 60)]
    trained = [(False, number) for number in (*range(40), *range(45))]
    assert [call[:2] for call in calls] == scored + trained + scored
    assert calls[0][2] == 0 < calls[-1][2]


def test_invalid_splits_are_rejected(video, tmp_path):
    copy = shutil.copy(video, tmp_path / "copy.mp4")
    for split, message in [
        (TrainingSplit([copy]), "both learned from and scored"),
        (TrainingSplit([tmp_path / "missing.mp4"]), "is not a file"),
        (TrainingSplit(seconds=-1), "must be above 0"),
        (TrainingSplit(seconds=60), "leaves nothing to score"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(Settings(), [video], None, tmp_path / "report.html", split)
    assert not (tmp_path / "report.html").exists()
