"""On-demand discovery of ONVIF cameras on the local network."""

import os
import socket
import time
import uuid
from contextlib import suppress
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

from scenewise.core.errors import InputError

MULTICAST_ADDRESS = "239.255.255.250:3702"  # WS-Discovery's multicast group
PROBE_COUNT, PROBE_SECONDS = 3, 0.8  # Wi-Fi loses multicast packets
MAX_CAMERAS, MAX_TEXT_LENGTH = 200, 200
PROBE_TEMPLATE = """<?xml version="1.0" encoding="UTF-8"?>
<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope"
 xmlns:a="http://schemas.xmlsoap.org/ws/2004/08/addressing"
 xmlns:d="http://schemas.xmlsoap.org/ws/2005/04/discovery"
 xmlns:dn="http://www.onvif.org/ver10/network/wsdl"><s:Header>
<a:Action>http://schemas.xmlsoap.org/ws/2005/04/discovery/Probe</a:Action>
<a:MessageID>{}</a:MessageID>
<a:To>urn:schemas-xmlsoap-org:ws:2005:04:discovery</a:To>
</s:Header><s:Body><d:Probe><d:Types>dn:NetworkVideoTransmitter</d:Types></d:Probe></s:Body>
</s:Envelope>"""


def find_cameras() -> list[dict[str, str]]:
    """Return `name`, `host` and ONVIF `address` of each responding camera. Sends no login."""
    host, _, port = os.environ.get("SCENEWISE_DISCOVERY_ADDRESS", MULTICAST_ADDRESS).partition(":")
    probe = PROBE_TEMPLATE.format(uuid.uuid4().urn).encode()
    cameras: dict[str, dict[str, str]] = {}
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
            for _ in range(PROBE_COUNT):
                udp_socket.sendto(probe, (host, int(port or 3702)))
                deadline = time.monotonic() + PROBE_SECONDS
                while (remaining := deadline - time.monotonic()) > 0 and len(cameras) < MAX_CAMERAS:
                    udp_socket.settimeout(remaining)
                    with suppress(TimeoutError, ElementTree.ParseError, LookupError, ValueError):
                        response, (sender, _) = udp_socket.recvfrom(65535)
                        camera = _parse_probe_match(response, sender)
                        cameras[camera["address"]] = camera
    except OSError as error:
        raise InputError(
            f"cannot search the network: {error.strerror}. Check this machine's connection."
        ) from None
    return [cameras[address] for address in sorted(cameras)]


def sanitise_text(text: object) -> str:
    """Return the printable characters of a device's `text`, at most MAX_TEXT_LENGTH."""
    return "".join(filter(str.isprintable, str(text)))[:MAX_TEXT_LENGTH]


def _parse_probe_match(response: bytes, sender: str) -> dict[str, str]:
    """Use `sender` as the host, so that no device can redirect credentials to another host."""
    match = ElementTree.fromstring(response).findall(".//{*}ProbeMatch")[0]
    urls = [urlsplit(url) for url in match.findtext("{*}XAddrs", "").split()]
    port = [url.port or 80 for url in urls if url.scheme == "http"][0]  # noqa: RUF015
    scopes = [scope.split("/", 4)[3:] for scope in match.findtext("{*}Scopes", "").split()]
    scope_values = {scope[0]: unquote(scope[1]) for scope in scopes if len(scope) == 2}
    name = " ".join(dict.fromkeys(filter(None, map(scope_values.get, ("name", "hardware")))))
    address = f"http://{sender}:{port}/onvif/device_service"
    return {"name": sanitise_text(name) or sender, "host": sender, "address": address}
