"""A command whose outputs would overwrite its inputs or each other fails before a model is loaded."""

from pathlib import Path

import pytest

from bothways import Classifier


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("classify in.csv --classifier saved -o saved/classifier.json", "also an input"),
        ("classify in.csv --classifier saved/classifier.json -o saved/classifier.json", "also an input"),
        ("classify in.csv --labels a,b --save saved -o saved/classifier.json", "--output and --save"),
        ("classify in.csv --labels a,b --save out.csv -o ./out.csv", "--output and --save"),
        ("classify in.csv --labels a,b --save r.csv --to-label r.csv", "--to-label and --save"),
        ("classify in.csv --labels a,b -o r.csv --to-label r.csv", "--output and --to-label"),
        ("classify in.csv --labels a,b --to-label in.csv", "also an input"),
        ("classify classifier.json --labels a,b --save .", "not a saved classifier"),
        ("tune classifier.json -o .", "not a saved classifier"),
        ("compare in.csv --save a.html --report a.html", "--report and --save"),
    ],
)
def test_conflicting_paths_fail_and_change_nothing(run_cli, tmp_path, tiny_lm, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("text,label\ngood,a\nbad,b\n")
    Path("classifier.json").write_text('[{"text": "good", "label": "a"}, {"text": "bad", "label": "b"}]')
    Classifier(["a", "b"], tiny_lm, "direct").save("saved")

    def read_files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = read_files()
    code, _, err = run_cli(*command.split(), "-m", "/no/such/model")
    assert (code, read_files()) == (2, before)
    assert message in err
