"""The body of a worker process. The fork server imports this, and so PyTorch, only once."""

from __future__ import annotations

import gc
import itertools
import os
from multiprocessing.connection import Connection
from pathlib import Path

import torch
from triton.runtime.cache import triton_key

from fuzz.check import check
from fuzz.outcome import AGREED, FAILED

triton_key()  # It hashes all of Triton, which takes longer than a kernel does.
gc.freeze()  # The collector need not walk PyTorch and Triton again and again.


def serve(connection: Connection, folder: Path, cache: str, use_gpu: bool) -> None:
    """Check each source that arrives. All output goes to the file `log`."""
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.environ["TRITON_CACHE_DIR"] = cache
    torch.set_num_threads(1)
    gpu = use_gpu and torch.cuda.is_available()
    for number in itertools.count():
        path = folder / f"kernel_{os.getpid()}_{number}.py"
        path.write_text(connection.recv())
        os.ftruncate(log, 0)
        outcome = check(str(path), gpu)
        printed = (folder / "log").read_text(errors="replace")
        if printed and outcome.status == AGREED:
            outcome.status, outcome.symptom = FAILED, "output on the terminal"
        outcome.detail = "\n".join(filter(None, [outcome.detail, printed[:1000]]))
        path.unlink()
        connection.send(outcome)
