"""Generated kernels compile and simulate, and the fuzzer notices and shrinks what fails."""

import itertools

import pytest
from tlx.host import TRITON
from tlx.targets import SM90, TARGETS

from fuzz.campaign import Campaign
from fuzz.check import check
from fuzz.outcome import AGREED, FAILED, Outcome
from fuzz.program import generate, rewrite
from fuzz.shrink import shrink
from fuzz.worker import Worker
from fuzz.writer import KINDS


def seeds_with(feature, count):
    seeds = (n for n in range(9999) if feature in generate(n).features)
    return [*itertools.islice(seeds, count)]


def outcome_of(source, folder):
    (folder / "generated.py").write_text(source)
    return check(str(folder / "generated.py"), gpu=False)


@pytest.mark.parametrize(
    "seed", seeds_with("program:statements", 12) + seeds_with("program:view chain", 16)
)
def test_generated_kernel(seed, tmp_path, capfd):
    outcome = outcome_of(generate(seed).source, tmp_path)
    assert outcome.status != FAILED, f"python -m fuzz --seeds {seed}\n{outcome}"
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    "seed", [3, *(pytest.param(n, marks=pytest.mark.sweep) for n in range(4, 20))]
)
@pytest.mark.parametrize("name", ["sm100", "sm120", "gfx942", "gfx950", "gfx1250"])
def test_generated_kernel_for_another_target(name, seed, tmp_path):
    if (3, TARGETS[name].min_triton) > TRITON:
        pytest.skip(f"this Triton cannot compile for {name}")
    worker = Worker(str(tmp_path), use_gpu=False)  # Triton 3.6 mixes up AMD's targets in a process.
    try:
        outcome = worker.check(generate(seed, name).source)
    finally:
        worker.stop()
    assert outcome.status != FAILED, f"python -m fuzz --target {name} --seeds {seed}\n{outcome}"


def test_programs_use_every_statement_and_can_be_written_again():
    programs = [generate(seed) for seed in range(200)]
    features = set().union(*(program.features for program in programs))
    assert {f"statement:{n}" for n, kind in KINDS.items() if kind.is_on(SM90)} <= features
    assert all(rewrite(each.tree, each.target).source == each.source for each in programs)


def smallest(feature):
    program = generate(*seeds_with(feature, 1))
    return [program, *shrink(program, lambda each: feature in each.features)][-1]


def test_a_program_shrinks_to_the_statement_that_matters(tmp_path):
    program = smallest("statement:scan")
    body = program.source.partition("def kernel")[2].partition("\n\n")[0].splitlines()[1:]
    assert len(body) <= 3 and "tl.cumsum" in body[-1]
    assert outcome_of(program.source, tmp_path).status == AGREED


def test_a_wrong_value_in_the_simulator_is_a_failure(tmp_path):
    source = smallest("use:load").source
    outcome = outcome_of(source.replace("tlx.local_load(", "1 + tlx.local_load("), tmp_path)
    assert (outcome.status, outcome.symptom) == (FAILED, "the simulator differs from PyTorch")


def test_a_worker_outlives_a_crash(tmp_path):
    worker = Worker(str(tmp_path), use_gpu=False)
    try:
        assert worker.check("import os; os._exit(3)").symptom == "crash"
        assert worker.check(smallest("statement:scan").source).status == AGREED
    finally:
        worker.stop()


def test_a_campaign_names_a_failing_seed_and_saves_it_shrunk(tmp_path, monkeypatch):
    def scans_fail(self, source):
        return Outcome(FAILED, "wrong values") if "cumsum" in source else Outcome(AGREED)

    monkeypatch.setattr(Worker, "check", scans_fail)
    (seed,), (other,) = seeds_with("statement:scan", 1), seeds_with("program:view chain", 1)
    campaign = Campaign(tmp_path)
    campaign.run([other, seed])
    assert campaign.summary().startswith("sm90: 1 agreed, 0 refused, 1 failed")
    assert f"wrong values: seeds {seed}" in campaign.summary()
    shrunk = (tmp_path / f"failed_{seed}_shrunk.py").read_text()
    assert shrunk.endswith(smallest("statement:scan").source)


BATCH = 10  # Seeds per test.


@pytest.mark.gpu
@pytest.mark.parametrize("first", range(0, 400, BATCH))
def test_the_gpu_agrees_with_the_simulator(device, target, first, tmp_path, capfd):
    statuses = []
    for seed in range(first, first + BATCH):
        path = tmp_path / f"generated_{seed}.py"
        path.write_text(generate(seed, target).source)
        outcome = check(str(path), gpu=True)
        assert outcome.status != FAILED, (
            f"python -m fuzz --target {target} --seeds {seed}\n{outcome}"
        )
        statuses.append(outcome.status)
    assert AGREED in statuses and not capfd.readouterr().err
