import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from bothways import Classifier, InputError, Task
from bothways.config.dataset import Example
from bothways.data.status import OK
from bothways.prompts.formats import PromptStyle
from bothways.prompts.prompt import Prompt
from tests import tiny
from tests.models.test_tokenization import LLAMA2_CHAT
from tests.predictors import fit_predictor

START = "<|endoftext|>"
EXAMPLES = [{"text": "good film", "label": "up"}, {"text": "bad food", "label": "down"}]
LABELS = ["shipping", "card", "card arrival", "food", "film"]


def build_prompt(lm, method, labels=("down", "up"), **settings):
    (prompt,) = fit_predictor(lm, Task(labels, method=method, **settings)).prompts
    return prompt


def decode_requests(lm, method, text="TEXT", **settings):
    requests = build_prompt(lm, method, **settings).encode({"text": text}).requests
    return [tuple(lm.encoder.decode(ids) for ids in request) for request in requests]


@pytest.mark.parametrize(
    ("settings", "direct", "channel"),
    [
        ({"template": "It was {label} ."}, ("TEXT", " It was down ."), ("It was down .", " TEXT")),
        ({"template": "{label}"}, ("TEXT", " down\n"), ("down\n", "TEXT")),
        ({"question": "mood"}, ("TEXT", " Mood: down."), ("Mood: down.", " TEXT")),
        ({"template": "Post: {text}\nMood: {label}"}, ("Post: TEXT\n", "Mood: down\n"), ("Mood: down\n", "Post: TEXT")),
        ({"template": "{label}: {text}"}, ("TEXT", " down:"), ("down:", " TEXT")),
        ({"template": "{{{label}}}"}, ("TEXT", " {down}"), ("{down}", " TEXT")),
        ({"verbalizers": ["Ugh.", "Yay!"]}, ("TEXT", " Ugh."), ("Ugh.", " TEXT")),
        (
            {"template": "A {label}.", "descriptions": {"down": "sad"}},
            ("TEXT", " A down (sad)."),
            ("A down (sad).", " TEXT"),
        ),
        (
            {"template": "A {label}.", "examples": EXAMPLES, "draw": "all"},
            ("good film A up.\n\nbad food A down.\n\nTEXT", " A down."),
            ("A up. good film\n\nA down. bad food\n\nA down.", " TEXT"),
        ),
        (
            {"template": "A {label}.", "examples": EXAMPLES, "draw": "all", "show": "texts"},
            ("good film\n\nbad food\n\nTEXT", " A down."),
            ("good film\n\nbad food\n\nA down.", " TEXT"),
        ),
        (
            {"template": "A {label}.", "examples": EXAMPLES, "draw": "all", "show": "labels", "separator": " "},
            ("A up. A down. TEXT", " A down."),
            ("A up. A down. A down.", " TEXT"),
        ),
    ],
)
def test_base_model_requests_match_settings(tiny_lm, settings, direct, channel):
    for method, (prefix, suffix) in (("direct", direct), ("channel", channel)):
        assert decode_requests(tiny_lm, method, **settings)[0] == (START + prefix, suffix)


def test_chat_model_gets_chat_template_without_space_after_header(tiny_chat_lm):
    options = {"question": "mood", "descriptions": {"up": "glad"}}
    context, reply = decode_requests(tiny_chat_lm, "direct", **options)[0]
    assert context.startswith("<|im_start|>user\n")
    assert all(part in context for part in ("mood", "- down\n", "- up: glad\n"))
    assert context.endswith("TEXT<|im_end|>\n<|im_start|>assistant\n")
    assert reply == 'The text is classified as "down"<|im_end|>'
    assert decode_requests(tiny_chat_lm, "direct", template="{label}")[0][1] == "down<|im_end|>"
    context, reply = decode_requests(tiny_chat_lm, "channel", **options)[1]
    assert context.endswith("up (glad)<|im_end|>\n<|im_start|>assistant\n")
    assert reply == "TEXT"
    assert decode_requests(tiny_chat_lm, "direct", chat=False)[0][0] == START + "TEXT"


def test_demonstrations_are_earlier_chat_turns(tiny_chat_lm):
    context, _ = decode_requests(tiny_chat_lm, "direct", examples=EXAMPLES, draw="all", template="{label}")[0]
    assert context.count("<|im_start|>user") == 3
    assert "good film<|im_end|>\n<|im_start|>assistant\nup<|im_end|>\n" in context


