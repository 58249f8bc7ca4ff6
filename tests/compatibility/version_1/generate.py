"""Writes the fixtures in this directory. It runs against release 0.1.0 (commit b3ff554), and no later code:

    PYTHONPATH=RELEASE_CHECKOUT/src python -m tests.compatibility.version_1.generate

The fixtures stand for files that users have stored, so an existing one is never overwritten. All texts and labels here
are model-written and model-labelled.
"""

import csv
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import cache
from pathlib import Path

import openpyxl

import bothways
from bothways import Classifier, Task
from tests import tiny
from tests.compatibility.answers import TINY_MODEL, VERSION_1, collect_answers

T5, GPT2, TINY = "google/flan-t5-small", "openai-community/gpt2", "tiny_model"
EXAMPLES_PATH = VERSION_1.parents[2] / "examples" / "labelled-tickets.csv"
EXAMPLE_ROWS = list(csv.DictReader(EXAMPLES_PATH.read_text().splitlines()))
X, Y = ([row[column] for row in EXAMPLE_ROWS] for column in ("text", "label"))
LABELS = ["billing", "delivery", "returns"]

TEXTS = ["The invoice is wrong, and so was the van.", "Still waiting.", "Die Gebühr für das Café ist zu hoch.", ""]
# About 580 tokens of Flan-T5, whose context length is 512. Its start and its end are about different labels.
LONG_TEXT = " ".join(
    [
        *(f"On day {day} the parcel was still at the depot, and nobody called." for day in range(1, 27)),
        *(f"Invoice {number} charged my card twice for one order." for number in range(1, 17)),
    ]
)
YES_NO_TEXTS = ["No complaints, yes, it is lovely.", "There is no power and no help.", "Yes, thank you.", ""]
SHARE_TEXTS = [*TEXTS[:2], *X[:2]]
MANY_LABELS = [
    f"{subject} {problem}"
    for subject in ("invoice", "parcel", "refund", "password", "voucher", "warranty", "subscription", "address")
    for problem in ("is missing", "is wrong", "is late", "was cancelled", "has changed")
]
MULTI_LABEL_Y = [[label] for label in Y[:8]] + [["billing", "delivery"], []]
MULTI_LABEL_X = [*X[:8], "The box came late, and the bill is wrong.", "Good morning."]
WORDING = {
    "question": "reason for writing",
    "template": ["It is about {label}.", "Topic: {label}"],
    "words": {"delivery": ["delivery", "shipping"]},
    "verbalizers": {"returns": "I want to send it back."},
    "descriptions": {"billing": "money"},
}
FITTED, UNLABELLED = {"fit": (X, Y), "share_texts": SHARE_TEXTS}, {"fit": (X,)}
LONG = {"texts": [*TEXTS, LONG_TEXT]}
TUNED = {"fit": (X, Y), "steps": 5, "batch_size": 4}

