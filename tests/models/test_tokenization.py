import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, processors
from transformers import PreTrainedTokenizerFast

from bothways import InputError
from bothways.models.tokenization import Markup, TextEncoder, UserText
from tests import tiny

LLAMA2_CHAT = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]{% else %} {{ m.content }}</s>{% endif %}{% endfor %}"
)


@pytest.fixture(scope="module", params=[tiny.build_byte_tokenizer, tiny.build_sentencepiece_tokenizer])
def lm(request):
    return tiny.build_language_model(request.param())


def test_token_that_spans_boundary_is_split(lm):
    (request,) = lm.requests([("ship", "ping")])
    assert len(lm.encoder.encode_continuation(" shipping")) == 1
    assert "".join(lm.encoder.decode_tokens(request.continuation)) == "ping"
    assert -np.inf < lm.logprob([("the ship", "ping")])[0] < 0


def test_boundary_space_moves_to_suffix(lm):
    first, second = lm.requests([("Review: ", "great"), ("Review:", " great")])
    assert first == second
    assert lm.encoder.decode_tokens(first.continuation) == [" great"]


@given(prefix=st.text("ab.\n ", max_size=6).map("x".__add__), suffix=st.text("ab0.\n ", max_size=6))
def test_requests_decode_to_input_text(lm, prefix, suffix):
    ((context, continuation),) = lm.requests([(prefix, suffix)])
    assert lm.encoder.decode(context[1:] + continuation) == prefix + suffix


def test_prior_and_likelihood_sum_to_joint(lm):
    prior, likelihood, joint = lm.logprob([("", "It was"), ("It was", " great."), ("", "It was great.")])
    assert prior + likelihood == pytest.approx(joint, abs=1e-4)


def test_empty_suffix_has_probability_one(lm):
    assert lm.logprob([("It was", "")]).tolist() == [0]


def build_bos_eos_tokenizer():
    tokenizer = tiny.build_sentencepiece_tokenizer()
    specials = [("<s>", 1), ("</s>", 2)]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=specials)
    return tokenizer


@pytest.mark.parametrize(
    ("build_tokenizer", "start"),
    [
        (tiny.build_byte_tokenizer, "<|endoftext|>"),
        (tiny.build_sentencepiece_tokenizer, "<s>"),
        (build_bos_eos_tokenizer, "<s>"),
        (lambda: tiny.build_byte_tokenizer(bos_token=None), "<|endoftext|>"),
        (lambda: tiny.build_byte_tokenizer(bos_token=None, eos_token="<|im_end|>"), "<|endoftext|>"),  # from the config
    ],
)
def test_sequence_has_exactly_one_start_token(build_tokenizer, start):
    lm = tiny.build_language_model(build_tokenizer())
    (request,) = lm.requests([("", "It was")])
    assert lm.encoder.decode(request.context) == start
    assert lm.encoder.decode(request.continuation) == "It was"


def test_tokenizer_without_start_or_end_token_is_rejected():
    with pytest.raises(InputError, match="no start or end token"):
        TextEncoder(tiny.build_byte_tokenizer(bos_token=None, eos_token=None))


@pytest.mark.parametrize("text", ["a <|endoftext|> b", "<|im_end|>", "<s></s>", "x<think>y"])
def test_special_token_text_is_encoded_as_plain_text(text):
    for tokenizer in (tiny.build_byte_tokenizer(), tiny.build_sentencepiece_tokenizer()):
        tokenizer.add_tokens(AddedToken("<think>", special=False))
        tokenizer.chat_template = tiny.CHATML + "<think>"
        encoder = TextEncoder(tokenizer)
        ids = encoder.encode_continuation(text)
        assert {*tokenizer.added_tokens_decoder}.isdisjoint(ids)
        assert "".join(encoder.decode_tokens(ids)) == text


def test_lone_surrogate_is_scored(lm):
    assert np.isfinite(lm.logprob([("cut \ud83d", " off")])).all()


def test_chat_frames_keep_space_before_reply():
    frames, end = TextEncoder(tiny.build_sentencepiece_tokenizer(chat_template=LLAMA2_CHAT)).get_chat_frames(2)
    assert (frames, end) == (["<s>[INST] ", " [/INST] ", "</s>[INST] ", " [/INST] "], "</s>")


