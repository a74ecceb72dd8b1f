"""Runs one check in a process of its own, under limits, and explains how that process ended.

The command forks a keeper, and the keeper a worker. Only the worker runs the candidate's code. The
keeper enforces the limits and outlives a command that is killed, so nothing is ever left running.
Forking spares each check the import of PyTorch, and is safe as the command itself computes nothing.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import pickle
import resource
import select
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tlx.check import places, processes
from tlx.check.results import Result

# Takes the file, the result to fill in, and what to call to make its progress survive a crash.
Check = Callable[[str, Result, Callable[[], None]], None]

_POLL_SECONDS = 0.1
_DUMP_SECONDS = 0.3  # The longest wait for a worker to say where it is.
# Each makes it say so and die. The first waits for Python's lock, so that no other thread moves;
# the second also gets through to native code. LLVM takes SIGUSR1 and SIGUSR2 for itself.
_ASK, _FORCE = signal.SIGRTMIN, signal.SIGRTMIN + 1
_OUTPUT_BYTES = 4096
_PIPE_BYTES = 1 << 16
_ENDINGS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_DOING = {
    "load": "importing the file",
    "reference": "making the inputs or running the reference",
    "host": "running the candidate's host code",
    "compile": "compiling a kernel",
    "simulate": "simulating a kernel",
    "compare": "comparing the results",
    "gpu": "running on the GPU",
}


@dataclass(frozen=True)
class Limits:
    """Of wall time, and of the resident memory of the worker and its descendants."""

    seconds: float
    bytes: int


def _fork(body: Callable[[], None]) -> int:
    """The id of a child that runs `body`, and never returns into its parent's code."""
    sys.stdout.flush()
    sys.stderr.flush()
    if pid := os.fork():
        return pid
    try:
        body()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _ending(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"exited with status {code}"
    return f"was ended by signal {-code} ({signal.strsignal(-code)})"


class _Keeper:
    """One worker's life. They share the directory `scratch`."""

    def __init__(self, scratch: Path, result: Result, limits: Limits, command: int) -> None:
        self._scratch, self._result, self._limits, self._command = scratch, result, limits, command
        self._progress, self._stacks = scratch / "progress", scratch / "stacks"
        self._reading, self._writing = os.pipe()
        self._output = b""

    def run(self, check: Check, file: str, answer: int) -> Result | None:
        """The result, or `None` if it is no longer wanted."""
        self._stacks.touch()
        try:
            self._worker = _fork(lambda: self._work(check, file, answer))
            os.close(self._writing)
            ending = self._watch()
        finally:
            processes.end_descendants()
        if ending is None:
            return None
        while self._read_output(0):
            pass
        result: Result = self._result
        if self._progress.exists():
            result = pickle.loads(self._progress.read_bytes())
        result.output = self._output.decode(errors="replace")
        if not result.finished:
            code, what = ending
            where = places.in_dump(self._stacks.read_bytes())
            result.add(code, f"the process {what} while {_DOING[result.stage]}", where)
        return result

    def _work(self, check: Check, file: str, answer: int) -> None:
        os.setsid()  # What the candidate sends to its process group does not reach the keeper.
        processes.die_with_parent()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDINGS)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(self._writing, 1)
        os.dup2(self._writing, 2)
        for descriptor in (answer, self._reading, self._writing):
            os.close(descriptor)
        sys.stdout = sys.stderr = os.fdopen(1, "w", 1, "utf-8", "backslashreplace", closefd=False)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # If the machine runs out of memory, this goes first.
            Path("/proc/self/oom_score_adj").write_text("1000")
        os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=self._scratch)
        stacks = os.open(self._stacks, os.O_WRONLY)
        faulthandler.enable(stacks)

        def dump_and_exit(*_: object) -> None:
            faulthandler.dump_traceback(stacks)
            os._exit(1)

        signal.signal(_ASK, dump_and_exit)
        faulthandler.register(_FORCE, stacks, chain=True)
        own, draft = os.getpid(), self._progress.with_suffix(".draft")

        def save() -> None:
            if os.getpid() != own:  # The candidate forked, and its copy has returned into ours.
                os._exit(0)
            draft.write_bytes(pickle.dumps(self._result))
            draft.replace(self._progress)

        check(file, self._result, save)
        sys.stdout.flush()

    def _read_output(self, seconds: float) -> bool:
        """Keep the end of what the worker prints. False if nothing came in that time."""
        if not select.select([self._reading], [], [], seconds)[0]:
            return False
        chunk = os.read(self._reading, _PIPE_BYTES)
        self._output = (self._output + chunk)[-_OUTPUT_BYTES:]
        if not chunk:  # The worker is about to end, or has closed its output.
            time.sleep(seconds / 10)
        return bool(chunk)

    def _await_worker(self, seconds: float) -> int | None:
        """Its wait status, if it ends within `seconds`."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._read_output(min(left, _POLL_SECONDS))
            pid, status = os.waitpid(self._worker, os.WNOHANG)
            if pid:
                return status
        return None

    def _watch(self) -> tuple[str, str] | None:
        """The code and words for the worker's end, in case it has not finished its check."""
        limits, deadline, before = self._limits, time.monotonic() + self._limits.seconds, 0
        while (status := self._await_worker(_POLL_SECONDS)) is None:
            if signal.sigpending() & _ENDINGS or os.getppid() != self._command:
                return None
            # Two readings in a row, as a process counts double at the moment of starting a program.
            used = sum(processes.descendants().values())
            if min(before, used) > limits.bytes:
                ending = "limit.memory", f"used more than {limits.bytes / 2**30:g} GiB (--memory)"
            elif time.monotonic() > deadline:
                ending = "limit.time", f"was stopped after {limits.seconds:g} s (--timeout)"
            else:
                before = used
                continue
            for request in (_ASK, _FORCE):
                os.kill(self._worker, request)
                if self._await_worker(_DUMP_SECONDS) is not None:
                    break
            return ending
        return "host.crash" if os.WIFSIGNALED(status) else "host.exit", _ending(status)


def run(check: Check, file: str, target: str, limits: Limits) -> Result:
    """The result of `check`, or of what ended it."""
    began, command, result = time.monotonic(), os.getpid(), Result(target)
    reading, writing = os.pipe()

    def keep() -> None:
        os.close(reading)
        os.setsid()  # It survives a signal to the command's whole group, to clean up.
        processes.adopt_orphans()
        with tempfile.TemporaryDirectory(prefix="tlx-check-", ignore_cleanup_errors=True) as path:
            found = _Keeper(Path(path), result, limits, command).run(check, file, writing)
        with contextlib.suppress(BrokenPipeError), open(writing, "wb") as answer:
            pickle.dump(found, answer)

    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDINGS)  # The keeper polls for them.
    keeper = _fork(keep)
    try:
        os.close(writing)
        with open(reading, "rb") as answer:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            found = answer.read()
    finally:
        os.kill(keeper, signal.SIGTERM)
        status = os.waitpid(keeper, 0)[1]
    if status or not (answered := pickle.loads(found)):
        result.add("tool.failure", f"the process that watches the check {_ending(status)}", None)
    else:
        result = answered
    result.seconds = time.monotonic() - began
    return result
