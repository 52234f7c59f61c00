"""Builds disk images that simulate stock systems, from the cached arm64 root file systems."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("ARM64", "build/arm64")).resolve()
FAT_START = 4 * 2**20
FAT_MB = 64
NETWORK = "192.0.2"  # reserved for examples, and only ever inside QEMU
SUITES = {"bookworm": "bookworm", "trixie": "trixie", "jetson": "bookworm"}
PIP_TARGET = [
    *(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"),
    "--ignore-requires-python",  # it would judge by the Python that runs it
    *(f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_27", "_2_28")),
]
QUIET = "apt-daily.timer apt-daily-upgrade.timer e2scrub_all.timer e2scrub_reap.service "
QUIET += "dpkg-db-backup.timer getty.target systemd-timesyncd.service systemd-binfmt.service "
QUIET += "fstrim.timer proc-sys-fs-binfmt_misc.automount proc-sys-fs-binfmt_misc.mount"


def run(*command, **options):
    return subprocess.run([str(part) for part in command], check=True, **options)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(text)


def build_stock_image(system, image, ssh_key=None, free_space_mb=100, payload=None):
    """With `ssh_key`, a system that is in use; without, one that has never been booted."""
    with tempfile.TemporaryDirectory(dir=image.parent) as directory:
        root = Path(directory, "root")
        run("cp", "-a", CACHE / SUITES[system], root)
        _isolate_network(root)
        (_configure_jetson if system == "jetson" else _configure_pi)(root, system)
        if payload:
            run("cp", "-al", payload, root / "srv/payload")
        if ssh_key:
            write(root / "root/.ssh/authorized_keys", ssh_key)
            write(root / "etc/cloud/cloud-init.disabled", "")
        else:
            for key in root.glob("etc/ssh/ssh_host_*"):
                key.unlink()
            write(root / "etc/machine-id", "uninitialized\n")
            (root / "var/lib/dbus/machine-id").unlink(missing_ok=True)
        _pack(root, image, free_space_mb)
        files = {"cmdline.txt": "rootwait\n"}
        if system == "trixie":
            files |= {"meta-data": "dsmode: local\n", "user-data": "#cloud-config\n"}
        for name, text in files.items():
            run("mcopy", "-i", fat(image), "-", f"::{name}", input=text.encode())
    return image


def fat(image):
    return f"{image}@@{FAT_START}"


def _isolate_network(root):
    """No gateway, name server, time server or remote package source; mDNS on loopback only."""
    network = f"[Match]\nType=ether\n[Network]\nAddress={NETWORK}.15/24\nLinkLocalAddressing=no\n"
    write(root / "etc/systemd/network/wired.network", network + "IPv6AcceptRA=no\n")
    run("systemctl", "--quiet", f"--root={root}", "enable", "systemd-networkd")
    run("systemctl", "--quiet", f"--root={root}", "mask", *QUIET.split())
    write(root / "etc/resolv.conf", "")
    write(root / "etc/apt/sources.list", "")
    write(root / "etc/avahi/avahi-daemon.conf", "[server]\nallow-interfaces=lo\nuse-ipv6=no\n")
    write(root / "etc/systemd/system.conf.d/slow.conf", "[Manager]\nDefaultTimeoutStartSec=900\n"
          "DefaultDeviceTimeoutSec=900\n")  # fmt: skip
    write(root / "etc/fstab", "/dev/vda2 / ext4 defaults,noatime 0 1\n")


def _configure_pi(root, system):
    write(root / "etc/rpi-issue", "A stand-in for Raspberry Pi OS\n")
    write(root / "etc/hostname", "raspberrypi\n")
    write(root / "etc/hosts", "127.0.0.1\tlocalhost\n127.0.1.1\traspberrypi\n")
    (root / "boot/firmware").mkdir(parents=True)
    with (root / "etc/fstab").open("a") as fstab:
        fstab.write("/dev/vda1 /boot/firmware vfat defaults 0 2\n")
    if system == "trixie":  # as on a Pi, and so that no other source of settings is ever sought
        write(root / "etc/cloud/cloud.cfg.d/99_pi.cfg", "datasource_list: [NoCloud, None]\n"
              "datasource: {NoCloud: {seedfrom: 'file:///boot/firmware/'}}\n"
              "network: {config: disabled}\napt: {preserve_sources_list: true}\n"
              "ssh_genkeytypes: [ed25519]\n")  # fmt: skip
        waits = "[Unit]\nRequiresMountsFor=/boot/firmware\n"
        write(root / "etc/systemd/system/cloud-init-main.service.d/card.conf", waits)
    # Of picamera2, the part that breaks under another numpy: simplejpeg, compiled against this one.
    package, archive = root / "picamera2", root / "srv/archive"
    libraries = package / "usr/lib/python3/dist-packages"
    python, simplejpeg = {"bookworm": ("3.11", "1.6.6"), "trixie": ("3.13", "1.8.2")}[system]
    run(*PIP_TARGET, "--no-deps", f"--python-version={python}", f"--target={libraries}",
        f"simplejpeg=={simplejpeg}")  # fmt: skip
    write(libraries / "picamera2.py", "import simplejpeg\n")
    write(package / "DEBIAN/control", "Package: python3-picamera2\nVersion: 0\nArchitecture: all\n"
          "Maintainer: Scenewise\nDescription: a stand-in\n")  # fmt: skip
    archive.mkdir()
    run("dpkg-deb", "-Zgzip", "--build", package, archive / "picamera2.deb", capture_output=True)
    shutil.rmtree(package)
    index = run("dpkg-scanpackages", ".", cwd=archive, capture_output=True).stdout
    (archive / "Packages").write_bytes(index)
    write(root / "etc/apt/sources.list", "deb [trusted=yes] file:/srv/archive ./\n")


def _configure_jetson(root, _system):
    """JetPack 6's Python 3.10 and numpy 1.21, with an ONNX Runtime named as NVIDIA's is."""
    write(root / "etc/nv_tegra_release", "# R36, a stand-in\n")
    write(root / "etc/hostname", "jetson\n")
    write(root / "etc/hosts", "127.0.0.1\tlocalhost\n127.0.1.1\tjetson\n")
    run("cp", "-a", CACHE / "python3.10", root / "opt/python3.10")
    (root / "usr/local/bin/python3").symlink_to("/opt/python3.10/bin/python3.10")
    libraries = root / "opt/python3.10/lib/python3.10/site-packages"
    run(*PIP_TARGET, "--no-deps", "--python-version=3.10", f"--target={libraries}",
        "numpy==1.21.5", "onnxruntime==1.23.2")  # fmt: skip
    metadata = libraries / "onnxruntime-1.23.2.dist-info"
    metadata = metadata.rename(libraries / "onnxruntime_gpu-1.23.2.dist-info") / "METADATA"
    metadata.write_text(
        metadata.read_text().replace("Name: onnxruntime", "Name: onnxruntime-gpu", 1)
    )


def _pack(root, image, free_space_mb):
    used = int(run("du", "-sm", root, capture_output=True).stdout.split()[0])
    root_mb, root_start = int(used * 1.15) + free_space_mb, FAT_START + FAT_MB * 2**20
    with image.open("wb") as file:
        file.truncate(root_start + root_mb * 2**20)
    table = f"{FAT_START // 512},{FAT_MB}M,c\n{root_start // 512},,83\n"
    run("sfdisk", "--quiet", image, input=table.encode())
    run("mkfs.vfat", "-F32", "-s1", f"--offset={FAT_START // 512}", image, FAT_MB * 1024,
        capture_output=True)  # fmt: skip
    run("mke2fs", "-qF", "-t", "ext4", "-E", f"offset={root_start}", "-d", root, image,
        f"{root_mb}M")  # fmt: skip
