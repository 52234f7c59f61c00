"""Keeps each area on the same part of the scene when `rotation`, `flip` or `size` changes.

The settings file does not say which view an area was drawn on, so `areas.json` records it.
"""

import logging
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from scenewise.config.areas import AREA_KEYS, Area, Point
from scenewise.config.config_file import edit_config
from scenewise.config.settings import Settings, is_device
from scenewise.config.view import View, list_areas, transform_areas
from scenewise.core.errors import InputError
from scenewise.sources import factory
from scenewise.sources.base import DEFAULT_CAPTURE_SIZE
from scenewise.sources.cropped_view import (
    convert_to_full_view,
    list_crop_scales,
    read_sensor_models,
)
from scenewise.sources.picamera import MAIN_WIDTH
from scenewise.sources.video import FRAME_SIDE_LIMITS
from scenewise.storage.json_file import JsonFile

log = logging.getLogger(__name__)

# Deleted areas stay on record, because a redeployed settings file can restore them.
MAX_SAVED_VIEWS = 512

ViewsByPoints = dict[tuple[Point, ...], View]


class _SavedViews(msgspec.Struct):
    views: list[tuple[tuple[Point, ...], View]] = msgspec.field(default_factory=list, name="views")
    # Of the view that was last shown, on which any area that is not in `views` was drawn.
    is_whole: bool = msgspec.field(default=True, name="is_whole")


def align_areas_at_start(settings: Settings) -> Settings:
    """Return `settings` with aligned areas, and update the settings file and `areas.json`."""
    views = _load_views(settings)
    aligned = _align_and_migrate(settings, views)
    # First, and with the original points, in case the settings file cannot be written.
    save_area_views(aligned, views)
    marker = get_view_marker(aligned) if not settings.whole_view else {}
    aligned = replace(aligned, **marker)
    config = Path(aligned.config or "")
    if moved_keys := find_moved_area_keys(settings, aligned):
        log.info("The view has changed, so %s moved with it", ", ".join(moved_keys))
        changes = {key: getattr(aligned, key) for key in moved_keys if key not in aligned.flags}
        try:
            edit_config(config, changes | marker)
        except InputError as error:
            log.warning("%s; its areas are moved again at each start", error)
    elif marker:
        with suppress(InputError):  # areas.json records it too
            edit_config(config, marker)
    return aligned


def get_view_marker(settings: Settings) -> dict[str, bool]:
    """Return the entry that marks the areas of `settings` as migrated, if their file needs it.

    Without it, they would be migrated a second time for a new state directory.
    """
    is_needed = list_areas(settings) and _may_have_cropped(settings)
    return {"whole_view": True} if is_needed and settings.whole_view is not False else {}


def align_areas_to_saved_views(settings: Settings) -> Settings:
    """Return `settings`, as read from the file, with each area moved to the current view."""
    return _align_and_migrate(settings, _load_views(settings))


def align_areas_after_change(old: Settings, new: Settings) -> Settings:
    """Return `new` with the areas of `old` moved to its view. Other areas already refer to it."""
    if new.size != old.size:
        new = replace(new, keeps_sensor_shape=False)
    view, new = View.from_settings(old), replace(new, whole_view=old.whole_view)
    return _align_areas(new, {area.points: view for area in list_areas(old)})


def find_moved_area_keys(old: Settings, new: Settings) -> list[str]:
    """Return the keys in AREA_KEYS whose values differ between `old` and `new`."""
    return [key for key in AREA_KEYS if getattr(old, key) != getattr(new, key)]


def save_area_views(settings: Settings, original_views: ViewsByPoints | None = None) -> None:
    """Record `original_views`, and the current view for each area of `settings`."""
    view = View.from_settings(settings)
    current = (original_views or {}) | {area.points: view for area in list_areas(settings)}
    if not (current or _may_have_cropped(settings)):
        return
    file = _open_views_file(settings)
    earlier = [entry for entry in (file.load() or _SavedViews()).views if entry[0] not in current]
    file.save(_SavedViews([*earlier, *current.items()][-MAX_SAVED_VIEWS:], view.is_whole))


