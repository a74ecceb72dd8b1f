"""What was written against a release still works, and what was stored with it still opens."""

import dataclasses
import json
import runpy
import zipfile
from pathlib import Path

import pytest
import torch
from support import ROOT
from support.launches import simulated_and_compiled
from tlx.bench import results

from released import record

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.jsonl"))
WIDENED = {(kind, "POSITIONAL_OR_KEYWORD") for kind in ("KEYWORD_ONLY", "POSITIONAL_ONLY")}
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def promised(release, part):
    lines = map(json.loads, (release / "interface.jsonl").read_text().splitlines())
    return {name: facts for kind, name, facts in lines if kind == part}


def takes_every_call(now, then):
    """Whether the parameters `now` bind each call that suited `then`, to the same effect."""
    now, then = ([text.split(" ", 1) for text in each] for each in (now, then))
    positional = [[p for p in each if p[0].startswith("POSITIONAL")] for each in (now, then)]
    if [p.partition("=")[0] for _, p in positional[0][: len(positional[1])]] != [
        p.partition("=")[0] for _, p in positional[1]
    ]:
        return False
    for kind, text in then:
        alike = (p for k, p in now if k == kind or (kind, k) in WIDENED)
        if not any(kind.startswith("VAR") or text in (p, p.partition("=")[0]) for p in alike):
            return False
    known = {text.partition("=")[0] for _, text in then}
    return all("=" in text or text in known or kind.startswith("VAR") for kind, text in now)


@pytest.mark.parametrize(
    ("now", "holds"),
    [
        ("a b=1", True),
        ("a=0 b=1 c=2", True),
        ("a b=2", False),
        ("a b", False),
        ("a c=2 b=1", False),
        ("x b=1", False),
        ("a", False),
    ],
)
def test_the_comparison_of_parameters(now, holds):
    now, then = ([f"POSITIONAL_OR_KEYWORD {p}" for p in each.split()] for each in (now, "a b=1"))
    assert takes_every_call(now, then) == holds


# Before they had parameters, these raised whatever they were given.
NEVER_WORKED = [
    "amd_descriptor_prefetch_tensor",
    "async_amd_descriptor_load",
    "async_amd_descriptor_wait",
    "async_amd_descriptor_load_fused",
    "async_amd_descriptor_store",
    "require_amd_wmma_layout",
    "update_tensor_descriptor",
]


@each_release
def test_names_and_arguments(release):
    now = record.names(every_signature=True)
    broken = {
        name: (then, now.get(name, "gone"))
        for name, then in promised(release, "names").items()
        if name not in now or (then is not None and not takes_every_call(now[name] or [], then))
    }
    for name in NEVER_WORKED:
        assert broken.pop(f"tlx.{name}")[0] == ["VAR_POSITIONAL args", "VAR_KEYWORD kwargs"]
    assert broken == {}


@each_release
def test_flags(release):
    now, then = record.flags(), promised(release, "flags")
    for name, flag in then.items():
        assert now[name]["nargs"] == flag["nargs"] and now[name]["required"] <= flag["required"]
        assert now[name]["choices"] is None or {*flag["choices"]} <= {*now[name]["choices"]}
    commands = {name.partition(" -")[0] for name in then}
    new = now.keys() - then.keys()
    assert [n for n in new if now[n]["required"] and n.partition(" argument")[0] in commands] == []


@each_release
def test_operator_schemas(release):
    now, parse = record.schemas(), torch._C.parse_schema
    for name, then in promised(release, "schemas").items():
        assert parse(now[name]).is_backward_compatible_with(parse(then)), now[name]


def changed_tutorials():
    """test/tutorials runs the others."""
    for release in RELEASES:
        for path in zipfile.Path(release / "tutorials.zip").iterdir():
            today = ROOT / "tutorials" / path.name
            is_same = today.exists() and today.read_bytes() == path.read_bytes()
            if not is_same and path.name[0].isdigit():
                yield pytest.param(release, path.name, id=f"{release.name}-{path.name}")


@pytest.mark.parametrize(("release", "name"), [*changed_tutorials()])
def test_tutorial(release, name, tmp_path, monkeypatch, capsys):
    with zipfile.ZipFile(release / "tutorials.zip") as archive:
        archive.extractall(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with simulated_and_compiled() as compiled:
        runpy.run_path(str(tmp_path / name), run_name="__main__")
    assert compiled and "matches PyTorch" in capsys.readouterr().out


def fields(value, path=""):
    """The path and type of each value inside some JSON."""
    if isinstance(value, dict):
        return {found for key, each in value.items() for found in fields(each, f"{path}.{key}")}
    if isinstance(value, list):
        return {found for each in value for found in fields(each, f"{path}[]")}
    return {(path, value if path.endswith((".format", ".version")) else type(value))}


@pytest.fixture(scope="module")
def stored_today(tmp_path_factory):
    record.store_files(folder := tmp_path_factory.mktemp("stored"))
    return folder


@each_release
@pytest.mark.parametrize("name", ["bench.json", "check.jsonl", "trace.json"])
def test_a_reader_of_stored_files_finds_every_field(release, name, stored_today):
    def read(folder):
        text = (folder / name).read_text()
        return [*map(json.loads, text.splitlines() if name.endswith("l") else [text])]

    assert set() < fields(read(release)) <= fields(read(stored_today))


@each_release
def test_stored_benchmarks_load_whole(release):
    stored = json.loads((release / "bench.json").read_text())
    assert stored == {"format": 1, **dataclasses.asdict(results.load(release / "bench.json"))}
