"""The speed of the commands and of the Python functions."""

import sys
import time
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, geometric_mean
from tempfile import TemporaryDirectory

from transformers import AutoConfig, pipeline

import bothways
from benchmarks import harness
from benchmarks.harness import BOTHWAYS, Table, measure_process, time_call, write_csv
from bothways.config.settings import DEFAULT_MODEL, DIRECTIONS, ENSEMBLE_NAME
from bothways.config.survey import read_survey_file
from tests import tiny

_PIPELINE_PAIR_COUNT = 16  # of text and label; each takes the pipeline the same time, so a sample suffices
_BASELINE_SCRIPT = """
import sys, torch, transformers as t
name, text = sys.argv[1:]
is_seq2seq = t.AutoConfig.from_pretrained(name, local_files_only=True).is_encoder_decoder
model_class = t.AutoModelForSeq2SeqLM if is_seq2seq else t.AutoModelForCausalLM
ids = t.AutoTokenizer.from_pretrained(name, local_files_only=True)(text, return_tensors="pt").input_ids
with torch.no_grad():
    model_class.from_pretrained(name, local_files_only=True)(ids, labels=ids)
"""
_PIPELINE_SCRIPT = """
import sys, transformers
name, text, *labels = sys.argv[1:]
transformers.pipeline("zero-shot-classification", model=name, dtype="float32")(text, labels)
"""
_SURVEY_PATH = Path(__file__).parents[1] / "examples" / "survey.toml"


class TimedScorer:
    """Wraps a local model's scorer, and adds up the time of its calls."""

    def __init__(self, scorer):
        self._scorer, self.seconds = scorer, 0.0

    def score(self, *arguments):
        return self._call(self._scorer.score, arguments)

    def score_with_states(self, *arguments):
        return self._call(self._scorer.score_with_states, arguments)

    def _call(self, method, arguments):
        start = time.perf_counter()
        result = method(*arguments)
        self.seconds += time.perf_counter() - start
        return result


def run_cold(options):
    dataset, model = harness.load_set(options.data, options.sets[0], 1), options.model or DEFAULT_MODEL
    (text,), labels = dataset.texts, ["--labels", ",".join(dataset.labels)]
    columns = {"command": "{}", "seconds": "{:.1f}", "relative to the script": "{:.2f}x"}
    table = Table(f"{model}: each command in a new process", columns)
    with TemporaryDirectory() as directory:
        one_row, (texts, y_true) = write_csv(Path(directory, "one.csv"), text=[text]), dataset.get_examples(4)
        examples = write_csv(Path(directory, "examples.csv"), text=texts, label=y_true)
        commands = {
            "classify, one text": ["classify", one_row, *labels],
            "explain": ["explain", text, *labels],
            "score": ["score", "--prefix", "It was", "--suffix", " great."],
            f"evaluate, {len(texts)} rows": ["evaluate", examples],
            f"compare, {len(texts)} rows": ["compare", examples],
        }
        if not AutoConfig.from_pretrained(model).is_encoder_decoder:
            commands[f"audit, {len(texts)} rows"] = ["audit", examples, *labels]
            commands["invert, one token"] = ["invert", " York City"]
            commands["tune, 5 steps"] = ["tune", examples, "--steps", 5, "-o", Path(directory, "tuned")]
        # This run downloads the model, and puts its files into the page cache.
        measure_process(*BOTHWAYS, *commands["score"], "--model", model)
        baseline_seconds = measure_process(sys.executable, "-c", _BASELINE_SCRIPT, model, text).seconds
        table.add_row("a script that loads the model and runs it once", baseline_seconds, 1)
        for name, arguments in ({"--help": []} | commands).items():
            seconds = measure_process(*BOTHWAYS, *([*arguments, "--model", model] if arguments else [name])).seconds
            table.add_row(name, seconds, seconds / baseline_seconds)


