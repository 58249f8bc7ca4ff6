import pytest

from bothways.inference.language import detect_language
from bothways.models.spec import ModelCache
from bothways.training.ensemble import DEFAULT_ENSEMBLE


@pytest.fixture(scope="module")
def encoder():
    """The real tokenizer, since its vocabulary decides. No weights are read."""
    return ModelCache().get_or_load(DEFAULT_ENSEMBLE.entailment).encoder


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The parcel came late.", "english"),
        ("Myocardial infarction, dyspnea, tachycardia", "english"),
        ("@xqzw @kjhg #zzyzx #qwrt great http://t.co/xkcd/qwpo", "english"),
        ("Yummmm", "english"),
        ("12345 😍", "english"),
        ("I have no idea what they meant by that ツ", "english"),
        ("Der Zug hatte gestern wieder Verspätung.", "other"),
        ("Barangnya bagus sekali dan pengiriman cepat.", "other"),
        ("Плохо", "other"),
        ("Ticket 88: 无法登录", "other"),
    ],
)
def test_language_is_detected_by_script_and_vocabulary(text, expected, encoder):
    assert detect_language({"text": text}, encoder) == expected
