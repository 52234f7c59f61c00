"""Decides which event messages give a notification, and words it."""

from collections import deque

from scenewise.config.areas import normalise_name
from scenewise.config.settings import Settings
from scenewise.mqtt.message import EventMessage, SceneMessage

MAX_REMEMBERED_EVENTS = 500


class EventSelector:
    """Selects at most one message of each event."""

    def __init__(self) -> None:
        self._selected_ids: deque[str] = deque(maxlen=MAX_REMEMBERED_EVENTS)

    def select_text(self, message: EventMessage, settings: Settings) -> str | None:
        """Return the notification text for `message` under `settings`, or None for no text."""
        if not message.armed or message.id in self._selected_ids:
            return None
        if isinstance(message, SceneMessage):
            return message.text if message.notify else None
        labels = set(map(normalise_name, settings.notify_labels))
        if labels and labels.isdisjoint(map(normalise_name, (message.label, message.kind))):
            return None
        locations = {zone: f" in {zone}" for zone in message.entered}
        locations |= {item.line: f" crossed {item.line}" for item in message.crossed}
        if area_names := set(map(normalise_name, settings.notify_zones)):
            locations = {
                n: text for n, text in locations.items() if normalise_name(n) in area_names
            }
        if not (locations if area_names else message.type == "new"):
            return None
        self._selected_ids.append(message.id)
        return message.label[:1].upper() + message.label[1:] + next(iter(locations.values()), "")


def describe_unknown_zones(settings: Settings) -> str:
    """Return an error if `notify_zones` names an area that `settings` lack, or else ""."""
    known = {normalise_name(area.name) for area in (*settings.zones, *settings.lines)}
    unknown = [repr(name) for name in settings.notify_zones if normalise_name(name) not in known]
    return f"notify_zones: there is no zone or line {', '.join(unknown)}" if unknown else ""