def run_first_text(options):
    """Each process runs twice, and the first run puts its files into the page cache."""
    columns = {"set": "{}", "labels": "{}", "bothways, s": "{:.1f}", "pipeline, s": "{:.1f}", "speed-up": "{:.2f}x"}
    table = Table(f"One text in a new process: {ENSEMBLE_NAME}, and {options.nli_model}", columns)
    for dataset in harness.load_sets(options):
        text, labels = dataset.texts[0], dataset.labels
        commands = (
            (*BOTHWAYS, "classify", "--text", text, "--labels", ",".join(labels)),
            (sys.executable, "-c", _PIPELINE_SCRIPT, options.nli_model, text, *labels),
        )
        seconds, peer_seconds = ([measure_process(*command).seconds for _ in range(2)][-1] for command in commands)
        table.add_row(dataset.name, len(labels), seconds, peer_seconds, peer_seconds / seconds)


def run_survey(options):
    texts = harness.load_set(options.data, options.sets[0], options.rows, options.words).texts
    table = Table(f"The example survey on {len(texts)} texts of {options.sets[0]}", {"run": "{}", "seconds": "{:.0f}"})
    with TemporaryDirectory() as directory:
        source, task = write_csv(Path(directory, "in.csv"), text=texts), Path(directory, "task.toml")

        def measure_task(path):
            return measure_process(
                *BOTHWAYS, "classify", source, "--task", path, "-o", task.with_suffix(".csv")
            ).seconds

        table.add_row("all questions in one run", measure_task(_SURVEY_PATH))
        seconds = 0.0
        for question in read_survey_file(_SURVEY_PATH).questions:
            task.write_text(question.source.to_toml(), encoding="utf-8")
            seconds += measure_task(task)
        table.add_row("one run per question", seconds)


def run_warm(options):
    """Each call gets texts that the model has not seen, as far as the set has them."""
    dataset, lm = (
        harness.load_set(options.data, options.sets[0]),
        bothways.load(options.model or DEFAULT_MODEL, dtype=options.dtype or "float32"),
    )
    unseen_texts, examples = cycle(dataset.texts), dataset.get_examples(8)
    lm.scorer = scorer = TimedScorer(lm.scorer)
    columns = {"call": "{}", "seconds": "{:.2f}", "in the model": "{:.0%}"}
    table = Table(
        f"{lm.name}, {options.dtype or 'float32'}: Python calls on {dataset.name}, with the model loaded", columns
    )

    def take_texts(text_count=1):
        return list(islice(unseen_texts, text_count))

    def measure_call(name, function, *arguments):
        scorer.seconds = 0.0
        seconds, _ = time_call(function, *arguments)
        table.add_row(name, seconds, scorer.seconds / seconds)

    def warm_up(classifier):
        classifier.predict(take_texts())
        return classifier

    classifier = warm_up(bothways.Classifier(dataset.labels, lm))
    measure_call("logprob, one pair", lm.logprob, [(*take_texts(), " It was great.")])
    measure_call("predict, one text", classifier.predict, take_texts())
    measure_call(f"predict, {options.rows} texts", classifier.predict, take_texts(options.rows))
    with TemporaryDirectory() as directory:
        source = write_csv(Path(directory, "in.csv"), text=take_texts(options.rows))
        measure_call(f"classify_file, {options.rows} rows", _classify_file, classifier, source)
    measure_call("explain", classifier.explain, *take_texts())
    measure_call("predict, 2,000 words", classifier.predict, [" ".join(" ".join(take_texts(400)).split()[:2000])])
    measure_call(f"fit, {len(examples[0])} examples", classifier.fit, *examples)
    measure_call("predict, one text, fitted", classifier.predict, take_texts())
    for method in DIRECTIONS:
        classifier = warm_up(bothways.Classifier(dataset.labels, lm, method, shots=4).fit(*examples))
        measure_call(f"predict, one text, 4-shot {method}", classifier.predict, take_texts())
    classifier = bothways.Classifier(harness.generate_labels(600), lm)
    measure_call("predict, one text, 600 labels, first call", classifier.predict, take_texts())
    measure_call("predict, one text, 600 labels", classifier.predict, take_texts())


