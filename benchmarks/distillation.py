"""`classify --distill` and its saved student, against the default classifier. Each run is a new process."""

import csv
import random
import sys
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from sklearn.metrics import f1_score

import bothways
from benchmarks.harness import BOTHWAYS, Table, load_set, measure_process, write_csv
from tests import tiny


def run_whole_file(options):
    """The default would take hours, so it labels the first --default-rows rows. Its time is scaled to the file."""
    datasets = [load_set(options.data, name, None, options.words) for name in options.sets]
    if any(dataset.labels != datasets[0].labels for dataset in datasets):
        sys.exit("The sets are joined into one file, so they must have the same labels.")
    pairs = [pair for item in datasets for pair in (*item.train, *zip(item.texts, item.y_true, strict=True))]
    rows = list(dict(pairs).items())
    texts, y_true = zip(*random.Random(0).sample(rows, min(options.rows, len(rows))), strict=True)
    count = options.default_rows
    columns = {"run": "{}", "seconds": "{:,.0f}", "rows per second": "{:.1f}", "speed-up": "{:.1f}x"}
    columns |= {f"macro-F1 on {count:,} rows": "{:.1f}", "on all": "{:.1f}", "by the teacher": "{:.0%}"}
    table = Table(f"{len(texts):,} texts of {', '.join(options.sets)}", columns | {"peak, GB": "{:.1f}"})
    with TemporaryDirectory() as directory:
        labels, student = ("--labels", ",".join(datasets[0].labels)), Path(directory, "student")

        def classify_texts(row_count, *arguments):
            source, output = write_csv(Path(directory, "in.csv"), text=texts[:row_count]), Path(directory, "out.csv")
            usage = measure_process(*BOTHWAYS, "classify", source, "--column", "text", "-o", output, *arguments)
            with output.open(encoding="utf-8-sig", newline="") as file:
                return usage, list(csv.DictReader(file))

        def add_row(name, seconds, usage, output):
            predicted = [row["prediction"] for row in output]
            scores = [
                100 * f1_score(y_true[:size], predicted[:size], labels=datasets[0].labels, average="macro")
                if size <= len(predicted)
                else None
                for size in (count, len(texts))
            ]
            teacher_share = sum(row.get("answered_by") == "teacher" for row in output) / len(output) or None
            rates = len(texts) / seconds, default_seconds / seconds
            table.add_row(name, seconds, *rates, *scores, teacher_share, usage.peak_bytes / 1e9)

        start_count = max(1, count // 20)  # these rows load every model
        start_seconds = classify_texts(start_count, *labels)[0].seconds
        usage, output = classify_texts(count, *labels)
        seconds_per_row = (usage.seconds - start_seconds) / (count - start_count)
        default_seconds = start_seconds + seconds_per_row * (len(texts) - start_count)
        add_row("the default, scaled", default_seconds, usage, output)
        runs = {"--distill": (*labels, "--distill", "--save", student), "the saved student": ("--classifier", student)}
        for name, arguments in runs.items():
            usage, output = classify_texts(len(texts), *arguments)
            add_row(name, usage.seconds, usage, output)


def run_memory(options):
    columns = {"rows": "{:,}", "seconds": "{:,.0f}", "peak, MB": "{:.0f}"}
    table = Table("A saved classifier with a student's form, on a tiny random embedding model", columns)
    with _create_tiny_student() as student:
        for row_count in options.job_rows:
            texts = map("{} {}".format, cycle(["good film", "bad card"]), range(row_count))
            source = write_csv(student.with_name("in.csv"), text=texts)
            usage = measure_process(
                *BOTHWAYS, "classify", source, "-o", source.with_name("out.csv"), "--classifier", student
            )
            table.add_row(row_count, usage.seconds, usage.peak_bytes / 1e6)


@contextmanager
def _create_tiny_student():
    with TemporaryDirectory() as directory:
        model = tiny.save_encoder(Path(directory, "model"), "bert", pooling="mean_tokens")
        texts = [f"{words} {number}" for number in range(4) for words in ("good film", "bad card")]
        bothways.Classifier(model=str(model)).fit(texts, ["good", "bad"] * 4).save(Path(directory, "student"))
        yield Path(directory, "student")
