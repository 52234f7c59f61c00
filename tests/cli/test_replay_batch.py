"""`scenewise replay` with several files or a directory, and its summary."""

import json
import shutil
import subprocess

from support.commands import BIN_DIRECTORY, read_csv_rows, run_expecting_error, run_successfully
from support.parcel_scenes import POINTS, write_delivery_video


def test_a_directory_gives_one_table_and_bad_files_are_skipped(walk_video, tmp_path):
    for name in ("=card/100/A.MP4", "=card/101/A.MP4", "=card/.Trashes/B.mp4"):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(walk_video, tmp_path / name)
    (tmp_path / "=card/100/B.AVI").write_bytes(b"damaged" * 99)
    (tmp_path / "=card/100/C.JPG").write_bytes(b"a photo")
    process = subprocess.run(
        [BIN_DIRECTORY / "scenewise", "replay", "=card", "--out", "tracks.csv"],
        cwd=tmp_path, capture_output=True, text=True,
    )  # fmt: skip
    assert process.returncode == 1
    assert "[2/3] Skipped: " in process.stderr and "B.AVI" in process.stderr
    assert "[3/3] =card/101/A.MP4: Alerts: 1 person." in process.stderr
    assert "2 of 3 videos" in process.stderr and "Alerts: 2 person." in process.stderr
    rows = read_csv_rows(tmp_path / "tracks.csv")
    assert {(row["file"], row["track"]) for row in rows} == {
        ("'=card/100/A.MP4", "1"),
        ("'=card/101/A.MP4", "2"),
    }


def test_the_summary_counts_objects_without_an_alert(walk_video, tmp_path):
    output_path = tmp_path / "tracks.csv"
    output = run_successfully("replay", walk_video, "--out", output_path, "--labels", "vehicle")
    assert "Alerts: none. Seen without an alert: 1 person." in output
    assert output_path.read_text() == "frame,track,label,x,y,w,h,score,time\n"


def test_invalid_batches_are_rejected(walk_video, tmp_path):
    flags = "--out", tmp_path / "tracks.csv"
    assert "has no video file" in run_expecting_error("replay", tmp_path, *flags)
    assert "one video file" in run_expecting_error(
        "replay", walk_video, "b.mp4", *flags, "--annotate", tmp_path / "a.mp4"
    )
    assert not list(tmp_path.iterdir())


def test_parcel_events_are_printed(tmp_path):
    video, config = write_delivery_video(tmp_path / "v.mp4"), tmp_path / "settings.toml"
    config.write_text(f'[[zones]]\nname = "porch"\nparcels = true\npoints = {json.dumps(POINTS)}')
    output = run_successfully("replay", video, "--out", tmp_path / "a.csv", "--config", config)
    assert " s: A parcel was left at porch." in output
