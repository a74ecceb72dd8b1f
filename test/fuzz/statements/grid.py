"""Flags, counters, the tile scheduler and programmatic dependent launch."""

from dataclasses import replace

from fuzz.arena import I32
from fuzz.tasks import Role, inside, outside_regions, plan, region
from fuzz.transfers import read_global, write_global
from fuzz.values import keep, pick_dtype, pick_shape, scratch_tile
from fuzz.writer import Writer, statement


@statement(weight=2, cost=3, when=outside_regions)
def flags(k: Writer) -> None:
    """Each task writes a tile, and all read one of them once they have met at a flag."""
    tasks = plan(k, [Role()] * k.pick("tasks", [2, 3]))
    dtype, warps = pick_dtype(k), min(task.warps for task in tasks)
    shape = pick_shape(k, dtype=dtype, warps=warps, per_thread=32)
    tiles = [scratch_tile(k, dtype, shape) for _ in tasks]
    flag, counter = (scratch_tile(k, I32, (1,), random=False).pointer for _ in range(2))
    how, count = k.way("flags", ["signals", "counter", "looks"]), len(tasks)
    with region(k, tasks):
        for number, task in enumerate(tasks):
            with inside(k, task):
                write_global(k, tiles[number])
                if how == "counter":  # Whichever task comes last signals for all.
                    ticket = k.let("ticket", f"tlx.counter_next({counter}, zero + {count})")
                    k.emit(f"tlx.flag_signal({flag}, {count}, pred={ticket} == {count - 1})")
                else:
                    k.emit(f"tlx.flag_signal({flag})")
                k.block([0, 0, 0, 1])
                k.emit(*[f"tlx.flag_wait({flag}, 1, waiters=0)"] * (how == "looks"))
                k.emit(f"tlx.flag_wait({flag}, zero + {count}, waiters={count})")
                keep(k, read_global(k, tiles[number - 1]), shape, dtype)


@statement(weight=2, cost=2, when=lambda k: not k.at.nested)
def tile_scheduler(k: Writer) -> None:
    """The grid shares one counter. Each tile is counted in the arena of the CTA that it names."""
    fetcher, consumer = tasks = plan(k, [Role(), Role(replicated=True)])
    rounds, stages = k.pick("rounds", [1, 2, 5]), k.pick("stages", [1, 2, 3])
    counter, counts = (scratch_tile(k, I32, (size,), random=False) for size in (1, 32))
    cta, clusters = f"tl.program_id({k.axis})", f"(tl.num_programs({k.axis}) // {k.cluster})"
    shared = replace(counter, origin=f"{counter.origin} - {cta} * (BYTES // 4)").pointer
    total = k.let("total", f"{clusters} * {rounds}")
    name = k.let(
        "scheduler", f"tlx.tile_scheduler({shared}, {total}, {consumer.replicas}, {stages})"
    )
    with region(k, tasks):
        for task in tasks:
            with inside(k, task):
                tile, turn = k.let("tile", f"{name}.first_tile()"), k.let("turn", "0")
                with k.under(f"while {tile} < {total}:"):
                    away = f"({tile} % {clusters} * {k.cluster} + rank - {cta}) * (BYTES // 4)"
                    place = f"{tile} // {clusters} * 2 + {int(task is fetcher)}"
                    k.emit(f"tl.atomic_add({counts.pointer} + {away} + {place}, 1)")
                    call = "fetch" if task is fetcher else "wait"
                    k.emit(f"{tile} = {name}.{call}({turn})", f"{turn} += 1")


@statement(weight=1, cost=0, needs="dependent_launch")
def dependent_launch(k: Writer) -> None:
    """The launch also gets `launch_pdl=True`, and begins with a wait."""
    k.emit(f"tlx.{k.way('gdc', ['gdc_launch_dependents', 'gdc_wait'])}()")
