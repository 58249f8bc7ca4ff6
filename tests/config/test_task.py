import json
import tomllib

import pytest

from bothways import InputError, Task

# As version 1 was released. This text must open, unchanged, in every later version.
VERSION_1 = r"""
version = 1
labels = ["negative", "positive"]
model = "openai-community/gpt2"
method = "channel"
question = "sentiment"
template = ["{title}: {body}\nIt was {label}."]
chat = false
correction = "content-free"
content_free = ["N/A"]
per_token = true
min_probability = 0.6
shots = 1
draw = "random"
demonstrations = "ensemble"
show = "texts"
seed = 7
separator = " "
end_token = true
max_text_tokens = 112
max_example_tokens = 128
max_prompt_tokens = 256
overflow = "cut-left"
words = {negative = ["terrible", "bad"]}
verbalizers = {positive = ["I loved it."]}
descriptions = {negative = "a complaint"}
prior = {negative = 1.0, positive = 3.0}
examples = [{title = "Café", body = "\"007\"", label = "positive"}, {title = "", body = "no label"}]
"""


def read_task(tmp_path, text, encoding="utf-8"):
    (tmp_path / "task.toml").write_text(text, encoding=encoding)
    return Task.read(tmp_path / "task.toml")


def test_version_1_opens_whole_and_round_trips(tmp_path):
    task = read_task(tmp_path, VERSION_1)
    assert json.loads(task.model_dump_json(exclude_unset=True)) | {"version": 1} == tomllib.loads(VERSION_1)
    assert read_task(tmp_path, task.to_toml()) == task


def test_byte_order_mark_and_crlf_are_accepted(tmp_path):
    assert read_task(tmp_path, VERSION_1.replace("\n", "\r\n"), "utf-8-sig") == read_task(tmp_path, VERSION_1)


def test_short_forms_equal_long_forms(tmp_path):
    task = read_task(
        tmp_path, 'version = "1"\nlabels = [1, 2]\ntemplate = "A {label}"\nwords = {1 = "one"}\nprior = [1, 3]'
    )
    assert task == Task(["1", "2"], template=["A {label}"], words={"1": ["one"]}, prior={"1": 1, "2": 3})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('version = 3\nlabels = ["a", "b"]', "has version 3"),
        ('labels = ["a", "b"]\ntemplates = []', "no setting 'templates'"),
        ('labels = ["a", "b"]\nself = 1', "no setting 'self'"),
        ('labels = ["a", "b"]\ntemplate = 3', "`template` cannot be 3"),
        ('labels = ["a", "b"]\nshots = -1', "`shots` cannot be -1"),
        ('labels = ["a", "b"]\nexamples = "file.csv"', "must be a table"),
        ('labels = ["a", "b"]\n[words]\nmethod = "direct"', "Unknown labels in `words`: 'method'"),
        ('parents = {a = "y"}\n[labels]\nx = ["a", "b"]', "gives parents both"),
        ("labels = [a, b]", "not TOML.*line 1"),
        ('labels = ["a", "b"]\ntemplate = 3\nexamples = [{text = "x"}]', "`template` cannot be 3"),
        ("", "no labels"),
    ],
)
def test_invalid_file_is_explained(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_task(tmp_path, text)


def test_per_label_lists_follow_file_labels_when_labels_are_overridden(tmp_path):
    task = read_task(tmp_path, 'labels = ["no", "yes"]\nwords = ["bad", "good"]\nprior = [9, 1]')
    swapped = Task.read(tmp_path / "task.toml", labels=["yes", "no"])
    assert (
        (swapped.words, swapped.prior)
        == (task.words, task.prior)
        == ({"no": ("bad",), "yes": ("good",)}, {"no": 9, "yes": 1})
    )


def test_labels_match_in_any_unicode_normal_form():
    task = Task(["ne\u0301gatif", "positif"], examples=[{"text": "x", "label": "n\u00e9gatif"}])
    assert task.examples[0]["label"] == task.labels[0]
    assert task.get_words(task.labels[0]) == ("n\u00e9gatif",)