# By name: the model, and the arguments of `write_classifier`. The tiny model always gets the long text too.
CLASSIFIERS = {
    "direct": (T5, {"method": "direct", **LONG}),
    "channel": (T5, {"method": "channel"}),
    "auto": (T5, LONG),
    "direct_causal": (GPT2, {"method": "direct"}),
    "channel_causal": (GPT2, {"method": "channel", "prior": "model", "per_token": True}),
    "auto_causal": (GPT2, {}),
    "auto_chat": (TINY, {"question": "topic", "descriptions": {"billing": "money"}}),
    "auto_no_chat": (TINY, {"chat": False}),
    "custom_wording": (T5, {**WORDING, "prior": [3, 2, 1]}),
    "text_pairs": (
        T5,
        {
            "labels": ["entailment", "not entailment"],
            "words": ["True", "False"],
            "template": "{premise}\nQuestion: {hypothesis} True or false?\nAnswer: {label}",
            "texts": [{"premise": text, "hypothesis": text and "A bill is wrong."} for text in TEXTS],
        },
    ),
    "yes_no": (T5, {"labels": ["no", "yes"], "question": "Is this a complaint?", "texts": YES_NO_TEXTS}),
    "many_labels": (T5, {"labels": MANY_LABELS, "texts": [*TEXTS[::3], "I cannot find my voucher."]}),
    "many_labels_causal": (TINY, {"labels": MANY_LABELS[:26], "chat": False}),
    "integer_classes": (
        T5,
        {"labels": [10, 2, 1], "words": LABELS, "fit": (X, [10, 2, 1] * 6), "share_texts": SHARE_TEXTS},
    ),
    "fitted": (T5, FITTED | LONG),
    "fitted_four_examples": (
        T5,
        {
            "labels": None,
            "fit": (
                ["I was charged twice.", "Where is my refund?", "The parcel never came.", "It is a week late."],
                ["billing", "billing", "delivery", "delivery"],
            ),
        },
    ),
    "fitted_label_without_examples": (T5, {"labels": [*LABELS, "praise"], "fit": (X[:6], Y[:6])}),
    "fitted_and_adapted": (TINY, {"fit": (X, Y[:9] + [None] * 9)}),
    "fitted_causal": (GPT2, {"fit": (X[:6], Y[:6]), "texts": TEXTS[1:]}),  # cross-validation keeps demonstrations
    "fitted_with_selected_demonstrations": (TINY, {"fit": (X, Y), "chat": False}),
    "adapted": (T5, UNLABELLED),
    "min_probability": (T5, {"min_probability": 0.6}),
    "precision": (T5, {"precision": 0.78, **FITTED}),
    "precision_unreachable": (TINY, {"precision": 0.99, **FITTED}),
    "none_of_these": (T5, {"none_of_these": True, "texts": [*TEXTS, "What a lovely sunset."]}),
    "none_of_these_chat": (TINY, {"none_of_these": True}),
    "multi_label": (T5, {"multi_label": True}),
    "multi_label_chat": (TINY, {"multi_label": True, "min_probability": 0.1}),
    "multi_label_fitted": (T5, {"multi_label": True, "fit": (MULTI_LABEL_X, MULTI_LABEL_Y), "share_texts": X[:2]}),
    "correction_content_free": (T5, {"method": "direct", "correction": "content-free"}),
    "correction_batch": (T5, {"correction": "batch", "fit": (X[:6],)}),
    "correction_none": (TINY, {"correction": "none"}),
    "correction_template": (TINY, {"method": "direct", "correction": "template"}),
    "correction_generated": (TINY, {"method": "direct", "correction": "generated", "chat": False}),
    "correction_random_words": (TINY, {"method": "direct", "correction": "random-words", **UNLABELLED}),
    "correction_match_prior": (TINY, {"method": "channel", "correction": "match-prior", **UNLABELLED}),
    "demonstrations_concat": (GPT2, {"method": "direct", "shots": 3, "fit": (X, Y)}),
    "demonstrations_ensemble": (TINY, {"method": "channel", "shots": 3, "demonstrations": "ensemble", "fit": (X, Y)}),
    "demonstrations_auto": (T5, {"shots": 3, "fit": (X[:9], Y[:9])}),
    "tuning_prompt": (GPT2, {"tuning": "prompt", "soft_tokens": 3, **TUNED}),
    "tuning_prompt_direct": (TINY, {"tuning": "prompt", "method": "direct", **TUNED}),
    "tuning_head": (TINY, {"tuning": "head", **TUNED}),
    "tuning_transformation": (TINY, {"tuning": "transformation", **TUNED}),
    "overflow_pieces": (T5, {"overflow": "pieces", "texts": [LONG_TEXT]}),
    "overflow_pieces_channel": (TINY, {"method": "channel", "overflow": "pieces"}),
    "overflow_pieces_fitted": (TINY, {"overflow": "pieces", "fit": (X, Y)}),
    "overflow_cut_left": (TINY, {"method": "direct", "overflow": "cut-left", "chat": False}),
}

# Together these give every setting a value other than its default. Some settings exclude each other.
EXAMPLES = {"examples": EXAMPLE_ROWS[:6]}
TASKS = {
    "wording": {
        **WORDING,
        **EXAMPLES,
        "model": GPT2,
        "method": "direct",
        "chat": False,
        "prior": [3, 2, 1],
        "correction": "content-free",
        "content_free": ["N/A", "none"],
        "per_token": True,
        "min_probability": 0.2,
        "shots": 2,
        "draw": "random",
        "demonstrations": "ensemble",
        "show": "texts",
        "seed": 13,
        "separator": " ",
        "end_token": True,
        "max_text_tokens": 20,
        "max_example_tokens": 12,
        "max_prompt_tokens": 48,
        "overflow": "cut-left",
    },
    "learning": {**EXAMPLES, "adapt": True, "precision": 0.5, "doubted": [-(2**62), 2**62], "telling_words": 2},
    "none_of_these": {"none_of_these": True, "prior": "model"},
    "multi_label": {"multi_label": True},
    "tuning": {**EXAMPLES, "tuning": "prompt", "steps": 2, "batch_size": 3, "learning_rate": 0.02, "soft_tokens": 4},
}

