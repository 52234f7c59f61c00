"""Run time of each command on minimal input, with and without a running service."""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import (
    RATE,
    make_van_photos,
    measure_command,
    print_metric,
    render_scene,
    run_in_temporary_directory,
)
from benchmarks.service_process import ServiceProcess, create_broker, serve_rtsp
from support import synthetic_video

STATE_COMMANDS = (
    *("model show", "teach van photo.jpg", "teach --undo", "model reset", "export --out out.onnx"),
    *("token", "password", "password --remove", "backup backup.zip", "forget", "doctor"),
)
STANDALONE_COMMANDS = (
    *("scenewise --help", "scenewise setup --template", "scenewise-trainer --help"),
    "scenewise run --source second.mp4 --web-port 0 --config no-export.toml --state new",
)


def main(directory: Path) -> None:
    (directory / "photo.jpg").write_bytes(make_van_photos(1, (640, 480))[0])
    (directory / "no-export.toml").write_text("export_minutes = 0")
    synthetic_video.write_video(directory / "second.mp4", render_scene("still", 1), RATE)
    for line in STANDALONE_COMMANDS:
        measure_command(directory, line)
    with (
        serve_rtsp(directory / "video", render_scene("still", 1)) as camera,
        create_broker(directory) as broker,
    ):
        print_metric("watch, until it has subscribed", measure_watch_startup(broker.url), "s")
        with ServiceProcess(directory / "state", source=camera.url, broker=broker.url):
            for line in STATE_COMMANDS:
                measure_command(
                    directory, f"scenewise {line} --state state", f"{line}, beside a service"
                )
        for line in (*STATE_COMMANDS, "restore backup.zip"):
            measure_command(directory, f"scenewise {line} --state state", f"{line}, alone")


def measure_watch_startup(broker: str) -> float:
    command, start_time = (
        [sys.executable, "-m", "scenewise", "watch", "--broker", broker],
        time.time(),
    )
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as watch:
        first_line, seconds = watch.stderr and watch.stderr.readline(), time.time() - start_time
        watch.terminate()
    if not str(first_line).startswith("Watching"):
        sys.exit(first_line or "watch said nothing")
    return seconds


if __name__ == "__main__":
    run_in_temporary_directory(main)
