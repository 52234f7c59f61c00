"""Clips: from either stream, with sound, and the parts that are cut from them."""

import threading
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest

from scenewise.core.errors import InputError
from scenewise.core.frame import Frame
from scenewise.core.packets import AudioPacket, VideoPacket
from scenewise.recording import excerpts
from scenewise.recording.clips import ClipRecorder
from scenewise.recording.excerpts import create_excerpt, make_download_name
from scenewise.recording.mp4_writer import AAC
from scenewise.sources.packet_copier import PacketCopier
from scenewise.storage.events import EventStore, StoredEvent
from scenewise.storage.media import MediaStore
from support.in_process_service import (
    decode_jpeg,
    get_stored_messages,
    read_clip_frames,
    run_in_process,
)
from support.ip_camera import write_encoded_frames
from support.servers import TIMEOUT_SECONDS, RtspCamera, wait_until
from support.synthetic_video import (
    draw_crossing_walker,
    make_background,
    render_images,
    write_video,
)

LEFT_THIRD = {"points": [[0, 0], [1 / 3, 0], [1 / 3, 1], [0, 1]]}
RATE, SECONDS = 10, 20
SMALL, LARGE = (96, 64), (192, 128)


def compute_difference(first_image, second_image):
    return np.abs(first_image.astype(int) - second_image).mean()


def test_a_clip_copies_the_source_video_from_preroll_to_event_end(walk_frames, tmp_path):
    received = {}  # frames, by when each event was published: more than were analysed, under load

    def prepare(service):
        service.on_stored(
            lambda message, _: received.setdefault(
                message.id, service.camera_input.frame_counts["received"]
            )
        )

    with (
        RtspCamera(walk_frames, rate=20) as camera,
        run_in_process(tmp_path, prepare, source=camera.url) as service,
    ):
        wait_until(lambda: len(get_stored_messages(service, "end")) >= 2)
        alert, end = get_stored_messages(service, "new")[1], get_stored_messages(service, "end")[1]
        assert 2 <= len(service.store.read_crops(alert.id)) <= 6
    clip = [frame.to_ndarray() for frame in read_clip_frames(tmp_path / alert.clip)]
    decoder, paths = av.CodecContext.create("h264", "r"), sorted(walk_frames.iterdir())
    sent = [decoder.decode(av.Packet(path.read_bytes()))[0].to_ndarray() for path in paths] * 3
    first = max(n for n in range(alert.frame) if np.array_equal(sent[n], clip[0]))
    assert (received[alert.id] - first) / 20 >= 3 and (alert.frame - first) / 20 <= 4
    assert first + len(clip) >= end.frame
    assert all(map(np.array_equal, sent[first:], clip))


def test_a_source_without_h264_is_encoded_and_masks_apply_to_all_media(tmp_path):
    def act(image, time):
        draw_crossing_walker(image, time, 0.6, speed=-110)

    def record_media(name, codec, **settings):
        video = write_video(tmp_path / f"{name}.mkv", render_images(act, 3.6, 10), 10, codec)
        with run_in_process(tmp_path / name, source=video, **settings) as service:
            [end] = wait_until(lambda: get_stored_messages(service, "end"))
        clip = [
            f.to_ndarray(format="rgb24")
            for f in read_clip_frames(service.state_directory / end.clip)
        ]
        return [*clip, decode_jpeg((service.state_directory / end.picture).read_bytes())]

    plain, hidden = (
        record_media("plain", "mpeg4"),
        record_media("hidden", "libx264", masks=[LEFT_THIRD]),
    )
    assert len(plain) > 12 < len(hidden) and compute_difference(plain[0], make_background()) < 8
    assert all(image[:, :150].max() < 25 < image[:, 170:].mean() for image in hidden)


def test_a_new_mask_applies_to_the_preroll_of_the_next_clip(walk_frames, tmp_path):
    with (
        RtspCamera(walk_frames, rate=20) as camera,
        run_in_process(tmp_path, source=camera.url) as service,
    ):
        wait_until(lambda: service.camera_state == "ok")
        service.run_command("configure", "test", changes={"masks": [LEFT_THIRD]})
        service.event_writer.flush(TIMEOUT_SECONDS)
        before = len(get_stored_messages(service, "new"))
        [alert] = wait_until(lambda: get_stored_messages(service, "new")[before:][:1])
    frames = read_clip_frames(tmp_path / alert.clip)
    assert frames and all(f.to_ndarray(format="rgb24")[:, :150].max() < 25 for f in frames)


