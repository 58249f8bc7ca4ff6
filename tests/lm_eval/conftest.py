import json
from functools import partial

import pytest

pytest.importorskip("lm_eval")

TEXTS = ["the film was good", "the food was bad, and shipping took a day", "It was great.", "New York City", "a card"]
LABELS = ["positive", "negative", "positive or negative"]


@pytest.fixture(scope="module", autouse=True)
def isolate_harness(tmp_path_factory):
    """The harness would ask the hub, list the installed packages, and read its thousands of built-in tasks."""
    from lm_eval.tasks import TaskManager

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        patch.setattr("datasets.config.HF_HUB_OFFLINE", True)
        patch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path_factory.getbasetemp() / "datasets")
        patch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)
        patch.setattr("lm_eval.tasks.TaskManager", partial(TaskManager, include_defaults=False))
        patch.setattr("lm_eval.evaluator.TaskManager", partial(TaskManager, include_defaults=False))
        yield


@pytest.fixture(scope="session")
def tasks(tmp_path_factory):
    """The paths of task files by name. All tasks read the same local data file."""
    directory = tmp_path_factory.mktemp("tasks")
    rows = [{"text": text, "label": index % 3} for index, text in enumerate(TEXTS)]
    (directory / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    choice = {"output_type": "multiple_choice", "doc_to_choice": LABELS, "doc_to_target": "label"}
    choice |= {"doc_to_text": "Review: {{text}}\nLabel:"}
    continuation = {"output_type": "loglikelihood", "doc_to_target": " {{text}}"}
    settings = {
        "few_shot": choice | {"num_fewshot": 2},
        "fixed_shots": choice | {"num_fewshot": 2, "fewshot_config": {"sampler": "first_n"}},
        "over_long": choice | {"doc_to_text": "{{(text ~ ' ') * 30}}\nLabel:"},
        "continuation": continuation | {"doc_to_text": "Text:\n"},
        "no_context": continuation | {"doc_to_text": ""},
        "rolling": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "{{text * 20}}"},
        "writing": {"output_type": "generate_until", "doc_to_text": "text", "doc_to_target": "text"},
    }
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(directory / "rows.jsonl")}}}
    for name, task_settings in settings.items():
        task = {"task": name, "test_split": "test", "fewshot_split": "test"} | data | task_settings
        (directory / f"{name}.yaml").write_text(json.dumps(task))  # JSON is YAML
    return {name: str(directory / f"{name}.yaml") for name in settings}
