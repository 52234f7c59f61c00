"""A JPEG camera on the loopback address. Each image is brighter than the previous one."""

import hashlib
import http.server
import re
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

import cv2
import numpy as np

from support.servers import HOST

NONCE = "5c1f09d27be3"


def build_challenge(algorithm):
    return f'Digest realm="camera", nonce="{NONCE}", qop="auth", algorithm={algorithm}'


def verify_digest(header, method, login, algorithm):
    """Return whether the Authorization `header` answers `build_challenge(algorithm)`."""
    fields = dict(re.findall(r'(\w+)="?([^",\r]*)', header or ""))

    def compute_hash(*parts):
        return hashlib.new(algorithm.replace("-", ""), ":".join(parts).encode()).hexdigest()

    return "cnonce" in fields and fields["response"] == compute_hash(
        compute_hash(login[0], "camera", login[1]),
        *(NONCE, fields["nc"], fields["cnonce"], "auth"),
        compute_hash(method, fields["uri"]),
    )


class _RequestHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        camera, header = self.server, self.headers["Authorization"]
        camera.request_count += 1
        if camera.login and not verify_digest(header, "GET", camera.login, "SHA-256"):
            self.send_response(401)
            self.send_header("WWW-Authenticate", build_challenge("SHA-256"))
            self.end_headers()
        elif status := camera.get_error_status(camera.request_count):
            self.send_error(status)
        elif self.path == "/stream":
            self.send_stream()
        elif self.path == "/page":
            self.send_body("text/html", b"<html>" + b"Sign in. " * 100)
        else:
            self.send_body("image/jpeg", self.encode_image())

    def encode_image(self):
        level = 20 + 10 * next(self.server.image_numbers) % 200
        return cv2.imencode(".jpg", np.full((120, 160, 3), level, np.uint8))[1].tobytes()

    def send_body(self, content_type, body):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def send_stream(self):
        """Send the boundary after each part, as ESP32 sketches do."""
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
        self.end_headers()
        with suppress(OSError):
            while jpeg := self.encode_image():
                part = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n--frame\r\n"
                self.wfile.write(part % (len(jpeg), jpeg))
                time.sleep(0.1)

    def log_message(self, *_):
        pass


@contextmanager
def run_http_camera(login=(), get_error_status=lambda request_number: None):
    """Serve MJPEG at /stream, HTML at /page, and a snapshot at any other path of `url`."""
    with http.server.ThreadingHTTPServer((HOST, 0), _RequestHandler) as camera:
        camera.login, camera.get_error_status = login, get_error_status
        camera.request_count, camera.image_numbers = 0, count()
        camera.url = f"http://{HOST}:{camera.server_port}"
        threading.Thread(target=camera.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield camera
        finally:
            camera.shutdown()
