"""Processes that prepare numbered tasks side by side, and then finish them one at a time."""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any

Task = Callable[[int], Any]


class WorkerError(Exception):
    """A task raised an exception, or its process died."""


def reason(error: BaseException) -> str:
    """One line about `error`."""
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[0][:200]}"


def _serve(connection: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what an interrupt ends.
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            task, number = connection.recv()
            try:
                answer = task(number)
            except Exception as error:
                answer = WorkerError(reason(error))
            connection.send(answer)


class _Worker:
    """After any failure it starts again, as a fault on the GPU would fail all later tasks too."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._start()

    def _start(self) -> None:
        self.connection, theirs = self._context.Pipe()
        self._process = self._context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def stop(self) -> None:
        self._process.kill()
        self.connection.close()

    def send(self, task: Task, number: int) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports it.
            self.connection.send((task, number))

    def receive(self) -> Any:
        try:
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            answer = WorkerError(f"its process died with status {self._process.exitcode}")
        if isinstance(answer, WorkerError):
            self.stop()
            self._start()
            raise answer
        return answer


class Workers(contextlib.AbstractContextManager["Workers"]):
    """`count` processes, which start with the `modules` imported."""

    def __init__(self, count: int, modules: Sequence[str]) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(list(modules))
        self._workers = [_Worker(context) for _ in range(count)]
        self._owners: dict[int, _Worker] = {}

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.stop()

    def prepare(self, task: Task, numbers: Sequence[int]) -> Iterator[None]:
        """Run `task` on each number, in whichever process is free. Yields as each one ends."""
        waiting, idle, busy = list(numbers)[::-1], list(self._workers), dict[Any, _Worker]()
        while waiting or busy:
            while waiting and idle:
                worker, number = idle.pop(), waiting.pop()
                worker.send(task, number)
                self._owners[number] = busy[worker.connection] = worker
            for connection in wait(busy):
                idle.append(busy.pop(connection))
                with contextlib.suppress(WorkerError):  # `finish` meets it again.
                    idle[-1].receive()
                yield

    def finish(self, task: Task, number: int) -> Any:
        """`task(number)`, from the process that prepared that number."""
        self._owners[number].send(task, number)
        return self._owners[number].receive()
