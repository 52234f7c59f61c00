"""The handler that arms, disarms or snoozes all cameras."""

import asyncio

from aiohttp import web
from msgspec import Struct

from scenewise.core.errors import InputError
from scenewise.integrations.web.house.client import CameraError, get_client
from scenewise.integrations.web.house.registry import Member
from scenewise.integrations.web.route_helpers import make_json_response, parse_body
from scenewise.service.arming import make_snooze_changes


class ArmingRequest(Struct, forbid_unknown_fields=True):
    armed: bool | None = None  # either value also ends a snooze
    snooze_minutes: float | None = None


async def set_arming(request: web.Request) -> web.Response:
    """Send the ArmingRequest in `request` to all cameras at once, and list those that failed."""
    client, body = get_client(request), await parse_body(request, ArmingRequest)
    if (body.armed is None) == (body.snooze_minutes is None):
        raise InputError("give either armed or snooze_minutes")
    changes: dict[str, object] = {"armed": body.armed, "snooze_until": None}
    method, path = "PATCH", "settings"
    if body.snooze_minutes is not None:
        make_snooze_changes(body.snooze_minutes)  # validates; each camera uses its own clock
        method, path, changes = "POST", "snooze", {"minutes": body.snooze_minutes}

    async def send_changes(member: Member) -> dict[str, str] | None:
        try:
            await client.request_json(member, method, path, dict, json=changes)
        except CameraError as error:
            return {"camera": member.id, "name": member.name, "error": str(error)}
        return None

    failures = await asyncio.gather(*map(send_changes, client.list_members()))
    return make_json_response({"failures": list(filter(None, failures))})