def test_chat_template_date_is_fixed():
    frames, _ = TextEncoder(
        tiny.build_byte_tokenizer(chat_template="{{ strftime_now('%Y') }}" + tiny.CHATML)
    ).get_chat_frames(1)
    assert frames[0].startswith("26 Jul 2024")


def test_chat_template_error_becomes_input_error():
    encoder = TextEncoder(tiny.build_byte_tokenizer(chat_template="{{ raise_exception('needs a system message') }}"))
    with pytest.raises(InputError, match=r"needs a system message.*chat=False"):
        encoder.get_chat_frames(1)


def test_only_user_texts_are_truncated_longest_first(tiny_lm):
    joined = tiny_lm.encoder.encode_segments(
        ["Q: ", UserText("x" * 50), " A: ", UserText("zz"), " end"], is_initial=True, token_budget=10
    )
    assert tiny_lm.encoder.decode(joined.ids) == "Q: xxxxxx A: zz end"
    assert joined.is_truncated
    assert (len(joined.text_ids), joined.text_lengths) == (10, (7, 3))


def test_huge_text_is_not_fully_tokenized(tiny_lm, monkeypatch):
    lengths, opening = [], tiny_lm.encoder.encode_initial
    monkeypatch.setattr(tiny_lm.encoder, "encode_initial", lambda text: lengths.append(len(text)) or opening(text))
    assert tiny_lm.encoder.encode_segments(
        [UserText("It was " * 1_000_000)], is_initial=True, token_budget=100
    ).is_truncated
    assert max(lengths) < 10_000


def test_blank_line_is_tokenized_as_in_running_text(gpt2):
    assert gpt2.encoder.encode_segments(["Good.", "\n\n", "Bad."], is_initial=True).ids == gpt2.encoder.encode_initial(
        "Good.\n\nBad."
    )
    assert sum(*gpt2.requests([("Good.\n\n", "Bad.")]), ()) == gpt2.encoder.start_ids + gpt2.encoder.encode_initial(
        "Good.\n\nBad."
    )


@pytest.mark.parametrize(("finished", "opened"), [("A:final>", "A:"), ("A:final>", "A:final><think>\n")])
def test_reply_frame_matches_completed_reply(finished, opened):
    template = (
        "{% for m in messages %}{{ 'U:' if m.role == 'user' else '" + finished + "' }}{{ m.content }};{% endfor %}"
        "{{ '" + opened + "' if add_generation_prompt }}"
    )
    assert TextEncoder(tiny.build_byte_tokenizer(chat_template=template)).get_chat_frames(1)[0] == ["U:", ";A:final>"]


class PythonTokenizer:
    """A tokenizer without a Rust backend, like Marian's."""

    backend_tokenizer = None

    def __init__(self, tokenizer):
        self.tokenizer = tokenizer

    def __getattr__(self, name):
        return getattr(self.tokenizer, name)


@pytest.mark.parametrize(
    "build_tokenizer", [tiny.build_byte_tokenizer, build_bos_eos_tokenizer, tiny.build_t5_tokenizer]
)
def test_rust_backend_matches_python_wrapper(build_tokenizer):
    configured = build_tokenizer()
    configured.backend_tokenizer.enable_truncation(3)
    configured.backend_tokenizer.enable_padding(length=9)
    direct, plain = TextEncoder(configured), TextEncoder(PythonTokenizer(build_tokenizer()))
    assert (direct.start_ids, direct.end_ids) == (plain.start_ids, plain.end_ids)
    for text in ("It was great.\n\n", " naïve \ud83d", "a</s><|endoftext|>", "the food " * 300):
        for segment in (text, Markup(text), UserText(text)):
            assert (direct.encode_initial(segment), direct.encode_continuation(segment)) == (
                plain.encode_initial(segment),
                plain.encode_continuation(segment),
            )


def test_plain_text_and_markup_are_cached_separately():
    encoder = TextEncoder(tiny.build_byte_tokenizer())
    as_text, as_markup, again = (encoder.encode_initial(text_type("<|im_end|>")) for text_type in (str, Markup, str))
    assert len(as_markup) == 1 < len(as_text)
    assert again == as_text


