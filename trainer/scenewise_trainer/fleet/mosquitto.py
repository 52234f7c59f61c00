"""Generates Mosquitto's password file, and an ACL that restricts each camera to its topics."""

import base64
import hashlib
import secrets
from collections.abc import Iterator, Mapping

from scenewise.device.hostname import derive_hostname
from scenewise.integrations.fleet.protocol import STARTERS_TOPIC, TOPIC_ROOT, get_camera_topic
from scenewise.integrations.homeassistant.ids import get_discovery_topic

OWNER, READER, HOME = "scenewise-owner", "scenewise-reader", "scenewise-home"
PBKDF2_ITERATIONS = 101  # Mosquitto's default, which suffices for 100-bit random passwords


def get_account_name(camera: str) -> str:
    """Return the broker user name of the camera named `camera`."""
    return f"camera-{derive_hostname(camera)}"


def format_password_file(passwords: Mapping[str, str]) -> str:
    """Return a Mosquitto password file for `passwords` ({user: password})."""
    lines = []
    for user, password in passwords.items():
        salt = secrets.token_bytes(12)
        digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, PBKDF2_ITERATIONS)
        encoded = "$".join(base64.b64encode(part).decode() for part in (salt, digest))
        lines.append(f"{user}:$7${PBKDF2_ITERATIONS}${encoded}\n")
    return "".join(lines)


def format_acl(prefixes: Mapping[str, str]) -> str:
    """Return a Mosquitto ACL for `prefixes` ({camera name: discovery prefix})."""
    discovery = [f"readwrite {prefix}/#" for prefix in sorted(set(prefixes.values()))]
    rules = {
        OWNER: ["readwrite scenewise/#", f"readwrite {TOPIC_ROOT}/#"],
        READER: ["read scenewise/#"],
        HOME: ["read scenewise/#", "write scenewise/+/command", *discovery],
        **{
            get_account_name(name): list(_list_camera_rules(name, prefix))
            for name, prefix in prefixes.items()
        },
    }
    return "\n".join(
        f"user {user}\n" + "".join(f"topic {rule}\n" for rule in topics)
        for user, topics in rules.items()
    )


def _list_camera_rules(name: str, prefix: str) -> Iterator[str]:
    yield f"readwrite scenewise/{name}/#"
    yield f"readwrite {get_camera_topic(name, '#')}"
    yield f"read {STARTERS_TOPIC}/#"
    yield f"write {get_discovery_topic(name, prefix)}"
    yield f"read {prefix}/status"
