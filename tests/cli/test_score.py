import csv
import io
import json
import math

import pandas as pd
import pytest

import bothways
from bothways.report.formatting import format_log_probability


@pytest.fixture
def run_score(run_cli, tiny_directory):
    return lambda prefix, suffix, *options: run_cli(
        "score", "--prefix", prefix, "--suffix", suffix, "-m", tiny_directory, *options
    )


def test_json_quantities_match_logprob(run_score, tiny_lm):
    code, out, err = run_score("It was", " great.", "--json")
    result = json.loads(out)
    prior, likelihood, swapped = tiny_lm.logprob([("", "It was"), ("It was", " great."), ("great.", " It was")])
    expected = {"prior": prior, "likelihood": likelihood, "joint": prior + likelihood, "swapped_likelihood": swapped}
    assert (code, err) == (0, "")
    for key, value in expected.items():
        assert result[key]["log_probability"] == pytest.approx(value, abs=1e-4)
        assert sum(token["log_probability"] for token in result[key]["tokens"]) == pytest.approx(value, abs=1e-4)
    assert "".join(token["text"] for token in result["joint"]["tokens"]) == "It was great."


def test_output_names_random_variables(run_score):
    _, out, _ = run_score("New", " York")
    assert 'P(Prefix = "New") ' in out
    assert 'P(Suffix = " York" | Prefix = "New")' in out
    assert 'P(Prefix = "New", Suffix = " York")' in out
    assert 'P(Suffix = " New" | Prefix = "York")' in out


def test_trailing_space_moves_to_suffix_and_missing_space_warns(run_score):
    assert run_score("Review: ", "great") == run_score("Review:", " great")
    code, out, err = run_score("ship", "ping", "--json")
    assert code == 0
    assert -math.inf < json.loads(out)["likelihood"]["log_probability"] < 0
    assert '"shipping"' in err


def test_output_escapes_markup_and_control_characters(run_score):
    _, out, _ = run_score("[bold]a\x1b[31m", " <|endoftext|>")
    assert "[bold]a" in out
    assert "\x1b" not in out


def test_empty_prefix_has_probability_one_and_empty_suffix_is_rejected(run_score):
    assert json.loads(run_score("", "It", "--json")[1])["prior"]["probability"] == 1
    assert run_score("It", "")[:2] == (2, "")


@pytest.mark.parametrize(
    ("log_probability", "text"),
    [(0, "1.00000"), (math.log(8.5e-7), "8.5e-07"), (math.log(9.99e-5), "1.0e-04"), (-2000, "2.6e-869")],
)
def test_format_log_probability_does_not_underflow(log_probability, text):
    assert format_log_probability(log_probability) == text


def test_encoder_decoder_pair_has_likelihoods_only(run_cli, tiny_t5, tiny_t5_directory):
    arguments = "score", "--prefix", "a card", "--suffix", "good", "-m", tiny_t5_directory
    code, out, err = run_cli(*arguments, "--json")
    result, expected = json.loads(out), tiny_t5.logprob([("a card", "good"), ("good", "a card")])
    assert (code, err, result["prior"], result["joint"]) == (0, "", None, None)
    actual = [result[key]["log_probability"] for key in ("likelihood", "swapped_likelihood")]
    assert actual == pytest.approx(expected, abs=1e-4)
    assert "prior" not in run_cli(*arguments)[1]


@pytest.fixture
def score_file(run_cli, tiny_directory, tmp_path):
    def score_file(content, *options):
        (tmp_path / "in.csv").write_text(content)
        return run_cli("score", tmp_path / "in.csv", "-m", tiny_directory, *options)

    return score_file


@pytest.mark.parametrize(
    ("content", "options", "pair"),
    [
        ("id,text\n7,It was good\n", [], ("", "It was good")),
        ("id,Prefix,Suffix\n7,It was, good\n", [], ("It was", " good")),
        ("id,prefix,text\n7,It was,good\n", ["--join", " "], ("It was", " good")),
        ("id,a,b\n7,It was, good\n", ["--prefix-column", "a", "--column", "b"], ("It was", " good")),
        ("id,text\n7,good\n", ["--prefix", "It was "], ("It was", " good")),
    ],
)
def test_file_rows_keep_their_cells_and_match_logprob(score_file, tiny_lm, content, options, pair):
    code, out, err = score_file(content, *options)
    (row,) = csv.DictReader(io.StringIO(out))
    assert (code, row["id"], "No space" in err) == (0, "7", False)
    assert float(row["log_probability"]) == pytest.approx(tiny_lm.logprob([pair])[0], abs=1e-4)


def test_missing_space_in_file_warns_once(score_file):
    err = score_file("prefix,suffix\nIt was, good\nship,ping\nNew,York\n")[2]
    assert (err.count("No space"), '"shipping"' in err, "--join" in err) == (1, True, True)


def test_words_in_bits_match_library_and_avoid_used_names(score_file, tiny_lm):
    _, out, err = score_file("word,text\nx,It was good\ny,\n", "--unit", "word", "--bits", "--json")
    rows, expected = list(map(json.loads, out.splitlines())), bothways.score(tiny_lm, ["It was good"], unit="word")
    assert [(row["word"], row["word_2"]) for row in rows] == [("x", "It"), ("x", "was"), ("x", "good"), ("y", None)]
    nats = [row["surprisal"] * math.log(2) for row in rows[:3]]
    assert nats == pytest.approx([row["surprisal"] for row in expected], abs=1e-4)
    assert "1 row(s) have the note: the text is empty" in err


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx"])
def test_parquet_rows_expand_to_one_per_token(run_cli, tiny_directory, tmp_path, suffix):
    pd.DataFrame({"item": [1, 2], "text": ["It was", "a"]}).to_parquet(tmp_path / "in.parquet")
    output = tmp_path / f"out{suffix}"
    assert run_cli("score", tmp_path / "in.parquet", "--unit", "token", "-o", output, "-m", tiny_directory)[0] == 0
    frame = pd.read_parquet(output) if suffix == ".parquet" else pd.read_excel(output, engine="openpyxl")
    assert frame[["item", "position", "token"]].to_numpy().tolist() == [[1, 1, "It"], [1, 2, " was"], [2, 1, "a"]]
    assert frame.position.dtype.kind == "i"


@pytest.mark.parametrize("options", [[], ["--unit", "token"], ["--unit", "word"], ["--json"]])
def test_terminal_output_escapes_control_characters(score_file, monkeypatch, options):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    code, out, _ = score_file("id,text\n1,It was \x1b[2J\u202e\n2,\n", *options)
    assert (code, "surprisal" in out, "was" in out, "\x1b[2J" in out, "\u202e" in out) == (0, True, True, False, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--suffix", " a"], "either a file"),
        (["--prefix-column", "context"], "no column 'context'"),
        (["--prefix-column", "text", "--prefix", "a"], "contradicts"),
        (["--prefix-column", "text"], "holds the prefixes"),
        (["-o", "out.txt"], "End it in .csv"),
    ],
)
def test_invalid_options_exit_2_before_model_loads(score_file, tmp_path, options, message):
    code, out, err = score_file("text\na ship\n", *options, "-m", tmp_path / "absent")
    assert (code, out, message in err) == (2, "", True)