@pytest.mark.parametrize(
    ("generation", "completed", "history", "expected"),
    [
        ("A:<think>\n", "A:<think>\n", "A:", "A:"),
        ("A:<|START_THINKING|>", "A:<|START_TEXT|>", "A:<|START_TEXT|>", "A:<|START_TEXT|>"),
        ("A:My reasoning steps:\n", "A:", "A:", "A:"),
        ("A:<|channel|>analysis<|message|>", *["A:<|channel|>final<|message|>"] * 3),
        ("A:[THINK]", "A:[THINK][/THINK]", "A:", "A:[THINK][/THINK]"),
        ("A:<think>\n</think>\n", "A:<think>\n</think>\n", "A:", "A:<think>\n</think>\n"),
        ("A:<|channel>thought\n<channel|>", "A:", "A:", "A:<|channel>thought\n<channel|>"),
        ("A:<|START_THINKING|><|END_THINKING|>", "A:", "A:", "A:<|START_THINKING|><|END_THINKING|>"),
        ("A:\n", "A:", "A:", "A:\n"),
    ],
)
@pytest.mark.parametrize("exchange_count", [1, 2])
def test_reply_frame_is_never_inside_reasoning_block(generation, completed, history, expected, exchange_count):
    template = (
        "{% for m in messages %}"
        f"{{{{ 'U:' if m.role == 'user' else {completed!r} if loop.last else {history!r} }}}}"
        "{{ m.content }};{% endfor %}"
        f"{{{{ {generation!r} if add_generation_prompt }}}}"
    )
    frames, _ = TextEncoder(tiny.build_byte_tokenizer(chat_template=template)).get_chat_frames(exchange_count)
    assert frames == ["U:", *[f";{history}", ";U:"] * (exchange_count - 1), f";{expected}"]


def test_single_exchange_template_is_accepted():
    template = "{{ raise_exception('one exchange only') if messages | length > 2 }}" + tiny.CHATML
    frames, _ = TextEncoder(tiny.build_byte_tokenizer(chat_template=template)).get_chat_frames(1)
    assert frames[-1].endswith("assistant\n")


@pytest.mark.parametrize(
    "special_tokens",
    [{}, {"bos_token": "<unk>"}, {"eos_token": "<unk>"}, {"unk_token": None}, {"unk_token": "</s>"}],
)
def test_unknown_id_is_the_emitted_one(special_tokens):
    tokenizer = tiny.build_sentencepiece_tokenizer()
    for name, token in special_tokens.items():
        setattr(tokenizer, name, token)
    lm = tiny.build_language_model(tokenizer)
    assert lm.encoder.unknown_id == tokenizer.convert_tokens_to_ids("<unk>")
    assert lm.encoder.unknown_id in lm.encoder.encode_initial("é")
    assert lm.encoder.unknown_id not in lm.encoder.encode_initial("e")


def test_unknown_start_token_with_unencodable_spelling_is_scored():
    backend = Tokenizer(models.BPE({"<s>": 0, "a": 1, "b": 2}, [], unk_token="<s>"))
    lm = tiny.build_language_model(PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<s>", bos_token="<s>"))
    assert (lm.encoder.unknown_id, lm.encoder.encode_initial("aé")) == (0, (1, 0))
    assert np.isfinite(lm.logprob([("a", "é")])).all()


def test_unknown_id_is_none_if_never_emitted(gpt2):
    tokenizer = tiny.build_byte_tokenizer(unk_token="<|im_end|>")
    assert (gpt2.encoder.unknown_id, TextEncoder(tokenizer).unknown_id) == (None, None)


@pytest.mark.parametrize("build", [tiny.build_byte_tokenizer, tiny.build_sentencepiece_tokenizer])
def test_prefetch_changes_no_ids(build):
    texts = ["It was great.", "", " a\n\n", "a </s> <|im_end|>", "a \ud800 é", "a " * 2000]
    plain, prefetched = TextEncoder(build()), TextEncoder(build())
    prefetched.encode_initial(Markup("</s>"))
    prefetched.prefetch(texts)
    for text in [*texts, *map(Markup, texts)]:
        assert prefetched.encode_initial(text) == plain.encode_initial(text)
