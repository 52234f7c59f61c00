"""Cameras, a broker with a site's access list, and the trainer's commands in this process."""

import json
import threading
from contextlib import ExitStack, contextmanager, suppress

from scenewise.cli.parsing import Parser
from scenewise.config.paths import load_service_settings
from scenewise.core.errors import InputError
from scenewise.integrations.fleet import attach_fleet
from scenewise.service.factory import open_service
from scenewise.service.loop import run_frame_loop
from scenewise_trainer.fleet.cli import add_commands
from support.servers import HOST, TIMEOUT_SECONDS, Mosquitto


def run_trainer(*arguments):
    parser = Parser()
    add_commands(parser.add_subparsers())
    args = parser.parse_args(map(str, arguments))
    args.handler(args)


@contextmanager
def run_camera(state):
    """Run the service on the directory `state`, with its settings file."""
    stop = threading.Event()
    with (
        open_service(load_service_settings(None, {"state": str(state)})) as service,
        attach_fleet(service),
    ):
        loop = threading.Thread(target=run_frame_loop, args=(service, stop))
        loop.start()
        try:
            yield service
        finally:
            stop.set()
            loop.join()


class FleetSite(ExitStack):
    def __init__(self, directory, names, host=HOST):
        super().__init__()
        self.directory, self.files, self.key = (
            directory,
            directory / "site",
            directory / "fleet.key",
        )
        (directory / "cameras.csv").write_text("\n".join(["name", *names]), "utf-8")
        self.broker = self.create_broker("broker")
        run_trainer("provision", "--cameras", directory / "cameras.csv", "--site", self.files,
                "--key", self.key, "--broker", self.broker.url.replace(HOST, host))  # fmt: skip
        self.enter_context(self.broker)
        self._running = {}

    def create_broker(self, name):
        """Return a broker called `name` that has not been started."""
        (directory := self.directory / name).mkdir()
        files = self.files / "mosquitto"
        more = f"password_file {files}/passwords", f"acl_file {files}/acl", "allow_anonymous false"
        return Mosquitto(directory, extra_config=more)

    def start(self, host):
        if not (state := self.directory / host).exists():
            state.mkdir()
            self.get_config_path(host).write_bytes(
                (self.files / f"cameras/{host}.toml").read_bytes()
            )
        self._running[host] = self.enter_context(ExitStack())
        return self._running[host].enter_context(run_camera(state))

    def stop(self, host):
        self._running.pop(host).close()

    def get_config_path(self, host):
        return self.directory / host / "scenewise.toml"

    def read_status(self, capsys):
        """Return the output of `fleet status --json` by camera name, even if one is down."""
        capsys.readouterr()
        with suppress(InputError):
            self.run_fleet_command("status", "--json")
        return {camera["name"]: camera for camera in json.loads(capsys.readouterr().out)}

    def run_fleet_command(self, action, *arguments):
        options = (
            ["--key", self.key, "--timeout", TIMEOUT_SECONDS] if action in ("push", "pull") else []
        )
        options += ["--soak", 0] if action == "push" else []
        run_trainer("fleet", action, *options, "--site", self.files, "--broker", self.broker.url,
                *arguments)  # fmt: skip
