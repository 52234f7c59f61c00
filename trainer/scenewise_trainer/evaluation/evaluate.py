"""`scenewise-trainer evaluate`: replay videos, score them, and write a report of the errors."""

import base64
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from html import escape
from itertools import chain
from pathlib import Path
from string import Template
from typing import NamedTuple

import cv2
import msgspec
import numpy as np

from scenewise.analysis.factory import open_pipeline
from scenewise.analysis.pipeline import Pipeline
from scenewise.cli.annotation import draw_box, render_frame
from scenewise.cli.progress import iterate_with_progress
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically
from scenewise.sources.factory import orient_frame
from scenewise.sources.video import Video
from scenewise.sources.video_files import expand_directories
from scenewise_trainer.datasets.videos import (
    GroundTruth,
    find_ground_truth_file,
    has_objects,
    read_ground_truth,
    read_shared_ground_truth,
)
from scenewise_trainer.evaluation.scoring import (
    ERROR_TYPES,
    MIN_VISIBLE_SECONDS,
    Error,
    EvaluationCounts,
)
from scenewise_trainer.evaluation.training_split import TrainingSplit, ignore_objects

log = logging.getLogger(__name__)

JSON_FORMAT_VERSION = 1
IMAGE_SIDE = 640
RED = (255, 90, 80)
HEADINGS = ("video", "objects", *ERROR_TYPES, "alert errors", "box F1", "delay, 90th percentile")

PAGE = Template("""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Scenewise evaluation</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; font: 16px/1.4 system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: .3rem .8rem; text-align: right; border-bottom: 1px solid #8885 }
tr > :first-child { text-align: left; padding-left: 0 }
section { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(20rem, 1fr)) }
figure { margin: 0 } img { width: 100%; border-radius: 4px }
</style>
<h1>Scenewise evaluation</h1>
<table>$table</table>
$errors
</html>
""")


class VideoResult(NamedTuple):
    name: str
    objects: int
    errors: list[Error]
    box_f1: float | None
    delays: list[float]
    stage: str = ""  # "before learning" or "after learning", if the two are compared

    @property
    def title(self) -> str:
        return f"{self.name}, {self.stage}" if self.stage else self.name

    def summarise(self) -> dict[str, object]:
        """Return the table's figures under their JSON keys."""
        counts = Counter(error.error_type for error in self.errors)
        return {
            "stage": self.stage or None,
            "objects": self.objects,
            **{error_type.replace(" ", "_"): counts[error_type] for error_type in ERROR_TYPES},
            "alert_errors": len(self.errors),
            "box_f1": self.box_f1,
            "delay_p90_seconds": float(np.percentile(self.delays, 90)) if self.delays else None,
        }

    def to_json(self) -> dict[str, object]:
        """Return the video's name, its figures and each of its errors."""
        errors = [
            {
                "type": error_type.replace(" ", "_"),
                "label": occurrence.label,
                "frame": occurrence.frame,
                "time": round(occurrence.time, 3),
                "box": occurrence.box.to_xywh(),
            }
            for error_type, occurrence in self.errors
        ]
        return {"video": self.name, **self.summarise(), "errors": errors}

    def format_cells(self) -> list[str]:
        counts = Counter(error.error_type for error in self.errors)
        return [
            self.title,
            *map(
                str,
                (
                    self.objects,
                    *(counts[error_type] for error_type in ERROR_TYPES),
                    len(self.errors),
                ),
            ),
            "" if self.box_f1 is None else f"{self.box_f1:.2f}",
            f"{np.percentile(self.delays, 90):.1f} s" if self.delays else "",
        ]


def evaluate(
    settings: Settings,
    videos: Sequence[Path],
    truth: Path | None,
    report_path: Path,
    split: TrainingSplit | None = None,
    json_path: Path | None = None,
) -> None:
    """Score `videos` under `settings` and write HTML to `report_path`, and JSON to `json_path`.

    `videos` may include directories. `truth` overrides the ground-truth file beside each video.
    With `split`, each video is scored frozen, before and after learning.
    """
    videos = [Path(video) for video in expand_directories(map(str, videos))]
    truths = {video: truth or find_ground_truth_file(video) for video in videos}
    training_videos = split.videos if split else ()
    output_paths = [path.resolve() for path in (report_path, json_path) if path]
    input_paths = {path.resolve() for path in (*truths, *truths.values(), *training_videos)}
    if not input_paths.isdisjoint(output_paths):
        raise InputError("--out or --json would overwrite a video or its truth")
    if len(set(output_paths)) < len(output_paths):
        raise InputError("--out and --json must be different files")
    if split:
        split.validate(videos)
    if settings.state or split:  # evaluation must not modify the state
        settings = msgspec.structs.replace(settings, frozen=True)
    with (
        write_atomically(report_path) as temporary_path,
        write_atomically(json_path) if json_path else nullcontext() as temporary_json_path,
    ):
        ground_truths = (
            read_shared_ground_truth(truth, videos)
            if truth
            else {video: read_ground_truth(path, video) for video, path in truths.items()}
        )
        results_by_video = [
            _score_stages(settings, video, ground_truths[video], split) for video in ground_truths
        ]
        results_by_stage = list(zip(*results_by_video, strict=True))
        _check_truth_is_scored(settings.labels, list(ground_truths.values()), results_by_stage[0])
        video_results = list(chain(*results_by_video))
        totals = [_sum_results(results) for results in results_by_stage]
        table = _render_row("th", HEADINGS) + "".join(
            _render_row("td", video_result.format_cells())
            for video_result in [*video_results, *totals]
        )
        errors = "".join(
            _render_gallery(video_result, settings)
            for video_result in video_results
            if video_result.errors
        )
        temporary_path.write_text(PAGE.substitute(table=table, errors=errors), "utf-8", "replace")
        if temporary_json_path:
            report = {
                "format": JSON_FORMAT_VERSION,
                "videos": [result.to_json() for result in video_results],
                "totals": [total.summarise() for total in totals],
            }
            temporary_json_path.write_text(json.dumps(report, indent=2) + "\n")
    written = " and ".join(str(path) for path in (report_path, json_path) if path)
    print("\n".join(map(_format_summary, totals)), f"Wrote {written}.")


