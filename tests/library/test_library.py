"""`scenewise.watch` and `Analyser`, and their examples."""

import runpy
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial

import numpy as np
import pytest

import scenewise
from scenewise import Analyser, InputError, watch
from scenewise.analysis.pipeline import Pipeline
from support import ROOT
from support.commands import read_first_track_rows, run_successfully
from support.docs import get_page_path, read_code_blocks, read_prose
from support.servers import HOST, RtspCamera, find_free_port, write_h264_frames
from support.synthetic_video import (
    HEIGHT,
    WIDTH,
    draw_crossing_walker,
    draw_one_walker,
    make_background,
    render_images,
)

FULL_FRAME = {"points": np.array([[0, 0], [1, 0], [1, 1], [0, 1]])}


def find_first_event(events, event_type):
    return next(event for event in events if event.type == event_type)


def analyse_images(images, start_time=0.0, **settings):
    with Analyser(**settings) as analyser:
        batches = [analyser.process(image, start_time + n / 5) for n, image in enumerate(images)]
        return [event for events in (*batches, analyser.close()) for event in events]


def test_importing_loads_nothing_heavy():
    code = "import sys, scenewise.cli; scenewise.cli.build_parser(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "cv2", "av", "onnxruntime", "scenewise.library"} & set(loaded)
    assert set(scenewise.__all__) <= set(dir(scenewise)) and not hasattr(scenewise, "wach")


def test_a_file_yields_the_alerts_of_replay_and_writes_nothing(walk_video, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    new, *_, end = watch(walk_video)
    assert not list(tmp_path.iterdir())
    run_successfully("replay", walk_video, "--out", tmp_path / "tracks.csv")
    [row] = read_first_track_rows(tmp_path / "tracks.csv")
    assert (new.type, end.type, end.id, new.label) == ("new", "end", new.id, row["label"])
    assert [new.frame, new.id, *new.box] == [int(row[key]) for key in ("frame", "track", *"xywh")]
    assert all(f"`{field}`" in read_prose(get_page_path("library")) for field in vars(new))
    assert not list(watch(walk_video, masks=[FULL_FRAME]))


def test_leaving_the_loop_saves_and_frees_the_state_but_an_error_saves_nothing(
    walk_video, tmp_path
):
    with pytest.raises(InputError, match="missing"):
        next(watch(tmp_path / "missing.mp4", state=tmp_path))
    assert not (tmp_path / "learned.npz").exists()
    for _ in watch(walk_video, state=tmp_path):
        with pytest.raises(InputError, match="another Scenewise"):
            Analyser(state=tmp_path)
        break
    assert (tmp_path / "learned.npz").exists()
    Analyser(state=tmp_path).close()


def test_watch_reconnects_to_a_camera(walk_frames):
    threads = set(threading.enumerate())
    with RtspCamera(walk_frames) as camera, closing(watch(camera.url)) as events:
        new = find_first_event(events, "new")
        camera.stop()
        assert find_first_event(events, "end").id == new.id
        camera.start()
        second_event = find_first_event(events, "new")
    assert second_event.label == "person" and second_event.time > new.time
    assert set(threading.enumerate()) <= threads


@pytest.mark.usefixtures("lossless_capture")
def test_only_keyframes_of_an_idle_camera_are_decoded(tmp_path, monkeypatch):
    frames = write_h264_frames(
        tmp_path / "h264", render_images(partial(draw_crossing_walker, start=6), 10, 10)
    )
    process_frame, frame_numbers = Pipeline.process_frame, []
    monkeypatch.setattr(
        Pipeline, "process_frame", lambda *a: frame_numbers.append(a[1].number) or process_frame(*a)
    )
    with RtspCamera(frames) as camera, closing(watch(camera.url)) as events:
        assert find_first_event(events, "new").label == "person"
    assert [number for number in frame_numbers if 40 <= number <= 62] == [40, 50, 60, 61, 62]


def test_an_unreachable_camera_is_an_error():
    with pytest.raises(InputError):
        next(watch(f"rtsp://{HOST}:{find_free_port()}/live"))


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"lables": ["person"]}, "did you mean 'labels'"),
        ({"broker": "mqtt://127.0.0.1"}, "setting of `scenewise run`"),
        ({"sensitivity": np.float32(2)}, "sensitivity"),
        ({"state": object()}, "cannot be"),
    ],
)
def test_invalid_settings_are_rejected_immediately(settings, expected_message):
    with pytest.raises(InputError, match=expected_message):
        watch("door.mp4", **settings)


def test_frames_may_be_rotated_reused_and_use_unix_time():
    images, buffer = list(render_images(draw_one_walker, 4)), np.empty((WIDTH, HEIGHT, 3), np.uint8)

    def generate_rotated_images():
        for image in images:
            buffer[:] = np.rot90(image)
            yield buffer

    upright_events, rotated_events = (
        analyse_images(images),
        analyse_images(generate_rotated_images(), 1.8e9, rotation=90),
    )
    for new, *_, end in (upright_events, rotated_events):
        assert (new.label, new.frame_size, end.type) == ("person", (WIDTH, HEIGHT), "end")
    assert rotated_events[-1].box[:2] == pytest.approx(upright_events[-1].box[:2], abs=12)
    assert rotated_events[-1].time == pytest.approx(1.8e9 + 3.8, abs=0.01)
    assert analyse_images(image[1:, 1:, 1] for image in images)[0].label == "person"


def test_an_invalid_frame_is_rejected_and_analysis_continues():
    with Analyser() as analyser:
        analyser.process(make_background(), 1)
        for image in (
            None,
            make_background() / 255,
            make_background().transpose(2, 0, 1),
            make_background()[:8],
            make_background()[0, 0],
        ):
            with pytest.raises(InputError, match="picture"):
                analyser.process(image, 2)
        for time in (1, 0, np.nan, np.inf):
            with pytest.raises(InputError, match="time"):
                analyser.process(make_background(), time)
        assert analyser.process(make_background()[..., ::-1], 2) == []
    with pytest.raises(InputError, match="closed"):
        analyser.process(make_background(), 3)


@pytest.mark.parametrize(
    ("name", "printed"), [("watch_video", "new  person"), ("own_frames", "entered left")]
)
def test_the_examples(name, printed, walk_video, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, str(walk_video)])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert capsys.readouterr().out.count(printed) == 1


def test_the_manuals_code(walk_video, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "door.mp4").symlink_to(walk_video)
    namespace = {
        "frames": render_images(draw_one_walker, 4, 10),
        "examples": [(make_background(), "lawn")],
    }
    exec("".join(read_code_blocks(get_page_path("library"), "python")), namespace)
    printed = capsys.readouterr().out
    assert printed.count("new person") == 2 and "lawn {'lawn': 1.0}" in printed