def run_pipeline(options):
    """The pipeline reads a sample of texts of typical length, at its default batch size of 1 and at 8."""
    peer = pipeline("zero-shot-classification", model=options.nli_model, dtype="float32")
    peer("A warm-up", ["one", "two"])
    classifier = bothways.Classifier(None, options.model, dtype=options.dtype)
    _load_all_models(classifier)
    columns = {
        "set": "{}",
        "labels": "{}",
        "bothways": "{:.2f}",
        "pipeline": "{:.2f}",
        "pipeline, batches of 8": "{:.2f}",
    }
    ratios = {"speed-up": "{:.1f}x", "speed-up over the faster": "{:.1f}x"}
    dtype = classifier.get_loader().load_arguments.dtype
    table = Table(
        f"Rows per second: {options.model or ENSEMBLE_NAME} in {dtype}, and {options.nli_model}",
        columns | ratios,
    )
    for dataset in harness.load_sets(options):
        rate = len(dataset.texts) / time_call(classifier.set_params(labels=dataset.labels).predict, dataset.texts)[0]
        labels, mean_length = dataset.labels[:_PIPELINE_PAIR_COUNT], fmean(map(len, dataset.texts))
        by_typicality = sorted(dataset.texts, key=lambda text: abs(len(text) - mean_length))
        texts = by_typicality[: _PIPELINE_PAIR_COUNT // len(labels)]
        row_count = len(texts) * len(labels) / len(dataset.labels)
        rates = [row_count / time_call(peer, texts, labels, batch_size=size)[0] for size in (1, 8)]
        table.add_row(dataset.name, len(dataset.labels), rate, *rates, rate / rates[0], rate / max(rates))
    table.add_summary("geometric mean", geometric_mean, list(ratios))


def _load_all_models(classifier):
    """The English text fits none of the labels, so it goes through every stage."""
    classifier.set_params(labels=["one", "two", "three", "four"]).predict(["A warm-up", "Разминка"])


def run_long_jobs(options):
    columns = {"rows": "{:,}", "CPU seconds": "{:.1f}", "microseconds per row": "{:.0f}", "peak, MB": "{:.0f}"}
    table = Table("`classify -o` with a tiny random model; the time per row excludes that of a one-row job", columns)
    with _create_tiny_model() as model:
        settings = "--labels", "good,bad", "--method", "direct", "--model", model, "--device", "cpu"

        def measure_job(row_count):
            source = _write_distinct_texts(model.parent / f"in{row_count}.csv", row_count)
            return measure_process(*BOTHWAYS, "classify", source, "-o", source.with_suffix(".out.csv"), *settings)

        startup_seconds = measure_job(1).cpu_seconds
        for row_count in options.job_rows:
            _, seconds, peak_bytes = measure_job(row_count)
            table.add_row(row_count, seconds, 1e6 * (seconds - startup_seconds) / row_count, peak_bytes / 1e6)


def run_ray(options):
    """The rows per CPU second of this process, the driver, limit how far a job can scale."""
    row_count = options.job_rows[0]
    columns = {
        "workers": "{}",
        "seconds": "{:.1f}",
        "rows per second": "{:,.0f}",
        "rows per driver CPU second": "{:,.0f}",
    }
    table = Table(f"classify_file on {row_count:,} rows with a tiny random model, including Ray's startup", columns)
    with _create_tiny_model() as model:
        classifier = bothways.Classifier(["good", "bad"], str(model), "direct", device="cpu")
        classifier.predict(["A warm-up"])
        for workers in (None, options.workers):
            source, start = _write_distinct_texts(model.parent / f"in{workers}.csv", row_count), time.process_time()
            seconds, _ = time_call(_classify_file, classifier, source, workers=workers)
            table.add_row(workers, seconds, row_count / seconds, row_count / (time.process_time() - start))


def _classify_file(classifier, source, **settings):
    bothways.classify_file(classifier, source, source.with_suffix(".out.csv"), **settings)


@contextmanager
def _create_tiny_model():
    """Yield the path of a model that is so fast that the costs of the job itself show."""
    with TemporaryDirectory() as directory:
        path, tokenizer = Path(directory, "model"), tiny.build_byte_tokenizer()
        tiny.build_causal_model("llama", vocab_size=len(tokenizer), max_position_embeddings=256).save_pretrained(path)
        tokenizer.save_pretrained(path)
        yield path


def _write_distinct_texts(path, row_count):
    return write_csv(path, text=(f"good film {index:07}" for index in range(row_count)))
