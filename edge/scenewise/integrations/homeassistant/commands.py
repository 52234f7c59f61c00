"""MQTT commands. None can change the source, the broker or a mask."""

import logging
import queue
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta, Struct, field

from scenewise.core.errors import InputError
from scenewise.core.threads import SupervisedThread
from scenewise.integrations.homeassistant.schedule_text import parse_schedule
from scenewise.mqtt.broker import accepts_commands
from scenewise.service.arming import make_snooze_changes
from scenewise.service.runtime import Service

log = logging.getLogger(__name__)

ORIGIN = "MQTT"
MAX_COMMAND_BYTES = 4096
MAX_QUEUED_COMMANDS = 20
NO_LOGIN_MESSAGE = "the camera has no login at the broker; give it one, or set mqtt_commands = true"


class Envelope(Struct):
    """The fields that a response echoes, even for an invalid command."""

    command: Annotated[str, Meta(max_length=40)] = field(name="command", default="command")
    request: Annotated[str, Meta(max_length=100)] | None = field(name="request", default=None)


class _Command(Struct, tag_field="command", forbid_unknown_fields=True, kw_only=True):
    request: str | None = field(name="request", default=None)


class Alerts(_Command, tag="alerts"):
    on: bool = field(name="on")


class Learning(_Command, tag="learning"):
    on: bool = field(name="on")


class Armed(_Command, tag="armed"):
    on: bool = field(name="on")


class Snooze(_Command, tag="snooze"):
    minutes: float = field(name="minutes")


class Schedule(_Command, tag="schedule"):
    periods: str = field(name="periods")


class Teach(_Command, tag="teach"):
    label: str = field(name="label")
    events: Annotated[list[str], Meta(min_length=1, max_length=50)] = field(name="events")


class Unteach(_Command, tag="unteach"):
    pass


Command = Alerts | Learning | Armed | Snooze | Schedule | Teach | Unteach
COMMAND_NAMES = [command_type.__struct_config__.tag for command_type in get_args(Command)]


class CommandListener(SupervisedThread):
    """Runs commands on its own thread, because teaching would block MQTT I/O and alerts."""

    def __init__(self, service: Service) -> None:
        super().__init__(self._process_commands, "commands")
        self._service, self._topic = service, f"{service.mqtt_client.prefix}/command"
        self._queue: queue.Queue[bytes] = queue.Queue(MAX_QUEUED_COMMANDS)
        service.mqtt_client.subscribe(self._topic, self._on_message)

    def _process_commands(self) -> None:
        while True:
            response = msgspec.json.encode(self._handle_payload(self._queue.get()))
            self._service.mqtt_client.publish(f"{self._topic}/result", response)

    def _on_message(self, _topic: str, payload: bytes, is_retained: bool) -> None:
        if is_retained:
            log.warning("ignored a retained command on %s", self._topic)
        elif self._queue.full():
            log.warning("ignored a command from %s: %d are waiting", ORIGIN, MAX_QUEUED_COMMANDS)
        elif payload:  # an empty payload only clears a retained message
            self._queue.put(payload[: MAX_COMMAND_BYTES + 1])

    def _handle_payload(self, payload: bytes) -> dict[str, Any]:
        envelope, error, effect = Envelope(), None, None
        try:
            if len(payload) > MAX_COMMAND_BYTES:
                raise InputError(f"a command may have at most {MAX_COMMAND_BYTES} bytes")
            envelope = msgspec.json.decode(payload, type=Envelope)
            if not accepts_commands(settings := self._service.settings):
                is_unset = settings.mqtt_commands is None
                raise InputError(NO_LOGIN_MESSAGE if is_unset else "mqtt_commands is off")
            if envelope.command not in COMMAND_NAMES:
                raise InputError(f"the commands are {', '.join(COMMAND_NAMES)}")
            effect = _execute_command(self._service, msgspec.json.decode(payload, type=Command))
        except (InputError, OSError, ValueError, RecursionError, msgspec.DecodeError) as exception:
            error = str(exception).replace("`", "")
            log.warning("refused %r from %s: %r", envelope.command, ORIGIN, error)
        except Exception:  # the thread must survive to handle the next command
            error = "it failed; see the camera's log"
            log.exception("%r from %s failed", envelope.command, ORIGIN)
        outcome = {"ok": error is None, "error": error, "effect": effect}
        return {"command": envelope.command, "request": envelope.request, **outcome}


def _execute_command(service: Service, command: Command) -> str | None:
    """Run `command` on `service`. For Teach, return a description of the lesson's effect."""
    match command:
        case Alerts(on=on):
            service.run_command("configure", ORIGIN, changes={"alerts": on})
        case Learning(on=on):
            service.run_command("configure", ORIGIN, changes={"frozen": not on})
        case Armed(on=on):  # arming takes effect immediately, so it cancels a snooze
            service.run_command(
                "configure", ORIGIN, changes={"armed": on, **make_snooze_changes(0)}
            )
        case Snooze(minutes=minutes):
            service.run_command("configure", ORIGIN, changes=make_snooze_changes(minutes))
        case Schedule(periods=periods):
            service.run_command("configure", ORIGIN, changes={"schedule": parse_schedule(periods)})
        case Teach(label=label, events=events):
            return service.run_command("teach", ORIGIN, label=label, events=events)["effect"]
        case Unteach():
            service.run_command("unteach", ORIGIN)
    return None
