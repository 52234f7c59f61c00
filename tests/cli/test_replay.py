import os
import pty
import subprocess

import av
import cv2
import numpy as np
import pytest

from support import ROOT
from support.commands import (
    BIN_DIRECTORY,
    read_csv_rows,
    read_first_track_rows,
    run_expecting_error,
    run_successfully,
)
from support.synthetic_video import (
    DEMO_CLIP,
    HEIGHT,
    ROAD_Y,
    WIDTH,
    draw_one_walker,
    make_background,
    render_images,
    write_video,
)


def run_replay(video, tmp_path, *flags):
    run_successfully("replay", video, "--out", tmp_path / "tracks.csv", *flags)
    return tmp_path / "tracks.csv"


def assert_follows_the_walker(tracks, scale=1.0):
    [alert] = read_first_track_rows(tracks)
    assert alert["label"] == "person" and 1 < float(alert["time"]) < 3.6
    last = {key: float(value) for key, value in read_csv_rows(tracks)[-1].items() if key != "label"}
    assert (last["x"] + last["w"] / 2) / scale == pytest.approx(
        70 * (last["time"] - 1) - 25, abs=12
    )
    assert (last["y"] + last["h"]) / scale == pytest.approx(ROAD_Y, abs=12)


def test_replay_is_deterministic_and_writes_no_other_file(tmp_path):
    for name in "ab":
        output = run_successfully(
            "replay", DEMO_CLIP, "--out", f"{name}.csv", "--annotate", f"{name}.mp4", cwd=tmp_path
        )
    assert "200 frames (20.0 s)" in output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "a.mp4", "b.csv", "b.mp4"]
    for suffix in ("csv", "mp4"):
        assert (tmp_path / f"a.{suffix}").read_bytes() == (tmp_path / f"b.{suffix}").read_bytes()
    alerts = read_first_track_rows(tmp_path / "a.csv")
    assert {row["label"] for row in alerts} == {"person"} and 8 <= len(alerts) <= 11
    with av.open(tmp_path / "a.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode()]
    x, y, h = (int(alerts[0][key]) for key in "xyh")
    red, green, _ = frames[int(alerts[0]["frame"])][y + h // 2, x].astype(int)
    assert len(frames) == 200 and green > red + 50


def test_the_paper_preset_needs_no_network_and_learns(tmp_path):
    starter = tmp_path / "starter"
    starter.mkdir()
    (starter / "paper.npz").symlink_to(ROOT / "models" / "paper.npz")
    flags = ("--preset", "paper", "--starter", starter, "--state", tmp_path / "state")
    output = run_successfully("replay", DEMO_CLIP, "--out", tmp_path / "a.csv", *flags)
    assert "Examples learned: 0." not in output
    assert "person" in {row["label"] for row in read_csv_rows(tmp_path / "a.csv")}


@pytest.mark.parametrize("rate", [2, 3, 7, 12.5, 30000 / 1001, 60])
def test_frame_rates(rate, tmp_path):
    tracks = run_replay(
        write_video(tmp_path / "v.mp4", render_images(draw_one_walker, 4.5, rate), rate), tmp_path
    )
    assert_follows_the_walker(tracks)
    gaps = np.diff([int(row["frame"]) for row in read_csv_rows(tracks)]) / rate
    assert gaps.max() <= max(0.205, 1 / rate)


@pytest.mark.parametrize(
    ("size", "codec", "pixels"),
    [
        ((481, 361), "ffv1", "yuv420p"),
        ((241, 181), "mjpeg", "yuvj422p"),
        ((480, 360), "ffv1", "gray"),
        ((480, 360), "ffv1", "yuv420p10le"),
        ((480, 360), "ffv1", "bgr0"),
        ((3840, 2880), "libx264", "yuv420p"),
    ],
)
def test_sizes_and_pixel_formats(size, codec, pixels, tmp_path):
    images = (cv2.resize(image, size) for image in render_images(draw_one_walker, 4))
    video = write_video(tmp_path / "v.mkv", images, codec=codec, pixel_format=pixels)
    tracks = run_replay(video, tmp_path, "--annotate", tmp_path / "out.mp4")
    assert_follows_the_walker(tracks, size[0] / WIDTH)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_rotated_video_is_analysed_upright(turns, tmp_path):
    images = (np.rot90(image, -turns) for image in render_images(draw_one_walker, 4))
    video = write_video(tmp_path / "v.mp4", images, rotation=90 * turns)
    assert_follows_the_walker(run_replay(video, tmp_path))


def test_non_utf8_tags_are_tolerated(walk_video, tmp_path):
    (tmp_path / "v.mp4").write_bytes(
        walk_video.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler")
    )
    assert_follows_the_walker(run_replay(tmp_path / "v.mp4", tmp_path))


def test_a_file_name_is_never_parsed_as_a_protocol(walk_video, tmp_path):
    (tmp_path / "door 12:30 é.mp4").write_bytes(walk_video.read_bytes())
    run_successfully(
        "replay", "door 12:30 é.mp4", "--out", "a:b.csv", "--annotate", "a:b.mp4", cwd=tmp_path
    )
    assert_follows_the_walker(tmp_path / "a:b.csv")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"", "is empty"), (b"hello" * 99, "not a video")],
)
def test_a_non_video_file_is_rejected(content, cause, tmp_path):
    if content is not None:
        (tmp_path / "v.mp4").write_bytes(content)
    assert cause in run_expecting_error("replay", tmp_path / "v.mp4", "--out", tmp_path / "a.csv")
    assert cause in run_expecting_error("run", "--source", tmp_path / "v.mp4")
    assert not (tmp_path / "a.csv").exists()


