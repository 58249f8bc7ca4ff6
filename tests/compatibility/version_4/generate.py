"""Writes the fixtures in this directory. It runs against release 0.2.0, and no later code:

    python -m tests.compatibility.version_4.generate

They are saved classifiers of version 4, a saved survey of version 1 and task files of version 2. An existing one is
never overwritten. All texts and labels here are model-written and model-labelled.
"""

import json
import random
import shutil
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from bothways import Classifier, Task, classify_file
from bothways.models.spec import ModelIdentity, ModelSpec
from bothways.training import ensemble
from tests import tiny
from tests.compatibility.answers import TINY_MODEL, VERSION_4, collect_answers
from tests.compatibility.version_1.generate import LABELS, SHARE_TEXTS, X, Y, write_csv, write_json

# Paths relative to this directory. A scorer stores its model's path as it was given.
CAUSAL, EMBEDDING, NLI = "../version_1/tiny_model", "models/embedding", "models/nli"
TINY_ENSEMBLE = replace(
    ensemble.DEFAULT_ENSEMBLE,
    language_model=ModelIdentity(ModelSpec(CAUSAL)),
    students=(ModelSpec(EMBEDDING),),
    **dict.fromkeys(["embedding", "multilingual_embedding"], ModelSpec(EMBEDDING)),
    **dict.fromkeys(["entailment", "large_entailment", "multilingual_entailment"], ModelSpec(NLI)),
)
# The tiny tokenizers know few words, so the first two texts count as English, and the third as another language.
TEXTS = ["the film was good", "Still waiting.", "Die Rechnung ist zu hoch.", ""]
FITTED = {"fit": (X, Y), "share_texts": SHARE_TEXTS}

# By name: the classifier's own model, and the arguments of `write_classifier`.
CLASSIFIERS = {
    "ensemble": (CAUSAL, {"labels": [*LABELS, "other"]}),
    "ensemble_fitted": (CAUSAL, {"precision": 0.4, **FITTED}),
    "ensemble_multi_label": (CAUSAL, {"multi_label": True}),
    "ensemble_language_model": (CAUSAL, {"language_model": CAUSAL}),
    "entailment": (NLI, {"model": NLI, "none_of_these": True}),
    "embedding_ordinal": (EMBEDDING, {"model": EMBEDDING, "ordinal": True, "parents": {"returns": "delivery"}}),
    "posterior": (CAUSAL, {"model": CAUSAL, "method": "posterior", "evidence": "texts", "fit": (X[:4],)}),
    "tuning_prompt": (CAUSAL, {"model": CAUSAL, "tuning": "prompt", "soft_tokens": 2, "steps": 2, "fit": (X, Y)}),
}
# Together these give each setting that version 2 adds a value other than its default.
TASKS = {
    "ensemble": {"language_model": CAUSAL, "ordinal": True, "parents": {"returns": "delivery"}},
    "posterior": {"method": "posterior", "evidence": "model", "overflow": "shorten"},
}


def write_classifier(directory, own_model, labels=LABELS, fit=None, share_texts=(), **settings):
    classifier = Classifier(labels, dtype="float32", **settings)
    (classifier.fit(*fit) if fit else classifier).save(directory)
    write_answers(directory, own_model, share_texts)


def write_answers(directory, model, share_texts):
    answers = collect_answers(Classifier.load(directory, model), TEXTS, share_texts)
    fixture = {"model": model, "texts": TEXTS, "share_texts": share_texts, "answers": answers}
    write_json(directory / "expected.json", fixture)


def write_student(directory):
    generator = random.Random(0)
    write_csv(Path("large.csv"), [["text"], *([f"{generator.choice(X)} {index}"] for index in range(2000))])
    teacher = Classifier(LABELS, EMBEDDING).fit(X, Y)
    classify_file(teacher, "large.csv", "large-out.csv", distill=True, save=directory)
    assert json.loads((directory / "classifier.json").read_bytes())["distillation"]
    write_answers(directory, EMBEDDING, SHARE_TEXTS)


def write_survey(directory):
    classifier = Classifier(model=CAUSAL, task=VERSION_4 / "tasks" / "survey.toml")
    classify_file(classifier, VERSION_4 / "tasks" / "input.csv", VERSION_4 / "tasks" / "survey.json", save=directory)


def main():
    if not (VERSION_4 / "models").exists():
        tiny.save_encoder(VERSION_4 / EMBEDDING, "bert", pooling="mean_tokens")
        tiny.save_encoder(VERSION_4 / NLI, "deberta-v2")
    for name, settings in TASKS.items():
        if not (path := VERSION_4 / "tasks" / f"{name}.toml").exists():
            path.write_text(Task(LABELS, **settings).to_toml())
    ensemble.DEFAULT_ENSEMBLE = TINY_ENSEMBLE
    # A saved classifier records its own model's absolute path, which should not be that of a checkout.
    with tempfile.TemporaryDirectory() as root:
        shutil.copytree(TINY_MODEL, Path(root, "version_1", "tiny_model"))
        with chdir(shutil.copytree(VERSION_4 / "models", Path(root, "version_4", "models")).parent):
            for name, (model, arguments) in CLASSIFIERS.items():
                if not (VERSION_4 / "classifiers" / name).exists():
                    write_classifier(VERSION_4 / "classifiers" / name, model, **arguments)
            for name, write_fixture in {"classifiers/student": write_student, "survey": write_survey}.items():
                if not (VERSION_4 / name).exists():
                    write_fixture(VERSION_4 / name)


if __name__ == "__main__":
    main()