def _sum_results(results: Sequence[VideoResult]) -> VideoResult:
    f1s = [result.box_f1 for result in results if result.box_f1 is not None]
    return VideoResult(
        "all",
        sum(result.objects for result in results),
        [error for result in results for error in result.errors],
        float(np.mean(f1s)) if f1s else None,
        [delay for result in results for delay in result.delays],
        results[0].stage,
    )


def _format_summary(total: VideoResult) -> str:
    figures = zip(HEADINGS[1:], total.format_cells()[1:], strict=True)
    summary = "; ".join(f"{heading}: {cell}" for heading, cell in figures if cell)
    return f"{total.stage.capitalize()}: {summary}." if total.stage else f"{summary}."


def _check_truth_is_scored(
    labels: Sequence[str], truths: Sequence[GroundTruth], video_results: Sequence[VideoResult]
) -> None:
    """Warn of videos whose objects were all excluded. Raise `InputError` if no video has any."""
    pairs = zip(truths, video_results, strict=True)
    names = [
        video_result.name
        for truth, video_result in pairs
        if has_objects(truth) and not video_result.objects
    ]
    if names:
        message = (
            f"{', '.join(names)}: no object in the truth can be scored; it must be among --labels "
            f"({', '.join(labels)}), and have one ID in every frame "
            f"for at least {MIN_VISIBLE_SECONDS:g} s"
        )
        if not any(video_result.objects for video_result in video_results):
            raise InputError(message)
        log.warning("%s", message)


def _score_stages(
    settings: Settings, path: Path, truth: GroundTruth, split: TrainingSplit | None
) -> list[VideoResult]:
    """Return one result, or with `split` the results before and after learning."""
    with open_pipeline(settings) as pipeline:
        result = _score_video(settings, pipeline, path, truth, split.seconds if split else 0.0)
    if not split:
        return [result]
    with open_pipeline(settings) as pipeline:
        split.train_pipeline(pipeline, path)
        after = _score_video(settings, pipeline, path, truth, split.seconds)
    return [result._replace(stage="before learning"), after._replace(stage="after learning")]


def _score_video(
    settings: Settings, pipeline: Pipeline, path: Path, truth: GroundTruth, start_seconds: float
) -> VideoResult:
    """Score from `start_seconds`. Objects that appear earlier are ignored throughout."""
    counts, earlier_ids = EvaluationCounts(settings.labels), set()
    with Video(str(path)) as video:
        for frame in iterate_with_progress(video):
            targets = truth.get(frame.number, [])
            if frame.time < start_seconds:
                earlier_ids |= {target.object_id for target in targets}
            elif result := pipeline.process_frame(orient_frame(frame, settings)):
                targets = ignore_objects(targets, earlier_ids)
                counts.add(frame.time, frame.number, result.observations, targets)
    if frame.time < start_seconds:
        raise InputError(
            f"{path} lasts {frame.time:.0f} s, so --learn-seconds leaves nothing to score"
        )
    if max(truth, default=0) > frame.number + 1:
        raise InputError(f"{path} has {frame.number + 1} frames, but its truth goes on after them")
    errors, delays = counts.compute_errors()
    return VideoResult(str(path), len(counts.required_object_ids), errors, counts.box_f1, delays)


def _render_row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>\n"


def _render_gallery(video_result: VideoResult, settings: Settings) -> str:
    by_frame = defaultdict(list)
    for error in video_result.errors:
        by_frame[error.occurrence.frame].append(error)
    figures = []
    with Video(video_result.name) as video:
        for frame in (orient_frame(frame, settings) for frame in video):
            for error_type, occurrence in by_frame.get(frame.number, []):
                image, caption = (
                    render_frame(frame, IMAGE_SIDE),
                    f"{error_type}: {occurrence.label}",
                )
                draw_box(image, frame, occurrence.box, caption, RED)
                jpeg = cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()
                figures.append(
                    f'<figure><img alt="{caption}" '
                    f'src="data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}">'
                    f"<figcaption>{caption}, at {occurrence.time:.1f} s</figcaption></figure>\n"
                )
    return f"<h2>{escape(video_result.title)}</h2>\n<section>{''.join(figures)}</section>\n"
