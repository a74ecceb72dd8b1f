"""The generated pages are current, the examples run, and the written pages name what exists."""

import ast
import doctest
import operator
import re
import runpy
import types
from pathlib import Path

import pytest
import tlx
import torch
from tlx import effects

from docs import pages
from docs.pages import PAGES, ROOT
from docs.setups import SETUPS

docs = types.SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/generate_docs.py")))

# Pages whose examples run as they stand, in order.
GUIDES = [
    f"docs/{name}.md"
    for name in (
        "adding-a-primitive",
        "concepts",
        "debugging",
        "from-meta-tlx",
        "gathers",
        "grid",
        "matmul",
        "synchronization",
        "tile-sizes",
        "tuning",
    )
]
# The examples of ops.md, pytorch.md, simulator.md, blackwell.md and amd.md show only a call, and
# take their inputs from setups.py. Other tests run those of README.md (test_readme.py),
# check.md (check/test_command.py) and torch-compile.md (pytorch/user_kernels/test_compiled.py).


def page(file):
    return pages.read(f"docs/{file}")


@pytest.mark.parametrize("file", docs.PAGES)
def test_generated_pages_are_current(file):
    assert page(file) == docs.PAGES[file](), "run `python scripts/generate_docs.py`"


def test_the_support_table_lists_the_whole_language():
    listed = set(" ".join(docs.NAMES.values()).split())
    assert set(tlx.language.__all__) - listed == {"Pipe", "TileScheduler"}


def test_every_supported_name_is_used_by_a_test():
    supported = [
        name
        for name in " ".join(docs.NAMES.values()).split()
        if any(docs.support(name, target, set()) != docs.ABSENT for target in docs.COLUMNS)
    ]
    tested = {docs.tested_name(name).rpartition(".")[2] for name in supported}
    assert tested <= docs.names_used_in("test/**/*.py", "tutorials/*.py")


def test_every_implicit_sync_is_documented():
    rules = {
        "SyncBefore": effects.ops_with("syncBefore"),
        "SyncAfter": effects.ops_with("syncAfter"),
        "Reads": effects.FENCED_READERS,
        "Writes": effects.FENCED_WRITERS,
        "SignalsPeers": effects.ops_with("signalsPeers"),
    }
    rows = {
        line.split("`")[1]: line
        for line in page("synchronization.md").splitlines()
        if line.startswith("| `")
    }
    for rule, ops in rules.items():
        assert rows[rule].split("|")[2].strip() == ", ".join(f"`{op}`" for op in sorted(ops))


@pytest.mark.filterwarnings("error::tlx.KernelWarning")
@pytest.mark.parametrize("file", GUIDES)
def test_a_guide_runs_and_prints_what_it_shows(file, tmp_path):
    torch.manual_seed(0)
    names, printed = dict(pages.IMPORTS), None
    for number, block in enumerate(pages.blocks(file)):
        if block.is_example:
            assert not printed, "an example's output is not shown"
            printed = pages.run(block.text, names, tmp_path / str(number))
        elif block.comment == "output":
            flags = doctest.ELLIPSIS | doctest.DONT_ACCEPT_BLANKLINE
            assert doctest.OutputChecker().check_output(block.text, printed, flags), printed
            printed = ""
    assert printed == ""


@pytest.mark.parametrize(("file", "text"), SETUPS)
def test_a_call_runs_as_shown(file, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = [block.text for block in pages.blocks(file) if block.is_example]
    source = next(example for example in found if text in example)
    if source.count("tlx.ops.") > 1:  # Alternatives, with inputs of their own.
        (source,) = (s for s in map(ast.unparse, ast.parse(source).body) if text in s)
    torch.manual_seed(0)
    setup = SETUPS[file, text]()
    names = pages.IMPORTS | next(setup)
    with tlx.simulate():
        pages.run(source, names, tmp_path / "example")
    with pytest.raises(StopIteration):
        setup.send(names)


@pytest.mark.parametrize("file", [file for file in PAGES if Path(file).name not in docs.PAGES])
def test_python_blocks_parse_and_name_what_exists(file):
    text = pages.read(file)
    for block in pages.blocks(file):
        if block.language == "python" and not block.comment.startswith("from "):
            for node in ast.walk(ast.parse(block.text)):
                name = ast.unparse(node) if isinstance(node, ast.Attribute) else ""
                if re.fullmatch(r"tlx(\.ops)?\.\w+", name) and f"import {name}" not in text:
                    assert operator.attrgetter(name.removeprefix("tlx."))(tlx)


@pytest.mark.parametrize("file", PAGES)
def test_excerpts_match_their_source(file):
    for block in pages.blocks(file):
        if block.comment.startswith("from "):
            source = pages.read(block.comment.removeprefix("from "))
            assert pages.is_excerpt(block.text, source), block
        else:
            assert block.comment in ("", "output", "fragment")


def test_a_stale_excerpt_is_noticed():
    source = "a\n  b\n  c\nd\n"
    assert pages.is_excerpt("b\nc\n", source) and pages.is_excerpt("a\n...\nd\n", source)
    assert not any(pages.is_excerpt(text, source) for text in ("a\nc\n", "c\n...\nb\n", "e\n"))


@pytest.mark.parametrize("file", PAGES)
def test_links_resolve(file):
    for link in pages.links(file):
        path, _, anchor = link.partition("#")
        target = (ROOT / file).parent / path if path else ROOT / file
        assert target.exists(), link
        assert not anchor or anchor in pages.anchors(target), link
