"""A suite's runs, each in a worker of its own."""

from jtrace.api.worker import Worker
from jtrace.errors import JtraceError
from jtrace.workflows.suite.outcome import Outcome, RunJob


def run_in_worker(job: RunJob) -> Outcome:
    """If this is interrupted, the worker ends the command."""
    worker = Worker(job)
    try:
        outcome = worker.receive(None)
    finally:
        worker.close()
    if isinstance(outcome, JtraceError):
        raise outcome
    assert isinstance(outcome, Outcome)
    return outcome
