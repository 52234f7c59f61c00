"""The first paper's experiment, on staged video."""

import re

import cv2

from scenewise_trainer.experiment import paper
from scenewise_trainer.experiment.paper_report import write_paper_report
from support import synthetic_video
from support.labelled_video import write_labelled_video


def test_cotraining_keeps_labels_and_detections_accurate(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(paper, "SPLICES", 1)
    people = write_labelled_video(
        tmp_path / "path.mp4", "person", synthetic_video.get_walker_sprite(), 20
    )
    write_paper_report(
        [
            people,
            write_labelled_video(
                tmp_path / "road.mp4", "vehicle", synthetic_video.get_van_sprite(), 20
            ),
        ],
        tmp_path,
        1,
    )
    line = r"own first seconds, with (\d+) self-labels \((\d+)% right\): accuracy \d+% to (\d+)%"
    count, correct_percent, accuracy = map(int, re.search(line, capsys.readouterr().out).groups())
    assert count >= 5 and correct_percent >= 85 and accuracy >= 75
    assert cv2.imread(tmp_path / "paper.png").std() > 10
