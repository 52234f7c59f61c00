"""An image, from `make image` to alerts, through power cuts and a crowded 512 MB."""

import hashlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import av
import pytest

from emulated import disks
from emulated.guest import TOKEN_SETTINGS, Guest, poll_until
from emulated.releases import BUNDLE, CHECKOUT
from scenewise.config import config_file
from support.fleet import run_trainer
from support.servers import write_h264_frames

pytestmark = pytest.mark.slow

# What the camera is busy with when the power goes.
CUTS = ("an alert", "lessons", "model/export")


@pytest.fixture
def footage(tmp_path):
    """Real video, with several people in view at all times."""
    with av.open(CHECKOUT / "demo/walkers.mp4") as video:
        images = (frame.reformat(640, 480, "rgb24").to_ndarray() for frame in video.decode(video=0))
        return write_h264_frames(tmp_path / "footage", images, 2)


def with_card(image, directory, change):
    """The FAT partition, as if it were mounted on a workstation."""
    directory.mkdir(exist_ok=True)
    disks.run("mcopy", "-n", "-i", disks.fat(image), "::*", directory)
    change()
    disks.run("mcopy", "-o", "-i", disks.fat(image), *directory.iterdir(), "::")


def read_fat_bytes(image):
    with image.open("rb") as file:
        file.seek(disks.FAT_START)
        return file.read(disks.FAT_MB * 2**20)


def wait_for_alert(site):
    """The moment that it comes."""
    count = len(site.inbox.get_events("new"))
    return poll_until(
        lambda: [e for e in site.inbox.get_events("new")[count:] if not e["late"]], pause=0.05
    )[0]


def build_image(directory):
    stock, image = (
        disks.build_stock_image("trixie", directory / "stock.img"),
        directory / "scenewise.img",
    )
    disks.run(CHECKOUT / "systemd/image.sh", stock, BUNDLE, image)
    stock.unlink()
    root = f"{image}?offset={disks.FAT_START + disks.FAT_MB * 2**20}"
    listing = disks.run("debugfs", "-f", "-", root, capture_output=True, text=True,
        input="ls /var/lib/scenewise\nls /etc/ssh\ncat /etc/machine-id\n").stdout  # fmt: skip
    assert "sshd_config" in listing and "uninitialized" in listing
    assert not any(word in listing for word in ("ssh_host", ".json", ".toml", ".db", ".npz"))
    return image


def test_an_image_is_set_up_by_its_card_and_survives(site, stream, step, tmp_path):
    with step("make the image"):
        image, card = build_image(tmp_path), tmp_path / "card"

    def provision():
        (wifi := tmp_path / "wifi").write_text("radio-secret\n")
        with pytest.MonkeyPatch.context() as patch, wifi.open() as pipe:
            patch.setattr("sys.stdin", pipe)
            run_trainer("provision", card, "--name", "porch", "--cameras", tmp_path / "cameras.csv",
                    "--site", site.files, "--key", site.key, "--set", f"source={stream.inside}",
                    "--ssh-key", f"{site.ssh_key}.pub",
                    "--wifi", "home", "--country", "GB")  # fmt: skip
        config_file.edit_config(card / "scenewise.toml", TOKEN_SETTINGS)

    with_card(image, card, provision)
    radio = hashlib.pbkdf2_hmac("sha1", b"radio-secret", b"home", 4096, 32).hex()
    secrets = (
        "lens-secret",
        radio,
        site.logins["pages"]["porch"],
        site.logins["accounts"]["camera-porch"],
    )
    assert all(secret.encode() in read_fat_bytes(image) for secret in secrets)

    with Guest(image, site.ssh_key, "pi", [site.broker.port, stream.port]) as guest:
        with step("first boot, to the first alert"):
            guest.boot()
            assert wait_for_alert(site)["camera"] == "porch"
        assert guest.run_shell("systemctl --failed --no-legend") == ""
        guest.run_shell("getent -s mdns4_minimal ahostsv4 porch.local; sync")
        assert "https://porch.local:8080" in guest.run_shell(
            "cat /boot/firmware/scenewise-report.txt"
        )
        assert not [secret for secret in secrets if secret.encode() in read_fat_bytes(image)]
        guest.run_shell("cloud-init schema -c /var/lib/scenewise.card/user-data")
        identity = guest.run_shell("cat /etc/machine-id /etc/ssh/ssh_host_*.pub")

        with step("clips, a viewer, teaching and an export, all at once"):
            apply_memory_pressure(guest, site)
        learned = guest.call_api("model")

        for cut in CUTS:
            with step(f"a power cut during {cut}, to the next alert"):
                cut_during_writes(guest, site, cut)
                if cut == CUTS[-1]:
                    with_card(
                        image, card, lambda: (card / "scenewise.toml").write_text("name = gate\n")
                    )
                announced = site.inbox.get_events("new")
                guest.boot()
                wait_for_alert(site)
            for event in announced:
                assert guest.call_api(f"events/{event['id']}")["id"] == event["id"]
                assert guest.call_api(f"events/{event['id']}/picture.jpg").endswith(b"\xff\xd9")
            ended = lambda: {event["id"] for event in site.inbox.get_events("end")}  # noqa: E731
            poll_until(lambda: {event["id"] for event in announced} <= ended())  # noqa: B023
            check_learning(guest, learned)
            assert not guest.run_shell("find /var/lib/scenewise -name '*damaged*'")
        print(f"events that were announced before a cut, and kept: {len(announced)}")
        assert "line 1" in guest.run_shell("cat /boot/firmware/scenewise-report.txt")
        assert guest.run_shell("hostname") == "porch"
        assert guest.run_shell("cat /etc/machine-id /etc/ssh/ssh_host_*.pub") == identity
    image.unlink()


