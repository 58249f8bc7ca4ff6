import json
import math

import pytest

import bothways


@pytest.fixture
def run_invert(run_cli, tiny_directory):
    return lambda *arguments: run_cli("invert", *arguments, "--model", tiny_directory)


def test_json_matches_library_result(run_invert, tiny_lm):
    settings = ["--length", 2, "--evaluations", 2000, "--seed", 3, "--top", 4, "--samples", 6]
    code, out, err = run_invert(" York", *settings, "--prefix", "It was", "--json")
    result, posterior = json.loads(out), bothways.invert(tiny_lm, " York", length=2, evaluations=2000, seed=3)
    assert (code, err) == (0, "")
    assert (result["kind"], result["converged"]) == ("estimated", False)
    assert result["log_evidence"] == posterior.log_evidence
    assert [(row["text"], row["probability"]) for row in result["top"]] == posterior.top(4)
    assert result["named"][0]["probability"] == posterior.probability("It was") > 0
    assert result["samples"] == posterior.samples(6, seed=3)
    assert [len(tokens) for tokens in result["marginals"]] == [4, 4]


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        (["--tolerance", 0], ["Exact.", "the Prefix is any one token) ="]),
        (
            ["--pattern", "It was ___ .", "--method", "enumerate", "--evaluations", 20],
            ["Bounded", "NOT CONVERGED", "--seconds or --evaluations"],
        ),
        (["--length", 3, "--evaluations", 2000], ["Estimated", "effective sample size", "NOT CONVERGED", "position"]),
        (
            ["--method", "sample", "--evaluations", 900],
            ["--method enumerate certifies"],
        ),
        (
            ["--max-length", 3, "--evaluations", 1500],
            ["uniform prior on the length) =", "by n: 1: 0.", "limit: at least -", "at most 0"],
        ),
        (["--prefix", "[red]It was\x1b"], ['"[red]It was\\u001b": It has']),
    ],
)
def test_output_states_result_kind_and_random_variables(run_invert, arguments, phrases):
    code, out, _ = run_invert(" York", *arguments)
    assert code == 0
    for phrase in [
        *phrases,
        "P(Prefix = p | Suffix = s)",
        "P(Suffix = p | Prefix = s)",
        "ln P(Suffix = s | the Prefix is",
    ]:
        assert phrase in out


def test_suffix_without_space_is_kept_and_warns(run_invert):
    code, out, err = run_invert("York City", "--json")
    assert (code, json.loads(out)["suffix"]) == (0, "York City")
    assert '" York City"' in err
    assert run_invert("York City", "--pattern", "In ___ ")[2] == ""


@pytest.mark.parametrize(
    ("name", "content", "prior"),
    [
        ("a.txt", "New\nOld\n", "model"),
        ("a.txt", "\ufeffNew \r\n\r\nOld\r\nNew\r\n", "model"),
        ("a.csv", "prefix\nNew\nOld\n", "model"),
        ("a.csv", "prefix,prior\nNew,0.75\nOld, 0.25\n,\n", [3, 1]),
        ("a.csv", "Prior;word\n3;New\n1;Old\n", [3, 1]),
        ("a.jsonl", '{"text": "New", "prior": 3}\n{"text": "Old", "prior": 1}\n', [3, 1]),
    ],
)
def test_candidates_are_read_from_each_file_format(run_invert, tiny_lm, tmp_path, name, content, prior):
    (tmp_path / name).write_bytes(content.encode())
    code, out, _ = run_invert(" York", "--candidates", tmp_path / name, "--json")
    expected = bothways.invert(tiny_lm, " York", candidates=["New", "Old"], prior=prior).top()
    assert code == 0
    assert {row["text"]: row["probability"] for row in json.loads(out)["top"]} == pytest.approx(dict(expected))


def test_encoder_decoder_inverts_candidates_under_uniform_prior(run_cli, tiny_t5_directory, tmp_path):
    (tmp_path / "a.txt").write_text("New\nOld\n")
    arguments = ["invert", "York", "--candidates", tmp_path / "a.txt", "--model", tiny_t5_directory]
    code, out, err = run_cli(*arguments, "--prior", "uniform")
    assert (code, err) == (0, "")
    assert "ln P(Suffix = s | the Prefix is one of 2 candidates, under a uniform prior) =" in out
    assert "--prior uniform" in run_cli(*arguments)[2]


def test_named_prefix_that_search_missed_is_in_every_figure(run_invert):
    arguments = [" York", "--length", 2, "--method", "enumerate", "--evaluations", 20, "--top", 1000, "--json"]
    result = json.loads(run_invert(*arguments, "--prefix", "It was")[1])
    assert "It was" in [row["text"] for row in result["top"]]
    assert sum(row["probability"] for row in result["top"]) == pytest.approx(1)
    for row in result["top"] + result["named"]:
        log_joint = row["log_prior"] + row["log_likelihood"]
        assert math.log(row["probability"]) == pytest.approx(log_joint - result["log_evidence"])


def test_chat_option_needs_chat_template(run_invert):
    code, _, err = run_invert("Yes", "--chat")
    assert code == 2
    assert "--chat needs a chat template" in err


def test_first_candidate_is_not_dropped_as_header(run_invert, tmp_path):
    (tmp_path / "a.csv").write_text("New\nOld\nThe\n")
    code, _, err = run_invert(" York", "--candidates", tmp_path / "a.csv")
    assert code == 2
    assert "--no-header" in err
    assert "one of 3 candidates" in run_invert(" York", "--candidates", tmp_path / "a.csv", "--no-header")[1]


def test_invalid_options_exit_2_before_model_loads(run_cli, tmp_path):
    (tmp_path / "a.csv").write_text("prefix,prior\nNew,high\n")
    for arguments, message in [
        (["--candidates", tmp_path / "a.csv"], "prior of 'New'"),
        (["--length", 99], "from 1 to 32"),
        (["--length", 2, "--pattern", "___"], "--length and --pattern each"),
    ]:
        code, out, err = run_cli("invert", " York", *arguments, "--model", "/no/such/model")
        assert (code, out) == (2, "")
        assert message in err
