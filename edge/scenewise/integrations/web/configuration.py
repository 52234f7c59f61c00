"""Routes that read and change settings. Responses never include passwords."""

import asyncio
import zoneinfo
from pathlib import Path
from typing import Any

from aiohttp import web
from msgspec import Struct
from msgspec.structs import asdict, replace

from scenewise.config import areas
from scenewise.config.credentials import split_credentials
from scenewise.config.listener import uses_https
from scenewise.config.settings import Settings, apply_changes, is_stream, load_settings
from scenewise.config.view import View, transform_areas
from scenewise.core.errors import InputError
from scenewise.integrations.web.certificate import load_tls_context
from scenewise.integrations.web.connection_changes import (
    DEPENDENT_KEYS,
    complete_changes,
    list_removed_keys,
)
from scenewise.integrations.web.context import WebContext
from scenewise.integrations.web.endpoint import Endpoint
from scenewise.integrations.web.notify_addresses import (
    AddressChange,
    apply_address_change,
    describe_addresses,
)
from scenewise.integrations.web.route_helpers import (
    EditConflictError,
    HttpError,
    get_context,
    get_service,
    make_json_response,
    parse_body,
    run_command,
)
from scenewise.mqtt.broker import accepts_commands
from scenewise.service.area_alignment import align_areas_to_saved_views, find_moved_area_keys
from scenewise.service.arming import make_snooze_changes
from scenewise.service.runtime import Service
from scenewise.sources.errors import redact_source

routes = web.RouteTableDef()

PUBLIC_KEYS = (
    *("alerts", "armed", "schedule", "snooze_until", "time_zone", "labels", "silent_labels"),
    *("sensitivity", "frozen", "rotation", "flip", "clips", "clip_sound", "media_days"),
    *("notify_labels", "notify_zones", "notify_cooldown_minutes"),
    *("mqtt_commands", "web_https", *areas.AREA_KEYS),
)
CHANGEABLE = (
    *PUBLIC_KEYS,
    "notify",
    *(
        key
        for address_key, dependent_keys in DEPENDENT_KEYS.items()
        for key in (address_key, *dependent_keys)
    ),
)
EDIT_LOCK = web.AppKey("editing", asyncio.Lock)


class Snooze(Struct, forbid_unknown_fields=True):
    minutes: float


class AreaChange(Struct, forbid_unknown_fields=True):
    old: dict[str, Any] | None = None
    new: dict[str, Any] | None = None
    view: tuple[int, str] | None = None  # the rotation and flip when the area was drawn


@routes.get("/api/settings")
async def get_settings(request: web.Request) -> web.Response:
    """Return the settings that the web UI shows."""
    return make_json_response(build_settings_view(get_context(request)))


@routes.patch("/api/settings")
async def patch_settings(request: web.Request) -> web.Response:
    """Apply and save the changes in the body of `request`."""
    service, changes = get_service(request), await parse_changes(request)
    if "web_https" in changes:
        await prepare_certificate(service, changes)
    async with request.app[EDIT_LOCK]:
        if edited := await _load_edits(request, [key for key in changes if key in areas.AREA_KEYS]):
            loaded = "the settings file was edited, and is now loaded; try again"
            raise HttpError(409, f"{', '.join(edited)}: {loaded}")
        await run_command(request, "configure", changes=changes)
    return make_json_response(build_settings_view(get_context(request)))


@routes.post("/api/settings/preview")
async def preview_changes(request: web.Request) -> web.Response:
    """List the stored values that a PATCH with the same body would remove. Nothing is saved."""
    service, changes = get_service(request), await parse_changes(request)
    new = apply_changes(service.settings, changes, service.config_path.parent)
    return make_json_response({"removed": list_removed_keys(service.settings, new)})


@routes.post("/api/areas/{key:zones|lines|ignore|masks|regions}")
async def change_area(request: web.Request) -> web.Response:
    """Add, replace or delete one area, preserving concurrent changes to others. Idempotent."""
    key, body = request.match_info["key"], await parse_body(request, AreaChange)
    async with request.app[EDIT_LOCK]:
        await _load_edits(request, [key])
        current = get_service(request).settings
        if body.view not in (None, (current.rotation, current.flip)):
            raise HttpError(409, "the picture has been turned meanwhile: draw it again")
        old, new = (_parse_area(key, table) for table in (body.old, body.new))
        await run_command(
            request, "configure", changes={key: _replace_area(getattr(current, key), old, new)}
        )
    return make_json_response(build_settings_view(get_context(request)))


@routes.get("/api/time-zones")
async def list_time_zones(_: web.Request) -> web.Response:
    """Return the names that the setting `time_zone` accepts on this host."""
    names = await asyncio.to_thread(zoneinfo.available_timezones)
    return make_json_response({"time_zones": sorted(names - {"localtime", "Factory"})})


@routes.post("/api/notify")
async def change_notify_address(request: web.Request) -> web.Response:
    """Add or remove one address in `notify`, as the body of `request` says. Idempotent."""
    change = await parse_body(request, AddressChange)
    async with request.app[EDIT_LOCK]:
        service = get_service(request)
        addresses = service.settings.notify
        if service.config_path.exists():  # it may have been edited since it was loaded
            addresses = (await asyncio.to_thread(load_settings, service.config_path, {})).notify
        await run_command(
            request, "configure", changes={"notify": apply_address_change(addresses, change)}
        )
    return make_json_response(build_settings_view(get_context(request)))


