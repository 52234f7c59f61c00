"""The `scenewise-trainer` command."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from scenewise.cli.parsing import (
    ANALYSIS_FLAGS,
    FLAGS,
    Parser,
    add_setting_arguments,
    create_parser,
    parse_settings,
    run_command,
)
from scenewise.core.errors import InputError
from scenewise_trainer.fleet import cli as fleet

STEPS = 60_000
CROPS = 120_000
CLIPS = 1_000
PARTS = ("detector", "verifier", "embedder", "decision", "default", "paper")
DINO = "facebook/dinov2-small"
RUNS, SPLICES = 20, 6


def _parse_count(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def main() -> None:
    """Run the command in `sys.argv`."""
    run_command(build_parser())


def build_parser() -> Parser:
    """Return the parser of all `scenewise-trainer` subcommands."""
    description = "Set up cards and fleets of Scenewise cameras; train and evaluate their models."
    parser, commands = create_parser("scenewise-trainer", description)
    fleet.add_commands(commands)

    train = commands.add_parser("train", help="build a starter model; run it again to resume")
    add = train.add_argument
    add("pictures", type=Path, nargs="+", help="CSV of boxes, COCO JSON, or YOLO or VOC directory")
    add("--video", type=Path, action="append", default=[], help="a video with MOT truth beside it")
    add(
        "--wildlife",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="photos with no person or vehicle",
    )
    add("--only", choices=PARTS, action="append", help="a part to build (default: all)")
    add("--out", type=Path, required=True, metavar="DIR", help="the model, and its checkpoint")
    add("--steps", type=_parse_count, default=STEPS, help="of the detector (default: %(default)s)")
    add("--crops", type=_parse_count, default=CROPS, help="for the verifier (default: %(default)s)")
    add("--backbone", default=DINO, metavar="MODEL", help="the verifier's (default: %(default)s)")
    add("--clips", type=_parse_count, default=CLIPS, help="to synthesise (default: %(default)s)")
    add("--from-scratch", action="store_true", help="do not download a pretrained backbone")
    add("--teacher", metavar="MODEL", help="a DINOv2 to distil, or an earlier checkpoint")
    train.set_defaults(handler=_run_train)

    evaluate = commands.add_parser("evaluate", help="score a model on videos with ground truth")
    add = evaluate.add_argument
    add("videos", type=Path, nargs="+")
    add("--truth", type=Path, metavar="FILE", help="default: the .csv or .txt beside the video")
    add("--out", type=Path, default=Path("report.html"), metavar="HTML", help="the report")
    add("--json", type=Path, metavar="FILE", help="also write the figures and errors as JSON")
    add(
        "--learn-seconds",
        type=float,
        metavar="SECONDS",
        help="learn from the start of each video, and score the rest before and after",
    )
    add(
        "--learn-from",
        type=Path,
        action="append",
        default=[],
        metavar="VIDEO",
        help="learn from another video of that camera, and score before and after",
    )
    add_setting_arguments(evaluate, ANALYSIS_FLAGS)
    evaluate.set_defaults(handler=_run_evaluate)

    experiment = commands.add_parser(
        "experiment", help="measure the effect of learning, with plots"
    )
    add = experiment.add_argument
    add("videos", type=Path, nargs="*", help="with truth beside them, as for evaluate")
    add(
        "--empty",
        type=Path,
        action="append",
        default=[],
        metavar="VIDEO",
        help="a video with no person or vehicle",
    )
    add("--labeller", type=Path, metavar="FILE", help="a detector, to label videos with no truth")
    add("--teach", type=Path, metavar="DIR", help="photos of one class, to teach from ten")
    add("--others", type=Path, metavar="DIR", help="photos that must not be taken for that class")
    add("--day", action="store_true", help="also simulate a day, which takes some minutes")
    add("--runs", type=_parse_count, default=RUNS, help="of IMORL (default: %(default)s)")
    add(
        "--splices",
        type=_parse_count,
        default=SPLICES,
        help="of each test half (default: %(default)s)",
    )
    add("--starter", type=Path, metavar="DIR", help=FLAGS["starter"][1])
    add("--out", type=Path, default=Path("experiment"), metavar="DIR", help="plots and results")
    experiment.set_defaults(handler=_run_experiment)

    paper = commands.add_parser("paper", help="repeat the co-training paper's experiment")
    add = paper.add_argument
    add("videos", type=Path, nargs="+", help="with truth beside them")
    add("--runs", type=_parse_count, default=5, help="default: %(default)s")
    add("--out", type=Path, default=Path("experiment"), metavar="DIR", help="plots and results")
    paper.set_defaults(handler=_run_paper)

    return parser


def _require_modules(*modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError("this needs the trainer extra: pip install '.[trainer]' in a clone")


def _run_train(args: argparse.Namespace) -> None:
    _require_modules(
        "torch",
        "timm",
        "yaml",
        "safetensors",
        "huggingface_hub",
        *["transformers"] * bool(args.teacher),
    )
    from scenewise_trainer.train import Recipe, train

    skipped_parts = ("verifier", "embedder") * args.from_scratch
    parts = args.only or [part for part in PARTS if part not in skipped_parts]
    sizes = args.steps, args.crops, args.clips
    recipe = Recipe(parts, *sizes, not args.from_scratch, args.teacher, args.backbone)
    train(args.pictures, args.wildlife, args.video, args.out, recipe)


def _run_evaluate(args: argparse.Namespace) -> None:
    from scenewise_trainer.evaluation.evaluate import evaluate
    from scenewise_trainer.evaluation.training_split import TrainingSplit

    has_split = args.learn_from or args.learn_seconds is not None
    split = TrainingSplit(args.learn_from, args.learn_seconds or 0.0) if has_split else None
    evaluate(parse_settings(args), args.videos, args.truth, args.out, split, args.json)


def _run_paper(args: argparse.Namespace) -> None:
    _require_modules("matplotlib")
    from scenewise_trainer.experiment.paper_report import write_paper_report

    write_paper_report(args.videos, args.out, args.runs)


def _run_experiment(args: argparse.Namespace) -> None:
    _require_modules("matplotlib")
    from scenewise_trainer.experiment.report import run_experiment

    run_experiment(args)