# Those that a spreadsheet would take for formulas come first.
LABELLING_ROWS = [
    ("=SUM(A1:A9) is what my invoice shows", "billing"),
    ("- the parcel is late", "delivery"),
    ("@shop take it back", "returns"),
    ("+1 fee on my bill", "billing"),
    ('Das Paket für "Zoë",\nwo ist es?', "delivery"),
    *zip(X[:5], Y[:5], strict=True),
]
REPRODUCE_COMMANDS = {
    "noisy_channel": "noisy-channel --data data --sets sst2 --templates 1 --steps 2 --batch-size 2"
    " --settings zero-shot,concat,ensemble,prompt-tuning,head-tuning",
    "demonstrations": "demonstrations --data data --sets sst2",
}


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def run_command(*arguments):
    command = [sys.executable, "-c", "from bothways.cli.main import main; main()", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_tiny_model():
    """A random chat model with a context length of 512, for cases that would be slow or large with a real one."""
    tokenizer = tiny.build_byte_tokenizer(chat_template=tiny.CHATML)
    tiny.build_causal_model("llama", vocab_size=len(tokenizer), max_position_embeddings=512).save_pretrained(TINY_MODEL)
    tokenizer.save_pretrained(TINY_MODEL)


@cache
def load_model(name):
    # A saved classifier records its model's absolute path, which should not be that of a checkout.
    return bothways.load(shutil.copytree(TINY_MODEL, Path(tempfile.mkdtemp()) / TINY) if name == TINY else name)


def write_classifier(directory, model, labels=LABELS, fit=None, texts=None, share_texts=(), **settings):
    if not directory.exists():
        classifier = Classifier(labels, load_model(model), **settings)
        (classifier.fit(*fit) if fit else classifier).save(directory)
    write_answers(directory, model, texts or (LONG["texts"] if model == TINY else TEXTS), share_texts)


def write_answers(directory, model, texts, share_texts):
    answers = collect_answers(Classifier.load(directory, load_model(model)), texts, share_texts)
    fixture = {"model": model, "texts": texts, "share_texts": share_texts, "answers": answers}
    write_json(directory / "expected.json", fixture)


def write_command_line_classifier(directory):
    """Its labels are not sorted, and its examples are only demonstrations, so it stores held-out checks."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_path = Path(temporary_directory) / "input.csv"
        write_csv(input_path, [["text"], *([text] for text in TEXTS[:3])])
        options = ["--labels", "returns,billing,delivery", "--method", "direct", "--shots", 3, "--precision", 0.6]
        run_command("classify", input_path, *options, "--examples", EXAMPLES_PATH, "-m", T5, "--save", directory)
    write_answers(directory, T5, TEXTS, SHARE_TEXTS)


def write_tasks(directory):
    directory.mkdir()
    for name, settings in TASKS.items():
        (directory / f"{name}.toml").write_text(Task(LABELS, **settings).to_toml())
    classifier = Classifier(model=load_model(TINY), task=directory / "wording.toml")
    write_json(directory / "wording.json", {"texts": TEXTS, "answers": collect_answers(classifier, TEXTS, ())})


def write_labelling_files(directory):
    """Each file offers every row of input.csv. All are then labelled but the last input row."""
    directory.mkdir()
    write_csv(directory / "input.csv", [("id", "text"), *enumerate(text for text, _ in LABELLING_ROWS)])
    for suffix in ("csv", "xlsx", "jsonl"):
        options = ["--labels", ",".join(LABELS), "-m", T5, "--to-label-rows", len(LABELLING_ROWS)]
        run_command("classify", directory / "input.csv", *options, "--to-label", directory / f"round.{suffix}")
    labels = {number: label for number, (_, label) in enumerate(LABELLING_ROWS[:-1], 1)}

    with (directory / "round.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    row_column = header.index("row")
    write_csv(directory / "round.csv", [header, *([labels.get(int(row[row_column]), ""), *row[1:]] for row in rows)])

    workbook = openpyxl.load_workbook(directory / "round.xlsx")
    for cells in workbook.active.iter_rows(min_row=2):
        cells[0].value = labels.get(int(cells[row_column].value))
    workbook.save(directory / "round.xlsx")

    objects = map(json.loads, (directory / "round.jsonl").read_bytes().splitlines())
    lines = [json.dumps(row | {"label": labels.get(row["row"], "")}, ensure_ascii=False) + "\n" for row in objects]
    (directory / "round.jsonl").write_text("".join(lines), encoding="utf-8")


def write_reproduce_runs(directory):
    header, *rows = csv.reader(EXAMPLES_PATH.with_name("labelled-reviews.csv").read_text().splitlines())
    (directory / "data" / "sst2").mkdir(parents=True)
    with chdir(directory):
        write_csv(Path("data/sst2/train.csv"), [header, *rows[:6]])
        write_csv(Path("data/sst2/test.csv"), [header, *rows[6:10]])
        for name, command in REPRODUCE_COMMANDS.items():
            arguments = f"reproduce {command} --seeds 1 --shots 2 --model {GPT2} --keep runs --json".split()
            write_json(Path(f"{name}.json"), {"arguments": arguments, "output": json.loads(run_command(*arguments))})


def main():
    if not TINY_MODEL.exists():
        write_tiny_model()
    for name, (model, arguments) in CLASSIFIERS.items():
        if not (VERSION_1 / "classifiers" / name / "expected.json").exists():
            write_classifier(VERSION_1 / "classifiers" / name, model, **arguments)
    for name, write_fixture in {
        "classifiers/command_line": write_command_line_classifier,
        "tasks": write_tasks,
        "labelling": write_labelling_files,
        "reproduce": write_reproduce_runs,
    }.items():
        if not (VERSION_1 / name).exists():
            write_fixture(VERSION_1 / name)


if __name__ == "__main__":
    main()
