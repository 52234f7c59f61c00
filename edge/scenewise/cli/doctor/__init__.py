"""`scenewise doctor`: check the installation, and print a fix for each failure."""

import sys
from argparse import Namespace
from collections.abc import Callable

from scenewise.cli.doctor import broker, camera, config, model, notifications, storage
from scenewise.cli.doctor.context import CheckContext, CheckResult
from scenewise.cli.parsing import parse_camera_settings, parse_service_settings
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError

# In execution order, by displayed name. A check that does not apply returns None.
CHECKS: dict[str, Callable[[CheckContext], CheckResult | None]] = {
    **config.CHECKS,
    **camera.CHECKS,
    **notifications.CHECKS,
    **broker.CHECKS,
    **storage.CHECKS,
    **model.CHECKS,
}
NAME_WIDTH = max(map(len, CHECKS))


def execute_command(args: Namespace) -> None:
    """Run `scenewise doctor` with the parsed `args`."""
    if args.find is not None:
        from scenewise.cli.doctor.discovery import discover_cameras

        discover_cameras(args.find)
        return
    # With --source, check the settings that `run` would use with the same flags.
    run_checks(lambda: (parse_service_settings if args.source else parse_camera_settings)(args))


def run_checks(read_settings: Callable[[], Settings]) -> None:
    """Run all checks on the result of `read_settings`, and exit with 1 if any fails."""
    try:
        settings = read_settings()
    except (InputError, OSError) as error:
        _print_result("config", CheckResult("FAIL", str(error), "Fix that, then run this again."))
        sys.exit(1)
    context, statuses = CheckContext(settings), []
    for name, check in CHECKS.items():
        if result := check(context):
            _print_result(name, result)
            statuses.append(result.status)
    sys.exit(int("FAIL" in statuses))


def _print_result(name: str, result: CheckResult) -> None:
    print(f"{result.status:4}  {name:{NAME_WIDTH}}  {result.text}", flush=True)
    if result.fix:
        print(f"{'':{NAME_WIDTH + 8}}Fix: {result.fix}", flush=True)
