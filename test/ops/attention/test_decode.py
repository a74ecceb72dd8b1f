"""`attention_decode`, and `attention` of few queries."""

from random import Random

import pytest
import tlx
import torch
from tlx.ops._attention.decode import config
from tlx.ops._attention.decode.op import launch_decode
from tlx.ops._attention.op import launch_forward
from tlx.ops._runtime import launch

from ops.attention.decoding import caches_of, check_step
from ops.attention.reference import make
from ops.checks import assert_as_accurate, assert_compiles_cleanly, launches_of, random

pytestmark = pytest.mark.needs("wgmma")
HALF, FP8 = torch.float16, torch.float8_e4m3fn


def ints(values, device="cpu"):
    return torch.tensor(values, dtype=torch.int32, device=device)


@pytest.mark.not_compiled
def test_a_ragged_paged_step_with_new_rows(device):
    check_step(device, [1500, 0, 70], (4, 1), queries=2, page=16, new=2, is_causal=True)


@pytest.mark.not_compiled
@pytest.mark.parametrize(
    ("length", "queries"), [(1100, 5), pytest.param(3, 1, marks=pytest.mark.sweep)]
)
def test_a_cluster_shares_a_tile(device, monkeypatch, length, queries):
    """The second has more CTAs than blocks."""
    monkeypatch.setattr(launch, "_SIMULATED_SMS", 16)
    check_step(device, [length], (4, 1), queries=queries, new=1, capacity=1200, is_causal=True)


@pytest.mark.sweep
@pytest.mark.not_compiled
@pytest.mark.parametrize("queries", [[1, 0, 70, 3], [1, 1, 0, 2]])
def test_packed_queries(device, queries):
    """The second has tiles of few rows."""
    options = {"is_causal": True, "window_size": (300, -1)}
    check_step(device, [500, 9, 270, 0], (6, 2), queries=queries, page=16, **options)


@pytest.mark.sweep
@pytest.mark.not_compiled
def test_an_fp8_cache(device):
    check_step(device, [900, 70], (4, 2), page=16, new=1, fp8=True, dtype=torch.bfloat16)


@pytest.mark.parametrize(
    ("batch", "keys", "ragged", "cluster", "second_kernel"),
    [
        (1, 2048, False, 8, False),
        (1, 8192, False, None, True),
        (8, 2048, False, 2, False),
        (16, 4096, False, None, False),
        (17, 4096, False, None, True),
        (16, 4096, True, None, True),
        (16, 64, True, None, False),
    ],
)
def test_a_second_kernel_runs_only_where_it_pays(batch, keys, ragged, cluster, second_kernel):
    tiling = config.choose_config(128, 128, 4)
    split = config.choose_split(tiling, batch, 8, keys * 512, ragged, 132)
    assert (split.cluster, split.second_kernel) == (cluster, second_kernel)


