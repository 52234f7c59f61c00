"""The check of the addresses in `notify`. It sends nothing."""

from scenewise.cli.doctor.context import CheckContext, CheckResult
from scenewise.config.notify_addresses import redact_address
from scenewise.core.errors import InputError
from scenewise.integrations.notifications.delivery import Destination
from scenewise.integrations.notifications.selection import describe_unknown_zones

FIX = "Check notify and notify_zones, then send a test from the page's settings."


def check_notify(context: CheckContext) -> CheckResult | None:
    """Validate the addresses of `context`, and report the running service's delivery errors."""
    settings, health = context.settings, context.health or {}
    if not settings.notify:
        return None
    try:
        for address in settings.notify:
            Destination(address)
    except InputError as error:
        return CheckResult("FAIL", str(error), FIX)
    if problem := health.get("notify_problem") or describe_unknown_zones(settings):
        return CheckResult("FAIL", f"{problem}; {health.get('notify_queue', 0)} waiting", FIX)
    return CheckResult("ok", f"to {', '.join(map(redact_address, settings.notify))}")


CHECKS = {"notify": check_notify}