def test_consecutive_encoded_clips_each_have_a_preroll(tmp_path):
    now = [0.0]
    clips, names = ClipRecorder(MediaStore(tmp_path), lambda: now[0]), {}
    for number in range(150):
        now[0] = number / 5
        clips.add_frame(Frame.from_rgb(number, now[0], np.full((64, 96, 3), number, np.uint8)))
        if number in (25, 45, 120):
            names[number] = clips.begin(str(number))
        if number - 15 in names:
            clips.end(str(number - 15))
        assert clips.flush().wait(30)
    for began, name in names.items():
        probe_clip = [
            round(f.to_ndarray(format="rgb24").mean()) for f in read_clip_frames(tmp_path / name)
        ]
        assert began - 28 <= probe_clip[0] <= began - 13 and abs(probe_clip[-1] - began - 15) <= 3
        assert abs(len(probe_clip) - (probe_clip[-1] - probe_clip[0])) <= 3


@pytest.fixture(scope="module")
def streams(tmp_path_factory):
    """By codec, the packets of a video whose brightness is its frame's number, plus 20."""

    def stream(codec, name, size):
        images = (np.full((*size[::-1], 3), 20 + n, np.uint8) for n in range(RATE * SECONDS))
        directory = write_encoded_frames(tmp_path_factory.mktemp(name), images, name)
        return [
            VideoPacket(path.read_bytes(), n / RATE, n % 10 == 0, session=codec, codec=codec)
            for n, path in enumerate(sorted(directory.iterdir()))
        ]

    return {"h264": stream("h264", "h264", SMALL), "hevc": stream("hevc", "h265", LARGE)}


def record_streams(store, visits, source, main=(), main_lag=0.0, sounds=()):
    """Play the streams on a simulated clock. `visits` are each a start and an end."""
    now, events = [0.0], []
    clips = ClipRecorder(store.media, lambda: now[0])

    def begin(start, end):
        event = StoredEvent(f"at{start}", start, "person", duration=end - start)
        event.clip = clips.begin(event.id)
        event.clip_offset = start - next((e.start for e in events if e.clip == event.clip), start)
        events.append(event)

    steps = [(p.time, clips.add_packet, p) for p in (*source, *sounds)]
    steps += [
        (p.time + main_lag, clips.add_main_packet, p._replace(time=p.time + 9e4)) for p in main
    ]
    steps += [(start, begin, start, end) for start, end in visits]
    steps += [(end, clips.end, f"at{start}") for start, end in visits]
    for now[0], step, *arguments in sorted(steps, key=lambda item: item[0]):
        step(*arguments)
        assert clips.flush().wait(30)
    assert clips.close(30)
    store.add(events)
    return events


def probe_clip(path):
    """Its codec, its size, and the first and last second of the scene that it shows."""
    with av.open(path) as clip:
        frames = list(clip.decode(video=0))
        codec = clip.streams.video[0].codec_context.codec_tag
    shades = [frame.to_ndarray(format="rgb24").mean() for frame in (frames[0], frames[-1])]
    first, last = (round(shade - 20) / RATE for shade in shades)
    assert len(frames) == pytest.approx(RATE * (last - first) + 1, abs=4)
    return codec, (frames[0].width, frames[0].height), first, last


@pytest.fixture
def store(tmp_path):
    with closing(EventStore(tmp_path)) as store:
        yield store


def test_a_clip_is_synced_periodically_and_at_its_end(streams, store, monkeypatch):
    sizes = []

    def record_sync(path):
        sizes.append(path.stat().st_size)

    monkeypatch.setattr("scenewise.storage.media.sync_path", record_sync)
    [event] = record_streams(store, [(4, 19)], streams["h264"])
    assert 4 <= len(sizes) <= 8 and sizes[-1] == store.get_clip_path(event.id).stat().st_size


@pytest.mark.parametrize("lag", [-1.9, 0, 1.9])
def test_the_main_stream_covers_the_visit_though_its_clock_differs(lag, streams, store):
    [event] = record_streams(store, [(9, 14)], streams["h264"], streams["hevc"], lag)
    codec, size, first, last = probe_clip(path := store.get_clip_path(event.id))
    assert (codec, size) == ("hvc1", LARGE) and first <= 6.3 and 13.7 <= last < 18.5
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("main_seconds", [0, 3.5, 10, 12.5])
def test_the_analysed_stream_takes_over_if_the_main_one_is_down_or_breaks(
    main_seconds, streams, store
):
    main = [packet for packet in streams["hevc"] if packet.time < main_seconds]
    [event] = record_streams(store, [(9, 14)], streams["h264"], main)
    codec, size, first, last = probe_clip(path := store.get_clip_path(event.id))
    assert (codec, size) == ("avc1", SMALL) and first <= 6.3 and last >= 13.7
    assert list(path.parent.iterdir()) == [path]


