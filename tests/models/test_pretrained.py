"""The hub's libraries read their settings on import, so each case has a separate process."""

import subprocess
import sys

import pytest

from tests.models.mock_hub import COMMIT, NAME, build_environment, serve_hub

# It loads the model once for each line that it is sent.
LOAD_SCRIPT = f"""
import sys, bothways
for _ in sys.stdin:
    lm = bothways.load("{NAME}")
    print(lm.revision, round(lm.logprob([("It was", " great")])[0], 3), flush=True)
"""
FAILING_LOAD_SCRIPT = """
import sys, bothways
try:
    bothways.load(sys.argv[1])
except bothways.InputError as error:
    print(error, "torch" in sys.modules)
"""


def test_hub_is_contacted_only_for_missing_files_and_silently(tiny_directory, tiny_lm, tmp_path):
    expected = f"{COMMIT}/float32 {round(tiny_lm.logprob([('It was', ' great')])[0], 3)}\n"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        serve_hub(tiny_directory) as (address, requested_paths),
        subprocess.Popen(
            [sys.executable, "-c", LOAD_SCRIPT], env=build_environment(address, tmp_path), text=True, **pipes
        ) as child,
    ):

        def load_and_list_requests():
            requested_paths.clear()
            print(file=child.stdin, flush=True)
            assert child.stdout.readline() == expected, child.communicate()
            return list(requested_paths)

        assert load_and_list_requests()
        assert not load_and_list_requests()
        for pattern in ("model.safetensors", "tokenizer*.json"):  # as after an interrupted download
            for file in tmp_path.glob(f"hub/*/snapshots/*/{pattern}"):
                file.unlink()
            assert load_and_list_requests()
        assert child.communicate() == ("", "")


@pytest.mark.parametrize(
    ("case", "message"),
    [("offline", "unset HF_HUB_OFFLINE"), ("unreachable", "cannot be reached"), ("misspelt", "Check its name")],
)
def test_unavailable_model_fails_before_torch_import(case, message, tiny_directory, tmp_path):
    def load(name, **settings):
        command, env = (
            [sys.executable, "-c", FAILING_LOAD_SCRIPT, name],
            build_environment(address, tmp_path, **settings),
        )
        return subprocess.run(command, env=env, capture_output=True, text=True)

    with serve_hub(tiny_directory) as (address, requested_paths):
        if case != "unreachable":
            process = load(NAME, HF_HUB_OFFLINE="1") if case == "offline" else load("owner/tinny")
    if case == "unreachable":
        process = load(NAME)
    assert message in process.stdout
    assert process.stdout.endswith(" False\n")
    assert (process.stderr, len([path for path in requested_paths if "owner" in path])) == ("", case == "misspelt")
