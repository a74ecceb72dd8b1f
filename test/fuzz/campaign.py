"""Checks many seeds in parallel, shrinks what fails, and sums it up."""

from __future__ import annotations

import tempfile
import textwrap
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tlx.targets import DEFAULT_TARGET

from fuzz.outcome import AGREED, FAILED, REFUSED, Outcome
from fuzz.program import Program, generate
from fuzz.shrink import shrink
from fuzz.worker import Worker


@dataclass
class Result:
    seed: int
    features: frozenset[str]
    outcome: Outcome


@dataclass
class Campaign:
    folder: Path  # Gets a file for each program that is refused or fails.
    jobs: int = 1
    seconds: float = float("inf")
    use_gpu: bool = True
    max_shrunk: int = 8
    needed: Sequence[str] = ()  # Seeds that lack one of these features are skipped,
    unwanted: Sequence[str] = ()  # and so are those that have one of these.
    target: str = DEFAULT_TARGET
    results: list[Result] = field(default_factory=list)

    def run(self, seeds: Iterable[int]) -> None:
        self._start, self._seeds = time.monotonic(), iter(seeds)
        self._shrunk: list[tuple[str, str]] = []
        self._lock, self._stopped = threading.Lock(), False
        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(self.jobs) as pool:
            jobs = [pool.submit(self._job, Worker(scratch, self.use_gpu)) for _ in range(self.jobs)]
            try:
                for job in jobs:
                    job.result()
            finally:
                self._stopped = True
        self._elapsed = time.monotonic() - self._start

    def having(self, status: str) -> list[Result]:
        found = [result for result in self.results if result.outcome.status == status]
        return sorted(found, key=lambda result: result.seed)

    def _has_time(self) -> bool:
        return not self._stopped and time.monotonic() - self._start < self.seconds

    def _job(self, worker: Worker) -> None:
        try:
            while self._has_time():
                with self._lock:
                    seed = next(self._seeds, None)
                if seed is None:
                    return
                program = generate(seed, self.target)
                if program.features >= {*self.needed} and program.features.isdisjoint(
                    self.unwanted
                ):
                    self._check(worker, seed, program)
        finally:
            worker.stop()

    def _check(self, worker: Worker, seed: int, program: Program) -> None:
        outcome = worker.check(program.source)
        warned = {code.replace(".", ":") for code in outcome.warnings}
        self.results.append(Result(seed, program.features | warned, outcome))
        if outcome.status == AGREED:
            return
        self._save(f"{outcome.status}_{seed}.py", program, outcome)
        look = outcome.symptom, outcome.culprit
        with self._lock:  # Failures that look alike leave room for others.
            alike, room = self._shrunk.count(look), self.max_shrunk - len(self._shrunk)
            if outcome.status != FAILED or room <= 0 or alike > self.max_shrunk // 8:
                return
            self._shrunk.append(look)

        outcomes = [outcome]

        def fails(candidate: Program) -> bool:
            if not self._has_time():
                return False
            outcomes.append(worker.check(candidate.source))
            return outcomes[-1].symptom == outcome.symptom

        for smaller in shrink(program, fails):
            self._save(f"failed_{seed}_shrunk.py", smaller, outcomes[-1])

    def _save(self, name: str, program: Program, outcome: Outcome) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        heading = textwrap.indent(str(outcome), "# ", lambda line: True)
        (self.folder / name).write_text(f"{heading}\n\n{program.source}")

    def summary(self) -> str:
        """A line of totals, and a line of seeds for each kind of refusal or failure."""
        counts = [f"{len(self.having(status))} {status}" for status in (AGREED, REFUSED, FAILED)]
        seconds: Counter[str] = Counter()
        for result in self.results:
            seconds.update(result.outcome.seconds)
        steps = [f"{step} {spent / len(self.results):.2f} s" for step, spent in seconds.items()]
        where = "simulator against GPU" if "run" in seconds else "none ran on a GPU"
        totals = f"{self.target}: {', '.join(counts)} in {self._elapsed:.0f} s"
        lines = [f"{totals} ({where}; each: {', '.join(steps)})"]
        seeds = defaultdict(list)
        for result in self.having(REFUSED) + self.having(FAILED):
            outcome = result.outcome
            culprit = f" in {outcome.culprit}" if outcome.culprit else ""
            seeds[f"{outcome.status}, {outcome.symptom}{culprit}"].append(str(result.seed))
        for look, found in seeds.items():
            lines.append(f"{len(found)} {look}: seeds {','.join(found[:12])}")
        return "\n".join(lines + [f"Their files are in {self.folder}"] * bool(seeds))

    def coverage(self) -> str:
        """How many programs had each feature."""
        groups, lines = defaultdict(list), []
        features = Counter(feature for result in self.results for feature in result.features)
        for feature, count in sorted(features.items()):
            group, _, name = feature.partition(":")
            groups[group].append(f"{name} {count}")
        for group, names in groups.items():
            lines += textwrap.wrap(f"{group}: {', '.join(names)}", 120, subsequent_indent="    ")
        return "\n".join(lines)
