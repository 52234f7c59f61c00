"""The check of the settings file."""

from pathlib import Path

from scenewise.cli.doctor.context import CheckContext, CheckResult


def check_config(context: CheckContext) -> CheckResult:
    """Report the settings file of `context`; warn if its passwords are world-readable."""
    path = Path(context.settings.config or "")
    service_status = "the service is running" if context.health else "the service is not running"
    if not path.exists():
        return CheckResult("ok", f"there is no {path}, so the defaults hold; {service_status}")
    urls = f"{context.settings.source}{context.settings.record_source}{context.settings.broker}"
    has_secret = "@" in urls or context.settings.source_password or context.settings.broker_password
    is_world_readable = path.stat().st_mode & 0o004 and path.parent.stat().st_mode & 0o001
    if (has_secret or context.settings.notify) and is_world_readable:
        return CheckResult("warn", f"every user can read the passwords in {path}", "chmod o-r it.")
    return CheckResult("ok", f"{path} is valid; {service_status}")


CHECKS = {"config": check_config}
