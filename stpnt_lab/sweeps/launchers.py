"""Running jobs: on this machine's cores or GPUs, or on Slurm. Each yields jobs as they end."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import torch

from stpnt_lab.messages import Interrupted, UserError
from stpnt_lab.sweeps.job import Job
from stpnt_lab.sweeps.spec import Slurm


def divide_machine(jobs: int, workers: int | None, cores: int, gpus: int) -> list[tuple[int, str]]:
    """(threads, device) for each worker: by default one for each GPU, or else for each core."""
    count = min(jobs, workers or gpus or cores)
    return [(max(1, cores // count), f"cuda:{n % gpus}" if gpus else "") for n in range(count)]


def run_locally(jobs: Sequence[Job], workers: int | None) -> Generator[Job, None, None]:
    waiting: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
    ended: queue.SimpleQueue[Job] = queue.SimpleQueue()
    stopping, processes = threading.Event(), []

    def feed(threads: int, device: str) -> None:
        """Hand one worker its jobs, and start a new worker should it die."""
        command = [sys.executable, "-m", "stpnt_lab.sweeps.job", device]
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        worker: Any = None
        while (job := waiting.get()) and not stopping.is_set():
            with contextlib.suppress(OSError, UserError):  # the job then stays pending
                if worker is None or worker.poll() is not None:
                    pipe = subprocess.PIPE
                    worker = subprocess.Popen(
                        command,
                        stdin=pipe,
                        stdout=pipe,
                        env=environment,
                        text=True,
                        process_group=0,
                    )
                    processes.append(worker)
                print(json.dumps(vars(job)), file=worker.stdin, flush=True)
                if not worker.stdout.readline() and worker.wait() and not stopping.is_set():
                    job.fail(f"its process ended with status {worker.returncode}; see {job.log}")
            ended.put(job)
        if worker:
            worker.communicate()

    on_cpu = all(job.config["device"] == "cpu" for job in jobs)
    gpus = 0 if on_cpu else torch.cuda.device_count()
    shares = divide_machine(len(jobs), workers, torch.get_num_threads(), gpus)
    feeders = [threading.Thread(target=feed, args=share) for share in shares]
    for item in [*jobs, *[None] * len(feeders)]:
        waiting.put(item)
    try:
        for feeder in feeders:
            feeder.start()
        for _ in jobs:
            yield ended.get()
    finally:
        stopping.set()
        for process in processes:
            process.terminate()  # a run saves first
        for feeder in feeders:
            feeder.join()


class _Requeued:
    """submitit requeues what has a `checkpoint`, and the run then resumes from its own."""

    def __call__(self, job: Job) -> None:
        while True:
            # Slurm's SIGTERM only announces a pre-emption: the run has saved, and may go on.
            with contextlib.suppress(Interrupted):
                return job()

    def checkpoint(self, job: Job) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job)


def run_on_slurm(jobs: Sequence[Job], slurm: Slurm, logs: Path) -> Generator[Job, None, None]:
    import submitit

    try:
        executor = submitit.AutoExecutor(logs, slurm.cluster, slurm_max_num_timeout=slurm.requeues)
        executor.update_parameters(**{"name": "stpnt", "timeout_min": 60} | slurm.resources)
        submitted = executor.map_array(_Requeued(), jobs)
    except (RuntimeError, NameError, AssertionError, ValueError) as error:
        raise UserError(f"slurm: {error}") from error
    running = list(zip(jobs, submitted, strict=True))
    try:
        while running:
            time.sleep(1)
            for job, handle in [pair for pair in running if pair[1].done()]:
                running.remove((job, handle))
                if job.status == "pending":
                    job.fail(f"Slurm's job {handle.job_id} ended early; see {handle.paths.stderr}")
                yield job
    finally:
        for _, handle in running:  # or a restart would submit them a second time
            handle.cancel(check=False)
