"""Times lm-eval or cappr in a subprocess. cappr needs an older transformers, so it gets a virtual environment."""

import json
import site
import subprocess
import sys
import venv
from contextlib import nullcontext, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import time_call

_CAPPR_REQUIREMENTS = ("cappr[hf]==0.9.6", "transformers==4.47.1")  # the oldest whose tokenizers runs on Python 3.14
_TRIAL_STRIDE = 8  # the batch size is selected on every eighth text


class Workload(NamedTuple):
    """Every text with every verbalizer, after the demonstrations. One space joins the parts."""

    direction: str
    demonstrations: str
    texts: list[str]
    verbalizers: list[str]

    def get_sides(self):
        return (self.texts, self.verbalizers) if self.direction == "direct" else (self.verbalizers, self.texts)

    def build_pairs(self):
        prefixes, suffixes = self.get_sides()
        return [
            (f"{self.demonstrations} {prefix}".lstrip(), f" {suffix}") for prefix in prefixes for suffix in suffixes
        ]


def time_peer(name, model_name, start_token, workloads):
    """Return (seconds, log-probabilities) for each workload, at the faster of the peer's two batch sizes."""
    python = _install_cappr() if name == "cappr" else sys.executable
    job = json.dumps([name, model_name, start_token, workloads])
    return json.loads(subprocess.check_output([python, "-m", __name__], input=job, text=True))


def _install_cappr():
    """The environment also sees the packages of this one, so that torch is the same."""
    directory = Path(__file__).resolve().parent / ".peers" / "cappr"
    python, stamp = directory / "bin" / "python", directory / "installed"
    requirements, site_packages = [*_CAPPR_REQUIREMENTS, f"torch=={version('torch')}"], site.getsitepackages()
    expected_stamp = "\n".join([*requirements, *site_packages])
    if not stamp.exists() or stamp.read_text() != expected_stamp:
        venv.create(directory, clear=True, symlinks=True, with_pip=True)
        (next(directory.glob("lib/*/site-packages")) / "project.pth").write_text("\n".join(site_packages))
        pip = [python, "-m", "pip", "install", "--quiet", "--no-warn-conflicts", "--disable-pip-version-check"]
        subprocess.run([*pip, *requirements], stdout=sys.stderr, check=True)
        stamp.write_text(expected_stamp)
    return python


def _build_lm_eval_scorer(model, tokenizer, start_token):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    lm = HFLM(model, tokenizer=tokenizer)

    def score_workload(workload, batch_size):
        lm.batch_size_per_gpu = batch_size
        pairs = [(start_token + prefix, suffix) for prefix, suffix in workload.build_pairs()]
        results = lm.loglikelihood([Instance("loglikelihood", {}, pair, 0) for pair in pairs], disable_tqdm=True)
        return [log_probability for log_probability, _ in results]

    return score_workload, (4, 16)


def _build_cappr_scorer(model, tokenizer, start_token):
    from cappr.huggingface.classify import cache, log_probs_conditional

    def score_workload(workload, batch_size):
        prefixes, suffixes = workload.get_sides()
        if workload.demonstrations:
            context = cache((model, tokenizer), start_token + workload.demonstrations, logits_all=False)
        else:
            context, prefixes = nullcontext((model, tokenizer)), [start_token + prefix for prefix in prefixes]
        with context as model_and_tokenizer:
            scores = log_probs_conditional(
                prefixes,
                suffixes,
                model_and_tokenizer,
                batch_size=batch_size // 4,  # of prefixes: it holds the logits of all their suffixes at once
                batch_size_completions=batch_size,
                show_progress_bar=False,
            )
        return [sum(token_scores) for by_suffix in scores for token_scores in by_suffix]

    return score_workload, (8, 32)


def _run_job(name, model_name, start_token, workloads):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(model_name, use_safetensors=True).float().eval()
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    adds_start_token = tokenizer.decode(tokenizer("a")["input_ids"]).startswith(start_token)
    build_scorer = _build_cappr_scorer if name == "cappr" else _build_lm_eval_scorer
    score_workload, batch_sizes = build_scorer(model, tokenizer, "" if adds_start_token else start_token)
    score_workload(Workload("direct", "", ["A warm-up"], ["for the model ."]), batch_sizes[0])
    for workload in map(Workload._make, workloads):
        trial = workload._replace(texts=workload.texts[::_TRIAL_STRIDE])
        _, batch_size = min((time_call(score_workload, trial, size)[0], size) for size in batch_sizes)
        yield time_call(score_workload, workload, batch_size)


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        timings = list(_run_job(*json.load(sys.stdin)))
    print(json.dumps(timings))
