"""A 4 MP H.265 main stream: recording it, and each use of a clip of 30 s and of 300."""

import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import msgspec

from benchmarks import idle
from benchmarks.harness import VGA, measure_command, print_metric, run_in_temporary_directory
from benchmarks.service_process import ServiceProcess
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from scenewise.core.packets import VideoPacket
from scenewise.recording.main_stream_image import FrameQuery, sample_box
from scenewise.recording.mp4_writer import Mp4Writer
from scenewise.storage.media import MediaStore
from support.ip_camera import IpCamera, write_encoded_frames

MAIN_STREAM_SIZE, RATE = (2560, 1440), idle.RATE
KEYINT = 2 * RATE
BOX = Box(200, 100, 300, 300)


def main(directory: Path, *lengths: int) -> None:
    small = idle.write_idle_frames(directory / "small", True, VGA)
    images, encoder_parameters = (
        islice(idle.render_images(True, MAIN_STREAM_SIZE), KEYINT),
        f":fps={RATE}:bitrate=4000",
    )
    large = write_encoded_frames(directory / "large", images, "h265", KEYINT, encoder_parameters)
    with IpCamera(small, RATE) as camera, IpCamera(large, RATE, codec="h265") as stream:
        for description, source in (("without", None), ("with", stream.url)):
            settings = {"source": camera.url, "record_source": source, "export_minutes": 0}
            with ServiceProcess(directory / description, **settings) as service:
                print_metric(
                    f"still, {description} record_source", idle.measure_cpu(service), "ms/s"
                )
                print_metric(
                    f"still, {description} record_source, peak resident",
                    service.read_peak_mib(),
                    "MiB",
                )
    for seconds in lengths or (30, 300):
        measure_clip(directory, large, seconds)


def measure_clip(directory: Path, frames: Path, seconds: int) -> None:
    description, name, start_time = (
        f"a clip of {seconds} s",
        f"media/0/{seconds}.mp4",
        time.process_time(),
    )
    packets = islice(cycle(map(Path.read_bytes, sorted(frames.iterdir()))), seconds * RATE)
    video_packets = [
        VideoPacket(data, n / RATE, n % KEYINT == 0, codec="hevc") for n, data in enumerate(packets)
    ]
    recording = Mp4Writer(MediaStore(directory).create(name), video_packets[0], 0, 3, None)
    for packet in video_packets:
        recording.add(packet)
    recording.close()
    print_metric(
        f"{description}, writing", 1000 * (time.process_time() - start_time) / seconds, "ms/s"
    )

    run = partial(measure_command, directory)
    for operation, is_h264 in (("download", 0), ("H.264 copy", 1)):
        run(
            f"python -m scenewise.recording.clip_cutter {name} part.mp4 0 inf {is_h264}",
            f"{description}, {operation}",
        )
    view = Frame.from_rgb(0, 0, next(idle.render_images(True, VGA)))
    query = FrameQuery(seconds - 10, (*BOX,), VGA, sample_box(view.planes[0], BOX))
    line = f"python -m scenewise.recording.main_stream_image {name}"
    run(line, f"{description}, best picture", msgspec.msgpack.encode(query))


if __name__ == "__main__":
    run_in_temporary_directory(main)
