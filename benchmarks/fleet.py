"""The fleet commands against 200 cameras on one Mosquitto, with the site's own access list.

Each camera is the real service, with its own state, login and connection, but it has no video.
"""

import getpass
import multiprocessing
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from multiprocessing.synchronize import Event
from pathlib import Path

import scenewise_models

from benchmarks.harness import print_metric, run_in_temporary_directory
from benchmarks.service_process import HOST
from support import servers

CAMERAS = 200
CAMERAS_PER_PROCESS = 50  # paho cannot wait on a file descriptor above 1023
# model transfers take seconds per camera, and all cameras share this CPU
SUBSET_PATTERN = "camera-00?"


def main(directory: Path, count: int = CAMERAS) -> None:
    with ExitStack() as stack:
        site, key, port = directory / "site", directory / "fleet.key", servers.find_free_port()
        table = directory / "cameras.csv"
        table.write_text("name\n" + "".join(f"camera-{number:03}\n" for number in range(count)))
        broker = f"mqtt://{HOST}:{port}"
        result = _run_trainer(
            "provision", "--cameras", table, "--site", site, "--key", key, "--broker", broker
        )
        print_metric(f"provision {count} cameras", result[0], "s")
        _start_broker(site, port, stack)
        _start_cameras(sorted((site / "cameras").iterdir()), directory, stack)

        def run_fleet(*arguments: object) -> tuple[float, str]:
            return _run_trainer("fleet", *arguments, "--site", site)

        deadline = time.monotonic() + 600
        while run_fleet("status", "--json")[1].count('"fleet_key": "') < count:
            if time.monotonic() > deadline:
                sys.exit("the cameras did not all come online")
            time.sleep(2)
        times = sorted(run_fleet("status")[0] for _ in range(5))
        print_metric(f"fleet status, {count} cameras, median of 5", times[2], "s")
        print_metric(f"fleet status, {count} cameras, worst of 5", times[-1], "s")
        seconds, _ = run_fleet("push", "--set", "media_days=3", "--soak", 0, "--key", key)
        updated_count = sum(
            "media_days = 3" in path.read_text() for path in directory.glob("*/scenewise.toml")
        )
        print_metric("fleet push of a setting", seconds, "s")
        print_metric(f"of {count}, it was written by", updated_count, "cameras")
        starter = Path(scenewise_models.__file__).parent
        seconds, _ = run_fleet(
            "push", SUBSET_PATTERN, "--starter", starter, "--soak", 0, "--key", key
        )
        print_metric("fleet push of a starter model, 10 cameras", seconds, "s")
        seconds, _ = run_fleet("pull", SUBSET_PATTERN, "--out", directory / "models", "--key", key)
        pulled_count = len(list((directory / "models").iterdir()))
        print_metric(f"fleet pull, {pulled_count} cameras", seconds, "s")


def _run_trainer(*arguments: object) -> tuple[float, str]:
    command = [str(Path(sys.executable).with_name("scenewise-trainer")), *map(str, arguments)]
    start_time = time.monotonic()
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return time.monotonic() - start_time, process.stdout


def _start_broker(site: Path, port: int, stack: ExitStack) -> None:
    config = site / "mosquitto.conf"
    config.write_text(
        f"listener {port} {HOST}\nuser {getpass.getuser()}\n"
        f"password_file {site}/mosquitto/passwords\nacl_file {site}/mosquitto/acl\n"
    )
    broker = subprocess.Popen(["mosquitto", "-c", config], stderr=subprocess.DEVNULL)
    stack.callback(broker.wait)
    stack.callback(broker.terminate)


def _start_cameras(configs: list[Path], directory: Path, stack: ExitStack) -> None:
    for start in range(0, len(configs), CAMERAS_PER_PROCESS):
        ready, batch = multiprocessing.Event(), configs[start : start + CAMERAS_PER_PROCESS]
        process = multiprocessing.Process(
            target=_run_cameras, args=(batch, directory, ready), daemon=True
        )
        process.start()
        stack.callback(process.join)
        stack.callback(process.kill)
        if not ready.wait(600):
            sys.exit("the cameras did not start")


def _run_cameras(configs: list[Path], directory: Path, ready: Event) -> None:
    from scenewise.config.paths import CONFIG_NAME, load_service_settings
    from scenewise.integrations.fleet import attach_fleet
    from scenewise.integrations.fleet.encryption import generate_key_pair
    from scenewise.integrations.fleet.state import FleetState
    from scenewise.service.factory import open_service

    with ExitStack() as stack:
        for config in configs:
            (state := directory / config.stem).mkdir()
            shutil.copy(config, state / CONFIG_NAME)
            FleetState(*generate_key_pair()).save(state)  # quicker than a process for each
            service = stack.enter_context(
                open_service(load_service_settings(None, {"state": str(state)}))
            )
            stack.enter_context(attach_fleet(service))
            service.mqtt_client.start()
        ready.set()
        time.sleep(3600)


if __name__ == "__main__":
    run_in_temporary_directory(main)
