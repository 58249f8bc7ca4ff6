"""The results of a comparison. The validation rows select the winner, and the test rows give every metric."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from statistics import fmean
from typing import Any, Literal

from bothways import significance
from bothways.checkpoint.storage import save_checkpoint
from bothways.config.task import Task
from bothways.evaluation.compare.saving import check_save_path, is_directory_path
from bothways.evaluation.metrics import NO_PREDICTION, Confusion, LabelledPredictions
from bothways.inference.state import FittedState
from bothways.io.atomic import write_atomically
from bothways.viewable import Viewable

FORMAT_VERSION = 1
MAJORITY = "majority class"

type Verdict = Literal["winner", "worse", "unclear", "better"]


@dataclass(frozen=True, eq=False)
class Run:
    """The result of one method, correction, template and seed. The fields in its repr are the keys of the JSON."""

    method: str
    correction: str | None  # None is the default of method="auto"
    demonstrations: str  # how it uses examples: "zero-shot", "fitted", a layout, or such as "head tuning"
    shots: int  # the number of demonstrations or training examples
    template: str | None
    seed: int | None  # None if the seed has no effect
    picking_accuracy: float  # on the validation rows
    picking_log_loss: float
    accuracy: float
    interval: tuple[float, float]  # 95%, of `accuracy`
    macro_f1: float
    log_loss: float
    calibration_error: float
    seconds: float  # its prompts' part of the scoring time on all scored rows, plus any fitting or tuning
    shortened: int  # the number of test rows whose text was truncated
    quantity: str
    labels: tuple[str, ...] = field(repr=False)
    test: LabelledPredictions = field(repr=False)
    task: Task | None = field(repr=False)  # None for the majority class

    @cached_property
    def predictions(self) -> list[str | None]:
        """The predicted label of each test row."""
        return [None if index == NO_PREDICTION else self.labels[index] for index in self.test.y_pred.tolist()]

    def to_dict(self) -> dict[str, Any]:
        return self.summarize_metrics() | {"predictions": self.predictions}

    def summarize_metrics(self) -> dict[str, Any]:
        """Return the settings and metrics, without the predictions."""
        return {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.repr}


@dataclass(frozen=True)
class MethodResult:
    """The runs that differ only in template and seed."""

    runs: list[Run] = field(repr=False)
    picked: Run  # the best on the validation rows
    p_value: float | None  # of `picked` against the winner, adjusted for the number of tests
    verdict: Verdict  # on `picked`, relative to the winner

    @property
    def mean_accuracy(self) -> float:
        return fmean(run.accuracy for run in self.runs)

    @property
    def worst(self) -> Run:
        return min(self.runs, key=lambda run: run.accuracy)


@dataclass(frozen=True, repr=False)
class Comparison(Viewable):
    """The result of `bothways.compare`."""

    model: str
    labels: tuple[str, ...]
    runs: list[Run]
    majority_run: Run
    default_run: Run | None  # what `classify` does with no method, correction or examples, if it was tried
    picking_rows: list[int]  # the validation rows, as indices into the input
    reporting_rows: list[int]  # the test rows
    seconds: float
    notes: list[str]
    input_paths: tuple[str, ...] = ()  # files that `save` must not overwrite
    texts: Sequence[str] = ()  # of the test rows
    state: FittedState | None = None  # of the winner

    page_module = "comparison"

    @property
    def winner(self) -> Run:
        return _select_best(self.runs)

    @property
    def task(self) -> Task:
        """The winner, with its model's name, its examples and the texts that its correction needs."""
        assert self.winner.task is not None
        return self.winner.task

    @cached_property
    def truth(self) -> list[str]:
        """The true label of each test row."""
        return [self.labels[index] for index in self.majority_run.test.y_true.tolist()]

    @property
    def standings(self) -> list[MethodResult]:
        """One result per method, correction and use of examples, the best on the validation rows first."""
        return sorted(map(self._build_result, self._groups), key=lambda result: _get_rank_key(result.picked))

    @property
    def majority(self) -> MethodResult:
        return self._build_result([self.majority_run])

    @property
    def default(self) -> MethodResult | None:
        return self._build_result([self.default_run]) if self.default_run else None

    @property
    def per_class(self) -> dict[str, dict[str, float]]:
        """The winner's row count, precision, recall and F1 by label."""
        return dict(zip(self.labels, self.winner.test.to_indicators(len(self.labels)).compute_per_class(), strict=True))

    @property
    def confusions(self) -> list[Confusion]:
        """The winner's errors as (true label, predicted label, row count), the most frequent first."""
        return self.winner.test.list_confusions(self.labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the winner.

        Args:
            path: A .toml file, for `Classifier(task=...)`, or a directory, for `Classifier.load`.
        """
        check_save_path(os.fspath(path), self.input_paths, is_tuned=bool(self.task.tuning))
        if is_directory_path(path):
            assert self.state is not None
            save_checkpoint(self.state, path)
        else:
            with write_atomically(os.fspath(path), parameter="save") as temporary_path:
                temporary_path.write_bytes(self.task.to_toml().encode())

    def to_dict(self) -> dict[str, Any]:
        """Return what `bothways compare --json` prints. A method refers to its runs by their index in "runs"."""
        runs = [*self.runs, self.majority_run]
        indices = {run: index for index, run in enumerate(runs)}

        def summarize_result(result: MethodResult) -> dict[str, Any]:
            return {
                **result.picked.summarize_metrics(),
                "mean_accuracy": result.mean_accuracy,
                "worst_accuracy": result.worst.accuracy,
                "p_value": result.p_value,
                "verdict": result.verdict,
                "picked_run": indices[result.picked],
                "worst_run": indices[result.worst],
                "runs": [indices[run] for run in result.runs],
            }

        standings = [summarize_result(result) for result in self.standings]
        confusions = [confusion._asdict() for confusion in self.confusions]
        return {
            "version": FORMAT_VERSION,
            "model": self.model,
            "labels": list(self.labels),
            "winner": {**standings[0], "per_class": self.per_class, "confusions": confusions},
            "standings": standings,
            "majority": summarize_result(self.majority),
            "default": summarize_result(self.default) if self.default else None,
            "runs": [run.to_dict() for run in runs],
            "task": self.task.model_dump(exclude_defaults=True),
            "picking_rows": self.picking_rows,
            "reporting_rows": self.reporting_rows,
            "truth": self.truth,
            "seconds": self.seconds,
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        winner = self.winner
        return (
            f"<Comparison of {len(self.runs)} runs: method={winner.method!r}, correction={winner.correction!r}, "
            f"shots={winner.shots} won, and got {winner.accuracy:.1%} of {len(self.truth)} reporting rows right>"
        )

    def _get_columns(self) -> dict[str, list[Any]]:
        winner = self.winner
        rows = [
            run.summarize_metrics()
            | {"accuracy_low": run.interval[0], "accuracy_high": run.interval[1], "winner": run is winner}
            for run in self.runs
        ]
        return {name: [row[name] for row in rows] for name in rows[0] if name != "interval"}

    @cached_property
    def _groups(self) -> list[list[Run]]:
        groups: dict[tuple[str, str | None, str], list[Run]] = {}
        for run in self.runs:
            groups.setdefault((run.method, run.correction, run.demonstrations), []).append(run)
        return list(groups.values())

    @cached_property
    def _p_values(self) -> dict[Run, float]:
        """The test rows selected none of these runs, so the tests are valid. They are Holm-adjusted."""
        winner = self.winner
        tested = dict.fromkeys([*map(_select_best, self._groups), self.majority_run, self.default_run])
        others = [run for run in tested if run and run is not winner]
        p_values = [significance.compute_mcnemar_p_value(winner.test.is_correct, run.test.is_correct) for run in others]
        return dict(zip(others, significance.apply_holm_correction(p_values), strict=True))

    def _build_result(self, runs: list[Run]) -> MethodResult:
        best = _select_best(runs)
        p_value = self._p_values.get(best)
        if p_value is None:
            return MethodResult(runs, best, None, "winner")
        if p_value >= significance.SIGNIFICANCE_LEVEL:
            return MethodResult(runs, best, p_value, "unclear")
        return MethodResult(runs, best, p_value, "worse" if best.accuracy < self.winner.accuracy else "better")


def _get_rank_key(run: Run) -> tuple[float, float]:
    return -run.picking_accuracy, run.picking_log_loss


def _select_best(runs: Sequence[Run]) -> Run:
    return min(runs, key=_get_rank_key)
