"""Annotation formats: a CSV of boxes, COCO JSON, and YOLO or PASCAL VOC directories."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import msgspec
import numpy as np
import yaml

from scenewise.cli.teach import SUFFIXES
from scenewise.core.errors import InputError
from scenewise.core.files import read_text
from scenewise_trainer.datasets import boxes
from scenewise_trainer.datasets.table import Row, read_table

NamedBoxes = list[tuple[str, list[float]]]  # the name of a class, and the corners of a box


class Annotation(NamedTuple):
    path: Path
    objects: NamedBoxes
    is_normalised: bool = False


def read_annotations(source: Path) -> list[Annotation]:
    """Read `source`, a file or directory, in the format that its name or layout implies."""
    read: Callable[[Path], Iterator[Annotation]]
    if source.is_dir():
        read = _read_voc if (source / "Annotations").is_dir() else _read_yolo
    else:
        read = _read_coco if source.suffix.lower() == ".json" else _read_csv
    try:
        return list(read(source))
    except yaml.MarkedYAMLError as error:  # str(error) spans several lines
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{source / 'data.yaml'}, line {line}: {error.problem}") from None
    except (msgspec.MsgspecError, yaml.YAMLError) as error:
        raise InputError(f"{source}: {str(error).splitlines()[0]}") from None


def _read_csv(path: Path) -> Iterator[Annotation]:
    files: dict[str, NamedBoxes] = defaultdict(list)
    for row in read_table(path, ["file", "label", "x", "y", "w", "h"]):
        files[row.get_text("file").replace("\\", "/")].append(
            (row.get_text("label"), row.get_box())
        )
    for file, objects in files.items():
        yield Annotation(path.parent / file, objects)


class _CocoImage(msgspec.Struct):
    id: int | str
    file_name: str


class _CocoCategory(msgspec.Struct):
    id: int | str
    name: str


class _CocoAnnotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0


class _Coco(msgspec.Struct):
    images: list[_CocoImage]
    categories: list[_CocoCategory]
    annotations: list[_CocoAnnotation]


def _read_coco(path: Path) -> Iterator[Annotation]:
    coco = msgspec.json.decode(read_text(path), type=_Coco, strict=False)
    names = {category.id: category.name for category in coco.categories}
    objects: dict[int | str, NamedBoxes] = defaultdict(list)
    for annotation in coco.annotations:
        if annotation.category_id not in names:
            raise InputError(f"{path}: category {annotation.category_id} is used but not listed")
        x, y, w, h = annotation.bbox
        name = "ignore" if annotation.iscrowd else names[annotation.category_id]
        objects[annotation.image_id].append((name, [x, y, x + w, y + h]))
    # Search the layouts of labelling tools' exports and of COCO itself.
    split = path.stem.rpartition("_")[2]
    directories = [path.parent, path.parent / "images", path.parent.parent / split]
    for image in coco.images:
        candidates = [directory / image.file_name for directory in directories]
        yield Annotation(next(filter(Path.exists, candidates), candidates[0]), objects[image.id])


def _read_yolo_names(directory: Path) -> dict[int, str]:
    names: Any = None
    if (directory / "classes.txt").exists():
        names = list(filter(str.strip, read_text(directory / "classes.txt").splitlines()))
    elif (directory / "data.yaml").exists():
        content = yaml.safe_load(read_text(directory / "data.yaml"))
        names = content.get("names") if isinstance(content, dict) else None
    if not (names and isinstance(names, list | dict)):
        raise InputError(f"{directory}: name the classes in classes.txt or data.yaml")
    numbered = names.items() if isinstance(names, dict) else enumerate(names)
    return {number: str(name) for number, name in numbered}


def _read_yolo(directory: Path) -> Iterator[Annotation]:
    names = _read_yolo_names(directory)
    for path in sorted(directory.rglob("*")):
        parts = path.relative_to(directory).parts
        if path.suffix.lower() not in SUFFIXES or "images" not in parts:
            continue
        labels = directory.joinpath(*("labels" if part == "images" else part for part in parts))
        labels = labels.with_suffix(".txt")
        objects = []
        for number, line in enumerate(read_text(labels).splitlines() if labels.exists() else []):
            if not (cells := line.split()):
                continue
            columns = dict(zip(["class", *"xywh"], cells, strict=False))
            row = Row(f"{labels}, line {number + 1}", columns)
            box = np.array([row.get_number(column) for column in "xywh"])
            if len(cells) != 5 or row.get_number("class") not in names or box.max() > 1.5:
                raise InputError(f"{row.location}: expected a known class and four fractions")
            objects.append(
                (names[int(row.get_number("class"))], [*boxes.make_boxes(box[:2], box[2:])])
            )
        yield Annotation(path, objects, is_normalised=True)


def _read_voc(directory: Path) -> Iterator[Annotation]:
    for path in sorted((directory / "Annotations").glob("*.xml")):
        try:
            annotation = ElementTree.fromstring(read_text(path))
        except ElementTree.ParseError as error:
            raise InputError(f"{path}: {error}") from None
        objects = []
        for element in annotation.findall("object"):
            sides = ["xmin", "ymin", "xmax", "ymax"]
            row = Row(str(path), {side: element.findtext(f"bndbox/{side}", "") for side in sides})
            objects.append((element.findtext("name", ""), [*map(row.get_number, sides)]))
        yield Annotation(directory / "JPEGImages" / f"{path.stem}.jpg", objects)
