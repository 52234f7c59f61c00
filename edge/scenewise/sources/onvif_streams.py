"""Lists the RTSP streams of an ONVIF camera or recorder, and chooses those to use."""

import asyncio
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

import aiohttp

from scenewise.config.credentials import split_credentials
from scenewise.core.errors import InputError
from scenewise.sources.discovery import sanitise_text
from scenewise.sources.onvif_client import (
    MEDIA,
    MEDIA2,
    AuthenticationError,
    OnvifClient,
    OperationError,
)

TIMEOUT_SECONDS, REQUEST_TIMEOUT_SECONDS = 60.0, 10.0
MAX_STREAMS = 128
PREFERRED_CODECS = ("H264", "H265")  # cheap to decode when idle, and copied into clips
UNKNOWN_CODEC = "unknown"  # Media 1 cannot describe an H.265 encoder
# The arguments of GetProfiles and of GetStreamUri, by service in order of preference.
_ARGUMENTS = {
    MEDIA2: ("<m:Type>All</m:Type>", "<m:Protocol>RTSP</m:Protocol>"),
    MEDIA: (
        "",
        "<m:StreamSetup><tt:Stream>RTP-Unicast</tt:Stream>"
        "<tt:Transport><tt:Protocol>RTSP</tt:Protocol></tt:Transport></m:StreamSetup>",
    ),
}
_REQUEST_ERRORS = (OperationError, aiohttp.ClientError, asyncio.TimeoutError, ValueError)

Stream = dict[str, Any]


def list_streams(address: str, user: str = "", password: str = "") -> list[Stream]:
    """Return `channel`, `name`, `url`, `codec`, `width`, `height` and `rate` of each stream.

    The order is by channel (a 1-based number for each video source), then smallest first.
    `address` is from `find_cameras`, or is HOST[:PORT]. `user` and `password` are the ONVIF login.
    """
    try:
        parts = urlsplit(address if "://" in address else f"http://{address}")
        host, port = parts.hostname, parts.port or 80
    except ValueError:
        host = None
    if not host:
        raise InputError("that is no camera's address. Give one such as 192.168.1.40:8000")
    origin = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    try:
        query = _query_streams(origin, user, password)
        streams = asyncio.run(asyncio.wait_for(query, TIMEOUT_SECONDS))
    except AuthenticationError:
        cause = "it refuses the login. Give its ONVIF user, which some cameras keep apart."
    except _REQUEST_ERRORS:
        cause = "it does not answer as an ONVIF camera. "
        cause += "Turn ONVIF on in its menu, and check the port."
    else:
        source_tokens = list(dict.fromkeys(stream["channel"] for stream in streams))
        for stream in streams:
            stream["channel"] = source_tokens.index(stream["channel"]) + 1
        return sorted(streams, key=lambda s: (s["channel"], s["width"] * s["height"]))
    raise InputError(f"cannot list the streams of {host}: {cause}")


def choose_streams(streams: list[Stream]) -> list[dict[str, Any]]:
    """Return `channel`, `source` and `record_source` (or None) for each channel in `streams`.

    `streams` is from `list_streams`. JPEG is chosen only if a channel has nothing else.
    """
    choices = []
    for channel in dict.fromkeys(stream["channel"] for stream in streams):
        candidates = [stream for stream in streams if stream["channel"] == channel]
        preferred = [s for s in candidates if s["codec"] in (*PREFERRED_CODECS, UNKNOWN_CODEC)]
        source = (preferred or candidates)[0]["url"]
        largest = preferred[-1]["url"] if preferred else source
        record_source = None if largest == source else largest
        choices.append({"channel": channel, "source": source, "record_source": record_source})
    return choices


async def _query_streams(origin: str, user: str, password: str) -> list[Stream]:
    timeout = aiohttp.ClientTimeout(REQUEST_TIMEOUT_SECONDS)
    async with aiohttp.ClientSession(timeout=timeout) as session:
        client = OnvifClient(session, origin, user, password)
        await client.connect()
        *preferred, last = (service for service in _ARGUMENTS if service in client.service_paths)
        for service in preferred:
            with suppress(*_REQUEST_ERRORS):
                if streams := await _query_service(client, service):
                    return streams
        return await _query_service(client, last)


async def _query_service(client: OnvifClient, service: str) -> list[Stream]:
    """Return the streams of the media `service`, without those whose GetStreamUri fails."""
    profile_arguments, uri_arguments = _ARGUMENTS[service]
    profiles, streams = await client.call_operation(service, "GetProfiles", profile_arguments), []
    for profile in profiles[:MAX_STREAMS]:
        token = f"<m:ProfileToken>{escape(profile.get('token', ''))}</m:ProfileToken>"
        # The login has been accepted, so a refusal concerns only this profile.
        with suppress(AuthenticationError, *_REQUEST_ERRORS):
            response = await client.call_operation(service, "GetStreamUri", uri_arguments + token)
            url = response.findtext(".//{*}Uri", "").strip()
            if url.startswith(("rtsp://", "rtsps://")) and (stream := _parse_profile(profile, url)):
                streams.append(stream)
    return streams


def _parse_profile(profile: Element, url: str) -> Stream | None:
    """Return None for a `profile` without video. `channel` is the token of its video source."""

    def find_text(element: str, path: str) -> str:
        media1, media2 = f"{{*}}{element}Configuration", f"{{*}}Configurations/{{*}}{element}"
        return profile.findtext(f"{media1}//{{*}}{path}") or profile.findtext(
            f"{media2}//{{*}}{path}", ""
        )

    source_token, codec = (
        find_text("VideoSource", "SourceToken"),
        find_text("VideoEncoder", "Encoding"),
    )
    if not (source_token or codec):
        return None
    bounds = profile.find(".//{*}Bounds")  # the sensor's size, if the encoder is not described
    width, height = (
        int(find_text("VideoEncoder", side) or (0 if bounds is None else bounds.get(key, "0")))
        for side, key in (("Width", "width"), ("Height", "height"))
    )
    rate = find_text("VideoEncoder", "FrameRateLimit")
    return {
        "channel": source_token,
        "name": sanitise_text(profile.findtext("{*}Name", "")),
        "url": "".join(filter(str.isprintable, split_credentials(url).url)),
        "codec": sanitise_text(codec).strip().upper() if codec else UNKNOWN_CODEC,
        "width": width,
        "height": height,
        "rate": round(min(float(rate), 1000)) if rate else None,
    }
