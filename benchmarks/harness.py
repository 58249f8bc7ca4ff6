"""What all commands share: labelled sets, timers, and Markdown tables."""

import csv
import gc
import json
import platform
import re
import subprocess
import sys
import time
from itertools import islice, product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

GPT2 = "openai-community/gpt2"
UNSEEN_SETS = (  # in the fine-tuning data of none of the default models, going by their lists of data sets
    *("airline_sentiment", "senti4sd", "youtube_spam", "app_feedback", "crisis_tweets", "support_intents"),
    *("newsgroups", "restaurant_ratings", "sib200_de", "sib200_mixed"),
)
TOLERANCE = 2e-3  # nats, in the sum of a request's token scores
BOTHWAYS = (sys.executable, "-m", "bothways")

# A process inherits its parent's peak memory, so the measured command is the child of this small one.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
exit_code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([seconds, usage.ru_utime + usage.ru_stime, peak_bytes]))
sys.exit(exit_code)
"""


class Row(NamedTuple):
    text: str
    label: str  # several are joined by "|"


class LabelledSet(NamedTuple):
    name: str
    labels: list[str]  # sorted
    texts: list[str]  # of the test rows
    y_true: list[str]
    train: list[Row]

    @property
    def is_multi_label(self):
        return any("|" in row.label for row in self.train)

    def get_examples(self, per_label, draw=0):
        """Return (texts, labels). The train file is shuffled, so consecutive slices of it are independent draws."""
        by_label = ([row for row in self.train if row.label == label] for label in self.labels)
        examples = [row for rows in by_label for row in rows[draw * per_label : (draw + 1) * per_label]]
        return [row.text for row in examples], [row.label for row in examples]


class ProcessUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int


class Table:
    """Prints its title and header at once, and each row as it is added."""

    def __init__(self, title, columns, *, device="cpu"):
        """`columns` maps each heading to the format of its values, such as "{:.1f}"."""
        self._columns, self._rows = columns, []
        print(f"\n{title} ({describe_hardware(device)})\n")
        self._print_cells(columns)
        self._print_cells("---" for _ in columns)

    def add_row(self, *values):
        """A value of None is printed as a dash."""
        self._rows.append(values)
        pairs = zip(self._columns.values(), values, strict=True)
        self._print_cells("-" if value is None else template.format(value) for template, value in pairs)

    def add_summary(self, name="mean", reduce=fmean, columns=None):
        """Add a row that reduces `columns`, by default all that have a number in every row."""
        if len(self._rows) > 1:
            by_column = list(zip(self._columns, zip(*self._rows, strict=True), strict=True))[1:]
            columns = columns or [key for key, values in by_column if all(isinstance(v, float) for v in values)]
            self.add_row(name, *(reduce(values) if key in columns else None for key, values in by_column))

    def _print_cells(self, cells):
        print("|", " | ".join(cells), "|", flush=True)


def describe_hardware(device):
    import torch

    if torch.device(device).type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    cpu_info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", cpu_info.read_text()) if cpu_info.exists() else None
    processor = match[1] if match else platform.processor() or platform.machine()
    return f"{processor}, threads: {torch.get_num_threads()}, torch {torch.__version__}"


def load_set(directory, name, row_count=None, word_count=None):
    """Read a set, with at most `row_count` test rows. Without a `text` column, all others but `label` are joined."""
    splits = []
    for split in ("train", "test"):
        if directory is None or not (path := directory / name / f"{split}.csv").is_file():
            sys.exit(f"--data must name a directory that holds {name}/{split}.csv, with columns text,label.")
        with path.open(newline="", encoding="utf-8-sig") as file:
            pairs = [(cells.pop("label"), cells) for cells in csv.DictReader(file)]
        texts = (cells.get("text") or "\n".join(cells.values()) for _, cells in pairs)
        texts = (" ".join(text.split()[:word_count]) if word_count else text for text in texts)
        splits.append([Row(text, label) for text, (label, _) in zip(texts, pairs, strict=True)])
    train, test = splits[0], splits[1][:row_count]
    labels = sorted({label for row in train for label in row.label.split("|")})
    return LabelledSet(name, labels, [row.text for row in test], [row.label for row in test], train)


def load_sets(options, *, multi_label=False):
    """Return those of --sets that have several labels per text, or else those that have one."""
    datasets = [load_set(options.data, name, options.rows, options.words) for name in options.sets]
    return [dataset for dataset in datasets if dataset.is_multi_label == multi_label]


def generate_labels(count):
    """Return made-up names. Their first syllable varies fastest, so that they share few tokens."""
    syllables = [consonant + vowel for consonant in "bdklmnprst" for vowel in "aeiou"]
    return ["".join(parts[::-1]) for parts in islice(product(syllables, repeat=3), count)]


def write_csv(path, **columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
    return path


def time_call(function, *arguments, **keywords):
    """Return the wall-clock seconds of one call, and its result."""
    gc.collect()
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start, result


def measure_process(*arguments):
    process = subprocess.run([sys.executable, "-c", _LAUNCHER, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"The command exited with {process.returncode}:\n{process.stderr}")
    return ProcessUsage(*json.loads(process.stdout))


def require_exact(errors):
    """Exit if a score differs from its baseline, since the times are then not those of the same computation."""
    if not all(error <= TOLERANCE for error in errors):
        sys.exit(f"Some scores differ by more than {TOLERANCE} nats.")
