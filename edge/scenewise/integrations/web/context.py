"""State that all routes share, and that persists across server restarts."""

from scenewise.config.listener import LOOPBACK
from scenewise.core.errors import InputError
from scenewise.integrations.web.certificate import read_fingerprint
from scenewise.integrations.web.endpoint import Endpoint
from scenewise.integrations.web.login_limiter import LoginLimiter
from scenewise.integrations.web.passwords import generate_token, hash_secret
from scenewise.integrations.web.persistence import WebState
from scenewise.integrations.web.relay import Relay
from scenewise.service import CommandResult
from scenewise.service.protocol import EndLockout, GetLocalAccess
from scenewise.service.runtime import Service


class WebContext:
    def __init__(self, service: Service) -> None:
        self.service, self.web_state = service, WebState(service.state_directory)
        self.login_limiter, self.relay = LoginLimiter(), Relay(service)
        self.endpoint = Endpoint.from_settings(service.settings)
        service.register_command(EndLockout, lambda _: self.end_lockout())
        self._local_token, self._local_token_hash = generate_token()  # never stored
        service.register_command(GetLocalAccess, lambda _: self.get_local_access())
        service.on_change(self._revoke_stale_sessions)
        self._revoke_stale_sessions()

    def end_lockout(self) -> CommandResult:
        """Clear all recorded login attempts."""
        self.login_limiter = LoginLimiter()
        return {}

    def get_local_access(self) -> CommandResult:
        """Return the `url`, `token` and `fingerprint` with which this host reaches the API."""
        endpoint, port = self.endpoint, self.web_state.port
        if not (self.service.page_url and port):
            raise InputError("the camera has no web page: check its web_port")
        if endpoint.address in ("", "0.0.0.0", "::"):
            endpoint = endpoint._replace(address="::1" if endpoint.address == "::" else LOOPBACK)
        return {
            "url": endpoint.format_url(port),
            "token": self._local_token,
            "fingerprint": read_fingerprint(endpoint, self.service.state_directory),
        }

    def is_pairing_token(self, token: str) -> bool:
        """Return whether `token` was issued to a hub, by pairing or by `get_local_access`."""
        return hash_secret(token) == self._local_token_hash or self.web_state.has_pairing(token)

    def _revoke_stale_sessions(self) -> None:
        """Delete sessions on a password or scheme change, so reverting cannot restore them."""
        settings = self.service.settings
        if self.web_state.use_login(
            f"{Endpoint.from_settings(settings).is_secure} {settings.web_password}"
        ):
            self.end_lockout()
