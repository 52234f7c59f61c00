"""Derives and sets the host name, which mDNS publishes as NAME.local."""

import hashlib
import re
import unicodedata
from pathlib import Path

from scenewise.core.files import write_atomically

DEFAULT_HOSTNAME = "scenewise"  # the host name in an image
CLOUD_INIT_FILE = "cloud/cloud.cfg.d/99-scenewise.cfg"


def derive_hostname(name: str) -> str:
    """Convert `name` to a host name: `Front Door` gives `front-door`.

    Overlong and non-Latin names get a hash suffix, which keeps them distinct.
    """
    letters = unicodedata.normalize("NFKD", name.casefold())
    letters = "".join(letter for letter in letters if not unicodedata.combining(letter))
    host = "-".join(re.findall("[a-z0-9]+", letters))
    if host and len(host) <= 63 and not any(c.isalnum() and not c.isascii() for c in letters):
        return host
    return f"{host[:56].rstrip('-') or DEFAULT_HOSTNAME}-{_compute_short_hash(letters)}"


def generate_hostname(etc: Path) -> str:
    """Return a host name derived from the machine ID in the directory `etc`."""
    return f"{DEFAULT_HOSTNAME}-{_compute_short_hash((etc / 'machine-id').read_text())}"


def write_hostname(host: str, etc: Path) -> None:
    """Write `host` to `hostname` and `hosts` in `etc`, and stop cloud-init from reverting it.

    sudo warns if `hosts` lacks it. With `ds=nocloud;i=…` on the kernel's command line, cloud-init
    reuses its cached user data at every boot, so a change to the card's `user-data` has no effect.
    """
    lines = (etc / "hosts").read_text().splitlines()
    lines = [line for line in lines if line.split()[:1] != ["127.0.1.1"]]
    for path, text in {
        etc / "hosts": "\n".join([*lines, f"127.0.1.1\t{host}\n"]),
        etc / CLOUD_INIT_FILE: "preserve_hostname: true\n",
        etc / "hostname": f"{host}\n",
    }.items():
        if path.parent.is_dir() and not (path.exists() and path.read_text() == text):
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(text)
                temporary_path.chmod(0o644)


def _compute_short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]
