"""`scenewise-trainer experiment`: run the experiments, print the results and save the plots."""

from argparse import Namespace
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from scenewise.analysis.detection.network_detector import NetworkDetector
from scenewise.core.errors import InputError
from scenewise.core.object_classes import PERSON
from scenewise.learning.learner import Learner
from scenewise.learning.model.starter import Starter
from scenewise_trainer.experiment import halves, late_class, lessons, plots
from scenewise_trainer.experiment.day import simulate_day
from scenewise_trainer.experiment.halves import SceneTest
from scenewise_trainer.experiment.scenes import Scene, read_scene
from scenewise_trainer.experiment.splicing import extract_sprites
from scenewise_trainer.experiment.trials import (
    AlertMetrics,
    count_correct_pseudo_labels,
    measure_alerts,
)

LineWriter = Callable[[str], None]


def run_experiment(args: Namespace) -> None:
    """Run the experiments that `args` selects, and write the results to `args.out`."""
    if not (args.videos or args.empty or args.teach):
        raise InputError("give videos, or --teach and --others")
    if bool(args.teach) != bool(args.others):
        raise InputError("--teach and --others go together")
    cv2.setNumThreads(1)
    args.out.mkdir(parents=True, exist_ok=True)
    starter = Starter.load("default", args.starter)
    assert starter.detector
    detector = NetworkDetector(starter.detector)
    scenes = [
        read_scene(path, path in args.empty, args.labeller) for path in args.videos + args.empty
    ]
    sprites = [sprite for scene in scenes for sprite in extract_sprites(scene)]
    tests = [SceneTest(scene, sprites, args.splices) for scene in scenes]
    with (args.out / "results.txt").open("w", encoding="utf-8") as file:

        def write_line(line: str) -> None:
            for stream in (None, file):
                print(line, file=stream, flush=True)

        if len({sprite.object_class for sprite in sprites}) < 2 and scenes:
            write_line("These videos show one class at most, so there is nothing to splice in.")
        if tests:
            _report_halves(tests, starter, write_line)
        _report_lessons(args, scenes, starter, detector, write_line)
        if objects := late_class.extract_objects(scenes, np.random.default_rng(0)):
            curves = late_class.compute_curves(*objects, args.runs)
            plots.plot_late_class(curves, args.out / "imorl.png")
            write_line(f"\nAccuracy after the last chunk, the mean of {args.runs} runs")
            for method, accuracies in curves.items():
                write_line(f"  {method}: {accuracies[-1]:.1%}")
        if args.day and tests:
            _report_day(tests, starter, write_line)
    print(f"\nWrote {args.out}.")


def _report_halves(tests: Sequence[SceneTest], starter: Starter, write_line: LineWriter) -> None:
    plain, spliced, labels = {}, {}, {}
    for test in tests:
        name, learner = test.scene.name, halves.train_on_first_half(test.scene, starter)
        learners = Learner(starter), learner
        plain[name] = [measure_alerts(candidate, test.plain) for candidate in learners]
        spliced[name] = [test.evaluate_spliced(candidate) for candidate in learners]
        labels[name] = count_correct_pseudo_labels(learner, test.scene)
    write_line("\nEach figure is: alert errors (of those, missed) / verifier calls / ms of CPU")
    write_line("\nSecond halves: starter; learned")
    _write_table(plain, write_line)
    write_line("\nWith strangers: starter; learned")
    _write_table(spliced, write_line)
    write_line("\nSelf-labels that are right")
    for name, (correct_count, total_count) in (
        labels | {"all": np.sum([*labels.values()], axis=0)}
    ).items():
        write_line(f"  {name}: {correct_count} of {total_count}")


def _write_table(rows: dict[str, list[AlertMetrics]], write_line: LineWriter) -> None:
    total = [AlertMetrics.add_up(column) for column in zip(*rows.values(), strict=True)]
    for name, row in (rows | {"all": total}).items():
        write_line(f"  {name}: " + "; ".join(map(str, row)))


def _report_lessons(
    args: Namespace,
    scenes: Sequence[Scene],
    starter: Starter,
    detector: NetworkDetector,
    write_line: LineWriter,
) -> None:
    if args.teach:
        write_line(f"\nGiven the label of ten photos, the mean (and range) of {args.runs} draws")
        rates_by_set = lessons.evaluate_photo_lessons(
            args.teach, args.others, scenes, detector, args.runs
        )
        for name, rates in rates_by_set.items():
            write_line(f"  {name}: {np.mean(rates):.1%} ({min(rates):.1%} to {max(rates):.1%})")
    for scene in scenes:
        if scene.object_classes == {PERSON}:
            correction_count, generalised_count, before, after = lessons.evaluate_clutter_lessons(
                scene, starter
            )
            write_line(
                f"{scene.name}: of {correction_count} people marked as nothing, "
                f"{generalised_count} apply later; "
                f"{before} alert later without those lessons, and {after} with them"
            )
        elif not scene.object_classes and (later := lessons.evaluate_event_lesson(scene, starter)):
            write_line(f"{scene.name}: after its first animal is taught come {', '.join(later)}")


def _report_day(tests: Sequence[SceneTest], starter: Starter, write_line: LineWriter) -> None:
    write_line("\nA day, then strangers: starter; learned; growth of memory; size of state")
    results, learner = simulate_day(tests, starter)
    for test, result in zip(tests, results, strict=True):
        write_line(
            f"  {result.scene}: {test.evaluate_spliced(Learner(starter))}; {result.alerts}; "
            f"{result.growth_mib:+.1f} MiB; {result.state_kb} kB"
        )
    write_line(
        f"  {sum(learner.learned_counts)} examples learned, and "
        f"{learner.tamper_monitor.move_count} moves noticed"
    )
