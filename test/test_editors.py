"""What an editor shows of `tlx`, which it reads without running it. Jedi stands for the editor."""

import inspect

import pytest
import tlx
from support import ROOT

jedi = pytest.importorskip("jedi")


def editor(text):
    project = jedi.Project(ROOT, sys_path=[str(ROOT / "python")], smart_sys_path=False)
    environment = jedi.InterpreterEnvironment()
    return jedi.Script(f"import tlx\n{text}", project=project, environment=environment)


def test_every_name_is_completed():
    assert {*tlx.__all__, "ops", "pytorch"} <= {each.name for each in editor("tlx.").complete()}
    assert "attention" in {each.name for each in editor("tlx.ops.").complete()}


def test_every_primitive_shows_its_parameters():
    names = [name for name in tlx.__all__ if hasattr(getattr(tlx, name), "targets")]
    assert {"barrier_wait", "async_dot", "pipe"} <= set(names)
    script = editor("".join(f"tlx.{name}()\n" for name in names))
    for line, name in enumerate(names, 2):
        (shown,) = script.get_signatures(line, len(f"tlx.{name}("))
        real = inspect.signature(getattr(tlx, name)).parameters.keys()
        assert [each.name for each in shown.params] == [p for p in real if p != "_generator"], name


def test_the_language_exports_each_name_that_it_imports():
    """In a typed package, mypy and Pyright take a plain `from m import name` as private."""
    source = inspect.getsource(tlx.language)
    assert [name for name in tlx.language.__all__ if f" {name} as {name}" not in source] == []
