"""Builds the components of a camera's discovery message."""

from collections.abc import Iterator, Sequence
from typing import Any

from scenewise.analysis.parcels.monitor import EVENT_KIND as PARCEL_EVENT_TYPE
from scenewise.config.areas import DIRECTIONS, LabelFilteredArea, Region, normalise_name
from scenewise.config.settings import Settings
from scenewise.core.object_classes import OBJECT_CLASSES
from scenewise.integrations.homeassistant import schedule_text
from scenewise.integrations.homeassistant.ids import make_entity_key
from scenewise.mqtt.broker import accepts_commands
from scenewise.service.region_reporter import EVENT_KIND as REGION_EVENT_TYPE
from scenewise.service.region_reporter import UNKNOWN

Component = dict[str, Any]
KeyedComponents = Iterator[tuple[str, Component]]

CAMERA_KEY = "camera"  # entity key of the whole frame, as opposed to a zone or a line
SUMMARY_EVENT_TYPE = "summary"  # the only event type that is not a label
ICONS = {"person": "mdi:walk", "vehicle": "mdi:car", "animal": "mdi:paw"}
SWITCHES = {
    "alerts": "mdi:bell",
    "learning": "mdi:school",
    "armed": "mdi:shield-home",
    "snooze": "mdi:bell-sleep",
}
SNOOZE_MINUTES = 60
HEALTH_SENSORS = {  # health field: (name, unit, icon or device class)
    "frame_rate": ("Frame rate", "fps", "mdi:filmstrip"),
    "cpu_percent": ("CPU", "%", "mdi:chip"),
    "memory_mib": ("Memory", "MiB", "data_size"),
    "disk_free_mib": ("Free disk", "MiB", "data_size"),
    "temperature": ("Temperature", "°C", "temperature"),
    "model_version": ("Model version", "", "mdi:school"),
}


def make_area_key(area_type: str, name: str) -> str:
    """Return the entity key of the area `name`, whose `area_type` is such as "zone"."""
    return f"{area_type}-{make_entity_key(normalise_name(name))}"


def build_components(settings: Settings, labels: Sequence[str]) -> dict[str, Component]:
    """Return the components for `settings` and `labels`, by key. `~` is the topic prefix."""
    zones = {zone.name: _list_area_labels(zone, labels) for zone in settings.zones}
    lines = {line.name: _list_area_labels(line, labels) for line in settings.lines}
    all_labels = list(dict.fromkeys(sum((*zones.values(), *lines.values()), list(labels))))
    components = dict(
        _build_presence_sensors(CAMERA_KEY, "", "value_json.labels", "value_json.kinds", all_labels)
    )
    components[f"{CAMERA_KEY}-alert"] = _build_alert_event(CAMERA_KEY, "Alert", all_labels)
    for name in zones:
        key = make_area_key("zone", name)
        counts, classes = (
            _format_lookup(f"value_json.{field}", name, "{}") for field in ("zones", "zone_kinds")
        )
        components.update(_build_presence_sensors(key, name, counts, classes, zones[name]))
        components[f"{key}-alert"] = _build_alert_event(key, f"{name} alert", all_labels)
    for zone in settings.zones:
        if not zone.labels or {*map(normalise_name, zone.labels)} - {"person", "animal"}:
            components.update(_build_parked_sensors(make_area_key("zone", zone.name), zone.name))
    if parcel_zones := [zone.name for zone in settings.zones if zone.parcels]:
        if PARCEL_EVENT_TYPE not in all_labels:
            components[f"{CAMERA_KEY}-alert"]["event_types"].append(PARCEL_EVENT_TYPE)
        for name in parcel_zones:
            components.update(_build_parcel_sensors(make_area_key("zone", name), name))
    if settings.regions and REGION_EVENT_TYPE not in all_labels:
        components[f"{CAMERA_KEY}-alert"]["event_types"].append(REGION_EVENT_TYPE)
    for region in settings.regions:
        components[make_area_key("region", region.name)] = _build_region_sensor(region)
    for name in lines:
        key = make_area_key("line", name)
        components.update(_build_crossing_sensors(key, name))
        components[f"{key}-alert"] = _build_alert_event(key, f"{name} crossing", all_labels)
    components.update(_build_image_entities() if settings.mqtt_pictures else ())
    components.update(_build_controls(settings) if accepts_commands(settings) else ())
    components["arming"] = _build_sensor(
        "Arming", "controls", "value_json.arming", icon="mdi:shield-home"
    )
    components.update(_build_diagnostics())
    return components


