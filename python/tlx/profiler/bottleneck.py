"""What bounds a kernel: one of the GPU's units if it is near its peak, or else a task."""

from __future__ import annotations

from collections.abc import Iterator

from tlx.profiler import stalls
from tlx.profiler.kernels import Kind
from tlx.profiler.session import Profile
from tlx.profiler.stalls import Budget, Share
from tlx.profiler.throughput import Throughput
from tlx.profiler.units import decimal

_BUSY = 0.5  # A task that is held up for more of its time than this is no bottleneck.
_NOTABLE = 0.1
# The fractions of a peak from which little is left to gain. A plain copy reaches 0.8 to 0.9.
_DRAM_BOUND, _TENSOR_BOUND = 0.7, 0.8


def _wait(role: Budget, share: Share, whom: str = "") -> str:
    cause = whom or " and ".join(share.hardware)
    subject = role.task.role[0].upper() + role.task.role[1:]
    return (
        f"{subject} waits{f' for {cause}' if cause else ''} on {share.name} for "
        f"{share.fraction:.0%} of its time."
    )


def _occupations(role: Budget) -> str:
    """A sentence on the two largest parts of its busy time, after a space; "" if none is large."""
    parts = [(s.fraction, s.activity) for s in role.shares if s.kind is not Kind.BARRIER]
    scoped = max((s.fraction for s in role.shares if s.kind is Kind.SCOPE), default=0)
    if scoped < role.rest / 2:
        parts.append((role.rest, "computes or accesses memory"))
    largest = [f"{what} for {part:.0%}" for part, what in sorted(parts)[::-1] if part >= _NOTABLE]
    return f" It {', and '.join(largest[:2])}." if largest else ""


def _saturated_unit(rate: Throughput, memory_is_awaited: bool) -> str | None:
    tensor_use = rate.tensor_use * rate.gpu.sms / rate.sms
    dram_use = rate.dram_use if memory_is_awaited else 0
    if tensor_use >= _TENSOR_BOUND and tensor_use / _TENSOR_BOUND >= dram_use / _DRAM_BOUND:
        where = " on the SMs that have a CTA" if rate.sms < rate.gpu.sms else ""
        return f"Bottleneck: the tensor cores, which work at {tensor_use:.0%} of their peak{where}."
    if dram_use < _DRAM_BOUND:
        return None
    speed = decimal(rate.per_second(rate.work.distinct), "B/s")
    text = f"Bottleneck: memory bandwidth. Its {speed} are {dram_use:.0%} of DRAM's peak."
    if rate.fits_l2 or dram_use > 1:
        text += " L2, which is faster, may have served some or all of them."
    return text


def _about_memory(rate: Throughput, waits_for_copies: bool) -> Iterator[str]:
    """For a kernel that its accesses may hold up, though not by its distinct bytes."""
    asked = rate.of_dram_peak(rate.work.moved)
    if asked >= _DRAM_BOUND:
        yield (
            f"With repeats, its accesses come to {asked:.0%} of DRAM's peak, so the limit may be "
            "the bandwidth of L2, or of DRAM where L2 misses."
        )
    elif asked and waits_for_copies:
        yield (
            f"Its accesses come to only {asked:.0%} of DRAM's peak, so try more bytes in flight: "
            "more stages, larger copies or more CTAs."
        )


def _sentences(profile: Profile) -> Iterator[str]:
    rate, roles = profile.throughput, stalls.roles(profile)
    notable = [(r, s) for r in roles for s in r.stalls() if s.fraction >= _NOTABLE]
    notable.sort(key=lambda wait: -wait[1].fraction)
    busiest = max(roles, key=lambda role: role.busy * role.cycles / len(role.numbers))
    # One that never waits, while others bring it its data, sets the pace whatever their rate.
    moves_data = profile.moved[list(busiest.numbers)].sum() >= _NOTABLE * profile.moved.sum()
    awaited = bool(moves_data) or busiest.busy <= 1 - _NOTABLE
    copying = busiest.fraction_in(Kind.COPY, Kind.COPY_WAIT)

    blamed = None
    if unit := _saturated_unit(rate, awaited):
        yield unit
    elif busiest.busy < _BUSY:
        yield (
            "Bottleneck: work in flight. Every task waits on barriers for most of its time, so "
            "what limits them is the speed of copies or dots, or too few stages."
        )
        yield from _about_memory(rate, any(s.hardware == ["copies"] for _, s in notable))
    elif copying >= _BUSY:
        yield f"Bottleneck: the copies of {busiest.task.role}.{_occupations(busiest)}"
        yield from _about_memory(rate, waits_for_copies=True)
    else:
        blamed = busiest
        head = "There is one task" if len(roles) == 1 else f"Bottleneck: {busiest.task.role}"
        yield f"{head}, which is busy for {busiest.busy:.0%} of its time.{_occupations(busiest)}"
        if profile.moved[list(busiest.numbers)].sum() >= _BUSY * profile.moved.sum():
            yield from _about_memory(rate, waits_for_copies=False)
    for role, share in notable:
        signalled = any(task in busiest.numbers for task, _ in share.signallers)
        yield _wait(role, share, "it" if blamed and signalled and role is not blamed else "")
    if rate.sms <= (1 - _NOTABLE) * rate.gpu.sms:
        yield f"The grid has CTAs for only {rate.sms:.0f} of the {rate.gpu.sms} SMs."


def bottleneck(profile: Profile) -> list[str]:
    """Sentences that name what limits the kernel, and the waits that show it."""
    return list(_sentences(profile))
