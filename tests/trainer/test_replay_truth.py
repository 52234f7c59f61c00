"""The table of `replay` as ground truth, and the JSON report of `evaluate`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from scenewise.cli.replay import replay_videos
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise_trainer.datasets.videos import read_ground_truth, read_shared_ground_truth
from scenewise_trainer.evaluation.evaluate import evaluate
from support import synthetic_video

HEADER = "frame,track,label,x,y,w,h,score,time"


def test_skipped_frames_are_interpolated_and_occlusions_are_not(tmp_path):
    rows = [f"{frame};7;Person;{10 * frame};0;20;40;0,912;0,2" for frame in (0, 2, 4, 10, 12)]
    (path := tmp_path / "a.csv").write_text("\r\n".join([HEADER.replace(",", ";"), *rows]))
    truth = read_ground_truth(path)
    assert {frame: row.box.x0 for frame, [row] in truth.items()} == {
        frame: 10 * frame for frame in (0, 1, 2, 3, 4, 10, 11, 12)
    }


def test_the_file_column_selects_each_videos_rows(tmp_path):
    names = ["a.mp4", "101\\a.mp4", "'=b.mp4"]
    rows = [f"0,{track},person,0,0,9,9,1,0,{name}" for track, name in enumerate(names)]
    (path := tmp_path / "a.csv").write_text("\n".join([f"{HEADER},file", *rows]))
    videos = [Path("/card", name) for name in ("a.mp4", "101/a.mp4", "=b.mp4", "empty.mp4")]
    truths = read_shared_ground_truth(path, videos).values()
    track_ids = [[row.object_id for row in truth.get(0, [])] for truth in truths]
    assert track_ids == [["0"], ["1"], ["2"], []]
    with pytest.raises(InputError, match="no row names a given video"):
        read_shared_ground_truth(path, [Path("renamed.mp4")])


def test_a_corrected_table_is_scored_and_reported_as_json(walk_video, tmp_path):
    (card := tmp_path / "card").mkdir()
    for name in ("a.mp4", "b.mp4"):
        shutil.copy(walk_video, card / name)
    table, json_path = tmp_path / "tracks.csv", tmp_path / "report.json"
    replay_videos(Settings(), [str(card)], table, None)
    lines = table.read_text().splitlines()
    table.write_text("\n".join(line for line in lines if not line.endswith("b.mp4")))
    evaluate(Settings(), [card], table, tmp_path / "report.html", json_path=json_path)
    report = json.loads(json_path.read_text())
    first, second = report["videos"]
    assert (first["objects"], first["alert_errors"], first["box_f1"]) == (1, 0, 1.0)
    assert [(error["type"], error["label"]) for error in second["errors"]] == [("false", "person")]
    assert [(total["false"], total["missed"]) for total in report["totals"]] == [(1, 0)]


def test_rotation_and_flip_apply_before_scoring(tmp_path):
    boxes = []
    images = synthetic_video.render_images(
        lambda image, time: boxes.append(synthetic_video.draw_crossing_walker(image, time, 1)), 5
    )
    sideways = [np.ascontiguousarray(np.rot90(image[:, ::-1])) for image in images]
    video = synthetic_video.write_video(tmp_path / "sideways.mp4", sideways, 5)
    rows = [
        f"{frame},1,person,{','.join(map(str, box))},1,0" for frame, box in enumerate(boxes) if box
    ]
    video.with_suffix(".csv").write_text("\n".join([HEADER, *rows]))

    def count_errors(**settings):
        json_path = tmp_path / "report.json"
        evaluate(Settings(**settings), [video], None, tmp_path / "report.html", json_path=json_path)
        [total] = json.loads(json_path.read_text())["totals"]
        return total["objects"], total["missed"], total["false"]

    assert count_errors(rotation=90, flip="horizontal") == (1, 0, 0)
    assert count_errors(rotation=90, flip="vertical")[:2] == (1, 1)
