"""GStreamer's RTSP server as a camera. The system's Python runs it, for its GObject bindings.

Each client gets the video from its start. SIGUSR1 mutes it, and SIGUSR2 lets it serve the next
client.
"""

import argparse
import signal
from itertools import count
from pathlib import Path

import gi

gi.require_version("GstRtspServer", "1.0")
from gi.repository import Gio, GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

SOUNDS = {
    "pcm_alaw": "audio/x-raw,rate=8000,channels=1 ! alawenc ! rtppcmapay",
    "pcm_mulaw": "audio/x-raw,rate=8000,channels=1 ! mulawenc ! rtppcmupay",
}

parser = argparse.ArgumentParser()
parser.add_argument("port")
parser.add_argument("directory", type=Path, help="with a file for each frame")
parser.add_argument("rate", type=int)
parser.add_argument("most", type=int, help="frames to send; 0 is no end")
parser.add_argument("login", nargs="*", help="a user and password, for Digest")
parser.add_argument("--codec", default="h264", choices=("h264", "h265"))
parser.add_argument("--sound", choices=SOUNDS, help="a tone")
parser.add_argument("--start", type=int, default=0, help="the first frame")
parser.add_argument("--udp", choices=("refuses", "ignores"), help="what it does when asked for TCP")
parser.add_argument("--lose", type=int, default=0, help="this RTP packet of each frame that has it")
parser.add_argument("--tls", help="a PEM file with the certificate and its key")
args = parser.parse_args()
frames = [path.read_bytes() for path in sorted(args.directory.iterdir())]
muted = []


def play(_factory, media):
    numbers, large = count(), count()

    def give(source, _size):
        number = next(numbers)
        if number == args.most > 0:
            source.emit("end-of-stream")
        elif not muted:
            buffer = Gst.Buffer.new_wrapped(frames[(args.start + number) % len(frames)])
            buffer.pts = buffer.dts = number * Gst.SECOND // args.rate
            source.emit("push-buffer", buffer)

    def drop_packet(pad, probe):
        packets = probe.get_buffer_list()
        if packets.length() <= args.lose or not next(large):  # the first keyframe is intact
            return Gst.PadProbeReturn.OK
        for index in range(packets.length()):
            if index != args.lose:
                pad.push(packets.get(index))
        return Gst.PadProbeReturn.DROP

    media.get_element().get_by_name("frames").connect("need-data", give)
    if args.lose:
        pad = media.get_element().get_by_name("pay0").get_static_pad("src")
        pad.add_probe(Gst.PadProbeType.BUFFER_LIST, drop_packet)


def handle_udp_setup(_client, _context, reply):
    if "TCP" in (reply.get_header(GstRtsp.RTSPHeaderField.TRANSPORT, 0)[1] or ""):
        reply.remove_header(GstRtsp.RTSPHeaderField.TRANSPORT, -1)
        reply.add_header(GstRtsp.RTSPHeaderField.TRANSPORT, "RTP/AVP;unicast;client_port=0-1")


Gst.init(None)
factory, guard = GstRtspServer.RTSPMediaFactory(), GstRtspServer.RTSPAuth()
sound = f"audiotestsrc is-live=true ! {SOUNDS[args.sound]} name=pay1" if args.sound else ""
factory.set_launch(
    f"( appsrc name=frames is-live=true format=time caps=video/x-{args.codec},"
    f"stream-format=byte-stream,alignment=au ! rtp{args.codec}pay name=pay0 {sound} )"
)
factory.connect("media-configure", play)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=args.port)
for mount_path in ("/live", "/main"):
    server.get_mount_points().add_factory(mount_path, factory)
if args.udp == "refuses":
    factory.set_protocols(GstRtsp.RTSPLowerTrans.UDP)
elif args.udp:
    server.connect(
        "client-connected", lambda _, client: client.connect("send-message", handle_udp_setup)
    )
if args.login or args.tls:
    token = GstRtspServer.RTSPToken()
    token.set_string("media.factory.role", "viewer")
    if args.login:
        guard.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
        guard.add_digest(*args.login, token)
    else:
        guard.set_default_token(token)
    if args.tls:
        guard.set_tls_certificate(Gio.TlsCertificate.new_from_file(args.tls))
    server.set_auth(guard)
    rights = "viewer, media.factory.access=true, media.factory.construct=true"
    factory.add_role_from_structure(Gst.Structure.new_from_string(rights))
server.attach(None)
GLib.unix_signal_add(GLib.PRIORITY_DEFAULT, signal.SIGUSR1, lambda: muted.append(True) or True)
GLib.unix_signal_add(GLib.PRIORITY_DEFAULT, signal.SIGUSR2, lambda: muted.clear() or True)
GLib.MainLoop().run()
