"""By default a long text is read whole, up to a limit, at a cost that is linear in its length."""

import warnings

import pytest
from numpy.testing import assert_allclose

from bothways import Classifier, Task
from bothways.inference.chunking import MAX_TEXT_CHARACTERS
from tests import tiny

LABELS = ["billing", "delivery"]
FILLER = "The film was good, and it took a day in New York City. "
DECISIVE = "I was charged twice."


@pytest.fixture
def scripted_lm(tiny_lm):
    """A model that slightly prefers "delivery" on filler, and strongly prefers "billing" on the decisive sentence."""

    def score(context, continuation):
        return 4.0 * ("billing" in continuation) if "charged" in context else 0.6 * ("delivery" in continuation)

    return tiny.build_scripted_model(tiny_lm, score)


@pytest.mark.parametrize("position", [0, 0.5, 1])
@pytest.mark.parametrize("sentence_count", [50, 200])
def test_decisive_sentence_outweighs_filler_at_any_position(scripted_lm, sentence_count, position):
    before = round(position * sentence_count)
    text = FILLER * before + DECISIVE + " " + FILLER * (sentence_count - before)
    with warnings.catch_warnings(action="error"):
        predictions = Classifier(LABELS, scripted_lm, "direct").classify([text, FILLER * sentence_count])
    assert predictions.labels == ["billing", "delivery"]
    assert all(note.startswith("scored in ") for note in predictions.notes)


def test_model_reads_every_word_once(scripted_lm, monkeypatch):
    words = [f"w{index}x" for index in range(3000)]
    requests = tiny.record_requests(monkeypatch, scripted_lm)
    Classifier(LABELS, scripted_lm, "direct").predict([" ".join(words)])
    contexts = dict.fromkeys(request.context for request in requests)
    decode = scripted_lm.encoder.decode
    assert [word for context in contexts for word in decode(context[1:]).split()] == words


def test_text_past_limit_is_read_at_both_ends_with_warning(scripted_lm, monkeypatch):
    text = "First. " + FILLER * (30 * MAX_TEXT_CHARACTERS // len(FILLER)) + DECISIVE
    requests = tiny.record_requests(monkeypatch, scripted_lm)
    with pytest.warns(UserWarning, match="1 of 1 texts were too long"):
        (note,) = Classifier(LABELS, scripted_lm, "direct").classify([text]).notes
    assert f"shortened to its start and end, without {len(text) - MAX_TEXT_CHARACTERS:,} characters" in note
    read = "".join(map(scripted_lm.encoder.decode, {request.context for request in requests}))
    assert "First." in read
    assert DECISIVE in read
    assert len(read) < 1.2 * MAX_TEXT_CHARACTERS


@pytest.mark.parametrize("settings", [{"overflow": "shorten"}, {"max_text_tokens": 50}])
def test_requested_truncation_warns(scripted_lm, settings):
    classifier = Classifier(model=scripted_lm, task=Task(LABELS, method="direct", **settings))
    with pytest.warns(UserWarning, match="were shortened"):
        assert classifier.predict([FILLER * 50 + DECISIVE]).tolist() == ["delivery"]


@pytest.mark.parametrize("method", ["auto", "direct", "channel"])
def test_short_text_scores_do_not_depend_on_overflow(tiny_t5, method):
    texts = [FILLER, DECISIVE]
    default, truncating = (Classifier(LABELS, tiny_t5, method, overflow=overflow) for overflow in (None, "shorten"))
    assert_allclose(default.predict_log_proba(texts), truncating.predict_log_proba(texts), atol=1e-5)


def test_long_run_of_emoji_is_split_by_its_transliterated_length(tiny_t5):
    (note,) = Classifier(LABELS, tiny_t5, "direct").classify(["🙂🙁" * 100]).notes
    assert note.startswith("scored in ")
    assert "shortened" not in note


@pytest.mark.parametrize("opening", ["", "<html><head>"])
def test_style_sheet_of_long_mail_is_skipped(scripted_lm, monkeypatch, opening):
    style = (
        "<STYLE type='text/css'><!--"
        + "".join(f"td > .c{index} {{ margin: 0 }}" for index in range(900))
        + "--></style>"
    )
    requests = tiny.record_requests(monkeypatch, scripted_lm)
    classifier = Classifier(LABELS, scripted_lm, "direct")
    assert classifier.predict([f"{opening}{style}<p>{DECISIVE}</p>"]).tolist() == ["billing"]
    assert not any("margin" in scripted_lm.encoder.decode(request.context) for request in requests)
    assert classifier.predict([style]).tolist() == ["delivery"]
