"""`RayPredictor`: sends batches to Ray Data's actors. Reading, resuming and writing stay in this process."""

import gc
import json
import logging
import os
import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Self

from bothways.data.records import Record
from bothways.errors import InputError, quote_text
from bothways.inference.predictions import Predictions
from bothways.jobs.answering import QuestionPredictor
from bothways.jobs.cluster.batching import WorkerBatcher
from bothways.jobs.cluster.packing import SerializedPredictor
from bothways.jobs.cluster.pool import Pool, plan_pool
from bothways.jobs.cluster.session import LOCAL, check_address, connect_ray
from bothways.models.remote.address import is_url
from bothways.training.loader import PredictorLoader

MAX_RETRIES = 3  # of a batch whose worker died
_MAX_BATCHES_PER_WORKER = 4  # that are read and not yet yielded; this bounds the memory


@dataclass(frozen=True)
class WorkerOptions:
    count: int | None = None
    address: str = LOCAL
    device: str | None = None

    @classmethod
    def from_parameters(cls, loader: PredictorLoader, workers: int | None, ray: str | None) -> Self | None:
        """Validate the parameters without starting Ray or loading a model. Return None if neither is set."""
        if workers is None and ray is None:
            return None
        model, device = loader.model_source, loader.device
        if is_url(getattr(model, "name", model)):
            raise InputError("A server spreads the work itself. Leave out `workers` and `ray`.")
        if not (isinstance(model, str | os.PathLike) or getattr(model, "revision", None)):
            raise InputError("Each of the `workers` loads the model itself, so give `model` as a name or a directory.")
        if workers is not None and not (isinstance(workers, int) and workers >= 1):
            raise InputError(f"`workers` cannot be {workers!r}. Give a whole number from 1 up.")
        if device not in (None, "cpu", "cuda"):
            raise InputError(
                f"Ray gives each worker its device, so `device` cannot be {quote_text(str(device))}. "
                "Give cpu or cuda, and choose among GPUs with CUDA_VISIBLE_DEVICES."
            )
        check_address(ray or LOCAL)
        return cls(workers, ray or LOCAL, device)


class RayPredictor:
    def __init__(self, question_predictors: Sequence[QuestionPredictor], options: WorkerOptions) -> None:
        self._questions, self._options = list(map(SerializedPredictor.pack, question_predictors)), options

    def iter_predictions(self, rows: Iterable[Sequence[Record]]) -> Iterator[list[Predictions]]:
        """A PredictFunction."""
        _release_gpu_memory()
        with connect_ray(self._options.address):
            from ray.data.exceptions import ExecutionTimeoutError
            from ray.exceptions import RayError

            try:
                yield from self._exchange_batches(rows)
            except ExecutionTimeoutError:
                raise InputError(
                    "Ray timed out with no rows. Check with `ray status` that it has the resources for a worker."
                ) from None
            except RayError as error:
                raise InputError(_describe_error(error)) from None

    def _exchange_batches(self, rows: Iterable[Sequence[Record]]) -> Iterator[list[Predictions]]:
        """Keep a few batches per worker in flight, and reorder the responses."""
        import ray

        from bothways.jobs.cluster.feed import Feed
        from bothways.jobs.cluster.worker import parse_response

        options, nodes = self._options, [node["Resources"] for node in ray.nodes() if node["Alive"]]
        pool = plan_pool(nodes, options.count, options.device, is_local=options.address == LOCAL)
        # The feed runs on the driver's node, so that it is not lost with another one.
        driver_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        feed: Any = ray.remote(Feed).options(num_cpus=0, label_selector=driver_node).remote()
        batcher = WorkerBatcher()
        batches, sent_count, finished_count, is_exhausted = batcher.iter_batches(rows), 0, 0, False
        received: dict[int, list[Predictions]] = {}
        try:
            with closing(self._iter_responses(feed, pool, driver_node)) as responses:
                while True:
                    while (
                        not is_exhausted and sent_count < finished_count + _MAX_BATCHES_PER_WORKER * pool.worker_count
                    ):
                        batch = next(batches, None)
                        is_exhausted = batch is None
                        feed.put.remote(sent_count, batch and json.dumps(batch).encode(), finished_count)
                        sent_count += not is_exhausted
                    if finished_count == sent_count:
                        return
                    response = next(responses)
                    received[response["index"]] = parse_response(response)
                    batcher.record_duration(response["index"], response["seconds"])
                    while finished_count in received:
                        yield received.pop(finished_count)
                        finished_count += 1
        finally:
            ray.kill(feed)

    def _iter_responses(self, feed: Any, pool: Pool, driver_node: dict[str, str]) -> Generator[Any, None, None]:
        import ray.data

        from bothways.jobs.cluster.feed import iter_feed
        from bothways.jobs.cluster.worker import Worker

        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        dataset: Any = ray.data.from_items([0])
        dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
        dataset.context.target_max_block_size = 1  # or Ray would buffer batches until they fill 128 MB
        device = "cuda" if pool.gpus_per_worker else "cpu"
        arguments = [self._questions, version("bothways"), device, pool.cores_per_worker]
        with warnings.catch_warnings(action="ignore"):  # `max_task_retries` is deprecated, but has no replacement
            dataset = dataset.map_batches(
                iter_feed, fn_args=[feed], batch_format="pyarrow", num_cpus=0, label_selector=driver_node
            ).map_batches(
                Worker,
                fn_constructor_args=arguments,
                compute=ray.data.ActorPoolStrategy(size=pool.worker_count, max_tasks_in_flight_per_actor=2),
                batch_size=1,
                batch_format="pyarrow",
                num_cpus=pool.cores_per_worker,
                num_gpus=pool.gpus_per_worker,
                max_task_retries=MAX_RETRIES,
            )
        for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            yield from block.to_pylist()


def _release_gpu_memory() -> None:
    """The model that fitted the classifier may have been on a GPU that a worker needs."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def _describe_error(error: Exception) -> str:
    import ray

    if isinstance(error, ray.exceptions.RayActorError | ray.exceptions.OutOfMemoryError):
        return (
            f"Ray's workers died on the same rows {MAX_RETRIES + 1} times. Most often memory has run out, "
            "since each holds its own model: try fewer `workers`. Ray's logs are in its session directory."
        )
    return f"Ray failed with {str(error).strip().splitlines()[-1]!r}. Its logs are in its session directory."
