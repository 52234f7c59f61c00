"""An RTSP proxy on the loopback address that adds SHA-256 Digest to the camera behind it."""

import re
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from support.http_camera import build_challenge, verify_digest
from support.servers import HOST


class _RequestHandler(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        with suppress(OSError), socket.create_connection((HOST, self.server.camera_port)) as camera:
            while data := (sender := select.select([client, camera], [], [])[0][0]).recv(65536):
                if sender is camera:
                    client.sendall(data)
                elif data.startswith(b"$") or self.authenticate_request(data.decode()):
                    camera.sendall(data)

    def authenticate_request(self, request):
        server, header = self.server, re.search("Authorization: .*", request)
        if header and verify_digest(header[0], request.split()[0], server.login, "SHA-256"):
            return True
        server.failed_login_count += bool(header)
        lines = ["RTSP/1.0 401 Unauthorized", re.search(r"CSeq: \d+", request)[0]]
        lines += [f"WWW-Authenticate: {build_challenge(name)}" for name in server.algorithms]
        self.request.sendall("\r\n".join([*lines, "", ""]).encode())
        return False


@contextmanager
def require_sha256_digest(camera, login, algorithms=("SHA-256",)):
    """Yield a server whose `url` leads to `camera`, and which offers `algorithms`."""
    with socketserver.ThreadingTCPServer((HOST, 0), _RequestHandler) as server:
        server.daemon_threads, server.camera_port = True, camera.port
        server.login, server.algorithms, server.failed_login_count = login, algorithms, 0
        server.url = f"rtsp://{HOST}:{server.server_address[1]}/live"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
