"""Handlers that list, add and remove the cameras of the page. Responses never include tokens."""

import asyncio
import secrets
from contextlib import suppress
from typing import Any

from aiohttp import web
from msgspec import Struct, structs

from scenewise.core.errors import InputError
from scenewise.integrations.web.house import local_cameras, pairing
from scenewise.integrations.web.house.client import CameraError, HouseClient, get_client
from scenewise.integrations.web.house.registry import HUB_ID, Access, Member
from scenewise.integrations.web.route_helpers import (
    get_service,
    make_json_response,
    parse_body,
    run_in_thread,
)


class PairingRequest(Struct, forbid_unknown_fields=True):
    address: str
    password: str
    fingerprint: str | None = None


class InstanceRequest(Struct, forbid_unknown_fields=True):
    name: str
    source: str | None = None
    source_user: str | None = None
    source_password: str | None = None
    record_source: str | None = None


async def list_cameras(request: web.Request) -> web.Response:
    """Return the cameras of the hub that received `request`, without contacting them."""
    return make_json_response(
        {
            "cameras": [_serialise_member(member) for member in get_client(request).list_members()],
            "can_add_local": local_cameras.can_start_instances(),
        }
    )


async def pair_camera(request: web.Request) -> web.Response:
    """Add the camera in the PairingRequest of `request`, or renew the pairing at that address."""
    client, body = get_client(request), await parse_body(request, PairingRequest)
    if not get_service(request).settings.web_password:
        raise InputError("set a password for this page first, since it will open that camera too")
    url, fingerprint = (
        pairing.parse_address(body.address),
        pairing.parse_fingerprint(body.fingerprint),
    )
    async with client.edit_lock:
        previous = next((member for member in client.list_members() if member.url == url), None)
        if not previous:
            client.registry.check_capacity()
        result = await pairing.request_pairing(client, Access(url, "", fingerprint), body.password)
        member_id = previous.id if previous else secrets.token_hex(4)
        member = Member(member_id, result.name, None, url, result.token, fingerprint)
        try:
            _check_name_is_unique(client, member)
            await asyncio.to_thread(client.registry.set_member, member.id, member)
        except InputError:
            await _revoke_token(client, member)
            raise
        if previous:
            await _revoke_token(client, structs.replace(member, token=previous.token))
    return make_json_response(_serialise_member(member))


async def add_local_camera(request: web.Request) -> web.Response:
    """Start and add the camera in the InstanceRequest of `request`."""
    client, body = get_client(request), await parse_body(request, InstanceRequest)
    if not local_cameras.can_start_instances():
        raise InputError("only an installed service can start a camera: start one, and pair it")
    name = "-".join(body.name.lower().split())
    member = Member(secrets.token_hex(4), name, instance=name)
    source_settings = {k: v or None for k, v in structs.asdict(body).items() if k != "name"}
    async with client.edit_lock:
        client.registry.check_capacity()
        _check_name_is_unique(client, member)
        settings = get_service(request).settings
        await run_in_thread(local_cameras.start_instance, settings, name, source_settings)
        await asyncio.to_thread(client.registry.set_member, member.id, member)
    return make_json_response(_serialise_member(member))


async def remove_camera(request: web.Request) -> web.Response:
    """Remove the camera in the path of `request`. A local one is stopped, and keeps its state."""
    client = get_client(request)
    async with client.edit_lock:
        member = client.get_member(request.match_info["camera"])
        if member.id == HUB_ID:
            raise InputError("the camera that serves this page cannot be removed from it")
        if member.instance and local_cameras.can_start_instances():
            await run_in_thread(local_cameras.stop_instance, member.instance)
        await asyncio.to_thread(client.registry.set_member, member.id, None)
    if member.url:
        await _revoke_token(client, member)
    return make_json_response({})


def _check_name_is_unique(client: HouseClient, member: Member) -> None:
    for other in client.list_members():
        if other.id != member.id and other.name.casefold() == member.name.casefold():
            raise InputError(f"this page already has a camera named {other.name}")


async def _revoke_token(client: HouseClient, member: Member) -> None:
    with suppress(CameraError):  # the hub discards the token regardless
        await client.request_json(member, "DELETE", "pairings", dict)


def _serialise_member(member: Member) -> dict[str, Any]:
    return {"id": member.id, "name": member.name, "address": member.url}
