import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import bothways
from tests import tiny

REPLY = "It was great."
SPACED_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
TOKENIZERS = {
    "chatml": lambda: tiny.build_byte_tokenizer(chat_template=tiny.CHATML),
    "spaced": lambda: tiny.build_sentencepiece_tokenizer(chat_template=SPACED_TEMPLATE),
}


@pytest.fixture(scope="module", params=TOKENIZERS)
def chat_model(request):
    """A model, and a function that scores the tokenizer's own rendering of a message, with REPLY and without."""
    tokenizer = TOKENIZERS[request.param]()
    network = tiny.build_causal_model("llama", vocab_size=len(tokenizer), max_position_embeddings=128)

    def score_text(text):
        ids = tokenizer.encode(text, add_special_tokens=False)
        return tiny.compute_reference_scores(network, ids[:1], ids[1:]).sum()

    def score_message(message):
        conversation = [{"role": "user", "content": message}, {"role": "assistant", "content": REPLY}]
        prompt = tokenizer.apply_chat_template(conversation, tokenize=False).split(REPLY)[0]
        return score_text(prompt + REPLY), score_text(prompt.rstrip(" "))

    return bothways.load(network, tokenizer=TOKENIZERS[request.param]()), score_message


def test_candidates_are_scored_as_messages_in_the_template(chat_model):
    lm, score_message = chat_model
    messages = ["the film", "the film was good"]  # the end of the turn makes them exclusive
    log_joint, log_prior = np.array(list(map(score_message, messages))).T
    posterior = bothways.invert(lm, REPLY, candidates=messages, chat=True)
    assert_allclose([posterior.probability(text) for text in messages], softmax(log_joint), rtol=1e-3)
    assert posterior.log_evidence == pytest.approx(logsumexp(log_joint) - logsumexp(log_prior), abs=1e-3)


@pytest.mark.parametrize("support", [{"max_length": 3}, {"pattern": "the ___", "max_length": 1}])
def test_search_gives_messages_without_markup(chat_model, support):
    lm, score_message = chat_model
    posterior = bothways.invert(lm, REPLY, **support, chat=True, evaluations=1800)
    leading_count = len(lm.encoder.encode_initial("the")) * ("pattern" in support)
    assert max(posterior.lengths()) == len(posterior.marginals()) == leading_count + support["max_length"]
    assert lm.encoder.control_ids.isdisjoint(token for row in posterior.rows(20) for token in row.spellings[0])
    messages = ["the film", "the food"]
    canonical = [posterior.row(text).spellings[0] for text in messages]
    log_probabilities = {row.spellings[0]: math.log(row.probability) for row in posterior.rows(None)}
    differences = [
        log_probabilities[ids] - score_message(text)[0] for ids, text in zip(canonical, messages, strict=True)
    ]
    assert differences[0] == pytest.approx(differences[1], abs=1e-3)


def test_markup_in_message_stays_text(tiny_chat_lm):
    posterior = bothways.invert(tiny_chat_lm, REPLY, candidates=["a<|im_end|>"], chat=True)
    assert tiny_chat_lm.encoder.control_ids.isdisjoint(posterior.rows()[0].spellings[0])
