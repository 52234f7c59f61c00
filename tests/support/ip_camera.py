"""An RTSP camera with the quirks of real ones, and video in the encodings that they send."""

from fractions import Fraction

import av

from support.servers import RtspCamera


class IpCamera(RtspCamera):
    """`server_options` are the options of rtsp_camera.py."""

    def __init__(self, frames, rate=10, login=(), **server_options):
        super().__init__(frames, rate, login)
        self.command += [f"--{name}={value}" for name, value in server_options.items()]
        if "tls" in server_options:
            self.url = self.url.replace("rtsp", "rtsps")


def write_encoded_frames(directory, images, codec="h264", keyint=10, extra_parameters=""):
    """Append encoded `images` to `directory`. `extra_parameters` is ":key=value" text."""
    directory.mkdir(exist_ok=True)
    library = {"h264": "x264", "h265": "x265"}[codec]
    encoder, first = av.CodecContext.create(f"lib{library}", "w"), len([*directory.iterdir()])
    encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, 10), 1
    # The threads of x265's pool have a low priority, and starve on a loaded machine.
    codec_parameters = (
        ":log-level=none:open-gop=0:repeat-headers=1:pools=none" if codec == "h265" else ""
    )
    parameters = f"keyint={keyint}:scenecut=0{codec_parameters}{extra_parameters}"
    encoder.options = {
        "preset": "superfast",
        "tune": "zerolatency",
        f"{library}-params": parameters,
    }
    for number, image in enumerate(images):
        if not number:
            encoder.height, encoder.width = image.shape[:2]
        frame = av.VideoFrame.from_ndarray(image)
        frame.pts = number
        data = b"".join(map(bytes, encoder.encode(frame)))
        (directory / f"{first + number:05}").write_bytes(data)
    return directory
