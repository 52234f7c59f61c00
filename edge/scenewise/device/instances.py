"""Enables or disables an instance of scenewise@.service for the unprivileged service.

scenewise-instances.socket runs this as root for each connection. The request is one line,
`enable NAME` or `disable NAME`, and nothing else is accepted from the client.
"""

import subprocess
import sys

from scenewise.config.instances import SUCCESS_REPLY, check_instance_name
from scenewise.core.errors import InputError

MAX_REQUEST_BYTES = 64


def handle_request(request: bytes) -> str:
    """Execute the line `request`. Return SUCCESS_REPLY or an error message."""
    action, _, name = request.decode("ascii", "replace").removesuffix("\n").partition(" ")
    if action not in ("enable", "disable"):
        return "the request must be `enable NAME` or `disable NAME`"
    try:
        check_instance_name(name)
    except InputError as error:
        return str(error)
    unit = f"scenewise@{name}.service"
    if subprocess.run(["systemctl", "--quiet", action, "--now", unit]).returncode:
        return f"systemd could not {action} {unit}: see journalctl -u {unit}"
    return SUCCESS_REPLY


if __name__ == "__main__":
    print(handle_request(sys.stdin.buffer.readline(MAX_REQUEST_BYTES)))
