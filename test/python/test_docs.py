"""The generated pages are current, and the written ones name what the code has."""

import json
import runpy
import types
from pathlib import Path

import pytest
import tlx

ROOT = Path(__file__).resolve().parents[2]
docs = types.SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/generate_docs.py")))


def page(file):
    return (ROOT / "docs" / file).read_text(encoding="utf-8")


@pytest.mark.parametrize("file", docs.PAGES)
def test_generated_pages_are_current(file):
    assert page(file) == docs.PAGES[file](), "run `python scripts/generate_docs.py`"


def test_the_support_table_lists_the_whole_language():
    listed = set(" ".join(docs.NAMES.values()).split())
    assert set(tlx.language.__all__) - listed == {"Pipe"}


def test_every_supported_name_is_used_by_a_test():
    supported = [
        name
        for name in " ".join(docs.NAMES.values()).split()
        if any(docs.support(name, target, set()) != docs.ABSENT for target in docs.COLUMNS)
    ]
    tested = {docs.tested_name(name).rpartition(".")[2] for name in supported}
    assert tested <= docs.names_used_in("test", "tutorials")


def test_every_implicit_sync_is_documented():
    rules = json.loads((Path(tlx.__file__).parent / "implicit_sync.json").read_text())
    del rules["about"]
    rows = {
        line.split("`")[1]: line
        for line in page("synchronization.md").splitlines()
        if line.startswith("| `")
    }
    for rule, ops in rules.items():
        assert rows[rule].split("|")[2].strip() == ", ".join(f"`{op}`" for op in ops)
