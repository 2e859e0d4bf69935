"""Runs a batch's clips on a Ray cluster."""

import logging
import os
from collections.abc import Iterator

from segcast.errors import InputError
from segcast.study.jobs import Job, Outcome
from segcast.study.manifest import Clip

WORKER_CPUS, RETRIES = 2, 3
"""A cluster's worker gains little from more cores. A clip is tried again this often if its node dies."""


def on_ray(clips: list[Clip], job: Job, address: str) -> Iterator[Outcome]:
    """Every node needs segcast installed, and must see the clips and the output at the same paths."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray, which comes with segcast's `ray` extra") from None
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot reach a Ray cluster at {address}: {str(error).splitlines()[0]}") from None
    try:
        gpus = int(job.settings.backend != "cpu" and ray.cluster_resources().get("GPU", 0) > 0)
        cpus = min(WORKER_CPUS, max(node["Resources"].get("CPU", 0) for node in ray.nodes()) or WORKER_CPUS)
        # With no limit on its calls, a worker process lives on, and so keeps its model.
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=RETRIES, max_calls=0)(_work)
        shared = ray.put(job)
        pending = {task.remote(clip, shared, max(1, int(cpus))): clip for clip in clips}
        while pending:
            (ready,), _ = ray.wait(list(pending))
            try:
                yield pending.pop(ready), ray.get(ready)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
    finally:
        ray.shutdown()


def _work(clip: Clip, job: Job, cores: int) -> str | None:
    """Ray sends a task's own code by value. Importing the real one keeps the worker's model between tasks."""
    from segcast.study import jobs

    return jobs.run_clip(clip, job, cores)
