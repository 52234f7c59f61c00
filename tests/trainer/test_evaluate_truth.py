"""`evaluate` gives no score if it has excluded every object in the truth."""

import pytest

from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise_trainer.evaluation.evaluate import evaluate
from support import synthetic_video

HEADER = "frame,object,label,x,y,w,h\n"


@pytest.fixture
def evaluate_rows(tmp_path):
    """Return a function that scores 2 s of an empty scene, with `row` formatted for each frame."""
    video = synthetic_video.write_video(
        tmp_path / "empty.mp4", synthetic_video.render_images(lambda *_: None, 2)
    )

    def evaluate_rows(header, row):
        rows = "".join(row.format(frame=frame) for frame in range(1, 10))
        video.with_suffix(".csv").write_text(header + rows)
        evaluate(Settings(labels=("person",)), [video], None, tmp_path / "report.html")

    return evaluate_rows


@pytest.mark.parametrize(
    ("header", "row", "expected_message"),
    [
        (HEADER, "{frame},1,human,10,10,40,90\n", "human"),
        ("", "{frame},1,10,10,40,90,1,0,1\n", "column 8"),
        ("", "{frame},1,10,10,40,90,0,1,1\n", "column 7"),
        (HEADER, "{frame},1,car,10,10,40,90\n", "--labels"),
        (HEADER, "{frame},{frame},person,10,10,40,90\n", "one ID"),
    ],
)
def test_fully_excluded_truth_is_an_error(evaluate_rows, tmp_path, header, row, expected_message):
    with pytest.raises(InputError, match=expected_message):
        evaluate_rows(header, row)
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize("row", ["", "{frame},1,ignore,10,10,40,90\n"])
def test_truth_that_declares_no_objects_is_scored(evaluate_rows, capsys, row):
    evaluate_rows(HEADER, row)
    assert "alert errors: 0" in capsys.readouterr().out
