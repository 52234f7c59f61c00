import json

import cv2
import numpy as np
import pytest

from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.core.object_classes import IGNORE, PERSON, VEHICLE
from scenewise_trainer.datasets.pictures import read_images, split_dataset
from scenewise_trainer.datasets.videos import GroundTruthObject, read_ground_truth

CSV = """file,label,x,y,w,h
images/a.jpg,person,20,40,50.5,100
images/a.jpg,car,200,100,100,50
images/a.jpg,kite,0,0,9,9
"""
BOXES = [[20, 40, 70.5, 140], [200, 100, 300, 150]]


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "images").mkdir()
    cv2.imwrite(tmp_path / "images" / "a.jpg", np.zeros((200, 400, 3), np.uint8))
    return tmp_path


def assert_matches_expected_image(source):
    [photo] = read_images(source)
    assert photo.boxes == pytest.approx(np.array(BOXES))
    assert photo.object_classes.tolist() == [PERSON, VEHICLE]
    assert photo.complete.tolist() == [True, True, False]  # animals are unlabelled


@pytest.mark.parametrize(
    "content",
    [
        CSV.encode(),
        ("\n" + CSV).replace("\n", "\r\n,,,,,\r\n").encode("utf-8-sig"),
        CSV.replace(",", ";").replace("50.5", "50,5").encode(),
        CSV.replace(",", "\t").encode("utf-16"),
        CSV.replace("file,label", "File,LABEL").replace("car", "Car").replace(",", ", ").encode(),
        ("My boxes\n" + CSV.replace("/", "\\")).encode(),
    ],
)
def test_csv_dialects_and_encodings_read_identically(content, directory):
    (directory / "boxes.csv").write_bytes(content)
    assert_matches_expected_image(directory / "boxes.csv")


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("50.5", "wide", "line 2: w must be a number"),
        ("50.5", '"1,234"', "line 2: w '1,234' is ambiguous"),
        ("50.5", "50,5", "line 2: more cells"),
        ("50.5", "-5", "negative"),
        ("label", "kind", "no header"),
    ],
)
def test_invalid_csv_reports_the_cause(old, new, expected_message, directory):
    (directory / "boxes.csv").write_text(CSV.replace(old, new))
    with pytest.raises(InputError, match=expected_message):
        read_images(directory / "boxes.csv")


def test_coco(directory):
    coco = {
        "images": [{"id": 7, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "person"}, {"id": 8, "name": "truck"}],
        "annotations": [
            {"image_id": 7, "category_id": 1, "bbox": [20, 40, 50.5, 100]},
            {"image_id": 7, "category_id": 8, "bbox": ["200", 100, 100, 50]},
        ],
    }
    (directory / "coco.json").write_text(json.dumps(coco), "utf-8-sig")
    assert_matches_expected_image(directory / "coco.json")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "bus\r\n \r\nPerson\r\n"),
        ("data.yaml", "names: [bus, person]"),
        ("data.yaml", "names:\n  1: person\n  0: bus"),
    ],
)
def test_yolo(name, text, directory):
    (directory / name).write_text(text)
    (directory / "labels").mkdir()
    (directory / "labels" / "a.txt").write_text(
        "1 0.113125 0.45 0.12625 0.5\n\n0 .625 .625 .25 .25"
    )
    assert_matches_expected_image(directory)


def test_voc(directory):
    (directory / "images").rename(directory / "JPEGImages")
    (directory / "Annotations").mkdir()
    sides = "".join(f"<{side}>{{}}</{side}>" for side in ("xmin", "ymin", "xmax", "ymax"))
    object_template = f"<object><name>{{}}</name><bndbox>{sides}</bndbox></object>"
    objects = object_template.format("person", *BOXES[0]) + object_template.format(
        "motorbike", *BOXES[1]
    )
    (directory / "Annotations" / "a.xml").write_text(f"<annotation>{objects}</annotation>")
    assert_matches_expected_image(directory)
    (directory / "Annotations" / "b.xml").write_text("<annotation>")
    with pytest.raises(InputError, match=r"b\.xml: no element found"):
        read_images(directory)


def test_split_keeps_consecutive_images_together(directory):
    lines = ["file,label,x,y,w,h"]
    for number in (3, 0, 2, 1):
        (directory / f"{number}.jpg").symlink_to(directory / "images" / "a.jpg")
        lines.append(f"{number}.jpg,person,1,1,9,9")
    (directory / "boxes.csv").write_text("\n".join(lines))
    parts = split_dataset(read_images(directory / "boxes.csv"), 0.5)
    assert [[photo.name[-5] for photo in part] for part in parts] == [["0", "1"], ["2", "3"]]


@pytest.mark.parametrize(
    ("line", "object_class"),
    [
        ("5,2,10,20,30,40", PERSON),
        ("5,2,10,20,30,40,1,3.5,7.1,0", PERSON),
        ("5,2,10,20,30,40,1,3,0.8", VEHICLE),
        ("5,2,10,20,30,40,0,1,0.8", IGNORE),
        ("frame,object,label,x,y,w,h\n4,2,Vehicle,10,20,30,40", VEHICLE),
    ],
)
def test_mot_truth(line, object_class, tmp_path):
    expected = {4: [GroundTruthObject("2", object_class, Box(10, 20, 40, 60))]}
    if object_class == IGNORE:  # a file of ignored regions alone is an error
        line += "\n6,3,10,20,30,40,1,1,1"
        expected[5] = [GroundTruthObject("3", PERSON, Box(10, 20, 40, 60))]
    (tmp_path / "gt.txt").write_text(line)
    assert read_ground_truth(tmp_path / "gt.txt") == expected


def test_unknown_labels_are_logged(directory, caplog):
    (directory / "boxes.csv").write_text(CSV.replace("person", "persons"))
    read_images(directory / "boxes.csv")
    assert "['kite', 'persons']" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("names:\n\t0: bus", "data.yaml, line 2: found"), ("", "name the"), ("names: 3", "name the")],
)
def test_invalid_class_list_gives_a_one_line_error(text, expected_message, directory):
    (directory / "data.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"\A.*{expected_message}.*\Z"):
        read_images(directory)


def test_misnamed_column_error_lists_expected_columns(tmp_path):
    (tmp_path / "gt.csv").write_text("frame,object,label,x,y,width,height\n0,2,car,10,20,30,40")
    with pytest.raises(InputError, match="no header has frame, object, x, y, w, h"):
        read_ground_truth(tmp_path / "gt.csv")
