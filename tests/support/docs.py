"""Parses the README and the docs."""

import re
import textwrap

from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "models" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def get_page_path(name):
    return ROOT / ("README.md" if name == "README" else f"docs/{name}.md")


def read_prose(path):
    return FENCE.sub("", path.read_text("utf-8"))


def read_code_blocks(path, language):
    return [text for kind, text in FENCE.findall(path.read_text("utf-8")) if kind == language]


def read_commands(path):
    """Return the indented command lines of the page at `path`."""
    indented = re.findall(r"\n\n((?:    .*\n)+)", read_prose(path))
    typed = re.findall(r"^\$ (.*\n)", "".join(read_code_blocks(path, "console")), re.MULTILINE)
    text = "".join([*map(textwrap.dedent, indented), *read_code_blocks(path, "sh"), *typed])
    return [re.sub(r" +# .*", "", line) for line in re.sub(r"\\\n *", "", text).splitlines()]


def read_table_rows(path):
    """Return the cells of each table row in the page at `path`."""
    lines = re.findall(r"^\|(.*)\|$", read_prose(path), re.MULTILINE)
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)] for line in lines]
