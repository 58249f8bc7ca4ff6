"""The protocol of Min et al. 2022, "Noisy Channel Language Model Prompting for Few-Shot Text Classification"."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from bothways.config.task import Task
from bothways.data.records import get_record_key
from bothways.evaluation.reproduce.public_sets import SETS, Benchmark
from bothways.evaluation.reproduce.runner import PlannedRun

SETTINGS = ("zero-shot", "concat", "ensemble")
TUNED_SETTINGS = {
    "prompt-tuning": ("direct", "channel"),
    "head-tuning": ("direct",),
    "transformation-tuning": ("direct",),
}
TRAINING = {"steps": 100, "batch_size": 32, "soft_tokens": 20, "draw": "random"}
METHODS: dict[str, dict[str, Any]] = {
    "direct": {"method": "direct"},
    "direct++": {"method": "direct", "correction": "content-free", "content_free": ["N/A"]},
    "channel": {"method": "channel"},
}


def get_protocol(setting: str, max_tokens: int) -> dict[str, Any]:
    """Return the paper's procedure as task settings. `max_tokens` is its limit on the tokens of one example."""
    return {
        "chat": False,
        "per_token": True,
        "end_token": True,
        "separator": " ",
        "demonstrations": "ensemble" if setting == "ensemble" else "concat",
        "max_text_tokens": max_tokens - 16,
        "max_example_tokens": max_tokens,
        "max_prompt_tokens": 1024 if setting == "concat" else max_tokens,
        "overflow": "cut-left",
    }


def plan_runs(
    benchmark: Benchmark,
    settings: Sequence[str],
    seeds: Sequence[int],
    shots: int,
    *,
    template_count: int | None = None,
    rare: int | None = None,
    training: Mapping[str, Any] | None = None,
) -> Iterator[PlannedRun]:
    """Yield every method on the first `template_count` templates. Runs that share tokens are consecutive.

    `rare` is as in `Benchmark.sample_examples`. `training` overrides the paper's settings for tuning.
    """
    for setting in settings:
        for seed in [None] if setting == "zero-shot" else list[int | None](seeds):
            examples = [] if seed is None else benchmark.sample_examples(shots, seed, rare)
            templates = benchmark.task.template[:template_count]
            protocol = get_protocol(setting, SETS[benchmark.name].max_tokens)
            base = benchmark.task.replace(examples=examples, template=templates, draw="all", **protocol)
            if setting in TUNED_SETTINGS:
                task = base.replace(seed=seed, **{**TRAINING, **(training or {})})
                yield from _plan_tuned_runs(benchmark, setting, task)
                continue
            for methods in (("direct", "direct++"), ("channel",)):
                for template, method in product(templates, methods):
                    task = base.replace(template=template, **METHODS[method])
                    yield PlannedRun(benchmark, setting, method, seed, task)


def _plan_tuned_runs(benchmark: Benchmark, setting: str, task: Task) -> Iterator[PlannedRun]:
    test_keys = {get_record_key(record, task.fields) for record in benchmark.records}
    examples = [example for example in task.examples if get_record_key(example, task.fields) not in test_keys]
    for method, template in product(TUNED_SETTINGS[setting], task.template):
        settings = {"tuning": setting.removesuffix("-tuning"), "template": template, "examples": examples}
        yield PlannedRun(benchmark, setting, method, task.seed, task.replace(**settings, **METHODS[method]))
