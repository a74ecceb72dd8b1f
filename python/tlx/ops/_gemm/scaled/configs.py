"""The cost model that chooses the kernel's variant for FP8 products."""

from tlx.ops._gemm.dense.hopper_configs import Config
from tlx.ops._gemm.promotion import BLOCK

_DEEP = 4096  # The K from which the epilogue takes a small share of a tile's time.
_STEP_OVERHEAD = 64  # In columns: reading A costs a step the same, however narrow the tile.


def choose_config(m: int, n: int, k: int, promotes: bool, sms: int) -> Config:
    """The tiles that finish soonest, counting a partial wave as a whole one."""

    def waves(config: Config) -> int:
        return -(-config.tiles(m, n) // (sms // config.cluster))

    candidates = [
        Config(2, width, block_k=BLOCK, promoted=min(width, BLOCK) * promotes, hold=-1)
        for width in (256, 128, 64)
    ]
    best = min(candidates, key=lambda config: waves(config) * (config.width + _STEP_OVERHEAD))
    # Pairs halve the loads of B, but each CTA also waits for the other's epilogue, which only a
    # deep product repays; and an odd row of tiles leaves half of each pair idle.
    paired = best._replace(cluster=2)
    return paired if k >= _DEEP and m > best.rows and waves(paired) == waves(best) else best