def test_an_event_gets_an_excerpt_of_a_shared_clip_and_h264_on_request(streams, store, monkeypatch):
    turned = [packet._replace(quarter_turns=1) for packet in streams["hevc"]]
    early, _, late = record_streams(store, [(4, 6), (5, 18), (12, 15)], turned)
    assert early.clip == late.clip
    for event, h264, codec, span in [
        (early, False, "hvc1", (1, 8)),
        (late, False, "hvc1", (9, 17)),
        (late, True, "avc1", (9, 17)),
    ]:
        found = probe_clip(part := create_excerpt(store, event, h264))
        assert found[:2] == (codec, LARGE) and found[2:] == pytest.approx(span, abs=0.35)
        with av.open(part) as video:
            frame = next(video.decode(video=0))
            assert frame.rotation == 90 and frame.time < 0.2
            assert video.duration / 1e6 == pytest.approx(span[1] - span[0], abs=0.4)
    created = part.stat()
    monkeypatch.setattr(excerpts, "REUSE_SECONDS", 0)
    assert create_excerpt(store, late, True).stat().st_ino == created.st_ino
    assert (
        created.st_mtime_ns == store.get_clip_path(late.id).stat().st_mtime_ns
    )  # so it expires no later

    store.get_clip_path(late.id).write_bytes(b"no video")
    with pytest.raises(InputError, match="could not be cut"):
        create_excerpt(store, early, True)
    assert (
        make_download_name('vor "der" Tür', late, "Asia/Tokyo")
        == "vor-der-Tür-1970-01-01-090012.mp4"
    )


def repeat_packets(packets, seconds):
    return [packets[n % len(packets)]._replace(time=n / RATE) for n in range(seconds * RATE)]


def read_duration(path):
    with av.open(path) as clip:
        return clip.duration / av.time_base


def test_a_busy_street_is_stored_about_once(streams, store):
    visits = [(start, start + 18) for start in range(5, 360, 3)]
    events = record_streams(store, visits, repeat_packets(streams["h264"], 380))
    durations = {event.clip: read_duration(store.get_clip_path(event.id)) for event in events}
    assert sum(durations.values()) < 1.15 * 380
    assert all(event.clip_offset + event.duration + 2.8 < durations[event.clip] for event in events)
    assert store.list_events_sharing_clip(events[0]) == events[39:0:-1]
    assert store.list_events_sharing_clip(events[39]) == events[38::-1]


def test_an_event_that_joins_a_clip_late_is_recorded_for_five_minutes(streams, store):
    first, late = record_streams(
        store, [(5, 130), (110, 440)], repeat_packets(streams["h264"], 450)
    )
    assert first.clip == late.clip
    assert read_duration(store.get_clip_path(late.id)) == pytest.approx(3 + 105 + 300, abs=2.5)


def test_a_clip_without_the_main_stream_is_not_shared_after_it_connects(streams, store):
    main = [packet for packet in streams["hevc"] if packet.time >= 8]
    events = record_streams(store, [(4, 18), (6, 9), (14, 17)], streams["h264"], main)
    sizes = [probe_clip(store.get_clip_path(event.id))[1] for event in events]
    assert sizes == [SMALL, SMALL, LARGE] and events[0].clip == events[1].clip


