"""Runs a job into a file, which can be resumed, or into standard output."""

import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from bothways.config.config import Config
from bothways.inference.label_columns import compute_label_columns
from bothways.inference.predictions import Predictions
from bothways.io.cells import Row
from bothways.io.summary_sheet import SummarySource
from bothways.io.writing import write_json_to_terminal, write_stdout, write_table
from bothways.jobs.callback import Batch, BatchCallback, JobCallback, PredictFunction
from bothways.jobs.job import ClassificationJob
from bothways.jobs.resuming.journal import Journal
from bothways.jobs.resuming.workspace import Workspace, compute_key
from bothways.progress import ProgressCallback, ignore_progress
from bothways.report.classification import print_rows

_MAX_UNANNOUNCED_ROWS = 100  # on a terminal


@dataclass(frozen=True)
class JobRunner:
    job: ClassificationJob
    predict: PredictFunction
    callback: JobCallback
    batch_observers: Sequence[BatchCallback]
    on_progress: ProgressCallback = ignore_progress  # counts the rows that were not in the journal

    def write_file(
        self, path: str, predictor_key: str, *, escape_formulas: bool = True, get_summary: SummarySource | None = None
    ) -> None:
        """Resume from the journal of an earlier run with the same input and `predictor_key`, if there is one."""
        job, workspace, notify = self.job, Workspace(path), self.callback.on_message
        total = len(job.table)
        with workspace.hold_lock():
            journal = workspace.open_journal(compute_key(job.input_hash, predictor_key))
            if journal.row_count:
                notify(f"Resuming an earlier run, which finished {journal.row_count:,} of {total:,} rows.")
            elif workspace.has_journals():
                notify(f"An earlier run on {path} had another input, model or task, so this one restarts.")
            try:
                with self._open_batches(journal) as batches:
                    notes = write_table(
                        path,
                        job.table,
                        self._format_rows(batches),
                        job.added_types,
                        escape_formulas=escape_formulas,
                        parameter="output_path",
                        temporary_path=workspace.temporary_output,
                        get_summary=get_summary,
                    )
            except BaseException:
                if saved := journal.row_count:
                    notify(f"Stopped with {saved:,} of {total:,} rows saved. The same command goes on from there.")
                raise
            workspace.discard_progress()
        for note in notes:
            notify(note)

    def write_stdout(self, *, as_json: bool = False) -> bool:
        """Return False if the reader of a pipe closed it before the last row."""
        if sys.stdout.isatty():
            self._write_terminal(as_json)
            return True
        with self._open_batches() as batches:
            columns = [*self.job.table.columns, *self.job.added_types]
            return write_stdout(columns, self._format_rows(batches), as_json=as_json)

    def _write_terminal(self, as_json: bool) -> None:
        row_count = self.job.table.row_count
        if row_count is None or row_count > _MAX_UNANNOUNCED_ROWS:
            self.callback.on_message(
                f"All {f'{row_count:,} ' if row_count else ''}rows will be printed here. "
                "To save them, stop now and give `output_path` a file name."
            )
        with self._open_batches() as stream:
            batches = list(stream)  # printed after the progress bar has closed
        if not as_json:
            for index, question in enumerate(self.job.questions):
                if question.name:
                    print(f"{question.name}:")
                predictions = Predictions.concatenate([batch.predictions[index] for batch in batches])
                records = [record for batch in batches for record in batch.records[index]]
                print_rows(records, _add_label_columns(predictions, question.config))
                print()
            return
        write_json_to_terminal(self._format_rows(batches))

    @contextmanager
    def _open_batches(self, journal: Journal | None = None) -> Iterator[Iterator[Batch]]:
        """Yield the job's batches under a progress display. Leaving the block stops the workers, if there are any."""

        def report_progress(row_count: int) -> None:
            advance(row_count)
            self.on_progress(row_count)

        def iter_batches() -> Generator[Batch, None, None]:
            for batch in self.job.iter_batches(self.predict, journal, report_progress):
                for observe in self.batch_observers:
                    observe(batch)
                yield batch

        total, completed = self.job.table.row_count, journal.row_count if journal else 0
        with (
            self.callback.show_progress(total, "Classifying", "rows", completed) as advance,
            closing(iter_batches()) as batches,
        ):
            yield batches

    def _format_rows(self, batches: Iterable[Batch]) -> Iterator[Row]:
        return (row for batch in batches for row in self.job.format_rows(batch))


def _add_label_columns(predictions: Predictions, config: Config) -> Predictions:
    """Add them as text, for the terminal."""
    columns = {
        name: [f"{cell:.2f}".replace("nan", "") if isinstance(cell, float) else cell or "" for cell in cells]
        for name, cells in compute_label_columns(predictions, config).items()
    }
    return replace(predictions, extras={**columns, **predictions.extras})
