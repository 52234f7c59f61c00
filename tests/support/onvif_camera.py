"""A mock ONVIF camera on the loopback address. Its clock is years behind."""

import base64
import hashlib
import http.server
import socketserver
import threading
from typing import NamedTuple
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from support.http_camera import build_challenge, verify_digest
from support.servers import HOST

ENVELOPE = """<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope"
 xmlns:d="http://schemas.xmlsoap.org/ws/2005/04/discovery" xmlns:t="http://www.onvif.org/ver10/schema"
 xmlns:v="http://www.onvif.org/ver10/device/wsdl" xmlns:m="http://www.onvif.org/ver10/media/wsdl"
><s:Body>{}</s:Body></s:Envelope>"""
MATCH = """<d:ProbeMatches><d:ProbeMatch><d:Scopes>onvif://www.onvif.org/type/video_encoder
 onvif://www.onvif.org/name/{name} onvif://www.onvif.org/hardware/C1</d:Scopes>
<d:XAddrs>{address}</d:XAddrs></d:ProbeMatch></d:ProbeMatches>"""
TIME = """<v:SystemDateAndTime><t:DateTimeType>Manual</t:DateTimeType>
<t:DaylightSavings>false</t:DaylightSavings><t:UTCDateTime>
<t:Time><t:Hour>1</t:Hour><t:Minute>0</t:Minute><t:Second>0</t:Second></t:Time>
<t:Date><t:Year>2001</t:Year><t:Month>1</t:Month><t:Day>1</t:Day></t:Date>
</t:UTCDateTime></v:SystemDateAndTime>"""
SERVICE = """<v:Service><v:Namespace>http://www.onvif.org/ver{0}0/media/wsdl</v:Namespace>
<v:XAddr>http://localhost:1/onvif/media{0}</v:XAddr></v:Service>"""
CAPABILITIES = """<v:Capabilities><t:Media><t:XAddr>http://localhost:1/onvif/media1</t:XAddr>
</t:Media></v:Capabilities>"""
SOURCE = """<t:Name>source</t:Name><t:SourceToken>{}</t:SourceToken>
<t:Bounds x="0" y="0" width="2560" height="1440"/>"""
ENCODER = """<t:Name>encoder</t:Name><t:Encoding>{}</t:Encoding>
<t:Resolution><t:Width>{}</t:Width><t:Height>{}</t:Height></t:Resolution>
<t:RateControl><t:FrameRateLimit>15.0</t:FrameRateLimit></t:RateControl>"""
FAULT = """<s:Fault><s:Code><s:Value>s:Sender</s:Value></s:Code>
<s:Reason><s:Text xml:lang="en">{}</s:Text></s:Reason></s:Fault>"""


class Profile(NamedTuple):
    url: str | None  # None: GetStreamUri fails
    width: int
    codec: str = "H264"
    source_token: str = "sensor"


def render_profile(name, profile, is_media2):
    source = SOURCE.format(profile.source_token)
    encoder = ENCODER.format(profile.codec, profile.width, profile.width * 9 // 16)
    if is_media2:
        content = f"<m:Configurations><m:VideoSource>{source}</m:VideoSource>"
        content += f"<m:VideoEncoder>{encoder}</m:VideoEncoder></m:Configurations>"
    else:
        content = f"<t:VideoSourceConfiguration>{source}</t:VideoSourceConfiguration>"
        if profile.codec != "H265":  # as Dahua's firmware does
            content += f"<t:VideoEncoderConfiguration>{encoder}</t:VideoEncoderConfiguration>"
    return f'<m:Profiles token="{name}"><t:Name>{name}</t:Name>{content}</m:Profiles>'


class OnvifCamera:
    """Set SCENEWISE_DISCOVERY_ADDRESS to its `discovery_address`."""

    def __init__(self, main, sub, login=("admin", "secret"), name="Front%20Door"):
        self.profiles = {"main": Profile(main, 2560), "sub": Profile(sub, 640)}
        self.login, self.probes = login, []
        self.media_versions = (1,)  # empty: it lacks GetServices
        self.digest_algorithm = None  # if set, it requires HTTP Digest and ignores WS-Security
        camera = self

        class Probed(socketserver.BaseRequestHandler):
            def handle(self):
                probe, link = self.request
                camera.probes.append(ElementTree.fromstring(probe).findtext(".//{*}Types"))
                match = ENVELOPE.format(MATCH.format(name=name, address=camera.address))
                for reply in ("not XML", ENVELOPE.format(""), match):
                    link.sendto(reply.encode(), self.client_address)

        class RequestHandler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                request = ElementTree.fromstring(
                    self.rfile.read(int(self.headers["Content-Length"]))
                )
                algorithm, header = camera.digest_algorithm, self.headers["Authorization"]
                if algorithm and not verify_digest(header, "POST", camera.login, algorithm):
                    self.send_response(401)
                    self.send_header("WWW-Authenticate", build_challenge(algorithm))
                    self.end_headers()
                    return
                body = camera.handle_request(request, self.path == "/onvif/media2")
                data = ENVELOPE.format(body).encode()
                self.send_response(400 if body.startswith("<s:Fault") else 200)
                self.send_header("Content-Type", "application/soap+xml")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

        self._servers = (
            socketserver.UDPServer((HOST, 0), Probed),
            http.server.ThreadingHTTPServer((HOST, 0), RequestHandler),
        )
        self.discovery_address, self.host = (f"{HOST}:{s.server_address[1]}" for s in self._servers)
        self.address = f"http://{self.host}/onvif/device_service"

    def __enter__(self):
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def handle_request(self, request, is_media2):
        name = request.find("{*}Body")[0].tag.partition("}")[2]
        if not (
            name == "GetSystemDateAndTime" or self.digest_algorithm or self._is_signed(request)
        ):
            return FAULT.format("Sender not Authorized")
        profile = self.profiles.get(request.findtext(".//{*}ProfileToken"))
        if (profile and not profile.url) or (name == "GetServices" and not self.media_versions):
            return FAULT.format("Action failed")
        url = escape(profile.url) if profile else ""
        uri = (
            f"<m:Uri>{url}</m:Uri>"
            if is_media2
            else f"<m:MediaUri><t:Uri>{url}</t:Uri></m:MediaUri>"
        )
        profiles = "".join(render_profile(*item, is_media2) for item in self.profiles.items())
        prefix, content = {
            "GetSystemDateAndTime": ("v", TIME),
            "GetServices": ("v", "".join(map(SERVICE.format, self.media_versions))),
            "GetCapabilities": ("v", CAPABILITIES),
            "GetProfiles": ("m", profiles),
            "GetStreamUri": ("m", uri),
        }[name]
        return f"<{prefix}:{name}Response>{content}</{prefix}:{name}Response>"

    def _is_signed(self, request):
        parts = ("Username", "Password", "Nonce", "Created")
        user, digest, nonce, created = (request.findtext(f".//{{*}}{part}", "") for part in parts)
        signed = hashlib.sha1(base64.b64decode(nonce) + (created + self.login[1]).encode()).digest()
        return (user, base64.b64decode(digest), created[:4]) == (self.login[0], signed, "2001")
