"""The plan of the forward pass on Hopper. Tensors are checked and not empty; results are dense."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import triton.language as tl

from tlx.host.version import SPILLS_EARLY
from tlx.ops._attention.hopper.forward import attention_forward
from tlx.ops._attention.hopper.forward_fp8 import plan_transpose
from tlx.ops._attention.hopper.forward_producer import Config
from tlx.ops._attention.hopper.tiling import queue_work, tiles_of
from tlx.ops._attention.options import Options
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.registers import DOTS_COPY_REGISTERS, probes_take_registers
from tlx.ops._runtime.symbolic import choice
from tlx.ops._runtime.tiles import LOG2_E, ROWS

_ROWS: int = ROWS.value
_SHARED_BYTES = 225 << 10  # For tiles. The other 2 KB are for barriers and Triton's scratch.
_TILE_REGISTERS = 192  # Of a consumer's 232 or 240. The rest hold statistics and addresses.
# At small head dims the exponentials take as long as the products, and more consumers hide more
# of them. But they have no registers for hooks. Both are by the count of consumers.
_TALL = {3: Config(3, 160, 128, 1, 2, 2, 32, False), 4: Config(4, 112, 64, 1, 2, 2, 32, False)}
_SPEEDS = {2: 1, 3: 1.17, 4: 1.125}
# In a band of so few keys, blocks of 128 would mostly be masked: at small head dims, and at others.
_NARROW_BAND = 512, 256
# How many queries must see each key to repay a kernel that transposes an 8-bit V beforehand: up to
# head dim 128, and above.
_TRANSPOSED_READS = 3072, 1536
# Speculation's own steps slow each tile, and wide scores gain nothing from it. These many keys
# repay it: at small head dims, at others, and at others under a mask.
_SPECULATED_KEYS = 384, 1024, 2048


class Dims(NamedTuple):
    """The tiles' head dims, which TMA pads with zeros, and the bytes of an element."""

    qk: int
    v: int
    size: int

    @classmethod
    def of(cls, q: TensorSpec, v: TensorSpec) -> Dims:
        """Rows are whole pieces of 64 bytes, and a V that is transposed is one piece."""
        size = q.dtype.itemsize
        qk, own = (int(t.shape[3]) + -int(t.shape[3]) % (64 // size) for t in (q, v))
        return cls(qk, own if size == 2 else 1 << (own - 1).bit_length(), size)

    def registers(self, config: Config) -> int:
        """A consumer's, for its output, scores, weights and queries."""
        operands = config.block_n + self.qk * config.q_in_registers
        return (self.v + config.block_n) // 2 + operands * self.size // 8

    def shared_bytes(self, config: Config) -> int:
        """Those of all pipes and staging buffers."""
        own = config.q_stages * self.qk * self.size + config.store_n * 2
        streamed = config.k_stages * self.qk + (config.v_stages + config.raw_stages) * self.v
        return config.consumers * _ROWS * own + config.block_n * streamed * self.size


def _is_heavy(options: Options) -> bool:
    """Whether hooks need about a register of their own for each score."""
    hooks = options.attn_mask, options.mods, options.dropout_p
    return any(each is not None for each in hooks)


def _widest(dims: Dims, options: Options, light_mask: bool) -> Config:
    """Two consumers, with as many keys as fit beside the fewest buffers."""
    widths = [128, 96, 64] if dims.size == 2 and options.block_mask is None else [128, 64]
    if _is_heavy(options) or (options.block_mask is not None and options.block_keys % 128):
        widths = [64, 32] if _is_heavy(options) else [64]
    if light_mask and dims.size == 2 and (options.block_keys or 128) % 128 == 0:
        widths = [128, *widths]
    raw_stages = 1 if dims.size == 1 else 0
    configs = [Config(2, 240, width, 1, 2, 2, 32, False, raw_stages) for width in widths]
    for config in configs:
        # Only a light mask gets 128 keys, whose 64 elements a thread holds in pairs.
        spare = (32 if config.block_n == 128 else config.block_n) if _is_heavy(options) else 0
        fits = dims.registers(config) + spare <= _TILE_REGISTERS
        if fits and dims.shared_bytes(config) <= _SHARED_BYTES:
            return config
    return configs[-1]


def _filled(config: Config, dims: Dims) -> Config:
    """`config` with the spare shared memory given out, first where it gains most."""
    piece = dims.v & -dims.v
    changes: list[dict[str, Any]] = [
        {"store_n": min(piece, 64)},
        {"q_stages": 1 if config.q_in_registers else 2},
        {"k_stages": 3},
        {"raw_stages": 2 if config.raw_stages else 0},
        {"store_n": min(piece, 128)},
        {"store_n": dims.v},
        {"v_stages": 3},
        {"k_stages": 4, "v_stages": 4},
    ]
    for change in changes:
        if dims.shared_bytes(larger := config._replace(**change)) <= _SHARED_BYTES:
            config = larger
    return config


def _fills(heads: int, length: int, sharing: int, sms: int) -> bool:
    """Whether each multiprocessor gets a tile of four consumers, of which little is wasted."""
    rows, gain = 4 * _ROWS, _SPEEDS[4] - 1
    return heads * length >= rows * sms and -length % (rows // sharing) <= gain * length


@choice
def _fastest_count(heads: int, length: int, keys: int, sharing: int, sms: int, *counts: int) -> int:
    """Two consumers or one of the tall `counts`, by the busiest CTA's time without a mask."""

    def time(consumers: int) -> float:
        shared = math.gcd(sharing, consumers)
        tiles = heads // shared * -(-length // (consumers // shared * _ROWS))
        block_n = _TALL[consumers].block_n if consumers > 2 else 128
        return -(-tiles // sms) * consumers * (keys + -keys % block_n) / _SPEEDS[consumers]

    return min((2, *counts), key=time)


def _repays_transpose(
    q: TensorSpec, k: TensorSpec, dims: Dims, options: Options, reach: int
) -> bool:
    """Whether to transpose an 8-bit V beforehand. A query sees at most `reach` keys."""
    if dims.size == 2 or options.cu_seqlens_q is not None or options.block_mask is not None:
        return False
    length, is_causal = q.shape[2], options.right is not None and options.left is None
    if is_causal:
        reach = reach - min(reach, length) // 2 if options.bottom_right else min(reach, length // 2)
    return q.shape[1] * length * reach >= _TRANSPOSED_READS[dims.v > 128] * k.shape[1] * k.shape[2]


def choose_config(q: TensorSpec, k: TensorSpec, dims: Dims, options: Options, sms: int) -> Config:
    """The kernel's tiles for a problem."""
    batch, heads, seqlen_q, _ = q.shape
    sequences = options.cu_seqlens_q.shape[0] - 1 if options.cu_seqlens_q else 1
    length, reach = seqlen_q // sequences, k.shape[2] // sequences
    if options.left is not None:
        reach = min(reach, options.left + (reach if options.right is None else options.right))
    is_plain = not _is_heavy(options) and options.block_mask is None
    is_lean = is_plain and options.alibi_slopes is None  # No hook needs any register.
    # A tile of several heads has fewer positions, so masks and sequences' ends waste less of it.
    group = heads // k.shape[1] if options.block_mask is None else 1
    sharing = 4 if group % 4 == 0 else 2 if group % 2 == 0 else 1

    masked = options.left is not None or options.right is not None
    is_small = max(dims.qk, dims.v) <= 64 and dims.size == 2
    # A packed batch's tiles are in ordinary registers, where a dense one's are in uniform ones.
    is_dense = is_lean and options.cu_seqlens_q is None
    is_bare = is_dense and options.softcap is None and options.left is None
    has_room = is_dense and not DOTS_COPY_REGISTERS and not probes_take_registers()
    consumers = 2
    if is_small and is_bare and not masked:
        counts = (4, 3) if has_room else (4,)
        keys = reach + -reach % _ROWS  # In whole blocks, they are more often found in the cache.
        consumers = _fastest_count(batch * heads, length, keys, sharing, sms, *counts)
    elif is_small and is_bare and not probes_take_registers():
        consumers = 4 if _fills(batch * heads, length, sharing, sms) else 2
    if consumers > 2:
        config = _TALL[consumers]
    else:
        # A mask that loads a tensor mostly cuts many blocks, and there outweighs small heads' dots.
        is_light = options.has_light_mask(q, k) and not (is_small and options.captured)
        config = _widest(dims, options, is_light)
        is_narrow = options.left is not None and reach <= _NARROW_BAND[not is_small]
        if is_narrow and is_plain and dims.size == 2 and config.block_n == 128:
            config = config._replace(block_n=64)
        held = config._replace(q_in_registers=True)
        if has_room and is_bare and dims.size == 1 and config.block_n == 64:
            config = config._replace(block_n=128)  # With 64, rescaling outweighs all else.
        elif has_room and dims.registers(held) <= _TILE_REGISTERS:
            config = held
        needs_all = probes_take_registers() or (SPILLS_EARLY and options.cu_seqlens_q is not None)
        if is_plain and dims.registers(config) <= _TILE_REGISTERS and not needs_all:
            config = config._replace(registers=232)  # The producer then has 40, not 24.
    if _repays_transpose(q, k, dims, options, reach):
        config = config._replace(raw_stages=0, k_stages=3)
    # With blocks as narrow as a consumer is tall, those at other positions see other blocks.
    if masked and is_bare and config.block_n == _ROWS and dims.size == 2 and sharing < consumers:
        config = config._replace(skips=True, ping_pong=False)
    config = _filled(config._replace(heads=math.gcd(sharing, consumers)), dims)
    if not is_lean or options.activation is not None:
        return config
    # Two consumers are bound by the chain from one step's dots to the next's, so what can is moved
    # under the dots. With two stages, the next K would come too late for that.
    if config.consumers == 2 and config.k_stages > 2 and config.block_n == 128:
        config = config._replace(waits_ahead=True, early_quarters=2 // dims.size)
    repays = reach >= _SPECULATED_KEYS[0 if is_small else 2 if masked else 1]
    return config._replace(speculates=dims.size == 2 and repays)


def _with_band(config: Config, options: Options, seqlen_q: int, seqlen_k: int) -> Config:
    """`config` with what is known of where the band's right edge cuts the blocks."""
    block_m = config.consumers // config.heads * _ROWS
    is_causal = options.right == 0 and not options.bottom_right
    if not is_causal or config.block_n % (_ROWS if config.skips else block_m):
        # A row may then see no key in its first block, and have no maximum to speculate on.
        cuts = options.right is not None
        return config._replace(cuts_several=cuts, speculates=config.speculates and not cuts)
    is_square = block_m == config.block_n == 2 * _ROWS and config.heads == 1
    is_whole = options.cu_seqlens_q is None and options.block_mask is None
    return config._replace(on_diagonal=is_square and is_whole and bool(seqlen_q <= seqlen_k))


def plan_forward(
    plan: Plan, q: TensorSpec, k: TensorSpec, v: TensorSpec, out: TensorSpec, lse: Any, *rest: Any
) -> None:
    """Fills `out`, and `lse` unless it is None. `rest` are the `Options`."""
    options, dims, (q, k, v) = Options.unpack(rest), Dims.of(q, v), map(plan.for_tma, (q, k, v))
    config = choose_config(q, k, dims, options, plan.sms)
    block_m, block_n = config.consumers // config.heads * _ROWS, config.block_n
    lengths = q.shape[2], k.shape[2]
    queue = queue_work(plan, options, (config.heads, block_m), lengths, out, lse=lse)
    options = options.with_block_lists(plan, q, k, (block_m, block_n))
    config = _with_band(config, options, *lengths)
    if dims.size == 1 and not config.raw_stages:
        values = plan_transpose(plan, v, dims.v).tiles(dims.v, block_n)
    else:
        values = tiles_of(v, options, block_n, dims.v)
    plan.launch(
        attention_forward,
        queue.pop("grid"),
        tiles_of(q, options, _ROWS, dims.qk),
        tiles_of(k, options, block_n, dims.qk),
        values,
        tiles_of(out, options, _ROWS, config.store_n),
        *(lse, *options.descales()),
        **queue,
        **options.keywords(q, k),
        scale=options.scale * LOG2_E.value,
        CONFIG=Config._make(map(tl.constexpr, config)),
    )
