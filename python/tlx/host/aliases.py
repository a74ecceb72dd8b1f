"""Serves TLX's modules under the names that they have in Meta's fork of Triton."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import triton.language.extra

_EXTRA = "triton.language.extra"
_ALIASES = {  # Each with its submodules.
    f"{_EXTRA}.tlx": "tlx",
    f"{_EXTRA}.subtile_ops": "tlx.extra.subtile_ops",
    f"{_EXTRA}.cuda.inline_ptx_lib": "tlx.extra.inline_ptx_lib",
}


class _Importer:
    """Finds and loads an alias as the very module that it stands for, so that none runs twice."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        for alias, own in _ALIASES.items():
            if name == alias or name.startswith(f"{alias}."):
                own += name.removeprefix(alias)
                if importlib.util.find_spec(own) is None:
                    raise ModuleNotFoundError(f"No module named {name!r}", name=name)
                return ModuleSpec(name, self, loader_state=own)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        spec: Any = placeholder.__spec__
        sys.modules[spec.name] = importlib.import_module(spec.loader_state)


def install() -> None:
    """Make the aliases importable, and `tl.extra.tlx` an attribute."""
    sys.meta_path.insert(0, _Importer())
    triton.language.extra.tlx = sys.modules[f"{_EXTRA}.tlx"] = sys.modules["tlx"]
