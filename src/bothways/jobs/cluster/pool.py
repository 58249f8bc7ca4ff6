"""Plans the number of workers and their resources. This module does not import Ray."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

from bothways.errors import InputError

_DEFAULT_CORES_PER_WORKER = 4


class Pool(NamedTuple):
    worker_count: int
    cores_per_worker: int  # also its number of threads
    gpus_per_worker: float


def plan_pool(
    nodes: Sequence[Mapping[str, float]], worker_count: int | None, device: str | None, *, is_local: bool
) -> Pool:
    """`nodes` holds each node's Ray resources. A cluster may be asked for more than it has, since it may autoscale."""
    core_counts = [int(node.get("CPU", 0)) for node in nodes]
    total_cores = sum(core_counts)
    gpu_count = 0 if device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
    if is_local and device == "cuda" and not gpu_count:
        raise InputError('Ray finds no GPU on this machine. Leave out `device="cuda"`.')
    if is_local and (worker_count or 0) > total_cores:
        raise InputError(f"{worker_count} workers would compete for {total_cores} cores. Give `workers={total_cores}`.")
    if gpu_count or device == "cuda":
        worker_count = worker_count or max(gpu_count, 1)
        return Pool(worker_count, 1, 1 / ceil(worker_count / gpu_count) if is_local else 1)
    worker_count = worker_count or max(1, sum(ceil(count / _DEFAULT_CORES_PER_WORKER) for count in core_counts))
    sizes = range(max(core_counts), 0, -1)
    feasible_sizes = (size for size in sizes if sum(count // size for count in core_counts) >= worker_count)
    return Pool(worker_count, next(feasible_sizes, 1), 0)
