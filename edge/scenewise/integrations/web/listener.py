"""The web thread. It listens on the configured endpoint and rebinds when that changes."""

import logging
import select
import socket
from contextlib import suppress

from scenewise.core.errors import InputError
from scenewise.core.threads import SupervisedThread
from scenewise.integrations.web import passwords
from scenewise.integrations.web.certificate import load_tls_context
from scenewise.integrations.web.context import WebContext
from scenewise.integrations.web.endpoint import Endpoint
from scenewise.service.runtime import Service

log = logging.getLogger(__name__)

RETRY_SECONDS = 30.0  # after a failure; at boot, the listen address may not be assigned yet


class WebListener:
    def __init__(self, service: Service) -> None:
        self.service, self._context = service, WebContext(service)
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self._is_closed = False
        self._last_error = ""
        self._thread = SupervisedThread(self._run, "web")

    def open(self) -> None:
        """Start the web thread."""
        self.service.on_change(self._wake)
        token = self.service.settings.web_token
        if token and not token.startswith("sha256:"):
            log.warning("web_token is not a token's hash, so it is not used: run `scenewise token`")
        self._thread.start()

    def close(self) -> None:
        """Stop the web thread, waiting at most 0.5 s."""
        self._is_closed = True
        self._wake()
        self._thread.join(0.5)

    def _should_restart(self) -> bool:
        """Block until a wakeup, and return whether the listener closed or its endpoint changed."""
        self._wakeup_reader.recv(4096)
        return self._is_closed or self._context.endpoint != Endpoint.from_settings(
            self.service.settings
        )

    def _wake(self, *_: object) -> None:
        with suppress(BlockingIOError):
            self._wakeup_writer.send(b"!")

    def _run(self) -> None:
        while not self._is_closed:
            self._context.endpoint = Endpoint.from_settings(self.service.settings)
            try:
                self._listen()
            except (InputError, OSError) as error:
                if str(error) != self._last_error:
                    log.warning("There is no web page: %s", error)
                self._last_error, self.service.page_url = str(error), None
                if select.select([self._wakeup_reader], [], [], RETRY_SECONDS)[0]:
                    self._should_restart()

    def _listen(self) -> None:
        self._hash_password()
        if not self._context.endpoint.port:
            self.service.page_url = None
            while not self._should_restart():
                pass
            return
        load_tls_context(self._context.endpoint, self.service.state_directory)
        with self._context.endpoint.listen(self._context.web_state.port) as listener:
            self._serve(listener)
            # The socket stays open across a scheme change, so no connection is refused.
            while not self._is_closed and (new := self._get_endpoint_on_same_socket()):
                self._context.endpoint = new
                self._hash_password()
                load_tls_context(new, self.service.state_directory)
                self._serve(listener)

    def _get_endpoint_on_same_socket(self) -> Endpoint | None:
        old, new = self._context.endpoint, Endpoint.from_settings(self.service.settings)
        return new if (new.address, new.port) == (old.address, old.port) else None

    def _serve(self, listener: socket.socket) -> None:
        self._publish_url(listener.getsockname()[1])
        while listener not in select.select([listener, self._wakeup_reader], [], [])[0]:
            if self._should_restart():
                return
        from scenewise.integrations.web.server import serve

        serve(self._context, listener, self._wakeup_reader, self._should_restart)

    def _publish_url(self, port: int) -> None:
        self._context.web_state.remember_port(port)
        self._last_error, self.service.page_url = "", self._context.endpoint.format_url(port)
        note = "; run `scenewise password` to open it to other devices"
        has_password = self.service.settings.web_password
        log.info("The web page is at %s%s", self.service.page_url, "" if has_password else note)

    def _hash_password(self) -> None:
        stored = self.service.settings.web_password
        if not stored:
            return
        passwords.check_stored(stored)
        if not passwords.is_hashed(stored):
            try:
                changes = {"web_password": passwords.hash_password(stored)}
                self.service.run_command("configure", "web", changes=changes)
            except InputError as error:
                log.warning("web_password stays plain text: %s", error)
