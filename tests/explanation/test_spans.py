import pytest
from hypothesis import given
from hypothesis import strategies as st

from bothways.explanation import spans

TEXTS = st.text(st.sampled_from("ab .!\n,'漢。\u0301\u200d🙂\x1b\u202e"), max_size=120)


def get_texts(record, span_list):
    return [span.get_text(record) for span in span_list]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It's well-made, at 3.50?!", ["It's", "well-made", ",", "at", "3.50", "?!"]),
        ("このカメラは最高", ["こ", "の", "カメラ", "は", "最", "高"]),
        ("مرحبا، हिन्दी", ["مرحبا", "،", "हिन्दी"]),
        ("👨‍👩‍👧👍🏽🇫🇷", ["👨‍👩‍👧", "👍🏽", "🇫🇷"]),
    ],
)
def test_find_words_splits_any_script(text, expected):
    assert get_texts({"text": text}, spans.find_words({"text": text})) == expected


def test_group_sentences_splits_at_sentence_ends():
    record = {"a": 'See example.com now. He said "no." Why?\nNext', "b": "很好。不好。"}
    expected = ["See example.com now.", 'He said "no."', "Why?", "Next", "很好。", "不好。"]
    assert get_texts(record, spans.group_sentences(record, spans.find_words(record), 9)) == expected


def test_locate_chunks_skips_repetitions_in_the_omitted_range():
    chunks = spans.locate_chunks({"text": "ab ab ab ab"}, [{"text": "ab"}] * 2, omitted=range(3, 8))
    assert [chunk.offsets["text"] for chunk in chunks] == [0, 9]


@given(TEXTS, st.integers(1, 5))
def test_words_and_sentences_cover_the_text_within_max_count(text, max_count):
    record = {"text": f"a{text}"}
    words = spans.find_words(record)
    sentences = spans.group_sentences(record, words, max_count)
    assert len(sentences) <= max_count
    for span_list in (words, sentences):
        assert "".join("".join(get_texts(record, span_list)).split()) == "".join(record["text"].split())
