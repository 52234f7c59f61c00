"""A real ntfy server on the loopback address."""

import json
import shutil
from urllib.request import ProxyHandler, build_opener

import pytest

from support.servers import HOST, Server, find_free_port

TOPIC = "secret-topic-7f3a"
requires_ntfy = pytest.mark.skipif(not shutil.which("ntfy"), reason="ntfy is not installed")


class NtfyServer(Server):
    def __init__(self, directory, accepts_attachments=True):
        self.port = find_free_port()
        self.url, self.address = f"http://{HOST}:{self.port}", f"ntfy://{HOST}:{self.port}/{TOPIC}"
        (config := directory / f"ntfy-{self.port}.yml").write_text("{}")
        self.command = ["ntfy", "serve", "--config", config, "--base-url", self.url]
        self.command += ["--listen-http", f"{HOST}:{self.port}"]
        self.command += ["--visitor-request-limit-exempt-hosts", HOST]
        if accepts_attachments:
            self.command += ["--attachment-cache-dir", directory / f"attachments-{self.port}"]

    def download(self, url):
        with build_opener(ProxyHandler({})).open(url) as response:
            return response.read()

    def get_messages(self):
        return list(map(json.loads, self.download(f"{self.url}/{TOPIC}/json?poll=1").splitlines()))