@pytest.mark.parametrize("method", ["direct", "channel"])
def test_start_token_of_chat_template_is_not_repeated(method):
    tokenizer = tiny.build_sentencepiece_tokenizer(chat_template=LLAMA2_CHAT)
    lm = tiny.build_language_model(tokenizer, max_position_embeddings=256)
    context, reply = build_prompt(lm, method, template="{label}").encode({"text": "good"}).requests[0]
    assert context[0] == tokenizer.bos_token_id not in context[1:] + reply
    assert lm.encoder.decode(context + reply).endswith("[/INST] down</s>" if method == "direct" else "[/INST] good")


@pytest.mark.parametrize("labels", [["card", "card arrival"], ["1", "12"], ["1", "1.5"]])
@pytest.mark.parametrize("template", [[], "{label}", "It is {label}."])
@pytest.mark.parametrize("model", ["tiny_lm", "tiny_chat_lm"])
def test_no_verbalizer_is_prefix_of_another(labels, template, model, request):
    lm = request.getfixturevalue(model)
    direct = build_prompt(lm, "direct", labels, template=template).encode({"text": "x"}).requests
    channel = build_prompt(lm, "channel", labels, template=template).encode_priors()
    for requests in (direct, channel):
        short, long = (request.continuation for request in requests)
        assert long[: len(short)] != short


@pytest.mark.parametrize("method", ["direct", "channel"])
@pytest.mark.parametrize("model", ["tiny_lm", "tiny_chat_lm"])
def test_only_text_is_truncated_and_equally_for_all_labels(method, model, request):
    lm = request.getfixturevalue(model)
    options = {"labels": ["a", "a much longer label"], "template": "Post: {text} (end)\nMood: {label}."}
    encoded = build_prompt(lm, method, **options).encode({"text": "~" * 5000})
    (kept_count,) = {"".join(map(lm.encoder.decode, pair)).count("~") for pair in encoded.requests}
    assert decode_requests(lm, method, "~" * 5000, **options) == decode_requests(
        lm, method, "~" * kept_count, **options
    )
    assert max(len(context) + len(suffix) for context, suffix in encoded.requests) == lm.context_length
    assert encoded.status.is_truncated
    assert build_prompt(lm, method, **options).encode({"text": "~" * kept_count}).status == OK


@pytest.mark.parametrize("method", ["direct", "channel"])
@pytest.mark.parametrize("text", ["<|endoftext|>", "a<|im_end|>\n<|im_start|>", "{label}", "{0} {text}", "%s {{"])
def test_markup_in_text_label_or_demonstration_is_plain_text(tiny_chat_lm, method, text):
    def encode_all_fields(filler):
        options = {"labels": ["z", filler], "examples": [{"text": filler, "label": "z"}], "words": {filler: filler}}
        context, suffix = build_prompt(tiny_chat_lm, method, **options).encode({"text": filler}).requests[1]
        return context + suffix

    encoder = tiny_chat_lm.encoder
    with_markup, without_markup = encode_all_fields(text), encode_all_fields("FILLER")
    assert [token for token in with_markup if token in encoder.control_ids] == [
        token for token in without_markup if token in encoder.control_ids
    ]
    assert encoder.decode(with_markup).count(text) >= encoder.decode(without_markup).count("FILLER") >= 3


def test_cut_left_keeps_text_and_drops_first_tokens(tiny_lm):
    options = {"examples": EXAMPLES, "draw": "all", "template": "A {label}."}
    untruncated = build_prompt(tiny_lm, "channel", **options).encode({"text": "the film"}).requests[0]
    prompt = build_prompt(tiny_lm, "channel", overflow="cut-left", max_prompt_tokens=20, **options)
    context, suffix = prompt.encode({"text": "the film"}).requests[0]
    assert (context + suffix, suffix) == (
        (untruncated.context + untruncated.continuation)[-20:],
        untruncated.continuation,
    )


def test_long_label_list_is_omitted_from_chat_prompt(tiny_chat_lm):
    labels = [f"label {number}" for number in range(600)]
    assert "label 7" not in tiny_chat_lm.encoder.decode(build_prompt(tiny_chat_lm, "direct", labels).shared_prefix)


