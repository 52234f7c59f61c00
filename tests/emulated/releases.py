"""Later releases, good and bad, made from the real bundle."""

import hashlib
import os
import re
import shutil
import zipfile
from pathlib import Path

BUNDLE = Path(os.environ.get("BUNDLE", "dist/scenewise-arm64")).resolve()
PREVIOUS_BUNDLE = Path(os.environ.get("PREVIOUS_BUNDLE", "build/arm64/previous")).resolve()
CHECKOUT = Path(__file__).parents[2]
RUN = "scenewise/cli/run.py"
# Each is added to the end of that module.
WRECKING = """
def run_service(settings):
    for path in Path(settings.state).iterdir():
        if path.is_file():
            path.write_bytes(b"a format of the future")
    raise SystemExit(1)
"""
BLIND = """
import msgspec
_run_service = run_service
def run_service(settings):
    _run_service(msgspec.structs.replace(settings, source="/dev/video99"))
"""


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:  # they are on different file systems
        shutil.copy2(source, target)


def build_bundle(directory, version=None, addition=""):
    shutil.copytree(BUNDLE, directory, copy_function=link_or_copy)
    if not version:
        return
    [old] = directory.glob("wheels/scenewise-*.whl")
    before = old.name.split("-")[1]
    new = old.with_name(old.name.replace(before, version))
    with zipfile.ZipFile(old) as source, zipfile.ZipFile(new, "w") as target:
        for name in source.namelist():
            content = source.read(name) + (addition.encode() if name == RUN else b"")
            if ".dist-info/" in name:
                content = content.replace(before.encode(), version.encode())
            target.writestr(name.replace(before, version), content)
    old.unlink()
    sums = directory / "SHA256SUMS"
    line = f"{hashlib.sha256(new.read_bytes()).hexdigest()}  ./wheels/{new.name}"
    text = re.sub(rf".*{re.escape(old.name)}", line, sums.read_text())
    sums.unlink()  # it is a link to the real one
    sums.write_text(text)


def copy_checkout(directory, version):
    unwanted = shutil.ignore_patterns(".*", "build", "dist", "tests", "__pycache__", "*.egg-info")
    project = shutil.copytree(CHECKOUT, directory, ignore=unwanted) / "pyproject.toml"
    project.write_text(
        re.sub(r'(?m)^version = ".*"', f'version = "{version}"', project.read_text())
    )
