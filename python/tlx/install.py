"""Wires TLX's layers into the installed Triton, through `host`. `import tlx` runs this once."""

from tlx.compat import additions, aliases
from tlx.compiler import (
    amd_backend,
    builtin_rules,
    cache_key,
    launch_checks,
    nvidia_backend,
    statements,
    watched_launch,
)
from tlx.host.backend import amd_options, nvidia_options, stages
from tlx.host.frontend import (
    builtin_calls,
    composites,
    function_keys,
    functions,
    source_errors,
    sources,
    syntax_rules,
    with_blocks,
)
from tlx.host.runtime import autotuning, descriptor_tuples, diversion, host_descriptors, launchers
from tlx.language import shared_loops
from tlx.language.pieces import builtins, descriptors, grids, registers
from tlx.profiler import recording
from tlx.pytorch._user_kernels import hooks, stand_in
from tlx.sim import routing


def install() -> None:
    """Apply every patch. A kernel without TLX takes the stock path through each."""
    functions.install(sign_of_tlx=additions.appear_in)
    with_blocks.install(statements.generate)
    syntax_rules.install()
    builtin_calls.install()
    builtin_calls.watch_builtins(builtin_rules.RULES, builtin_rules.apply)
    builtin_calls.watch_loop_options(builtin_rules.LOOP_OPTIONS, builtin_rules.check_loop_option)
    builtin_calls.rewrite_in_clusters(shared_loops.expand)
    composites.install(
        builtins.replacement, registers.operator, grids.piece_of, descriptors.type_of
    )
    source_errors.install()
    function_keys.install()

    nvidia_options.install()
    amd_options.install()
    stages.install(nvidia_backend.Compilation, amd_backend.Compilation, cache_key.key)

    descriptor_tuples.install()
    launchers.install(
        nvidia_options.checking_grid,
        host_descriptors.repairing,
        launch_checks.explaining,
        watched_launch.watching,
        launch_checks.checking_stores,
        recording.recorded,
    )
    autotuning.install()
    diversion.install(routing.route)

    additions.install()
    aliases.install()
    sources.install(stand_in.source_suffix, stand_in.specialization)
    hooks.install()
