import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from bothways import Classifier

TEXTS = ["the film was good", "N/A", "", "007", "bad, very bad", "x" * 2000]
LABELS = ["positive", "negative"]


@pytest.fixture
def reviews(tmp_path):
    with (tmp_path / "reviews.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "review"], *([f"0{n}", text] for n, text in enumerate(TEXTS))])
    return tmp_path / "reviews.csv"


@pytest.fixture
def classify(run_cli, tiny_directory):
    def classify(*arguments):
        code, out, err = run_cli("classify", "--model", tiny_directory, *arguments)
        assert code == 0, err
        return list(csv.DictReader(io.StringIO(out)))

    return classify


def assert_matches_classifier(rows, classifier, texts=TEXTS):
    actual = [[float(row[f"p_{label}"] or "nan") for label in classifier.classes_] for row in rows]
    assert_allclose(actual, classifier.predict_proba(texts), rtol=1e-3)
    assert [row["prediction"] or None for row in rows] == classifier.predict(texts).tolist()


def test_main_job_keeps_rows_and_matches_classifier(run_cli, reviews, tiny_directory, tiny_lm, tmp_path):
    code, out, err = run_cli(
        "classify", reviews, "--labels", "positive,negative", "-m", tiny_directory, "-o", tmp_path / "o.csv"
    )
    rows = list(csv.DictReader(io.StringIO((tmp_path / "o.csv").read_text())))
    assert (code, out) == (0, "")
    assert list(rows[0]) == ["id", "review", "prediction", "probability", "p_positive", "p_negative", "note"]
    assert [(row["id"], row["review"]) for row in rows] == [(f"0{n}", text) for n, text in enumerate(TEXTS)]
    assert [row["note"].split(" ")[0] for row in rows] == ["", "", "not", "", "", "scored"]
    assert_matches_classifier(rows, Classifier(LABELS, tiny_lm))
    assert "from its column 'review'. For another, give --column." in err


def test_quantity_is_one_line_unless_verbose(run_cli, tiny_directory):
    command = "classify", "--text", "good", "--labels", "up,down", "-m", tiny_directory
    [line] = run_cli(*command)[2].splitlines()
    assert line.startswith("The probabilities are auto's blend of scores for the label after the text")
    assert "--verbose" in line
    err = run_cli(*command, "--verbose")[2]
    assert "a weighted product of views of P(Suffix = label | Prefix = text)" in err
    assert "Every row: direct x " in err
    assert "are P(Suffix = label | Prefix = text), normalised" in run_cli(*command, "--method", "direct")[2]


@pytest.mark.parametrize(
    ("content", "output", "is_suggested"),
    [
        (b"id;text\n1;good\n", "o.csv", True),
        ("id,text\n1,Un café noir\n".encode("cp1252"), "o.csv", True),
        (b"id;text\n1;good\n", "o.xlsx", False),
        ("id,text\n1,Un café noir\n".encode(), "o.csv", False),
    ],
)
def test_workbook_is_suggested_for_csv_from_excel(run_cli, tmp_path, content, output, is_suggested):
    (tmp_path / "in.csv").write_bytes(content)
    err = run_cli("classify", tmp_path / "in.csv", "--labels", "a,b", "-o", tmp_path / output, "-m", "/no/such/model")[
        2
    ]
    assert (".xlsx opens cleanly" in err, "no model directory" in err) == (is_suggested, True)


def test_file_name_is_not_silently_classified_as_text(run_cli, reviews):
    options = "--labels", "a,b", "-m", "/no/such/model"
    code, _, err = run_cli("explain", reviews, *options)
    assert (code, "is a file, and explain takes one text" in err) == (2, True)
    assert "no model directory" in run_cli("explain", "long " * 2000, *options)[2]
    assert "leave out --text" in run_cli("classify", "--text", reviews, *options)[2]


def test_invalid_task_file_value_names_key_not_option(run_cli, tmp_path):
    (tmp_path / "t.toml").write_text('labels = ["a", "b"]\nmin_probability = 80')
    assert "`min_probability` cannot be 80." in run_cli("classify", "--text", "a", "--task", tmp_path / "t.toml")[2]


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [
        (["--method", "channel", "--prior", "3,1"], {"method": "channel", "prior": [3, 1]}),
        (["--prior", "negative=3, positive=1"], {"prior": [1, 3]}),
        (["--prior", "model", "--per-token"], {"prior": "model", "per_token": True}),
        (["--template", r"Post: {text}\nA {label}"], {"template": "Post: {text}\nA {label}"}),
        (["--words", "negative=bad,terrible"], {"words": {"negative": ["bad", "terrible"]}}),
        (
            ["--verbalizer", "negative=No, no.", "--verbalizer", "negative=Ugh."],
            {"verbalizers": {"negative": ["No, no.", "Ugh."]}},
        ),
        (
            ["--description", "positive=a=b, c", "--question", "mood"],
            {"descriptions": {"positive": "a=b, c"}, "question": "mood"},
        ),
        (["--pieces"], {"overflow": "pieces"}),
        (["--overflow", "shorten"], {"overflow": "shorten"}),
        (["--overflow", "cut-left"], {"overflow": "cut-left"}),
        (["--min-probability", "0.99"], {"min_probability": 0.99}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*were shortened")
def test_options_match_python_parameters(classify, reviews, tiny_lm, arguments, settings):
    assert_matches_classifier(
        classify(reviews, "--labels", "positive, negative", *arguments), Classifier(LABELS, tiny_lm, **settings)
    )


def test_options_override_task_file(classify, reviews, tiny_lm, tmp_path):
    (tmp_path / "t.toml").write_text('version = 1\nlabels = ["a, b", "c"]\nmethod = "direct"\nper_token = true')
    rows = classify(reviews, "--task", tmp_path / "t.toml", "--sum")
    assert_matches_classifier(rows, Classifier(["a, b", "c"], tiny_lm, "direct"))
    assert rows == classify(reviews, "--labels", '"a, b", c', "--method", "direct")


def test_examples_supply_labels_and_demonstrations(classify, reviews, tiny_lm, tmp_path):
    (tmp_path / "e.csv").write_text("text,label\ngood,up\nbad,down\ngreat,UP \n")
    rows = classify(reviews, "--column", "review", "--examples", tmp_path / "e.csv", "--shots", 2, "--seed", 3)
    assert_matches_classifier(
        rows, Classifier(model=tiny_lm, shots=2, seed=3).fit(["good", "bad", "great"], ["up", "down", "up"])
    )


def test_text_based_correction_uses_input_texts(classify, reviews, tiny_lm):
    rows = classify(reviews, "--labels", "positive,negative", "--correction", "batch")
    assert_matches_classifier(rows, Classifier(LABELS, tiny_lm, correction="batch").fit(TEXTS))


def test_template_names_columns(classify, tiny_lm, tmp_path):
    (tmp_path / "pairs.csv").write_text("Hypothesis,premise\nit ships,a ship\n")
    template = "{premise} So {hypothesis}? {label}."
    rows = classify(tmp_path / "pairs.csv", "--labels", "yes,no", "--template", template)
    assert_matches_classifier(rows, Classifier(["yes", "no"], tiny_lm, template=template), [("a ship", "it ships")])


@pytest.mark.parametrize("data", [b"good, very\nbad\n", b'{"text": "good, very"}\n{"text": "bad"}\n'])
def test_standard_input_matches_text_options(classify, monkeypatch, data):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert classify("-", "--labels", "a,b") == classify("--text", "good, very", "--text", "bad", "--labels", "a,b")


def test_terminal_table_matches_json(run_cli, tiny_directory, monkeypatch):
    arguments = "classify", "--text", "[bold]good", "--labels", "up,down", "-m", tiny_directory
    row = json.loads(run_cli(*arguments, "--json")[1])
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    out = run_cli(*arguments)[1]
    assert all(part in out for part in ("[bold]good", row["prediction"], f"{row['p_up']:.3f}", "───"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv", "--labels", "a,b"], "no file 'missing.csv'"),
        (["--labels", "a,b"], "--text"),
        (["FILE"], "--labels"),
        (["It broke at once.", "--labels", "a,b"], "put --text before it"),
        (["FILE", "--labels", "a,", "b"], "'b' belongs to no option"),
        (["FILE", "--labels", "a", "--labels", "b"], "more than once"),
        (["FILE", "--labels", "a,b", "--column", "title", "--column", "review"], "no column 'title'"),
        (["FILE", "--labels", "a"], "only one label"),
        (["FILE", "--labels", "a,,b"], "is empty"),
        (["FILE", "--labels", "a,b,a"], "repeated"),
        (["FILE", "--labels", "a,b", "--column", "body"], "no column 'body'"),
        (["FILE", "--labels", "a,b", "--template", "{title} {label}"], "no column 'title'"),
        (["FILE", "--labels", "a,b", "--words", "terrible"], "LABEL=VALUE"),
        (["FILE", "--labels", "a,b", "--prior", "flat"], "--prior cannot be 'flat'"),
        (
            ["FILE", "--labels", "a,b", "--min-probability", "80"],
            "--min-probability cannot be 80. It is a fraction, so for 80% give 0.8.",
        ),
        (["FILE", "--labels", "a,b", "--precision", "100"], "--precision cannot be 100.0. Input should be less"),
        (["FILE", "--labels", "a,b", "--shots", "4"], "--examples"),
        (["FILE", "--labels", "a,b", "-o", "FILE"], "also an input"),
        (["FILE", "--labels", "a,b", "--pieces", "--overflow", "shorten"], "--pieces contradicts --overflow shorten"),
        (["FILE", "--task", "missing.toml"], "missing.toml"),
        (["FILE", "--labels", "a,b"], "no model directory '/no/such/model'"),
    ],
)
def test_invalid_input_gives_one_message_before_model_loads(run_cli, reviews, arguments, message):
    code, out, err = run_cli(
        "classify", "-m", "/no/such/model", *(reviews if argument == "FILE" else argument for argument in arguments)
    )
    [line] = [line for line in err.splitlines() if not line.startswith("The texts of")]
    assert (code, out) == (2, "")
    assert message in line


def test_help_imports_nothing_heavy():
    program = (
        "import sys, bothways.cli.main as cli\n"
        "cli.app(['classify', '--help'], standalone_mode=False)\n"
        "assert not {'numpy', 'scipy', 'sklearn', 'torch', 'transformers'} & set(sys.modules)"
    )
    assert (
        "--labels" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    )


def test_instruct_model_classifies_example_file(run_cli):
    example = Path(__file__).parents[2] / "examples" / "reviews.csv"
    code, out, _ = run_cli(
        "classify", example, "--labels", "negative,positive", "-m", "HuggingFaceTB/SmolLM2-135M-Instruct"
    )
    predictions = [row["prediction"] for row in csv.DictReader(io.StringIO(out))]
    expected = ["positive", "negative"] * 6
    assert code == 0
    assert sum(a == b for a, b in zip(predictions, expected, strict=True)) >= 10


def test_advice_on_examples_file_names_no_layout_option(run_cli, reviews, tmp_path):
    (tmp_path / "e.csv").write_text("Good,up\nBad,down\n")
    code, _, err = run_cli("classify", reviews, "--examples", tmp_path / "e.csv")
    assert code == 2
    assert "with a header" in err
    assert "--no-header" not in err


def test_summary_counts_truncated_rows_and_names_remedy(run_cli, reviews, tiny_directory):
    err = run_cli("classify", reviews, "--labels", "a,b", "-m", tiny_directory, "--overflow", "shorten")[2]
    assert "Shortened to fit the model: 1 of 6 rows. To read all of each text, give --overflow pieces." in err
    assert "With a note: 2 of 6 rows." in err


@pytest.mark.parametrize(("options", "dtype"), [([], "bfloat16"), (["--dtype", "float32"], "float32")])
def test_dtype_option_overrides_saved_dtype(classify, reviews, tmp_path, run_cli, options, dtype):
    classify("--text", "a", "--labels", "a,b", "--method", "direct", "--dtype", "bfloat16", "--save", tmp_path / "old")
    assert run_cli("classify", reviews, "--classifier", tmp_path / "old", "--save", tmp_path / "new", *options)[0] == 0
    assert Classifier.load(tmp_path / "new").dtype == dtype


def test_command_does_not_import_scikit_learn(tiny_directory):
    program = (
        "import sys, bothways.cli.main as cli\n"
        "cli.app(sys.argv[1:], standalone_mode=False)\n"
        "assert not {'sklearn', 'matplotlib', 'ray'} & set(sys.modules)"
    )
    arguments = ["classify", "--text", "a", "--labels", "a,b", "--method", "direct", "-m", tiny_directory]
    subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, check=True)
