"""The checks that alerts can be raised and delivered."""

import time

from scenewise.cli.doctor.context import CheckContext, CheckResult
from scenewise.core.errors import InputError
from scenewise.mqtt import check
from scenewise.service import arming
from scenewise.service.arming import find_alert_problem, get_arming_state
from scenewise.service.control import send_command

RENAME_FIX = "Give each camera on the broker a name of its own, with the setting name."
BROKER_FIXES: dict[str | None, str] = {  # by InputError.code
    "broker_access_list": "Correct the broker's access list, and reload it.",
    "broker_login": "Set broker_user and broker_password to a login that it knows.",
    "broker_tls": "Check broker_ca, broker_certificate and broker_key, the host name and clock.",
    "broker_user_missing": "Set broker_user to the login that the password belongs to.",
    "broker_settings": "Check the settings that begin with broker_.",
}
# For an error that only the running service's connection has.
SERVICE_FIX = (
    "Check that each camera has its own name, and the broker's access list, max_packet_size and "
    "message_size_limit."
)
NO_BROKER_FIX = "Check that it runs, that it listens beyond its own host, and the broker setting."
ALERT_FIXES = {
    arming.ALERTS_OFF: "Turn them on, on the page or with alerts = true.",
    arming.NO_ALERT_LABEL: 'Choose some, on the page or with labels = ["person"].',
    arming.FULLY_MASKED: "Delete one of them, or make it smaller.",
}


def check_broker(context: CheckContext) -> CheckResult:
    """Test the broker of `context`, through the running service if there is one."""
    settings, health = context.settings, context.health or {}
    problem = health.get("broker_problem")
    if not (settings.broker or health.get("broker") or problem):
        if settings.notify:
            return CheckResult("ok", "none is set, and notify needs none")
        fix = 'Set notify = ["ntfy://TOPIC"] or broker = "mqtt://HOST" to have alerts sent.'
        return CheckResult("warn", "none is set, so alerts are only stored and logged", fix)
    backlog_note = f"; {health['outbox']} messages wait" if health.get("outbox") else ""
    try:
        result = send_command(settings, "check_broker", broker=settings.broker)
        result = result or check.check_broker(settings)
    except InputError as error:
        return CheckResult(
            "FAIL", f"{error}{backlog_note}", BROKER_FIXES.get(error.code, NO_BROKER_FIX)
        )
    if problem:
        return CheckResult("FAIL", problem + backlog_note, SERVICE_FIX)
    if result["is_online"] and not health:
        return CheckResult(
            "warn", f"another camera named {settings.name!r} is online there", RENAME_FIX
        )
    return CheckResult("ok", f"{result['broker']} lets us in{backlog_note}")


def check_alerts(context: CheckContext) -> CheckResult:
    """Check that the settings of `context` allow an alert, and that it is armed."""
    settings, health = context.settings, context.health
    problem = health["alert_problem"] if health else find_alert_problem(settings, settings.labels)
    if problem:
        return CheckResult("warn", f"nothing can alert: {problem}", ALERT_FIXES.get(problem, ""))
    state = health["arming"] if health else get_arming_state(settings, time.time())
    if state != "armed":
        fix = "If that is not meant, see armed, schedule, time_zone and the snooze, on the page."
        return CheckResult("warn", f"{state}: events are recorded, but nobody is notified", fix)
    return CheckResult("ok", "on, and armed")


CHECKS = {"broker": check_broker, "alerts": check_alerts}
