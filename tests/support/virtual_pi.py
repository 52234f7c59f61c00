"""`scenewise` on the real picamera2, with libcamera's virtual camera in place of a sensor.

Only what needs Pi hardware is replaced: the display and DNG modules, the sensor's modes, and the
DMA heap. The virtual camera has no pace, and gives only NV12, so colours come out wrong.
"""

import mmap
import os
import sys
import time
from pathlib import Path
from unittest.mock import ANY, MagicMock

for name in (
    "kms",
    "pykms",
    "pidng",
    "pidng.camdefs",
    "pidng.core",
    "libarchive",
    "OpenEXR",
    "Imath",
):
    sys.modules[name] = MagicMock()

import libcamera  # noqa: E402
import picamera2.encoders  # noqa: E402
from picamera2 import Picamera2  # noqa: E402
from picamera2.allocators.allocator import Allocator, Sync  # noqa: E402

from scenewise.cli import main  # noqa: E402

UNPLUGGED = Path("/tmp/unplugged")  # while it exists, no frame comes


class MemoryAllocator(Allocator):
    def __init__(self):
        self.sync, self.frame_buffers, self.memory = Mapped, {}, {}

    def allocate(self, configuration, _use):
        for stream in configuration:
            luma, buffers = stream.stride * stream.size.height, []
            for _ in range(stream.buffer_count):
                file = os.memfd_create("frame")
                os.ftruncate(file, luma * 3 // 2)
                planes = [libcamera.FrameBuffer.Plane(), libcamera.FrameBuffer.Plane()]
                for plane, offset, length in zip(planes, (0, luma), (luma, luma // 2), strict=True):
                    plane.fd, plane.offset, plane.length = file, offset, length
                buffers.append(libcamera.FrameBuffer(planes))
                self.memory[buffers[-1]] = mmap.mmap(file, luma * 3 // 2)
                os.close(file)
            self.frame_buffers[stream.stream] = buffers

    def buffers(self, stream):
        return self.frame_buffers[stream]


class Mapped(Sync):
    def __init__(self, allocator, buffer, _write):
        self._memory = allocator.memory[buffer]

    def __enter__(self):
        return self._memory

    def __exit__(self, *_):
        pass

    def get_buffer(self):
        return self._memory


def process_paced_requests(camera, *arguments, process=Picamera2.process_requests):
    time.sleep(0.1)
    if not UNPLUGGED.exists():
        process(camera, *arguments)


picamera2.picamera2.DmaAllocator = MemoryAllocator
picamera2.encoders.H264Encoder = picamera2.encoders.LibavH264Encoder  # as on a Pi 5
Picamera2._get_raw_modes = lambda _: [{"format": "SRGGB10", "size": (2560, 1920)}]
Picamera2.sensor_modes = []
libcamera.FrameMetadata.Status.Success = ANY  # the virtual camera leaves a frame's status unset
Picamera2.process_requests = process_paced_requests
if __name__ == "__main__":
    main()