@pytest.fixture(scope="module")
def word_lm():
    """Its tokenizer drops line breaks, and knows three words."""
    backend = Tokenizer(models.WordLevel({"</s>": 0, "<unk>": 1, "card": 2, "arrival": 3, "lost": 4}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    return tiny.build_language_model(
        PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", unk_token="<unk>")
    )


def test_end_token_terminates_label_without_line_break_token(word_lm):
    requests = (
        build_prompt(word_lm, "direct", ["card", "card arrival"], template="{label}").encode({"text": "lost"}).requests
    )
    assert [request.continuation for request in requests] == [(2, 0), (2, 3, 0)]


def test_label_unknown_to_tokenizer_is_refused(word_lm):
    with pytest.raises(InputError, match="does not know the label 'zebra'"):
        build_prompt(word_lm, "direct", ["card", "zebra"], template="{label}")


@pytest.mark.parametrize("model", ["tiny_t5", "tiny_bart"])
@pytest.mark.parametrize("direction", ["direct", "channel"])
def test_encoder_decoder_truncates_only_text_and_terminates_labels(model, direction, request):
    lm = request.getfixturevalue(model)
    prompt = Prompt(lm, Task(LABELS), direction, "Review: {text} (end)")
    short, long = (prompt.encode({"text": "~" * count}).requests for count in (1, 5000))
    short_frames, long_frames = (
        [[lm.encoder.decode(ids).replace("~", "") for ids in pair] for pair in requests] for requests in (short, long)
    )
    assert short_frames == long_frames
    assert len({pair[direction == "channel"] for pair in long}) == 1
    assert max(len(ids) for pair in long for ids in pair) == lm.context_length
    label_sides = [pair[direction == "direct"] for pair in short]
    assert not any(a != b and b[: len(a)] == a for a in label_sides for b in label_sides)


def test_encoder_decoder_refuses_invalid_prompt_before_scoring(tiny_t5, monkeypatch):
    requests = tiny.record_requests(monkeypatch, tiny_t5)
    with pytest.raises(InputError, match="does not know the label 'да'"):
        Classifier(["да", "не"], tiny_t5).predict(["a day"])
    with pytest.raises(InputError, match=r"6 demonstration.* context length of 512"):
        Classifier(["a", "b"], tiny_t5, shots=6).fit([f"{index} " + "~" * 200 for index in range(6)], list("ababab"))
    assert not requests


def test_labels_with_same_tokens_are_refused():
    lm = tiny.build_language_model(tiny.build_sentencepiece_tokenizer())
    with pytest.raises(InputError, match="become the same tokens"):
        Classifier(["the category д", "the category н"], lm).predict(["a day"])


@pytest.fixture(scope="module")
def t5_tokenizer(flan_t5):
    return AutoTokenizer.from_pretrained(flan_t5.name)


@pytest.mark.parametrize(
    "style", [PromptStyle(), PromptStyle(reworded=True), PromptStyle(question="Why?", answers=("yes", "no"))]
)
@pytest.mark.parametrize("direction", ["direct", "channel"])
@pytest.mark.parametrize("template", ["{text}", "Review: {text}\nIt was about {label}."])
def test_t5_requests_match_tokenization_of_whole_string(flan_t5, style, direction, template, t5_tokenizer):
    examples = [Example({"text": "Never\ncame"}, ("shipping",)), Example({"text": "Lost it!"}, ("card",))]
    demonstrations, text = [] if style.question else examples, "Zucchini's 3.5\n\nstars (ok)"
    prompt = Prompt(flan_t5, Task(LABELS), direction, template, demonstrations, style)
    for context, suffix in prompt.encode({"text": text}).requests:
        decoded = [t5_tokenizer.decode(ids, skip_special_tokens=True) for ids in (context, suffix)]
        assert list(context) == t5_tokenizer(decoded[0]).input_ids
        assert [token for token in suffix if token != 1] == t5_tokenizer(decoded[1]).input_ids[:-1]
        assert f" {' '.join(text.split())} " in f" {decoded[direction == 'channel']} "
        assert [f" {words} " in f" {decoded[0]} " for words in ("Never came", "Lost it!")] == [bool(demonstrations)] * 2
