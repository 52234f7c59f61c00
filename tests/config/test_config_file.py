"""The owner's settings file keeps all that an edit was not asked to change."""

import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scenewise.config.config_file import edit_config
from scenewise.core.errors import InputError
from scenewise.core.files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

HANDWRITTEN = """\
# The camera over the gate
Source = "rtsp://gate/sub"  # the small stream
looks-per-second = 12

[[zones]]
name = "path"  # up to the door
points = [[0, 0], [1, 0], [1, 1]]

[[zones]]
name = "drive"
points = [
  [0, 0.5],  # the hedge
  [1, 0.5],
  [1, 1],
]
"""
DRIVE = {"name": "drive", "points": [[0.0, 0.5], [1.0, 0.5], [1.0, 1.0]]}


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "scenewise.toml"
    path.write_text(HANDWRITTEN)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_only_the_value_changes(config, encoding, line_end):
    text = HANDWRITTEN.replace("\n", line_end)
    config.write_bytes(text.encode(encoding))
    config.chmod(0o640)
    edit_config(config, {"source": "rtsp://門/1", "looks_per_second": 12.0})
    assert config.read_bytes() == text.replace("gate/sub", "門/1").encode(encoding)
    assert config.stat().st_mode & 0o777 == 0o640


def test_a_zone_that_stays_keeps_its_comments(config):
    edit_config(config, {"zones": [DRIVE]})
    assert "# the hedge" in config.read_text()
    assert tomllib.loads(config.read_text())["zones"] == [DRIVE]


COMMENTED = """\
# My camera

# What the owner cares about
[[Zones]]
Name = "path"  # up to the door
points = [[0, 0], [1, 0], [1, 1]]

# The neighbour's window
[masks]
points = [[0, 0], [1, 0], [1, 1]]
# broker = "mqtt://old"
"""


def test_comments_stay_with_what_they_describe(config):
    config.write_text(COMMENTED)
    path = {"name": "path", "points": [[0, 0], [1, 0], [1, 1]]}
    edit_config(config, {"frozen": True, "zones": [path, {"name": "new"}]})
    expected = COMMENTED.replace("camera\n", "camera\nfrozen = true\n")
    assert config.read_text() == expected.replace(
        "\n# The n", '\n[[Zones]]\nname = "new"\n\n# The n'
    )


def test_deleting_a_table_deletes_no_comment_beside_it(config):
    config.write_text(COMMENTED)
    edit_config(config, {"zones": [], "masks": None})
    assert config.read_text().splitlines() == [
        "".join(line.partition("#")[1:])
        for line in COMMENTED.splitlines()
        if not line or "#" in line
    ]


LISTS = """\
labels = [
  # who matters
  "person",  # the postman
  "vehicle",  # the neighbour's too
]
masks = [
  {points = [[0, 0], [1, 0], [1, 1]]},  # the window
]
"""


@given(st.lists(st.lists(st.sampled_from(["person", "vehicle", "animal"]), unique=True)))
def test_comments_inside_a_list_stay(tmp_path_factory, edits_of_labels):
    path = tmp_path_factory.getbasetemp() / "lists.toml"
    path.write_text(LISTS)
    for labels in edits_of_labels:
        changes = {"labels": labels, "masks": [{"points": [[0, 0], [1, 0], [1, len(labels)]]}]}
        edit_config(path, changes)
        assert tomllib.loads(path.read_text()) == changes
        assert sorted(re.findall("#.*", path.read_text())) == sorted(re.findall("#.*", LISTS))


def test_tables_keep_their_order(config):
    text = COMMENTED.replace("[masks]", "[[masks]]") + "\n# The drive\n[[Zones]]\nname = 'drive'\n"
    config.write_text("rate = 5\n" + text)
    edit_config(config, {"rate": 6})
    assert config.read_text() == "rate = 6\n" + text


def test_a_new_file_is_private(tmp_path):
    edit_config(tmp_path / "new.toml", {"broker": "mqtt://a:b@c"})
    assert (tmp_path / "new.toml").stat().st_mode & 0o777 == 0o600


def test_a_broken_file_is_left_alone(config):
    config.write_text("source = [")
    with pytest.raises(InputError, match="not valid TOML"):
        edit_config(config, {"frozen": True})
    assert config.read_text() == "source = ["


ROWS = st.lists(
    st.fixed_dictionaries(
        {"points": st.lists(st.lists(st.floats(0, 1), min_size=2, max_size=2), max_size=3)},
        optional={"name": st.sampled_from(["path", "drive"]) | st.text(max_size=4)},
    ),
    max_size=3,
)
CHANGES = st.fixed_dictionaries(
    {},
    optional={
        "broker": st.none() | st.text(max_size=6),
        "frozen": st.none() | st.booleans(),
        "zones": st.none() | ROWS,
        "masks": st.none() | ROWS,
    },
)
INITIAL_TEXTS = [
    "",
    HANDWRITTEN,
    HANDWRITTEN.rstrip(),
    'zones = [{name = "path", points = []}]',
    "zones = []",
    "# a\n",
]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(INITIAL_TEXTS), st.lists(CHANGES, max_size=4))
def test_the_file_always_parses_to_the_edited_values(tmp_path_factory, start, edits):
    path = tmp_path_factory.getbasetemp() / "edited.toml"
    path.write_text(start)
    expected = tomllib.loads(start)
    for changes in edits:
        edit_config(path, changes)
        expected |= changes
        actual = tomllib.loads(read_text(path))
        assert _drop_unset(actual) == _drop_unset(expected)


def _drop_unset(values):
    return {key: value for key, value in values.items() if value not in (None, [])}


def test_comments_on_removed_lines_stay(config):
    text = (
        f"rate = 5  # slow link\n{LISTS}name = 'a # b'\n"
        "[[zones]]  # by the gate\n# measured\nname = 'drive'  # ours\nseconds = 2  # loitering\n"
    )
    comments = re.findall(r"(?:^|  )(#.*)", text, re.MULTILINE)
    config.write_text(text)
    edit_config(config, {"rate": None, "labels": None, "zones": [{"name": "drive"}]})
    assert tomllib.loads(config.read_text()).keys() == {"masks", "name", "zones"}
    assert re.findall(r"(?:^|  )(#.*)", config.read_text(), re.MULTILINE) == comments
    edit_config(config, {"masks": None, "name": None, "zones": []})
    assert [line for line in config.read_text().splitlines() if line] == comments
