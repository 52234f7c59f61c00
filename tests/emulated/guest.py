"""A Cortex-A53 with 512 MB, which can reach nothing but the loopback ports that it is given."""

import hashlib
import json
import ssl
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from emulated.disks import CACHE, NETWORK, run
from support.servers import HOST, find_free_port

HOST_ADDRESS = f"{NETWORK}.100"  # where the guest finds those ports
# Hiding the kernel's addresses would make QEMU flush its TLB at every system call.
KERNEL = "console=ttyAMA0 ro fsck.repair=yes quiet systemd.show_status=yes nokaslr"
TOKEN = "a-token-for-this-test"
TOKEN_SETTINGS = {"web_token": "sha256:" + hashlib.sha256(TOKEN.encode()).hexdigest()}


def generate_key_pair(directory):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", directory / "key")
    return directory / "key"


def poll_until(condition, seconds=900, pause=2):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {seconds} s"
        time.sleep(pause)
    return result


class Guest:
    def __init__(self, image, key, user, ports):
        self.image, self.key, self.user, self._ports = image, key, user, ports
        self.ssh_port, self.web_port = find_free_port(), find_free_port()
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            self.cut_power()

    def boot(self):
        network = ["user", "id=net", "restrict=on", "ipv6=off", f"net={NETWORK}.0/24"]
        network += [
            f"guestfwd=tcp:{HOST_ADDRESS}:{p}-cmd:socat - TCP:{HOST}:{p}" for p in self._ports
        ]
        for outer, inner in ((self.ssh_port, 22), (self.web_port, 8080)):
            network.append(f"hostfwd=tcp:{HOST}:{outer}-{NETWORK}.15:{inner}")
        self._process = subprocess.Popen([
            "qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a53", "-m", "512", "-nodefaults",
            "-display", "none", "-kernel", CACHE / "kernel/vmlinuz",
            "-initrd", CACHE / "kernel/initrd", "-append", KERNEL,
            "-chardev", f"file,id=log,append=on,path={self.image}.console",
            "-serial", "chardev:log",
            "-drive", f"if=none,id=card,format=raw,file={self.image}",
            "-device", "virtio-blk-device,drive=card", "-device", "virtio-rng-device",
            "-netdev", ",".join(network), "-device", "virtio-net-device,netdev=net",
        ], stdin=subprocess.DEVNULL)  # fmt: skip
        poll_until(lambda: self.is_successful("true"), pause=5)
        self.run_shell("systemctl is-system-running --wait || true")

    def cut_power(self):
        self._process.kill()
        self._process.wait()

    def get_bytes_written(self):
        """By the guest to its disk, so far."""
        lines = Path(f"/proc/{self._process.pid}/io").read_text().splitlines()
        return int(dict(line.split(": ") for line in lines)["write_bytes"])

    def call_api(self, path, body=None, method=None):
        """Request `path`, relative to /api/. The guest's settings must include TOKEN_SETTINGS."""
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        url = urllib.parse.urljoin(f"https://{HOST}:{self.web_port}/api/", path)
        request = urllib.request.Request(url, data, headers, method=method)
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # it is self-signed
        try:
            with urllib.request.urlopen(request, timeout=1800, context=context) as response:
                is_json = "json" in response.headers["Content-Type"]
                return json.load(response) if is_json else response.read()
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{path}: {error.code} {error.read()}") from None

    def get_ssh_options(self):
        options = "StrictHostKeyChecking=no UserKnownHostsFile=/dev/null LogLevel=ERROR "
        options += "BatchMode=yes ConnectTimeout=30 KexAlgorithms=curve25519-sha256 "
        options += f"ServerAliveInterval=30 Port={self.ssh_port} IdentityFile={self.key}"
        return ["-F/dev/null", *(f"-o{option}" for option in options.split())]

    def start(self, script, **options):
        """Run a script as root."""
        quoted = "'" + script.replace("'", "'\\''") + "'"
        command = ["ssh", *self.get_ssh_options(), f"{self.user}@{HOST}", f"sudo bash -ec {quoted}"]
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **options}
        return subprocess.Popen(command, stderr=subprocess.STDOUT, text=True, **options)

    def attempt(self, script, **options):
        process = self.start(script, **options)
        output = process.communicate()[0]
        return process.returncode, output.strip()

    def is_successful(self, script):
        assert self._process.poll() is None, "QEMU has stopped"
        return self.attempt(script)[0] == 0

    def run_shell(self, script, **options):
        status, output = self.attempt(script, **options)
        assert status == 0, f"{script}\n{output}"
        return output
