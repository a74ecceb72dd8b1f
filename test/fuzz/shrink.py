"""Makes a failing program smaller while it still fails."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator

from fuzz.program import Program, rewrite
from fuzz.tree import Node

Edit = Callable[[Node], object]


def _structural(node: Node) -> Iterator[Edit]:
    """Keep one statement of a block, delete one, or put its own statements in its place."""
    for key, block in node.blocks.items():
        for n in range(len(block) * (len(block) > 2)):
            yield lambda at, key=key, n=n: at.blocks.update({key: at.blocks[key][n : n + 1]})
        for n, child in reversed(list(enumerate(block))):
            inner = [each for nested in child.blocks.values() for each in nested]
            for kept in [[], *[inner] * bool(inner)]:
                changed = [*block[:n], *kept, *block[n + 1 :]]
                yield lambda at, key=key, changed=changed: at.blocks.update({key: changed})


def _simplifying(node: Node) -> Iterator[Edit]:
    """Reset all of a statement's choices, then each half, each quarter, and at last each one."""
    keys, size = list(node.choices), len(node.choices)
    while size:
        for start in range(0, len(keys), size):
            part = keys[start : start + size]
            yield lambda at, part=part: [at.choices.pop(key, None) for key in part]
        size //= 2


def _candidates(tree: Node) -> Iterator[Node]:
    for edits in (_structural, _simplifying):
        for number, node in enumerate(tree.walk()):
            for edit in edits(node):
                edited = copy.deepcopy(tree)
                edit(list(edited.walk())[number])
                yield edited


def shrink(program: Program, fails: Callable[[Program], bool]) -> Iterator[Program]:
    """Ever smaller programs for which `fails` holds."""
    tried, position, idle = {program.source}, 0, 0
    candidates = list(_candidates(program.tree))
    while idle < len(candidates):
        position %= len(candidates)
        candidate = rewrite(candidates[position], program.target)
        is_new = candidate.source not in tried
        tried.add(candidate.source)
        if is_new and fails(candidate):
            before = len(list(program.tree.walk()))
            program, idle = candidate, 0
            candidates = list(_candidates(program.tree))
            if len(list(program.tree.walk())) < before:
                position = 0
            yield program
        else:
            position, idle = position + 1, idle + 1
