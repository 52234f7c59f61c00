"""Opening a file, a V4L2 device or a network stream with FFmpeg."""

import errno
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import av
from av.container import InputContainer

from scenewise.config.credentials import resolve_credentials
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.sources.errors import (
    EXAMPLE_URL_HINT,
    add_digest_hint,
    check_address,
    create_device_error,
    create_stream_error,
    redact_source,
)

NETWORK_TIMEOUTS = (10.0, 5.0)  # open and read timeouts, in seconds
NETWORK_OPTIONS = {
    "rtsp_transport": "tcp",
    "fpsprobesize": "0",  # otherwise FFmpeg probes for seconds before the first frame
    "analyzeduration": "500000",
    "max_ts_probe": "0",
}
UDP_OPTIONS = {"rtsp_transport": "udp", "buffer_size": "2000000"}  # a keyframe comes in one burst
DEFAULT_PORTS = {"rtsp": 554, "http": 80, "rtsps": 322, "https": 443}
TLS_SCHEMES = ("rtsps", "https")
LACKS_SHA256_DIGEST = av.__version__ < "19"

# PyAV before 19 rejects non-UTF-8 metadata without this option; 19 has removed it.
_METADATA_OPTIONS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}


def open_file(path: str) -> InputContainer:
    """Open the video file at `path`, or raise InputError."""
    check_address(path)
    name = redact_source(path)
    if Path(path).is_file() and not Path(path).stat().st_size:
        raise InputError(f"{name} is empty")
    try:
        return av.open(f"file:{path}", "r", **_METADATA_OPTIONS)
    except av.error.InvalidDataError:
        raise InputError(f"{name} is not a video, or is cut short") from None
    except av.error.FFmpegError as error:
        raise InputError(f"cannot open {name}: {error.strerror}") from None


def open_device(path: str, size: tuple[int, int], rate: int) -> InputContainer:
    """Open the V4L2 device `path` at `size` pixels and `rate` frames per second."""
    options = {"video_size": "{}x{}".format(*size), "framerate": str(rate)}
    try:
        return av.open(path, "r", "v4l2", options)
    except av.error.FFmpegError as error:
        raise create_device_error(path, error) from None


class StreamConnector:
    """Opens a URL, and opens it again with the options that worked."""

    def __init__(self, source: str, settings: Settings, with_audio: bool) -> None:
        """Prepare the URL `source` with the login in `settings`, and its audio if `with_audio`."""
        url, user, password = resolve_credentials(
            source, settings.source_user, settings.source_password, settings.source_password_file
        )
        self._name, self._location = redact_source(source), url.partition("://")[2]
        try:
            parts = urlsplit(url)
            self._scheme, self._authority, host = parts.scheme, parts.netloc, parts.hostname or ""
            self._address = host, parts.port or DEFAULT_PORTS.get(parts.scheme, 0)
            host.encode("idna")
        except ValueError:
            raise InputError(
                "the host or port is malformed", fix=f"Write an address {EXAMPLE_URL_HINT}"
            ) from None
        self._login, self._fingerprint = (user, password), settings.source_fingerprint
        self._format: str | None = None  # None: FFmpeg probes it
        self._options = NETWORK_OPTIONS | {
            "allowed_media_types": "video+audio" if with_audio else "video"
        }

    def open_stream(self, stack: ExitStack) -> InputContainer:
        """Open the URL, or raise InputError. `stack` receives resources that must outlive it."""
        try:
            if self._scheme in TLS_SCHEMES:
                from scenewise.sources.tls import build_tls_options

                self._options |= build_tls_options(
                    self._address, self._name, self._fingerprint, stack
                )
            elif self._scheme in DEFAULT_PORTS:
                # FFmpeg reports a DNS failure as an I/O error.
                socket.getaddrinfo(self._address[0], None)
            try:
                return self._connect_with_fallback()
            except av.error.HTTPUnauthorizedError:
                if not (LACKS_SHA256_DIGEST and any(self._login) and self._start_relay(stack)):
                    raise
            return self._connect_with_fallback()
        except (av.error.FFmpegError, OSError) as error:
            failure = create_stream_error(self._name, error, any(self._login))
            if LACKS_SHA256_DIGEST and self._scheme in TLS_SCHEMES:
                failure = add_digest_hint(failure)
            raise failure from None

    def connect(self) -> InputContainer:
        """Open the URL with the current options, or raise FFmpegError."""
        user, password = (quote(text, safe="") for text in self._login)
        login = f"{user}:{password}@" if user or password else ""
        return av.open(
            f"{self._scheme}://{login}{self._location}",
            "r",
            self._format,
            self._options,
            timeout=NETWORK_TIMEOUTS,
            **_METADATA_OPTIONS,
        )

    def _connect_with_fallback(self) -> InputContainer:
        try:
            return self.connect()
        except av.error.FFmpegError as error:
            is_invalid = isinstance(error, av.error.InvalidDataError)
            # A UDP-only camera rejects TCP, or replies with a UDP transport.
            if self._scheme == "rtsp" and (is_invalid or error.errno == errno.EPROTONOSUPPORT):
                self._options |= UDP_OPTIONS
                return self.connect()
            if self._scheme in ("http", "https") and is_invalid:
                # The multipart demuxer needs a leading boundary; this one finds JPEG markers.
                self._format = "mjpeg"
                container = self.connect()
                if container.streams.video[0].codec_context.width:
                    return container
                container.close()
            raise

    def _start_relay(self, stack: ExitStack) -> bool:
        """Route requests through a DigestRelay if the camera needs one. Return whether it does."""
        from scenewise.sources.digest_relay import DigestRelay, requires_sha256  # loads urllib

        if self._scheme not in ("rtsp", "http") or not requires_sha256(
            self._address, self._scheme, self._location
        ):
            return False
        relay = DigestRelay(self._address, self._authority, self._login)
        stack.callback(relay.close)
        self._location = relay.authority + self._location.removeprefix(self._authority)
        self._options["user_agent"] = relay.token
        return True
