import pytest

from bothways import InputError
from bothways.config.config import Config
from bothways.config.dataset import Dataset

LABELS = ["a", "b"]


@pytest.mark.parametrize(
    "settings",
    [
        {"multi_label": True, "correction": "batch"},
        {"multi_label": True, "shots": 2},
        {"multi_label": True, "none_of_these": True},
        {"tuning": "prompt", "none_of_these": True},
        {"tuning": "prompt", "correction": "generated"},
        {"tuning": "head", "precision": 0.9},
        {"none_of_these": True, "precision": 0.9},
    ],
)
def test_conflict_error_names_both_settings(settings):
    with pytest.raises(InputError, match="".join(f"(?=.*`{name})" for name in settings)):
        Config(LABELS, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": 0.9}, "there are none"),
        ({"precision": 90}, "cannot be 90"),
        ({"tuning": "head", "method": "channel"}, "its method is direct"),
        ({"tuning": "lora"}, "`tuning` cannot be 'lora'"),
        ({"learning_rate": 0}, "`learning_rate` cannot be 0"),
    ],
)
def test_invalid_settings_are_refused_without_model(settings, message):
    with pytest.raises(InputError, match=message):
        Dataset().validate(Config(LABELS, **settings))


def test_tuning_sets_default_method_and_model():
    configs = [Config(LABELS, tuning=tuning) for tuning in ("prompt", "head", "transformation")]
    assert [config.method for config in configs] == ["channel", "direct", "direct"]
    assert configs[0].model_name == "openai-community/gpt2"
