"""The processes in which `tlx bench` compiles and times its cases."""

import os
import signal

import pytest
from tlx.bench.workers import WorkerError, Workers

pytestmark = pytest.mark.sweep


def test_a_number_is_finished_in_the_process_that_prepared_it():
    with Workers(2, []) as workers:
        assert len(list(workers.prepare(os.umask, [0o11, 0o22]))) == 2
        assert [workers.finish(os.umask, mask) for mask in (0o22, 0o11)] == [0o22, 0o11]


@pytest.mark.parametrize(
    ("task", "message"), [(os._exit, "died with status 99"), (signal.Signals, "ValueError")]
)
def test_a_failure_is_reported_and_later_tasks_run(task, message):
    with Workers(1, []) as workers:
        assert len(list(workers.prepare(task, [99, 98]))) == 2
        with pytest.raises(WorkerError, match=message):
            workers.finish(task, 99)
        assert workers.finish(hex, 98) == "0x62"
