import json
import logging
import re
import sys

import pytest
from lm_eval.loggers.utils import get_git_commit_hash

from bothways import LanguageModel
from bothways.lm_eval.launcher import launch_harness


@pytest.fixture(autouse=True)
def isolate_logging(monkeypatch):
    """The harness would keep writing to this test's captured stream."""
    logger = logging.getLogger("lm_eval")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")


def test_default_backend_is_bothways(run_cli, tasks, tiny_directory, tmp_path, monkeypatch):
    calls, score = [], LanguageModel.score_greedy
    monkeypatch.setattr(LanguageModel, "score_greedy", lambda *call: calls.append(1) or score(*call))
    (tmp_path / "hf.yaml").write_text("model: hf\ndevice: cpu")
    (tmp_path / "open.yaml").write_text("num_fewshot: 2")
    cases = [
        ("bothways", ["--batch_size", "auto"]),
        ("bothways", ["run", "--config", tmp_path / "open.yaml"]),
        ("hf", ["--model", "hf", "--device", "cpu"]),
        ("hf", ["-C", tmp_path / "hf.yaml"]),
    ]
    tables = set()
    for number, (model, options) in enumerate(cases):
        calls.clear()
        output = tmp_path / str(number)
        code, out, _ = run_cli(
            "lm-eval", *options, "-a", f"pretrained={tiny_directory}", "-t", tasks["few_shot"], "-o", output
        )
        [saved] = [json.loads(path.read_text()) for path in output.rglob("*.json")]
        assert (code, saved["model_source"], bool(calls)) == (0, model, model == "bothways")
        [line] = re.findall(r"\| few_shot.*", out)
        assert f"{saved['results']['few_shot']['acc,none']:.4f}" in line
        assert "| Stderr" in out
        tables.add(line)
    assert len(tables) == 1


def test_invalid_tasks_exit_with_message(run_cli, tasks, tiny_directory):
    for task, message in [("nothing", "Tasks not found: nothing"), (tasks["writing"], "generate text: 'writing'")]:
        code, _, err = run_cli("lm-eval", "--model_args", f"pretrained={tiny_directory}", "--tasks", task)
        assert code == 2
        assert message in err


def test_help_is_forwarded_only_with_harness_arguments(run_cli):
    assert "Needs the lm-eval extra" in run_cli("lm-eval", "--help")[1]
    assert "--num_fewshot" in run_cli("lm-eval", "run", "--help")[1]


def test_missing_extra_names_install_command(run_cli, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("bothways.lm_eval")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "lm_eval", None)
    code, _, err = run_cli("lm-eval", "--tasks", "any")
    assert code == 2
    assert re.search(r"needs the lm-eval extra.*pip install.*lm.eval", err)


def test_model_name_as_backend_is_rejected_early(run_cli):
    code, _, err = run_cli("lm-eval", "--model", "openai-community/gpt2", "--tasks", "nothing")
    assert (code, "give --model_args pretrained=openai-community/gpt2" in err) == (2, True)


def test_git_is_silent_outside_repository(tasks, tiny_directory, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lm_eval.evaluator.get_git_commit_hash", get_git_commit_hash)  # as in a new process
    launch_harness(["-a", f"pretrained={tiny_directory}", "-t", tasks["continuation"]])
    out, err = capfd.readouterr()
    assert ("| continuation" in out, "fatal" in err) == (True, False)
