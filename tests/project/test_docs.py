"""Checks that the links, commands, settings and values in the manual match the code."""

import json
import re
import shlex
from importlib.util import find_spec
from itertools import takewhile
from typing import get_args

import jsonschema
import msgspec
import pytest
import tomlkit

from scenewise import cli
from scenewise.config.settings import SETTING_KEYS, Settings, apply_changes, load_settings
from scenewise.integrations.homeassistant.commands import Command
from scenewise.integrations.web.configuration import CHANGEABLE
from scenewise_trainer import cli as trainer_cli
from support import ROOT
from support.docs import (
    PAGES,
    get_page_path,
    read_code_blocks,
    read_commands,
    read_prose,
    read_table_rows,
)
from support.in_process_service import SCHEMA

PROGRAMS = {"scenewise": cli.build_parser(), "scenewise-trainer": trainer_cli.build_parser()}
every_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", read_prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@every_page
def test_links_resolve(path):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(path)):
        target = path.parent / file if file else path
        assert target.exists(), file
        assert not anchor or anchor in list_anchors(target), f"{file}#{anchor}"


def test_the_readme_links_to_every_page():
    assert not [
        p.name for p in ROOT.glob("docs/*.md") if f"docs/{p.name}" not in read_prose(PAGES[0])
    ]


@every_page
def test_commands_parse(path, capsys):
    targets = "".join(p.read_text() for p in (ROOT / "Makefile", *ROOT.glob("make/*.mk")))
    mentions = re.findall(r"`([^`]+)`", read_prose(path))
    for line in (*read_commands(path), *mentions):
        plain = re.sub(r"^sudo |\[[A-Z]+\]|[\[\]…]", "", line)
        program, *words = plain.split() or [""]
        if program == "make" and words:
            assert re.search(rf"^{words[0]}:", targets, re.MULTILINE), line
        elif module := re.search(r"python -m ([\w.]+)", line):
            assert find_spec(module[1]), line
        elif program in PROGRAMS and words:
            try:
                PROGRAMS[program].parse_args(shlex.split(plain)[1:])
            except SystemExit as end:
                error_message = capsys.readouterr().err
                is_short = line in mentions and "are required" in error_message
                assert is_short or not end.code, f"{line}: {error_message}"


@every_page
def test_settings_load_and_have_the_defaults_that_are_given(path, tmp_path):
    for example in read_code_blocks(path, "toml"):
        (tmp_path / "example.toml").write_text(example, "utf-8")
        assert load_settings(tmp_path / "example.toml", {}) != Settings()
    for name, default, *_ in (row for row in read_table_rows(path) if len(row) == 3):
        if name.strip("`") in SETTING_KEYS and re.fullmatch(r"`[^`]+`|[\d.]+", default):
            value = default.strip("`")
            value = tomlkit.value(value).unwrap() if value[0] in '["' else value
            documented = apply_changes(Settings(), {name.strip("`"): value}, tmp_path)
            assert documented in (Settings(), Settings(preset="default")), name


def test_the_reference_table_has_each_setting_once_with_its_default(tmp_path):
    table = read_table_rows(get_page_path("settings"))
    start = table.index(["Setting", "Default", "Meaning"]) + 2
    listed = [
        (key, default)
        for names, default, *_ in takewhile(lambda row: row[0][0] in "*`", table[start:])
        for key in re.findall(r"`(\w+)`", names)
    ]
    assert sorted(key for key, _ in listed) == sorted(SETTING_KEYS)
    for key, default in listed:
        actual = getattr(Settings(preset="default"), key)
        if re.fullmatch(r"`[^`]+`|[\d.]+", default):
            value = json.loads(default.strip("`")) if "[" in default else default.strip("`")
            assert getattr(apply_changes(Settings(), {key: value}, tmp_path), key) == actual, key
        else:  # words can only stand for a value that is left unset
            assert actual in (None, (), "") or key == "name", key


def test_the_api_s_page_names_each_setting_that_it_changes():
    assert not [key for key in CHANGEABLE if f"`{key}`" not in read_prose(get_page_path("api"))]


def test_each_field_of_an_event_is_described():
    assert not [name for name, field in SCHEMA["properties"].items() if "description" not in field]


def test_the_commands_and_counts_are_valid():
    schema = json.loads((ROOT / "docs" / "home-assistant.schema.json").read_text())
    payloads = re.findall(r'`({"command".*?})`', read_prose(get_page_path("mqtt")))
    _, counts = read_code_blocks(get_page_path("mqtt"), "json")
    for name, text in [("counts", counts), *(("command", text) for text in payloads)]:
        jsonschema.validate(json.loads(text), {**schema, "$ref": f"#/$defs/{name}"})
    assert {type(msgspec.json.decode(text, type=Command)) for text in payloads} == {
        *get_args(Command)
    }


def test_the_example_has_every_area_type(tmp_path):
    (tmp_path / "areas.toml").write_text(read_code_blocks(get_page_path("zones"), "toml")[0])
    settings = load_settings(tmp_path / "areas.toml", {})
    assert settings.zones and settings.lines and settings.ignore and settings.masks
