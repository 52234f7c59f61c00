"""`make demo KEEP=1`."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

from support import ROOT
from support.servers import wait_until


def test_the_demo_keeps_its_page_open_until_ctrl_c(tmp_path, walk_video):
    shutil.copy(ROOT / "demo" / "demo.py", tmp_path)
    shutil.copy(walk_video, tmp_path / "walkers.mp4")  # four seconds, so that it soon repeats
    command, environment = [sys.executable, tmp_path / "demo.py"], os.environ | {"KEEP": "1"}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as demo:
        try:
            page = next(filter(None, (re.search(r"http://\S+", line) for line in demo.stdout)))[0]

            def get_uptime():
                with build_opener(ProxyHandler({})).open(f"{page}api/health") as response:
                    return json.load(response)["uptime"]

            wait_until(lambda: get_uptime() > 7)
        finally:
            os.killpg(demo.pid, signal.SIGINT)
        assert "new     person" in demo.stdout.read()
        assert demo.wait(30) == 0
