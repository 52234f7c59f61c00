"""`scenewise replay`: analyse videos at full speed, and write their tracks as CSV."""

import csv
import io
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from scenewise.analysis.events.lifecycle import ObjectObservation
from scenewise.analysis.parcels.monitor import ParcelMonitor
from scenewise.analysis.pipeline import Pipeline
from scenewise.analysis.privacy_masks import apply_masks
from scenewise.cli.annotation import AnnotatedVideoWriter
from scenewise.cli.parsing import parse_settings
from scenewise.cli.progress import iterate_with_progress
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically
from scenewise.core.frame import Frame
from scenewise.core.memory import configure_malloc
from scenewise.core.object_classes import OBJECT_CLASSES
from scenewise.library import Analyser
from scenewise.sources.errors import redact_source
from scenewise.sources.factory import orient_frame
from scenewise.sources.video import Video
from scenewise.sources.video_files import expand_directories

COLUMNS = ("frame", "track", "label", "x", "y", "w", "h", "score", "time")


@dataclass
class ReplaySummary:
    frame_count: int = 0
    seconds: float = 0.0
    alert_counts: Counter[str] = field(default_factory=Counter)  # by label
    suppressed_counts: Counter[str] = field(default_factory=Counter)  # tracks without an event

    def add(self, other: "ReplaySummary") -> None:
        """Add the totals of `other`."""
        self.frame_count += other.frame_count
        self.seconds += other.seconds
        self.alert_counts += other.alert_counts
        self.suppressed_counts += other.suppressed_counts

    def format_counts(self) -> str:
        """Return the alert counts, and any suppressed counts, as sentences."""
        text = f"Alerts: {_format_counter(self.alert_counts) or 'none'}."
        if self.suppressed_counts:
            text += f" Seen without an alert: {_format_counter(self.suppressed_counts)}."
        return text


def execute_command(args: Namespace) -> None:
    """Run `scenewise replay` with the parsed `args`."""
    replay_videos(parse_settings(args), args.videos, args.out, args.annotate)


def replay_videos(
    settings: Settings, sources: Sequence[str], output_path: Path, annotation_path: Path | None
) -> None:
    """Analyse the files or directories `sources`, and write the tracks to `output_path`.

    `annotation_path`, if given, receives a single video with boxes. With several sources or a
    directory, unreadable videos are skipped, and InputError is raised after the table is written.
    """
    is_batch = len(sources) > 1 or Path(sources[0]).is_dir()
    videos = expand_directories(sources)
    if is_batch and annotation_path:
        raise InputError("--annotate takes one video file, not several or a directory")
    paths = [Path(path).resolve() for path in (*videos, output_path, annotation_path) if path]
    if len(set(paths)) < len(paths):
        raise InputError("the video, --out and --annotate must be different files")
    configure_malloc()
    with ExitStack() as stack:
        video = None if is_batch else stack.enter_context(_open_video(videos[0]))
        analyser = Analyser(settings)
        stack.callback(analyser.close, save=False)  # an interrupted replay saves nothing
        pipeline = analyser.pipeline
        temporary_path = stack.enter_context(write_atomically(output_path))
        output = stack.enter_context(
            temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
        )
        columns = [*COLUMNS, *["zones"] * bool(settings.zones), *["file"] * is_batch]
        output.write(",".join(columns) + "\n")
        initial_example_count, start_time = sum(pipeline.learner.learned_counts), time.monotonic()
        if video:
            annotation = None
            if annotation_path:
                annotation = stack.enter_context(
                    AnnotatedVideoWriter(
                        stack.enter_context(write_atomically(annotation_path)), video.rate
                    )
                )
            summary, skipped_count = (
                _analyse_video(settings, pipeline, video, output, annotation),
                0,
            )
        else:
            summary, skipped_count = _analyse_batch(settings, pipeline, videos, output)
        analyser.save()

    print(
        f"{len(videos) - skipped_count} of {len(videos)} videos, "
        * is_batch
        + f"{summary.frame_count} frames ({summary.seconds:.1f} s) "
        f"in {time.monotonic() - start_time:.1f} s. {summary.format_counts()} "
        f"Detector runs: {pipeline.detector_runs}. "
        f"Verifier calls: {pipeline.verifier_call_count}. "
        f"Examples learned: {sum(pipeline.learner.learned_counts) - initial_example_count}. "
        f"Wrote {output_path}{f' and {annotation_path}' if annotation_path else ''}.",
        file=sys.stderr,
    )
    if skipped_count:
        raise InputError(
            f"{skipped_count} of {len(videos)} videos could not be read; "
            f"{output_path} has the others"
        )


