"""A predict function that needs no model, and helpers that run a job with it."""

from dataclasses import replace
from itertools import batched

import numpy as np

from bothways.config.config import Config
from bothways.data.status import OK, Failure, RowStatus
from bothways.inference.decision import build_decision_rule
from bothways.io.columns import select_field_columns
from bothways.io.table import Table
from bothways.jobs.job import ClassificationJob, JobQuestion

LABELS = ["good", "bad"]


class KeywordPredictor:
    """A label that occurs in a text is three times as likely as one that does not. With none, it abstains."""

    def __init__(self, labels=LABELS, batch_size=2, extras=()):
        self.labels, self.batch_size, self.extras = labels, batch_size, extras
        self.scored_texts = []

    def __call__(self, rows):
        return ([predictions] for predictions in self.iter_predictions(record for (record,) in rows))

    def iter_predictions(self, records):
        rule = build_decision_rule(Config(self.labels, min_probability=1.01 / len(self.labels)))
        for batch in batched(records, self.batch_size):
            texts = [" ".join(record.values()) for record in batch]
            self.scored_texts += filter(None, texts)
            weights = np.array(
                [[(3 if label in text else 1) if text else np.nan for label in self.labels] for text in texts]
            )
            statuses = [
                RowStatus(truncated_token_count=50) if len(text) > 200 else OK if text else RowStatus(Failure.EMPTY)
                for text in texts
            ]
            predictions = rule.select_labels(np.log(weights / weights.sum(axis=1, keepdims=True)), statuses)
            yield replace(predictions, extras={name: [text.upper() for text in texts] for name in self.extras})


def create_job(rows, labels=LABELS, column=None, **settings):
    """`rows` are dicts or texts."""
    rows = [row if isinstance(row, dict) else {"text": row} for row in rows]
    return create_table_job(Table("input", list(rows[0]), rows, len(rows)), labels, column, **settings)


def create_table_job(table, labels=LABELS, column=None, **settings):
    config = Config(labels, **settings)
    return ClassificationJob(table, [JobQuestion(None, config, select_field_columns(table, config.fields, column))])


def iter_output_rows(job, predict, journal=None):
    return (row for batch in job.iter_batches(predict, journal) for row in job.format_rows(batch))