@routes.post("/api/snooze")
async def set_snooze(request: web.Request) -> web.Response:
    """Suppress notifications for the `minutes` in the body of `request`; 0 ends the snooze."""
    await run_command(
        request,
        "configure",
        changes=make_snooze_changes((await parse_body(request, Snooze)).minutes),
    )
    return make_json_response(build_settings_view(get_context(request)))


@routes.post("/api/setup")
async def finish_setup(request: web.Request) -> web.Response:
    """Record that the setup wizard is complete."""
    await asyncio.to_thread(get_context(request).web_state.finish_set_up)
    return make_json_response(build_settings_view(get_context(request)))


def build_settings_view(context: WebContext) -> dict[str, Any]:
    """Return the settings of `context` as the API reports them, without credentials."""
    revision, current = context.relay.event_changes, context.service.settings
    return {key: getattr(current, key) for key in ("name", "flags", *PUBLIC_KEYS)} | {
        **{
            key: _redact_address(getattr(current, key))
            for key in ("source", "record_source", "broker")
        },
        "notify": describe_addresses(current.notify),
        "known_labels": context.service.snapshot.alert_labels,
        "obeys_commands": accepts_commands(current),
        "web_https": uses_https(current),
        "has_password": bool(current.web_password),
        "has_token": bool(current.web_token),
        "has_certificate": bool(current.web_certificate),
        "is_set_up": context.web_state.is_set_up,
        "revision": revision,  # responses can arrive out of order
    }


async def parse_changes(request: web.Request) -> dict[str, Any]:
    """Return the settings changes in `request`, with the dependent changes that they imply."""
    changes = await parse_body(request, dict[str, Any])
    if unknown_keys := [key for key in changes if key not in CHANGEABLE]:
        raise InputError(
            f"{unknown_keys[0][:40]!r} cannot be set here, only {', '.join(CHANGEABLE)}"
        )
    return complete_changes(get_service(request).settings, changes)


async def prepare_certificate(service: Service, changes: dict[str, Any]) -> None:
    """Load or create the certificate that the page needs after `changes`, or raise InputError.

    Call this before `changes` are applied, while the page can still report a failure.
    """
    endpoint = Endpoint.from_settings(
        apply_changes(service.settings, changes, service.config_path.parent)
    )
    await asyncio.to_thread(load_tls_context, endpoint, service.state_directory)


async def _load_edits(request: web.Request, keys: list[str]) -> list[str]:
    """Load manual config file edits of `keys`, and return the edited keys.

    Area lists are saved as a unit, which would otherwise overwrite those edits.
    """
    if edited := await asyncio.to_thread(_read_unloaded_edits, get_service(request), keys):
        await run_command(request, "configure", changes=edited, persist=False)
    return list(edited)


def _read_unloaded_edits(service: Service, keys: list[str]) -> dict[str, Any]:
    current = service.settings
    if not (keys and service.config_path.exists()):
        return {}
    file_settings = align_areas_to_saved_views(
        replace(load_settings(service.config_path, {}), state=current.state)
    )
    lists = {key: getattr(file_settings, key) for key in keys}
    loaded = transform_areas(replace(current, **lists), lambda _: View.from_settings(file_settings))
    return {
        key: getattr(loaded, key) for key in find_moved_area_keys(current, loaded) if key in keys
    }


def _parse_area(key: str, table: dict[str, Any] | None) -> areas.Area | None:
    return getattr(apply_changes(Settings(), {key: [table]}, Path()), key)[0] if table else None


def _replace_area(
    current_areas: tuple[areas.Area, ...], old: areas.Area | None, new: areas.Area | None
) -> list[areas.Area]:
    if not old:
        return [*current_areas, new] if new and new not in current_areas else list(current_areas)
    # Another client may have changed the area, or this request may be a retry.
    equal_areas = [area for area in current_areas if area == old] or [
        area for area in current_areas if new and (area.name, area.points) == (new.name, new.points)
    ]
    same_name_areas = [area for area in current_areas if old.name and area.name == old.name]
    if not (
        matches := equal_areas
        or same_name_areas
        or [area for area in current_areas if area.points == old.points]
    ):
        raise EditConflictError("it has been changed or deleted on another device")
    index = current_areas.index(matches[0])
    merged = [_merge_area(old, matches[0], new)] if new else []
    return [*current_areas[:index], *merged, *current_areas[index + 1 :]]


def _merge_area(old: areas.Area, current: areas.Area, new: areas.Area) -> areas.Area:
    """Return `current` with the fields that differ between `old` and `new`."""
    changes = {key: value for key, value in asdict(new).items() if value != getattr(old, key)}
    if any(getattr(current, key) not in (getattr(old, key), changes[key]) for key in changes):
        raise EditConflictError("it has been changed on another device")
    return replace(current, **changes)


def _redact_address(address: str | None) -> str | None:
    return address and redact_source(
        split_credentials(address).url if is_stream(address) else address
    )
