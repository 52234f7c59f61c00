"""`scenewise run`: the service."""

import logging
import os
import signal
import sys
import threading
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from scenewise.cli.parsing import parse_service_settings
from scenewise.config.paths import is_installed, run_as_owner
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.memory import configure_malloc
from scenewise.core.threads import SupervisedThread
from scenewise.integrations import fleet, notifications, web
from scenewise.integrations.homeassistant import bridge as home_assistant
from scenewise.service.arming import drop_invalid_snooze
from scenewise.service.configuration import check_broker_settings, check_source_settings
from scenewise.service.control import serve_commands
from scenewise.service.factory import open_service
from scenewise.service.loop import run_frame_loop
from scenewise.service.runtime import Service

log = logging.getLogger(__name__)

ATTACHMENTS: tuple[Callable[[Service], AbstractContextManager[object]], ...] = (
    home_assistant.attach_home_assistant,
    notifications.attach_notifications,
    web.attach_web,
    fleet.attach_fleet,
)


def execute_command(args: Namespace) -> None:
    """Run `scenewise run` with the parsed `args`."""
    run_service(parse_service_settings(args))


def run_service(settings: Settings) -> None:
    """Run the service with `settings` until SIGTERM or SIGINT."""
    configure_malloc()
    stop, state_directory = threading.Event(), Path(settings.state or "")
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        # On another thread, because the main thread may hold the lock of `stop`.
        signal.signal(signal_number, lambda *_: SupervisedThread(stop.set, "signal").start())
    check_broker_settings(settings)
    check_source_settings(settings)
    settings = drop_invalid_snooze(settings)

    failure = None
    with ExitStack() as stack:
        if is_installed(state_directory):
            stack.enter_context(run_as_owner(state_directory))
        service = stack.enter_context(open_service(settings))
        message = "%s keeps what it learns in %s, and its settings in %s"
        log.info(message, settings.name, state_directory, settings.config)
        stack.enter_context(serve_commands(state_directory, service.run_command))
        for attach in ATTACHMENTS:
            stack.enter_context(attach(service))
        try:
            run_frame_loop(service, stop)
        except InputError as error:
            failure = error
    if not service.camera_input.close(0.3):
        # A reader thread is blocked in native code, and would crash interpreter shutdown.
        if failure:
            print(f"scenewise: {failure}", file=sys.stderr, flush=True)
        logging.shutdown()
        os._exit(bool(failure))
    if failure:
        raise failure
