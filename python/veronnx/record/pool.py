"""Runs jobs in worker processes, so that a crash or a hang affects only one job."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

#: The time in seconds that a worker may take to start a job, including its imports.
STARTUP_TIMEOUT = 300


class Job(Protocol):
    """A unit of work that can be pickled."""

    def run(self, on_stage: Callable[[str], None]) -> None:
        """Run the job, and call `on_stage` with the name of each stage before it starts."""


JobT = TypeVar("JobT", bound=Job)


class WorkerFailure(NamedTuple):
    """The crash or timeout of a worker process."""

    stage: str
    cause: str


def _run_worker_loop(connection: Connection) -> None:
    """Run each received job. Send its stage names, then None or the `OSError` that it raised."""
    # The parent process handles Ctrl-C and stops the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        job = connection.recv()
        try:
            job.run(connection.send)
        except OSError as error:
            connection.send(error)
        else:
            connection.send(None)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class _Worker(Generic[JobT]):
    def __init__(self, job: JobT) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, child_connection = context.Pipe()
        self.process = context.Process(
            target=_run_worker_loop, args=(child_connection,), daemon=True
        )
        self.process.start()
        child_connection.close()
        self.submit_job(job)

    def submit_job(self, job: JobT) -> None:
        self.job = job
        self.stage = "start"
        self.deadline = time.monotonic() + STARTUP_TIMEOUT
        self.connection.send(job)

    def poll_job(self, stage_timeout: float) -> tuple[bool, WorkerFailure | None]:
        """Return whether the job has ended, and the failure if the worker crashed or timed out."""
        try:
            while self.connection.poll():
                message: Any = self.connection.recv()
                if message is None:
                    return True, None
                if isinstance(message, OSError):
                    raise message
                self.stage = message
                self.deadline = time.monotonic() + stage_timeout
        except (EOFError, ConnectionError):
            self.process.join()
            cause = f"the process ended with exit code {self.process.exitcode}"
            return True, WorkerFailure(self.stage, cause)

        if time.monotonic() < self.deadline:
            return False, None
        return True, WorkerFailure(self.stage, f"timed out after {stage_timeout:g} s")

    def kill_process(self) -> None:
        self.process.kill()
        self.process.join()


def run_jobs(
    jobs: Iterable[JobT], process_count: int, stage_timeout: float
) -> Iterator[tuple[JobT, WorkerFailure | None]]:
    """Yield each job when it ends. `stage_timeout` is in seconds. An `OSError` aborts all jobs."""
    queued_jobs = iter(jobs)
    workers = [_Worker(job) for job in islice(queued_jobs, process_count)]
    try:
        while workers:
            earliest_deadline = min(worker.deadline for worker in workers)
            connections = [worker.connection for worker in workers]
            wait(connections, max(0, earliest_deadline - time.monotonic()))

            for worker in list(workers):
                has_ended, failure = worker.poll_job(stage_timeout)
                if not has_ended:
                    continue
                yield worker.job, failure

                next_job = next(queued_jobs, None)
                if next_job is not None and failure is None:
                    worker.submit_job(next_job)
                    continue
                worker.kill_process()
                workers.remove(worker)
                if next_job is not None:
                    workers.append(_Worker(next_job))
    finally:
        for worker in workers:
            worker.kill_process()