def _open_video(source: str) -> Video:
    with ExitStack() as stack:
        video = stack.enter_context(Video(source))
        if video.is_live:
            raise InputError(f"{video.name} is a live stream; use `scenewise run` for that")
        stack.pop_all()
        return video


def _analyse_batch(
    settings: Settings, pipeline: Pipeline, sources: Sequence[str], output: TextIO
) -> tuple[ReplaySummary, int]:
    """Return the total summary of `sources`, and the number that were skipped."""
    total, skipped_count = ReplaySummary(), 0
    for number, source in enumerate(sources, 1):
        prefix, rows = f"[{number}/{len(sources)}]", io.StringIO()
        try:
            with _open_video(source) as video:
                summary = _analyse_video(settings, pipeline, video, rows, has_file_column=True)
        except (InputError, OSError) as error:
            skipped_count += 1
            print(f"{prefix} Skipped: {error}", file=sys.stderr)
        else:
            output.write(rows.getvalue())
            total.add(summary)
            print(f"{prefix} {redact_source(source)}: {summary.format_counts()}", file=sys.stderr)
        pipeline.interrupt()
    if skipped_count == len(sources):
        raise InputError("no video could be read, so nothing was written")
    return total, skipped_count


def _analyse_video(
    settings: Settings,
    pipeline: Pipeline,
    video: Video,
    output: TextIO,
    annotation: AnnotatedVideoWriter | None = None,
    has_file_column: bool = False,
) -> ReplaySummary:
    writer, summary = csv.writer(output, lineterminator="\n"), ReplaySummary()
    file_cells = [_escape_cell(video.name)] * has_file_column
    parcel_monitor = ParcelMonitor()
    class_by_track: dict[int, str] = {}
    alerted_track_ids: set[int] = set()
    for frame in (orient_frame(frame, settings) for frame in iterate_with_progress(video)):
        if result := pipeline.process_frame(frame):
            summary.alert_counts.update(
                update.observation.label for update in result.updates if update.type == "new"
            )
            writer.writerows(
                [*_build_row(frame, observation, bool(settings.zones)), *file_cells]
                for observation in result.observations
            )
            for event in parcel_monitor.update(pipeline, result):
                print(f"{video.name}, {frame.time:.1f} s: {event.text}.", file=sys.stderr)
            alerted_track_ids.update(pipeline.events.active_track_ids)
            for track in pipeline.tracker.tracks:
                if track.is_confirmed:
                    class_by_track[track.id] = OBJECT_CLASSES[track.object_class]
        if annotation:
            annotation.add(
                apply_masks(frame, settings.masks), result.observations if result else None
            )
    summary.frame_count, summary.seconds = frame.number + 1, frame.time + 1 / video.rate
    summary.suppressed_counts.update(
        name for track_id, name in class_by_track.items() if track_id not in alerted_track_ids
    )
    return summary


def _build_row(frame: Frame, observation: ObjectObservation, has_zones: bool) -> list[object]:
    return [
        frame.number,
        observation.event_id,
        _escape_cell(observation.label),
        *observation.box.to_xywh(),
        round(observation.score, 3),
        round(frame.time, 3),
        *[_escape_cell("|".join(observation.zones))] * has_zones,
    ]


def _escape_cell(cell: str) -> str:
    """Prevent formula injection in spreadsheets."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def _format_counter(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {label}" for label, count in sorted(counts.items()))
