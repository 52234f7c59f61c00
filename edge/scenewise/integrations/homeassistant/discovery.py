"""Publishes the discovery message, and removes components that it no longer contains."""

from collections.abc import Sequence
from importlib.metadata import version
from itertools import accumulate
from typing import Any

import msgspec

from scenewise.config.settings import Settings
from scenewise.integrations.homeassistant.entities import Component, build_components
from scenewise.integrations.homeassistant.ids import get_discovery_topic, make_device_id
from scenewise.integrations.homeassistant.state import HomeAssistantState
from scenewise.mqtt.client import MqttClient

PLACEHOLDER_TOPIC = "~/ha/removed"
# Minimal configuration for each platform that needs more than a state topic.
MINIMAL_CONFIGS: dict[str, Component] = {
    "event": {"state_topic": PLACEHOLDER_TOPIC, "event_types": ["removed"]},
    "switch": {"command_topic": PLACEHOLDER_TOPIC},
    "text": {"command_topic": PLACEHOLDER_TOPIC},
    "camera": {"topic": PLACEHOLDER_TOPIC},
    "image": {"image_topic": PLACEHOLDER_TOPIC},
}


class DiscoveryPublisher:
    def __init__(self, client: MqttClient, state: HomeAssistantState) -> None:
        self._client, self._prefix, self._state = client, client.prefix, state
        self._version = version("scenewise")
        self._published_hash: object = None

    def publish(
        self,
        settings: Settings,
        labels: Sequence[str],
        page_url: str | None = None,
        force: bool = False,
        is_after_birth: bool = False,
    ) -> None:
        """Publish the components for `settings` and `labels`, if changed or if `force` is set.

        `page_url` is the device's link. `is_after_birth` means that Home Assistant has just
        published `online`, so that removals are certain to reach it.
        """
        components = build_components(settings, labels) if settings.home_assistant else {}
        topic = get_discovery_topic(settings.name, settings.discovery_prefix) if components else ""
        content_hash = hash(msgspec.json.encode((topic, components, page_url)))
        if content_hash == self._published_hash and not force:
            return
        self._published_hash, entries, device = (
            content_hash,
            self._state.entries,
            make_device_id(settings.name),
        )
        if entries.device != device:  # the card may be a clone; do not remove the original device
            entries.device, entries.topic = device, ""
        if entries.topic != topic:
            if entries.topic:
                self._client.publish(entries.topic, b"", True)
            entries.topic, entries.announced, entries.removed = topic, {}, {}

        newly_removed = {
            key: platform for key, platform in entries.announced.items() if key not in components
        }
        removed = {
            key: platform
            for key, platform in (entries.removed | newly_removed).items()
            if key not in components
        }
        header = self._build_header(settings.name, page_url)
        # Home Assistant removes only components discovered since its start: announce them first.
        if unconfirmed := removed if is_after_birth else newly_removed:
            placeholders = {
                key: _make_placeholder(platform) for key, platform in unconfirmed.items()
            }
            self._publish_config(topic, header, components | placeholders, {})
        self._client.oversize_errors["discovery"] = (
            self._publish_config(topic, header, components, removed) if components else ""
        )
        entries.announced = {key: component["platform"] for key, component in components.items()}
        entries.removed = {} if is_after_birth else removed
        self._state.save()

    def _build_header(self, camera: str, page_url: str | None) -> dict[str, Any]:
        device = {
            "identifiers": [make_device_id(camera)],
            "name": camera,
            "manufacturer": "Scenewise",
            "model": "Camera",
            "sw_version": self._version,
        }
        if page_url:
            device["configuration_url"] = page_url
        return {
            "device": device,
            "origin": {"name": "Scenewise", "sw_version": self._version},
            "availability_topic": f"{self._prefix}/status",
        }

    def _publish_config(
        self,
        topic: str,
        header: dict[str, Any],
        components: dict[str, Component],
        removed: dict[str, str],
    ) -> str:
        """Publish the discovery message. Return an error if components did not fit, else ""."""
        configs: dict[str, Component] = {
            key: {"platform": platform} for key, platform in removed.items()
        }
        for key, component in components.items():
            topics = {
                name: self._prefix + component[name][1:] for name in component if "topic" in name
            }
            configs[key] = component | topics | {"unique_id": f"{self._state.entries.device}-{key}"}
        max_bytes = self._client.get_max_payload_bytes(topic)
        selected = _select_components(
            configs, max_bytes - len(msgspec.json.encode(header | {"components": {}}))
        )
        self._client.publish(topic, msgspec.json.encode(header | {"components": selected}), True)
        if omitted_count := len(configs) - len(selected):
            return (
                f"Home Assistant lacks {omitted_count} entities, "
                f"as the broker takes only {max_bytes} bytes"
            )
        return ""


def _select_components(components: dict[str, Component], max_bytes: int) -> dict[str, Component]:
    """Return the `components` that fit in `max_bytes` of JSON.

    Per-label counts are dropped first, and those that notifications need last.
    """

    def get_priority(key: str) -> tuple[bool, bool, bool]:
        is_essential = components[key]["platform"] in ("event", "image") or key == "command"
        return not is_essential, "-label-" in key, key.endswith("-count")

    ranked = sorted(components, key=get_priority)
    sizes = accumulate(len(msgspec.json.encode({key: components[key]})) - 1 for key in ranked)
    selected_keys = {key for key, size in zip(ranked, sizes, strict=True) if size <= max_bytes}
    return {key: component for key, component in components.items() if key in selected_keys}


def _make_placeholder(platform: str) -> Component:
    return {
        "platform": platform,
        **MINIMAL_CONFIGS.get(platform, {"state_topic": PLACEHOLDER_TOPIC}),
    }