@pytest.mark.parametrize(
    ("name", "options"),
    [("v.mp4", {}), ("v.mp4", {"movflags": "faststart"}), ("v.mkv", {}), ("v.avi", {})],
)
def test_a_truncated_video_is_rejected_and_earlier_output_is_preserved(name, options, tmp_path):
    video = write_video(tmp_path / name, render_images(draw_one_walker, 4), options=options)
    before = run_replay(video, tmp_path).read_bytes()
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert "cut short" in run_expecting_error("replay", video, "--out", tmp_path / "tracks.csv")
    assert (tmp_path / "tracks.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("size", "rate", "limit"),
    [
        ((16, 16), 5, "32 to 8192"),
        ((8200, 32), 5, "32 to 8192"),
        ((WIDTH, HEIGHT), 0.5, "1 and 240"),
    ],
)
def test_exceeded_size_and_rate_limits_are_reported(size, rate, limit, tmp_path):
    video = write_video(tmp_path / "v.mp4", [cv2.resize(make_background(), size)] * 3, rate)
    assert limit in run_expecting_error("replay", video, "--out", tmp_path / "a.csv")


def test_invalid_output_paths_are_rejected(walk_video, tmp_path):
    before, out = walk_video.read_bytes(), tmp_path / "a.csv"
    assert "different files" in run_expecting_error("replay", walk_video, "--out", walk_video)
    assert "no directory" in run_expecting_error(
        "replay", walk_video, "--out", tmp_path / "absent" / "a.csv"
    )
    assert "is a file" in run_expecting_error(
        "replay", walk_video, "--out", out, "--state", walk_video
    )
    assert "state directory" in run_expecting_error(
        "run", "--source", walk_video, "--state", walk_video / "state"
    )
    assert walk_video.read_bytes() == before


def test_a_read_only_state_directory_is_rejected(walk_video, tmp_path):
    (state := tmp_path / "state").mkdir(0o500)
    no_privilege = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [
        *no_privilege,
        BIN_DIRECTORY / "scenewise",
        "run",
        "--source",
        walk_video,
        "--state",
        state,
    ]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert (
        process.stderr
        == f"scenewise: cannot write to the state directory {state}: Permission denied\n"
    )


def test_a_terminal_gets_a_progress_bar(walk_video, tmp_path):
    screen, terminal = pty.openpty()
    subprocess.run(
        [BIN_DIRECTORY / "scenewise", "replay", walk_video, "--out", tmp_path / "a.csv"],
        stderr=terminal,
    )
    assert b"2 of 4 s" in os.read(screen, 65536)


def test_no_library_keeps_telemetry(walk_video, tmp_path):
    (home := tmp_path / "user").mkdir()
    run_successfully("replay", walk_video, "--out", tmp_path / "a.csv", env={"HOME": str(home)})
    assert not list(home.iterdir())


def test_a_rotated_camera_is_analysed_and_masked_upright(tmp_path):
    sideways = (
        np.ascontiguousarray(np.rot90(i[:, ::-1])) for i in render_images(draw_one_walker, 4.5)
    )
    config, video = tmp_path / "turned.toml", write_video(tmp_path / "v.mp4", sideways)
    mask = "masks = [{points = [[0.7, 0.7], [1, 0.7], [1, 1], [0.7, 1]]}]"
    config.write_text(f'rotation = 90\nflip = "horizontal"\n{mask}')
    flags = "--config", config, "--annotate", tmp_path / "a.mp4"
    assert_follows_the_walker(run_replay(video, tmp_path, *flags))
    with av.open(tmp_path / "a.mp4") as annotated:
        image = next(annotated.decode()).to_ndarray(format="rgb24")
    assert image.shape == (HEIGHT, WIDTH, 3)
    assert image[-100:, -130:].max() < 25 < image[-100:, :130].mean()