def _list_area_labels(area: LabelFilteredArea, labels: Sequence[str]) -> list[str]:
    """Return the labels that `area` can report. A taught label can have any object class."""
    if not area.labels:
        return list(labels)
    classes = [
        object_class
        for object_class in OBJECT_CLASSES
        if area.lists_label(object_class, object_class)
    ]
    return classes + [
        label
        for label in labels
        if label not in OBJECT_CLASSES and (classes or area.lists_label(label, ""))
    ]


def _format_lookup(mapping: str, name: str, default: str) -> str:
    """Return a template expression for `mapping[name]`, with `name` escaped as a literal."""
    quoted = "".join(c if c.isalnum() or c == " " else f"\\U{ord(c):08x}" for c in name)
    return f"{mapping}.get('{quoted}', {default})"


def _format_title(*words: str) -> str:
    text = " ".join(filter(None, words))
    return text[0].upper() + text[1:]


def _build_presence_sensors(
    key: str, area_name: str, counts: str, classes: str, labels: list[str]
) -> KeyedComponents:
    count_templates = {"any": ("", f"{counts}.values() | sum")}
    count_templates |= {
        f"label-{make_entity_key(label)}": (
            label,
            _format_lookup(classes if label in OBJECT_CLASSES else counts, label, "0"),
        )
        for label in labels
    }
    for suffix, (label, count) in count_templates.items():
        occupancy = _build_binary_sensor(
            _format_title(area_name, label, "occupancy"), count, "occupancy"
        )
        yield f"{key}-{suffix}-occupancy", occupancy
        name, icon = _format_title(area_name, label, "count"), ICONS.get(label, "mdi:counter")
        yield (
            f"{key}-{suffix}-count",
            _build_sensor(name, "counts", count, "measurement", icon=icon),
        )


def _build_parked_sensors(key: str, area_name: str) -> KeyedComponents:
    count = _format_lookup("value_json.parked", area_name, "0")
    yield (
        f"{key}-parked",
        _build_binary_sensor(_format_title(area_name, "parked"), count, "presence"),
    )
    name, icon = _format_title(area_name, "parked count"), "mdi:parking"
    yield f"{key}-parked-count", _build_sensor(name, "counts", count, "measurement", icon=icon)


def _build_parcel_sensors(key: str, area_name: str) -> KeyedComponents:
    count = _format_lookup("value_json.get('parcels', {})", area_name, "0")
    icon = "mdi:package-variant-closed"
    sensor = _build_binary_sensor(_format_title(area_name, "parcel"), count, "occupancy")
    yield f"{key}-parcel", sensor | {"icon": icon}
    name = _format_title(area_name, "parcels waiting")
    yield f"{key}-parcel-count", _build_sensor(name, "counts", count, "measurement", icon=icon)


def _build_region_sensor(region: Region) -> Component:
    """The payload `None` makes the sensor unknown."""
    state = _format_lookup(_format_lookup("value_json", region.name, "{}"), "state", f"'{UNKNOWN}'")
    return _build_sensor(
        _format_title(region.name), "regions", f"'None' if {state} == '{UNKNOWN}' else {state}",
        icon="mdi:select-compare", device_class="enum", options=list(region.states),
    )  # fmt: skip


def _build_binary_sensor(name: str, count: str, device_class: str) -> Component:
    return {
        "platform": "binary_sensor",
        "name": name,
        "device_class": device_class,
        "state_topic": "~/counts",
        "value_template": f"{{{{ 'ON' if {count} else 'OFF' }}}}",
    }


