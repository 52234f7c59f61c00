"""Broker address, credentials and TLS configuration."""

import socket
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from paho.mqtt.client import Client, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from scenewise.config.credentials import resolve_credentials, split_credentials
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError

PORTS = {"mqtt": 1883, "mqtts": 8883}


class BrokerAddress(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def parse_broker_address(url: str) -> BrokerAddress:
    """Return the host and port of an mqtt:// or mqtts:// `url`, or raise InputError."""
    try:
        parts = urlsplit(split_credentials(url).url)
        host, port = parts.hostname or "", parts.port or PORTS[parts.scheme]
        is_valid = host.encode("idna") and parts.scheme in PORTS and parts.path in ("", "/")
    except (ValueError, KeyError):
        is_valid = False
    if not is_valid or parts.query or parts.fragment:  # omit the URL: it may have a password
        raise InputError("broker must look like mqtt://HOST:PORT or mqtts://USER:PASSWORD@HOST")
    return BrokerAddress(host, port)


def get_topic_prefix(settings: Settings) -> str:
    """Return the root of the topics of the camera named in `settings`."""
    return f"scenewise/{settings.name}"


def accepts_commands(settings: Settings) -> bool:
    """Return whether `settings` allow MQTT commands.

    By default they require a broker login: on an anonymous broker, anyone could disable alerts.
    """
    if settings.mqtt_commands is not None:
        return settings.mqtt_commands
    password = split_credentials(settings.broker or "").password or settings.broker_password
    return bool(password or settings.broker_password_file or settings.broker_certificate)


def create_client(
    settings: Settings,
    client_id: str = "",
    auto_reconnect: bool = True,
    protocol: MQTTProtocolVersion = MQTTv311,
) -> tuple[Client, BrokerAddress]:
    """Return an unconnected paho client and the broker address for `settings`.

    `client_id`, `auto_reconnect` and `protocol` are passed to paho. Password and certificate files
    are read on each call.
    """
    if not settings.broker:
        raise InputError(
            "no broker is set: give --broker, or set broker in the settings file", code="no_broker"
        )
    address = parse_broker_address(settings.broker)
    url, user, password = resolve_credentials(
        settings.broker, settings.broker_user, settings.broker_password,
        settings.broker_password_file,
    )  # fmt: skip
    client = Client(
        CallbackAPIVersion.VERSION2,
        client_id,
        protocol=protocol,
        reconnect_on_failure=auto_reconnect,
    )
    if user:
        client.username_pw_set(user, password)
    elif password:
        raise InputError(
            "the broker's password needs a user: set broker_user", code="broker_user_missing"
        )
    if url.casefold().startswith("mqtts"):
        client.tls_set_context(_create_tls_context(settings))
    elif settings.broker_ca or settings.broker_certificate:
        raise InputError(
            "broker_ca and broker_certificate need a broker that starts with mqtts://",
            code="broker_settings",
        )
    client.on_socket_open = lambda _client, _data, tcp_socket: tcp_socket.setsockopt(  # type: ignore[attr-defined]
        socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
    )
    return client, address


def describe_connect_error(error: OSError) -> str:
    """Return the predicate that follows "the broker" in the message for `error`."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"has a certificate that is not trusted ({error.verify_message}); see broker_ca"
    if isinstance(error, ssl.SSLError):
        return (
            f"refused TLS ({error.reason}); if that port is not encrypted, use mqtt://, "
            "or else check broker_certificate"
        )
    if isinstance(error, ConnectionResetError):
        return "hung up during the TLS handshake; if that port is not encrypted, use mqtt://"
    advice = "check its address and port, and that it accepts connections from other computers"
    return f"cannot be reached ({error.strerror or error}); {advice}"


def describe_no_response(settings: Settings) -> str:
    """Return the predicate for a broker in `settings` that accepts TCP but sends no CONNACK."""
    if (settings.broker or "").casefold().startswith("mqtts"):
        return "did not answer; does it want another broker_certificate?"
    return "did not answer; is that its port, and does it want mqtts://?"


def _create_tls_context(settings: Settings) -> ssl.SSLContext:
    setting_names = "broker_ca"
    try:
        context = ssl.create_default_context(cafile=settings.broker_ca)
        # From Python 3.13 on, strict mode rejects most private CAs for missing extensions.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.broker_certificate:
            setting_names = "broker_certificate and broker_key"
            context.load_cert_chain(settings.broker_certificate, settings.broker_key, password="")
    except ssl.SSLError:
        raise InputError(
            f"{setting_names}: expected PEM, with a matching key and no passphrase",
            code="broker_settings",
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot read {setting_names}: {error.strerror}", code="broker_settings"
        ) from None
    return context
