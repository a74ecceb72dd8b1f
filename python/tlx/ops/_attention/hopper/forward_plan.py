"""The plan of the forward pass on Hopper. Tensors are checked and not empty; results are dense."""

from __future__ import annotations

from typing import Any, NamedTuple

from tlx.ops._attention.hopper.forward import attention_forward
from tlx.ops._attention.hopper.tiling import schedule, tiles_of
from tlx.ops._attention.options import Options
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.registers import DOTS_COPY_REGISTERS
from tlx.ops._runtime.tiles import LOG2_E, ROWS

_ROWS: int = ROWS.value
_MAX_WASTE = 1 / 8  # About what four consumers gain over two.


class Config(NamedTuple):
    """The forward kernel's compile-time choices."""

    consumers: int
    registers: int
    block_n: int
    stages: tuple[int, int, int]  # Of Q, K and V.
    q_in_registers: bool


def choose_config(q: TensorSpec, options: Options, sms: int) -> Config:
    """The forward kernel's tiles for a problem."""
    batch, heads, seqlen_q, head_dim = q.shape
    if head_dim == 256:  # The output takes 128 registers, which leaves room for 64 keys.
        return Config(2, 240, 64, (1, 2, 2), q_in_registers=False)
    # At head dim 64 the exponentials take as long as the products, and more consumers hide more
    # of them. But their taller tiles must fill the GPU, and a mask or a sequence's end wastes
    # up to a tile's height of work in each.
    tall = Config(4, 112, 64, (2, 4, 4), q_in_registers=False)
    height = tall.consumers * _ROWS
    length = seqlen_q // (options.cu_seqlens_q.shape[0] - 1 if options.cu_seqlens_q else 1)
    reach = min(length, length if options.left is None else options.left)
    masked = options.left is not None or options.right is not None
    waste = height / max(reach, 1) if masked else -length % height / max(length, 1)
    fills = batch * heads * seqlen_q >= height * sms
    if head_dim == 64 and fills and length >= height and waste <= _MAX_WASTE:
        return tall
    if head_dim == 128 and DOTS_COPY_REGISTERS:
        return Config(2, 240, 128, (2, 2, 2), q_in_registers=False)
    return Config(2, 240, 128, (1, 3, 2), q_in_registers=True)


def plan_forward(
    plan: Plan, q: TensorSpec, k: TensorSpec, v: TensorSpec, out: TensorSpec, lse: Any, *rest: Any
) -> None:
    """Fills `out`, and `lse` unless it is None. `rest` are the `Options`."""
    options, head_dim, (q, k, v) = Options.unpack(rest), q.shape[3], map(plan.for_tma, (q, k, v))
    config = choose_config(q, options, plan.sms)
    block_m, block_n = config.consumers * _ROWS, config.block_n
    scheduler = schedule(plan, options, options.cu_seqlens_q, block_m, out, lse=lse)
    options = options.with_block_lists(plan, q, k, (block_m, block_n))
    on_diagonal = options.right == 0 and not options.bottom_right and block_n % block_m == 0
    plan.launch(
        attention_forward,
        (min(scheduler.batch_heads * scheduler.tiles, plan.sms),),
        tiles_of(q, options, _ROWS, head_dim),
        *(tiles_of(each, options, block_n, head_dim) for each in (k, v)),
        tiles_of(out, options, _ROWS, min(head_dim, 128)),
        *(lse, *scheduler[:-1]),
        **options.keywords(q, k),
        scale=options.scale * LOG2_E.value,
        CONSUMERS=config.consumers,
        REGISTERS=config.registers,
        STAGES=config.stages,
        CUTS_SEVERAL=options.right is not None and not on_diagonal,
        Q_IN_REGISTERS=config.q_in_registers,
    )