def random_step(device, seed, longest):
    draw = Random(seed)
    kv_heads, group, dim = (
        draw.choice([1, 2, 3, 8]),
        draw.choice([1, 4, 7]),
        8 * draw.randint(1, 32),
    )
    queries, heads = draw.choice([1, 1, 3, 16]), kv_heads * group
    features = {
        "is_causal": True,
        "window_size": (draw.randrange(longest // 2), draw.choice([-1, 0, 2])),
        "chunk_size": draw.randint(1, longest),
        "softcap": 2.0,
        "sinks": torch.randn(heads, device=device) * 3,
        "alibi_slopes": torch.rand(heads, device=device) / 64,
        "split_keys": False,
    }
    lengths = [draw.choice([0, *(draw.randint(1, longest) for _ in range(5))]) for _ in range(3)]
    lengths = [longest, *lengths][: draw.randint(1, 4)]
    check_step(
        *(device, lengths, (heads, kv_heads)),
        dims=(dim, draw.choice([dim, dim, 64])),
        queries=[draw.randint(1, 3 * queries) for _ in lengths] if seed % 3 == 2 else queries,
        fp8=dim % 16 == 0 and seed % 2 == 1,
        page=draw.choice([None, 1, 5, 16, 24, 256]),
        new=draw.choice([0, queries, 19]),
        dtype=draw.choice([HALF, torch.bfloat16]),
        **{name: value for name, value in features.items() if draw.random() < 0.35},
    )


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(6))
def test_random_features(device, seed):
    random_step(device, seed, 9000 if device == "cuda" else 300)


@pytest.mark.sweep
@pytest.mark.not_compiled
def test_more_sequences_than_one_scan_reads(device):
    lengths = [*[1] * 130, 2000, 0, 3]
    check_step(device, lengths, (4, 1), queries=2, page=16, new=2, is_causal=True)


@pytest.mark.not_compiled
def test_wrong_lengths_and_pages_stay_inside_the_tensors(device):
    """Lengths are clamped. A page outside the pool is zeros, and takes no new row."""
    guarded = random(2, 12, 16, 1, 64, dtype=HALF, device=device).transpose(2, 3)
    pools, before = guarded[:, 2:10], guarded.clone()
    q, new = (random(3, n, 2, 64, dtype=HALF, device=device) for n in (4, 1))
    table = ints(
        [[0, 1, 2, 3, 4, 5, 6, 7, 0], [-1, 8, 9, -2, 2**31 - 1, 8, 8, 8, 8], [8] * 9], device
    )
    lengths = ints([2**31 - 1, 130, -5], device)
    out = tlx.ops.attention_decode(
        q, *pools, new, new, cache_seqlens=lengths, page_table=table, is_causal=True
    )
    assert torch.equal(guarded, before)
    k, v = pools[:, table[0]].transpose(1, 2).flatten(2, 3).float()
    whole = (q[0, :, 1].float() @ k[0].T / 8).softmax(-1) @ v[0]
    torch.testing.assert_close(out[0, :, 1].float(), whole, atol=2e-3, rtol=0)
    assert torch.equal(out[2, :, 0], new[2, :, 0].expand(4, -1))
    assert out.isfinite().all()


@pytest.mark.not_compiled
def test_attention_of_few_queries_decodes(device):
    q, k, v = make(device, 3, 1100, 64, heads=(4, 1))
    mask = torch.rand(1, 4, 3, 1100, device=device) < 0.7
    launches = launches_of(launch_forward, q, k, v, q, None, 1.0)
    assert launches[0].kernel.__name__ == "attention_decode"

    def expected(dtype):
        scores = (q.to(dtype) @ k.to(dtype).mT / 8).masked_fill(~mask, -torch.inf)
        return [scores.softmax(-1) @ v.to(dtype)]

    assert_as_accurate([tlx.ops.attention(q, k, v, mask)], expected(HALF), expected(torch.float64))


@pytest.mark.gpu
def test_unsplit_results_do_not_depend_on_the_batch(device):
    q, k, v = make(device, 1, 3000, 64, heads=(4, 1), batch=5)
    lengths = ints([3000, 70, 1, 2000, 900], device)

    def step(count):
        return tlx.ops.attention_decode(
            q[:count], k[:count], v[:count], cache_seqlens=lengths[:count], split_keys=False
        )

    assert torch.equal(step(5)[:2], step(2))


@pytest.mark.gpu
def test_a_graph_follows_the_lengths(device):
    rows = [[random(1, 700, 64, dtype=HALF, device=device) for _ in range(2)] for _ in "kv"]
    pools, table = caches_of(rows, 704, 16)
    q, new = (random(2, n, 2, 64, dtype=HALF, device=device) for n in (4, 1))
    lengths, graph = ints([0, 0], device), torch.cuda.CUDAGraph()

    def step():
        return tlx.ops.attention_decode(
            q, *pools, new, new, cache_seqlens=lengths, page_table=table, is_causal=True
        )

    step()
    with torch.cuda.graph(graph):
        out = step()
    for values in ([700, 5], [130, 640]):
        lengths.copy_(ints(values))
        graph.replay()
        assert torch.equal(out, step())


@pytest.mark.not_compiled
@pytest.mark.sweep
def test_a_compiled_step_appends_in_place(device):
    backend = "inductor" if device == "cuda" else "aot_eager"
    call = torch.compile(tlx.ops.attention_decode, fullgraph=True, backend=backend)
    check_step(device, [20, 3], (4, 1), queries=2, page=16, new=2, is_causal=True, call=call)


@pytest.mark.parametrize(
    ("dim", "heads", "stored"),
    [
        (128, 4, HALF),
        *(
            pytest.param(*each, marks=pytest.mark.sweep)
            for each in (
                *((dim, 128, HALF) for dim in (64, 128, 256)),
                *((256, heads, stored) for heads, stored in ((32, HALF), (32, FP8), (64, FP8))),
            )
        ),
    ],
)
def test_code(dim, heads, stored):
    q, pool = torch.empty(2, heads, 1, dim, dtype=HALF), torch.empty(9, 1, 16, dim, dtype=stored)
    new = pool[:2, :, :1]
    cache = new, new, ints([1, 2]), None, ints([[0] * 999] * 2), True
    for each in launches_of(launch_decode, q, pool, pool, q, None, *cache, 1.0):
        assert_compiles_cleanly(each)


@pytest.mark.parametrize(("keys", "evicts_first"), [(4096, True), (65536, False)])
def test_only_a_short_cache_is_evicted_first(keys, evicts_first):
    q, cache = (torch.empty(4, 8, length, 128, dtype=HALF, device="meta") for length in (1, keys))
    first, *_ = launches_of(launch_decode, q, cache, cache, q, None, *[None] * 5, True, 1.0)
    assert ("evict_first" in first.compile().ir["ptx"]) == evicts_first


Q, CACHE = torch.zeros(2, 4, 1, 64, dtype=HALF), torch.zeros(2, 2, 16, 64, dtype=HALF)
NEW, LENGTHS = CACHE[:, :, :1].clone(), ints([1, 2])
STRIDED = CACHE.mT.contiguous().mT


@pytest.mark.parametrize(
    ("tensors", "keywords", "message"),
    [
        ((Q[0], CACHE, CACHE), {}, r"each must be \[batch or pages"),
        ((Q, CACHE, CACHE[..., :12]), {}, "multiples of 8"),
        ((Q[:1], CACHE, CACHE), {}, "agree in batch"),
        ((Q[:, :3], CACHE, CACHE), {}, "a multiple of the caches'"),
        ((Q, CACHE[:, :, :0], CACHE[:, :, :0]), {}, "room for a key"),
        ((Q, CACHE, CACHE), {"cache_seqlens": 3}, "cache_seqlens must be a tensor"),
        ((Q, CACHE, CACHE), {"cache_seqlens": LENGTHS[:1]}, r"must be \[batch\]"),
        ((Q, CACHE, CACHE), {"page_table": LENGTHS}, r"must be \[batch, entries\]"),
        ((Q, CACHE, CACHE), {"cache_starts": LENGTHS}, "needs cache_seqlens"),
        ((Q, CACHE, CACHE, NEW, NEW), {}, "need cache_seqlens"),
        ((Q, CACHE, CACHE, NEW), {"cache_seqlens": LENGTHS}, "v must be a tensor"),
        ((Q, CACHE, CACHE, Q, Q), {"cache_seqlens": LENGTHS}, "kv_heads, new rows"),
        ((Q, STRIDED, CACHE, NEW, NEW), {"cache_seqlens": LENGTHS}, "to take new rows"),
        ((Q, CACHE.to(FP8), CACHE), {}, "v_cache is torch.float16; use torch.float8"),
        ((Q, CACHE.to(FP8), CACHE[..., :8].to(FP8)), {}, "multiples of 16"),
        ((Q, CACHE, CACHE), {"cu_seqlens_q": LENGTHS}, r"must be \[tokens, heads"),
        ((Q[:, :, 0], CACHE, CACHE), {"cu_seqlens_q": LENGTHS}, "agree in batch"),
        ((Q.clone().requires_grad_(), CACHE, CACHE), {}, "no gradient for q"),
    ],
)
def test_refusals(simulator, tensors, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tlx.ops.attention_decode(*tensors, **keywords).sum().backward()