def check_learning(guest, learned):
    model = guest.call_api("model")
    assert model["version"] >= learned["version"] and "postman" in json.dumps(model)


def cut_during_writes(guest, site, cut):
    event = wait_for_alert(site)
    if cut != "an alert":
        body = {"label": "visitor", "events": [event["id"]]} if cut == "lessons" else {}
        enough = guest.get_bytes_written() + 200_000
        ThreadPoolExecutor().submit(guest.call_api, cut, body)
        poll_until(lambda: guest.get_bytes_written() > enough, pause=0.002)
    guest.cut_power()


def has_learned_examples(guest):
    lightings = guest.call_api("model")["lightings"].values()
    return any(any(summary["learned"].values()) for summary in lightings)


def apply_memory_pressure(guest, site):
    is_over = threading.Event()

    def request_view():
        serial = views = 0
        while not is_over.is_set():
            serial = guest.call_api(f"live?debug=true&after={serial}").get("serial", serial)
            views += 1
            time.sleep(1)
        return views

    watch = "while sleep 1; do grep MemAvailable /proc/meminfo; done"
    meter, event = guest.start(watch), wait_for_alert(site)
    with ThreadPoolExecutor() as pool:
        viewer = pool.submit(request_view)
        jobs = [
            pool.submit(guest.call_api, "lessons", {"label": "postman", "events": [event["id"]]}),
            pool.submit(
                site.run_fleet_command, "pull", "--out", site.directory / "models", "--timeout", 900
            ),
        ]
        try:
            for job in jobs:
                job.result()
            guest.call_api("model/export", {})  # with the lesson, which takes the most memory
            poll_until(lambda: has_learned_examples(guest), pause=10)
        finally:
            is_over.set()
    meter.terminate()
    minimum = min(int(line.split()[1]) for line in meter.communicate()[0].splitlines())
    metrics = guest.run_shell(
        "systemctl show -p MemoryPeak -p NRestarts scenewise; grep oom_kill /proc/vmstat; "
        "grep VmHWM /proc/$(systemctl show -p MainPID --value scenewise)/status"
    )
    print(
        f"least memory available: {minimum // 1024} MiB; views: {viewer.result()};",
        *metrics.split(),
    )
    assert "NRestarts=0" in metrics and "oom_kill 0" in metrics and viewer.result() > 0
    assert (site.directory / "models/porch.onnx").stat().st_size > 100_000
    poll_until(lambda: event["id"] in {ended["id"] for ended in site.inbox.get_events("end")})
    assert b"ftyp" in guest.call_api(f"events/{event['id']}/clip.mp4")[:12]
