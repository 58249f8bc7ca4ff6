"""Every example in the manual runs, with tiny random models in place of those that it names."""

import shutil
import tomllib
from pathlib import Path

import pytest

import bothways
from tests import tiny
from tests.docs import commands
from tests.docs.pages import PAGES, ROOT, Page, get_page_name
from tests.lm_eval.conftest import isolate_harness  # noqa: F401 (an autouse fixture)

NEEDS = ("server", "cluster", "gpu", "data", "install")
CAUSAL = ("openai-community/gpt2", "openai-community/gpt2-large")
CHAT = ("HuggingFaceTB/SmolLM2-135M-Instruct",)
ENCODER_DECODERS = ("google/flan-t5-small", "google/flan-t5-base", "google/flan-t5-large")


@pytest.fixture(scope="module")
def causal_directory(tmp_path_factory):
    directory, tokenizer = tmp_path_factory.mktemp("causal"), tiny.build_byte_tokenizer()
    model = tiny.build_causal_model(
        "llama", vocab_size=len(tokenizer), num_hidden_layers=1, max_position_embeddings=1024
    )
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def chat_directory(tmp_path_factory, causal_directory):
    directory = shutil.copytree(causal_directory, tmp_path_factory.mktemp("chat"), dirs_exist_ok=True)
    tiny.build_byte_tokenizer(chat_template=tiny.CHATML).save_pretrained(directory)
    return directory


@pytest.fixture
def run_page(tmp_path, monkeypatch, run_cli, causal_directory, chat_directory, tiny_t5_directory, tiny_ensemble):
    """Run a page's code blocks in order in a new directory, as a reader would in a clone."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    # A directory takes precedence over a hub model of the same name.
    stand_ins = {CAUSAL: causal_directory, CHAT: chat_directory, ENCODER_DECODERS: tiny_t5_directory}
    for model_names, directory in stand_ins.items():
        for name in model_names:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).symlink_to(directory)
    monkeypatch.chdir(tmp_path)

    def run_page(page):
        namespace = {}
        for block in page.iter_blocks():
            try:
                _run_block(block, namespace, run_cli)
            except (Exception, SystemExit) as error:
                raise AssertionError(f"The example at {block.location} fails: {error!r}") from error

    return run_page


def _run_block(block, namespace, run_cli):
    assert block.needs in (None, *NEEDS), f"A block can need only one of: {', '.join(NEEDS)}."
    if block.language in ("sh", "console"):
        for pipeline in commands.split_pipelines(block):
            if block.needs:
                for argv in pipeline:
                    commands.parse_command(argv)
            else:
                commands.run_pipeline(pipeline, run_cli)
    elif block.language == "python":
        code = compile(block.code, block.location, "exec")
        if not block.needs:
            exec(code, namespace)
    elif block.language == "toml":
        Path("shown.toml").write_text(block.code, encoding="utf-8")
        if "questions" in tomllib.loads(block.code):
            bothways.classify_file("shown.toml", "examples/restaurant.csv", "shown.csv")
        else:
            bothways.Classifier(task="shown.toml").fit(*_make_examples(bothways.Task.read("shown.toml"))).predict(
                ["Fine."]
            )
    else:
        assert block.language in ("text", "yaml"), "Name the block's language. Output and formulas are `text`."


def _make_examples(task):
    labels = task.labels * (task.shots or 1)
    return [f"Text {number}" for number in range(len(labels))], labels


@pytest.mark.filterwarnings("ignore::UserWarning")  # a random model's answers trigger them
@pytest.mark.parametrize("page", [page for page in PAGES if any(page.iter_blocks())], ids=get_page_name)
def test_page_examples_run(page, run_page):
    run_page(page)


@pytest.mark.parametrize(
    "example",
    [
        "```sh\nbothways classify examples/reviews.csv --labels a,b --gone\n```",
        "```console\n$ cat examples/reviews.csv | bothways classify - --labels a,b --column gone\n```",
        "```sh\ncat examples/gone.csv\n```",
        "```sh\npython -m benchmarks accuracy --data DIRECTORY --gone\n```",
        "```sh\npython -m benchmarks.accuracy\n```",
        "```python\nimport bothways\nbothways.gone\n```",
        "```toml\nlabels = ['a', 'b']\ngone = true\n```",
        "<!-- needs server -->\n```sh\nbothways classify big.csv --method gone\n```",
        "<!-- needs server -->\n```sh\nbothways gone\n```",
        "<!-- needs luck -->\n```sh\nbothways --version\n```",
        "```\nbothways --version\n```",
    ],
)
def test_run_page_detects_broken_example(example, run_page, tmp_path):
    (tmp_path / "broken.md").write_text(example)
    with pytest.raises(AssertionError, match=r"The example at broken.md:\d fails"):
        run_page(Page(tmp_path / "broken.md"))
