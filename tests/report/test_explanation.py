import re

import pytest

from bothways.explanation.explanation import Explanation, Omission, Word
from bothways.report.explanation import print_explanation


def build_explanation(effects):
    text = " ".join(effects)
    spans = [("text", *match.span(), match[0]) for match in re.finditer(r"\S+", text)]
    return Explanation(
        *({"text": text}, "faulty", "faulty", "late", 0.4, {"words": 0.0, "direct": 0.4}),
        probabilities={"faulty": 0.6, "late": 0.4},
        directions={},
        words=[Word(*span, 0.0, 0.0) for span in spans],
        omissions=[Omission(*span, effects[span[3]], 0.5) for span in spans],
        left_out="words",
        **{"prompts": [], "notes": [], "multi_label": False, "model": "a model", "quantity": "a quantity"},
    )


def render_headline(effects, path):
    build_explanation(effects).save_report(path)
    return re.search(r"<h1.*?</h1>", path.read_text(encoding="utf-8"), re.DOTALL)[0]


@pytest.mark.parametrize(
    ("effects", "expected_words"),
    [
        ({"parcel": -0.9, "is": 0.2, "leaks": 0.8}, ["leaks", "parcel"]),
        ({"parcel": -0.9, "is": 0.36, "leaks": 0.28}, ["parcel"]),  # no positive word has a clear lead
        ({"parcel": -2.0, "is": 0.3, "leaks": 0.0}, ["parcel"]),  # the positive word is too weak
        ({"Leaks": 0.9, "leaks": 0.8, "!": 2.0}, ["Leaks"]),
        ({"parcel": -0.01, "is": 0.05}, []),
    ],
)
def test_headline_names_only_leading_words(effects, expected_words, tmp_path):
    headline = render_headline(effects, tmp_path / "page.html")
    assert re.findall("<bdi>(.*?)</bdi>", headline) == ["faulty", "late", *expected_words]


def test_sections_without_content_are_omitted(tmp_path, capsys):
    explanation = build_explanation({"leaks": 0.8})  # it has no directions and no prompts, as from an embedding model
    explanation.save_report(tmp_path / "page.html")
    print_explanation(explanation)
    for output in ((tmp_path / "page.html").read_text(encoding="utf-8"), capsys.readouterr().out):
        assert "leaks" in output
        assert not re.search("Both directions|Each direction|prompts that were scored", output)