def _load_views(settings: Settings) -> ViewsByPoints:
    """Return the view that each area of `settings` was drawn on. An uncropped new area has none."""
    saved = _open_views_file(settings).load()
    saved = saved or _SavedViews(is_whole=not _may_have_cropped(settings))
    saved_views, areas = dict(saved.views), list_areas(settings)
    views = {area.points: saved_views[area.points] for area in areas if area.points in saved_views}
    if saved.is_whole if views or settings.whole_view is None else settings.whole_view:
        return views
    size = list(views.values())[-1].size if views else settings.size
    cropped_view = View(settings.rotation, settings.flip, size, is_whole=False)
    return {area.points: views.get(area.points, cropped_view) for area in areas}


def _align_and_migrate(settings: Settings, views: ViewsByPoints) -> Settings:
    """Align the areas, after converting those that `views` marks as cropped to the full view."""
    if all(view.is_whole for view in views.values()):
        whole_view = None if settings.whole_view is None else True
        return _align_areas(replace(settings, whole_view=whole_view), views)
    source = _resolve_source(settings)
    if source.startswith(("picamera", "jetson")) and not factory.find_attached_camera():
        # The crop depends on the sensor. `capture_frames` refuses these settings until a restart.
        return _align_areas(replace(settings, whole_view=False), views)
    models, migrated_views = read_sensor_models(factory.DEVICES), dict(views)

    def migrate_area(area: Area) -> Area:
        view = views.get(area.points)
        if view and not view.is_whole:
            scales = list_crop_scales(source, models, view.size, settings.rate)
            area = convert_to_full_view(area, view, scales)
            migrated_views[area.points] = replace(view, is_whole=True)
        return area

    areas = {key: tuple(map(migrate_area, getattr(settings, key))) for key in AREA_KEYS}
    return _align_areas(replace(settings, whole_view=True, **areas), migrated_views)


def _align_areas(settings: Settings, views: ViewsByPoints) -> Settings:
    if used_views := [views[area.points] for area in list_areas(settings) if area.points in views]:
        settings = _constrain_size(settings, used_views[-1].size)  # masks are last, and matter most
    return transform_areas(
        settings, lambda area: views.get(area.points, View.from_settings(settings))
    )


def _resolve_source(settings: Settings) -> str:
    return settings.source or factory.find_attached_camera() or "picamera"


def _may_have_cropped(settings: Settings) -> bool:
    """Return whether release 0.3.0 may have cropped the view of this `source` at this `size`."""
    source = _resolve_source(settings)
    is_sized_pi = source.startswith("picamera") and settings.size is not None
    return is_device(source) and (is_sized_pi or source.startswith("jetson"))


def _constrain_size(settings: Settings, drawn_size: tuple[int, int] | None) -> Settings:
    """Keep the field of view of `drawn_size`. Pi and USB cameras crop according to `size`."""
    if View.from_settings(settings).size == drawn_size:
        return settings
    source = _resolve_source(settings)
    if not is_device(source) or source.startswith("jetson"):
        return settings
    requested, (width, height) = settings.size, drawn_size or DEFAULT_CAPTURE_SIZE
    if not source.startswith("picamera"):  # USB modes crop differently even at one aspect ratio
        if (requested or DEFAULT_CAPTURE_SIZE) == (width, height):
            return settings
        constrained = replace(settings, size=drawn_size)
    elif settings.whole_view is False:  # the pending migration depends on the exact size
        constrained = replace(settings, size=drawn_size)
    elif not drawn_size:
        constrained = replace(settings, keeps_sensor_shape=True)
    elif requested and requested[0] * height == requested[1] * width:
        return settings
    else:
        new_width, (min_side, max_side) = (requested or (MAIN_WIDTH,))[0], FRAME_SIDE_LIMITS
        new_height = min(max(round(new_width * height / width), min_side), max_side)
        constrained = replace(settings, size=(new_width, new_height))
    log.warning(
        "size is limited to the view that the zones and masks were drawn on. "
        "For another view, delete them all, restart, and draw them again."
    )
    return constrained


def _open_views_file(settings: Settings) -> JsonFile[_SavedViews]:
    consequence = "areas are assumed to match the current view"
    return JsonFile(Path(settings.state or "") / "areas.json", _SavedViews, consequence, version=2)
