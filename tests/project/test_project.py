"""The demo and the wheel, as users get them."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from support import ROOT
from support.commands import read_first_track_rows


def run_python(*arguments, **options):
    process = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, **options
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_the_demo_prints_alerts_and_leaves_a_video(tmp_path):
    demo = Path(shutil.copytree(ROOT / "demo", tmp_path / "demo"))
    output = run_python(demo / "demo.py", timeout=120)
    assert output.count("new     person") == output.count("end     person") >= 8
    assert "entered Crossing" in output
    assert len(read_first_track_rows(demo / "out" / "tracks.csv")) >= 8
    assert output.index("online") < output.index("offline")
    assert (demo / "out" / "annotated.mp4").stat().st_size > 100_000


def test_the_wheel_is_self_contained(walk_video, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    run_python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    [wheel] = tmp_path.glob("scenewise-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert (site / "scenewise_models" / "generalist.onnx").stat().st_size < 4_000_000
    assert (site / "scenewise_trainer" / "detector" / "network.py").exists()
    # With -S the editable install is off the path, and only the libraries are left on it.
    path = os.pathsep.join([str(site), *(p for p in sys.path if p.endswith("site-packages"))])
    command = ("-S", "-m", "scenewise", "replay", walk_video, "--out", "tracks.csv")
    run_python(*command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": path})
    assert len(read_first_track_rows(tmp_path / "tracks.csv")) == 1