def _build_crossing_sensors(key: str, name: str) -> KeyedComponents:
    for direction in DIRECTIONS:
        count = _format_lookup(_format_lookup("value_json.lines", name, "{}"), direction, "0")
        sensor = _build_sensor(
            _format_title(name, direction), "counts", count, "total", icon="mdi:counter"
        )
        # Keeps statistics and utility meters continuous across a restart of the camera.
        sensor["last_reset_value_template"] = "{{ value_json.since | as_datetime }}"
        yield f"{key}-{direction}", sensor


def _build_alert_event(key: str, name: str, labels: list[str]) -> Component:
    return {
        "platform": "event",
        "name": _format_title(name),
        "icon": "mdi:cctv",
        "state_topic": f"~/ha/alert/{key}",
        "event_types": list(dict.fromkeys((*labels, *OBJECT_CLASSES, SUMMARY_EVENT_TYPE))),
    }


def _build_sensor(
    name: str, topic: str, value: str, state_class: str = "", **options: Any
) -> Component:
    sensor = {"platform": "sensor", "name": name, "state_topic": f"~/{topic}", **options}
    sensor["value_template"] = f"{{{{ {value} }}}}"
    return sensor | ({"state_class": state_class} if state_class else {})


def _build_image_entities() -> KeyedComponents:
    yield "view", {"platform": "camera", "name": "View", "topic": "~/ha/camera"}
    yield "picture", {"platform": "image", "name": "Latest picture", "image_topic": "~/picture"}
    notification_image = {
        "platform": "image",
        "name": "Notification picture",
        "entity_category": "diagnostic",
        "image_topic": "~/ha/picture",
        "json_attributes_topic": "~/ha/picture/about",
    }
    yield "notification-picture", notification_image


def _build_controls(settings: Settings) -> KeyedComponents:
    for name, icon in SWITCHES.items():
        command = f"dict(command='{name}', on=value == 'ON')"
        if name == "snooze":
            command = f"dict(command='snooze', minutes={SNOOZE_MINUTES} if value == 'ON' else 0)"
        state = f"'ON' if value_json.{name} else 'OFF'"
        yield f"switch-{name}", _build_control("switch", name, icon, state, command)
    if len(schedule_text.format_schedule(settings.schedule)) <= schedule_text.MAX_TEXT_LENGTH:
        state = f"value_json.schedule[:{schedule_text.MAX_TEXT_LENGTH}]"
        command = "dict(command='schedule', periods=value)"
        yield "schedule", _build_control("text", "schedule", "mdi:calendar-clock", state, command)


def _build_control(platform: str, name: str, icon: str, state: str, command: str) -> Component:
    control = {
        "platform": platform,
        "name": _format_title(name),
        "icon": icon,
        "state_topic": "~/controls",
        "value_template": f"{{{{ {state} }}}}",
        "command_topic": "~/command",
        "command_template": f"{{{{ {command} | to_json }}}}",
    }
    return control | ({} if name in ("armed", "snooze") else {"entity_category": "config"})


def _build_diagnostics() -> KeyedComponents:
    outcome = "value_json.command ~ (' done' if value_json.ok else ' refused')"
    result = _build_sensor("Last command", "command/result", outcome, icon="mdi:console")
    result |= {"entity_category": "diagnostic", "json_attributes_topic": "~/command/result"}
    yield "command", result
    state = _build_sensor(
        "Camera", "camera", "value", icon="mdi:cctv", entity_category="diagnostic"
    )
    yield "state", state
    problem = {
        "platform": "binary_sensor",
        "name": "Camera problem",
        "device_class": "problem",
        "entity_category": "diagnostic",
        "state_topic": "~/camera",
        "value_template": "{{ 'OFF' if value in ('ok', 'starting') else 'ON' }}",
    }
    yield "problem", problem
    for key, (name, unit, icon_or_class) in HEALTH_SENSORS.items():
        sensor = _build_sensor(name, "health", f"value_json.{key}", entity_category="diagnostic")
        sensor["icon" if icon_or_class.startswith("mdi:") else "device_class"] = icon_or_class
        if unit:
            sensor |= {"unit_of_measurement": unit, "state_class": "measurement"}
        yield f"health-{key}", sensor