def generate_tone_packets(codec, rate, session):
    """A tone from second 10 to 11, and no packets at all from 7 to 9."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.sample_rate, encoder.layout, encoder.time_base = rate, "mono", Fraction(1, rate)
    encoder.format, step = "fltp" if codec == "aac" else "s16", rate // 10
    encoder.options = dict(AAC) if codec == "aac" else {}
    for start in range(0, SECONDS * rate, step):
        tone = np.sin(np.arange(start, start + step) * 2 * np.pi * 500 / rate, dtype=np.float32)
        frame = av.AudioFrame.from_ndarray(tone[None] / 2 * (start // rate == 10), "fltp", "mono")
        frame.sample_rate, frame.pts, frame.time_base = rate, start, Fraction(1, rate)
        for packet in encoder.encode(frame):
            if not 7 <= (at := packet.pts / rate) < 9:
                yield AudioPacket(
                    bytes(packet), at, codec, rate, 1, encoder.extradata or b"", session, at
                )


@pytest.mark.parametrize(
    ("codec", "rate", "session"),
    [("aac", 16000, "h264"), ("pcm_alaw", 8000, "h264"), ("pcm_mulaw", 8000, "another clock")],
)
def test_audio_is_stored_as_aac_in_sync_with_the_video(
    codec, rate, session, streams, store, tmp_path
):
    [event] = record_streams(
        store, [(9, 14)], streams["h264"], sounds=generate_tone_packets(codec, rate, session)
    )
    with (streamed := tmp_path / "streamed.mp4").open("wb") as output:
        excerpts.stream_excerpt(store, event, False, output.write)
    for path in (store.get_clip_path(event.id), create_excerpt(store, event), streamed):
        with av.open(path) as clip:
            assert clip.streams.audio[0].codec_context.name == "aac"
            loud = [f.time for f in clip.decode(audio=0) if np.abs(f.to_ndarray()).mean() > 0.1]
        with av.open(path) as clip:
            begins = probe_clip(path)[2] - next(clip.decode(video=0)).time
        assert (begins + loud[0], begins + loud[-1]) == pytest.approx((10, 10.9), abs=0.3)


@pytest.mark.parametrize("masks", [[], [{"points": [[0, 0], [1, 0], [1, 0.1]]}]])
def test_a_clip_opens_the_moment_that_it_is_announced(masks, walk_video, tmp_path):
    """Field fault 16, with a clip that is copied and one that is encoded."""
    widths = []

    def fetch(message, _image):
        if message.type == "new":
            with av.open(tmp_path / message.clip) as clip:
                widths.append(next(clip.decode(video=0)).width)

    with run_in_process(
        tmp_path, lambda it: it.on_stored(fetch), source=walk_video, masks=masks
    ) as service:
        wait_until(lambda: service.stored_messages)
    assert widths == [480]


def remove_packets(packets, start, end=SECONDS, session=None):
    """Drop those from `start` to `end`. With `session`, later ones come from a new connection."""
    return [
        packet._replace(session=session) if session and packet.time >= end else packet
        for packet in packets
        if not start <= packet.time < end
    ]


@pytest.mark.parametrize(
    ("end", "main_session", "source_session"),
    [(SECONDS, None, None), (15, None, None), (13, "new", "new"), (16, "new", "new")],
)
@pytest.mark.parametrize("lag", [-0.5, 0.5])
def test_the_main_clip_survives_when_both_streams_stop(
    end, main_session, source_session, lag, streams, store
):
    source = remove_packets(streams["h264"], 11, end, source_session)
    main = remove_packets(streams["hevc"], 11, end, main_session)
    [event] = record_streams(store, [(9, 17)], source, main, lag)
    with av.open(path := store.get_clip_path(event.id)) as clip:
        frames = list(clip.decode(video=0))
    assert {(frame.width, frame.height) for frame in frames} == {LARGE}
    assert frames[-1].to_ndarray(format="rgb24").mean() >= 20 + 10.6 * RATE
    assert list(path.parent.iterdir()) == [path]


def test_the_fallback_replaces_a_main_clip_that_a_reconnection_has_ended(streams, store):
    main = remove_packets(streams["hevc"], 10, 11, "new")
    [event] = record_streams(store, [(9, 16)], streams["h264"], main)
    _, size, first, last = probe_clip(store.get_clip_path(event.id))
    assert size == SMALL and first <= 6.3 and last >= 15.7


def test_no_packet_is_copied_after_a_concurrent_cut(streams, tmp_path):
    cutter = threading.Thread(target=lambda: clips.reset(can_copy=False))

    def get_time():
        """`add_packet` reads the clock between its check and its append."""
        if threading.current_thread() is threading.main_thread() and not cutter.ident:
            cutter.start()
            cutter.join(0.5)
        return 0.0

    clips = ClipRecorder(MediaStore(tmp_path), get_time)
    clips.add_packet(streams["h264"][100])
    cutter.join()
    name = clips.begin("event")
    for number in range(5):
        clips.add_frame(Frame.from_rgb(number, number / 5, np.zeros((64, 96, 3), np.uint8)))
    assert clips.flush().wait(30) and clips.close(30)
    frames = read_clip_frames(tmp_path / name)
    assert frames and all(frame.to_ndarray(format="rgb24").max() < 25 for frame in frames)


def create_copier(path):
    with av.open(path, format="hevc") as video:
        video.streams.video[0].codec_context.extradata = None
        return PacketCopier(video.streams.video[0], Fraction(RATE))


def create_packet(content, seconds, is_keyframe=False, stream=None):
    packet = av.Packet(content)
    if stream:
        packet.stream = stream
    packet.time_base, packet.is_keyframe = Fraction(1, 1000), is_keyframe
    packet.pts = packet.dts = round(seconds * 1000)
    return packet


@pytest.mark.parametrize("repeats_parameter_sets", [True, False])
def test_an_h265_clip_decodes_correctly_after_a_pps_change(repeats_parameter_sets, store, tmp_path):
    images = np.random.default_rng(0).integers(255, size=(50, 64, 96, 3), dtype=np.uint8)
    for part, offset in ((images, 0), (images, 6)):
        directory = write_encoded_frames(
            tmp_path / "frames", part, "h265", extra_parameters=f":cbqpoffs={offset}"
        )
    paths = sorted(directory.iterdir())
    sent, decoder = [path.read_bytes() for path in paths], av.CodecContext.create("hevc", "r")
    expected = [frame.to_ndarray() for data in sent for frame in decoder.decode(av.Packet(data))]
    if not repeats_parameter_sets:  # the camera sends each parameter set once
        seen_units = set()
        for index, data in enumerate(sent):
            units = [unit.rstrip(b"\0") for unit in data.split(b"\0\0\1")[1:]]
            sent[index] = b"".join(b"\0\0\0\1" + unit for unit in units if unit not in seen_units)
            seen_units.update(unit for unit in units if unit[0] >> 1 in (32, 33, 34))
    copier = create_copier(paths[0])
    packets = [
        copier.copy_video(create_packet(data, index / RATE, index % 10 == 0))
        for index, data in enumerate(sent)
    ]
    first, second = record_streams(store, [(0.5, 9.95), (9.5, 9.95)], packets)
    for path, start in ((store.get_clip_path(first.id), 0), (create_excerpt(store, second), 60)):
        with av.open(path) as clip:
            assert clip.streams.video[0].codec_context.codec_tag == "hvc1"
            actual = [frame.to_ndarray() for frame in clip.decode(video=0)]
        assert len(actual) == len(expected) - start
        assert all(map(np.array_equal, actual, expected[start:]))


@pytest.mark.parametrize("clock_offset", [0, 500])
@pytest.mark.parametrize("lost_seconds", [2.1, 2.5, 3.3, 4.5])
@pytest.mark.parametrize("is_sound_lost", [False, True])
def test_sound_stays_synchronized_after_lost_video(
    clock_offset, lost_seconds, is_sound_lost, streams, tmp_path
):
    (tmp_path / "frame").write_bytes(streams["hevc"][0].data)
    copier, errors = create_copier(tmp_path / "frame"), []
    with av.open(tmp_path / "sound.wav", "w") as container:
        stream = container.add_stream("pcm_alaw", 8000, layout="mono")
        for video_packets in streams["hevc"]:
            is_lost = 5 <= video_packets.time < 5 + lost_seconds
            if not (is_lost and is_sound_lost):
                packet = create_packet(bytes(800), video_packets.time + clock_offset, stream=stream)
                if sound := copier.copy_audio(packet):
                    errors.append(abs(sound.time - video_packets.time))
            if not is_lost:
                copier.copy_video(
                    create_packet(video_packets.data, video_packets.time, video_packets.is_keyframe)
                )
    assert len(errors) > 150 and max(errors) < 0.15


def test_sound_is_resynchronized_after_its_clock_steps(streams, tmp_path):
    (tmp_path / "frame").write_bytes(streams["hevc"][0].data)
    copier, errors = create_copier(tmp_path / "frame"), []
    with av.open(tmp_path / "sound.wav", "w") as container:
        stream = container.add_stream("pcm_alaw", 8000, layout="mono")
        for video_packets in streams["hevc"]:
            copier.copy_video(
                create_packet(video_packets.data, video_packets.time, video_packets.is_keyframe)
            )
            packet = create_packet(
                bytes(800), video_packets.time + 4 * (video_packets.time >= 5), stream=stream
            )
            errors.append(abs(copier.copy_audio(packet).time - video_packets.time))
    assert max(errors[60:]) < 0.15
