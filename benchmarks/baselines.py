"""Workloads of random tokens, and the baseline for them: padded batches, written with transformers alone."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import cross_entropy, normalize, pad
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer

from bothways.data.status import OK
from bothways.scorers.protocol import ScorerOutput

_ENCODER_TOKENS_PER_BATCH = 32_768


class RandomWorkload(NamedTuple):
    """Every text with every label, after the demonstrations."""

    direction: str
    row_count: int
    label_count: int
    demonstration_length: int = 0  # tokens
    mean_text_length: int = 25

    def build_requests(self, vocabulary_size, max_row_count, seed=0):
        random = np.random.default_rng(seed)

        def sample_tokens(count):
            return tuple(random.integers(vocabulary_size, size=count).tolist())

        prefix, template, min_length = (
            sample_tokens(1 + self.demonstration_length),
            sample_tokens(2),
            self.mean_text_length // 3,
        )
        lengths = random.integers(
            min_length, 2 * self.mean_text_length - min_length, min(self.row_count, max_row_count)
        )
        labels = [template + sample_tokens(2 if self.label_count == 2 else 4) for _ in range(self.label_count)]
        pairs = [(text, label) for text in map(sample_tokens, lengths) for label in labels]
        return [
            (prefix + text, label) if self.direction == "direct" else (prefix + label, text) for text, label in pairs
        ]


class PaddedScorer:
    """A stage of the default cascade: one call to the tokenizer, then padded batches. The model selects the method."""

    def __init__(self, model, tokenizer_directory, labels, prompt):
        """An encoder-decoder takes the tokens around the text, and those of the answers, from the direct `prompt`."""
        self._model, self._tokenizer = model, AutoTokenizer.from_pretrained(tokenizer_directory)
        contexts, self._answers = zip(*prompt.encode({"text": labels[0]}).requests, strict=True)
        index = contexts[0].index(*prompt.encoder.encode_initial(labels[0]), len(prompt.shared_prefix))
        self._labels, self._before, self._after = labels, contexts[0][:index], contexts[0][index + 1 :]

    def score(self, records, shortlists, *, hidden_states=False):
        texts = [record["text"] for record in records]
        if is_embedding_model(self._model):
            embeddings = encode_padded(self._model, self._tokenizer([*texts, *self._labels]).input_ids)
            return ScorerOutput(embeddings[: len(texts)] @ embeddings[len(texts) :].T, [OK] * len(texts))
        all_labels, logits = range(len(self._labels)), np.full((len(texts), len(self._labels)), np.nan)
        pairs = [(row, label) for row, shortlist in enumerate(shortlists) for label in shortlist or all_labels]
        score_pairs = self._score_direct if self._model.config.is_encoder_decoder else self._score_entailment
        text_ids = self._tokenizer(texts, add_special_tokens=False).input_ids
        logits[tuple(np.transpose(pairs))] = score_pairs([(text_ids[row], label) for row, label in pairs])
        return ScorerOutput(logits, [OK] * len(texts))

    def _score_entailment(self, pairs):
        hypotheses = self._tokenizer([f"This example is {label}." for label in self._labels]).input_ids
        start, *_, end = hypotheses[0]
        logits = encode_padded(self._model, [[start, *ids, end, *hypotheses[label][1:]] for ids, label in pairs])
        return logits[:, 0] - logits[:, 1]

    def _score_direct(self, pairs):
        requests = [(self._before + tuple(ids) + self._after, self._answers[label]) for ids, label in pairs]
        return score_padded(self._model, requests, _ENCODER_TOKENS_PER_BATCH * len(self._labels))


def is_embedding_model(model):
    return model.base_model is model and not model.can_generate()


@torch.inference_mode()
def encode_padded(model, sequences):
    """Return a classifier's logits or a bare encoder's mean-pooled embeddings, in batches that are sorted by length."""
    order, outputs = sorted(range(len(sequences)), key=lambda index: -len(sequences[index])), []
    remaining = [sequences[index] for index in order]
    while remaining:
        width = len(remaining[0])
        batch_size = max(1, _ENCODER_TOKENS_PER_BATCH // width)
        batch, remaining = remaining[:batch_size], remaining[batch_size:]
        ids = torch.as_tensor(np.array([[*row, *[-1] * (width - len(row))] for row in batch]), device=model.device)
        output = model(ids.clamp(min=0), attention_mask=(ids >= 0).long())[0].float()
        outputs.append(output if output.ndim == 2 else normalize((output * (ids >= 0)[..., None]).sum(dim=1)))
    return torch.cat(outputs).cpu().numpy()[np.argsort(order)]


def compute_max_error(token_scores, expected_sums):
    return float(np.abs(np.array([scores.sum() for scores in token_scores]) - expected_sums).max())


@torch.inference_mode()
def score_padded(model, requests, tokens_per_batch=8192):
    """Return each request's log-probability. Requests are sorted by length, which keeps the padding small."""
    is_seq2seq = model.config.is_encoder_decoder
    lengths = [len(context) + len(continuation) for context, continuation in requests]
    sort_keys = [(-len(context), context) for context, _ in requests] if is_seq2seq else [-length for length in lengths]
    order, sums = sorted(range(len(requests)), key=sort_keys.__getitem__), np.empty(len(requests))
    score_batch = _score_seq2seq_batch if is_seq2seq else _score_causal_batch
    while order:
        batch_size = max(1, tokens_per_batch // lengths[order[0]])
        batch, order = order[:batch_size], order[batch_size:]
        sums[batch] = score_batch(model, [requests[index] for index in batch]).cpu()
    return sums


def _score_causal_batch(model, requests):
    """The output layer runs only on the scored end of the batch."""
    sequences = [context + continuation for context, continuation in requests]
    width, first = max(map(len, sequences)), min(len(context) for context, _ in requests)
    ids = torch.tensor([sequence + (0,) * (width - len(sequence)) for sequence in sequences], device=model.device)
    spans = torch.tensor([(len(request[0]), sum(map(len, request))) for request in requests], device=model.device)
    logits = model(ids[:, :-1], use_cache=False, logits_to_keep=width - first).logits[:, first - width :]
    scores = logits.float().log_softmax(dim=-1).gather(2, ids[:, first:, None])[..., 0]
    positions = torch.arange(first, width, device=model.device)
    return (scores * ((spans[:, :1] <= positions) & (positions < spans[:, 1:]))).sum(dim=1)


def _score_seq2seq_batch(model, requests):
    """Each distinct context is encoded once."""
    contexts, continuations = zip(*requests, strict=True)
    distinct = {context: index for index, context in enumerate(dict.fromkeys(contexts))}
    sources, targets = (
        pad_sequence(list(map(torch.tensor, sequences)), batch_first=True, padding_value=-100).to(model.device)
        for sequences in (distinct, continuations)
    )
    indices = [distinct[context] for context in contexts]
    encoded = model.get_encoder()(sources.clamp(min=0), attention_mask=sources >= 0).last_hidden_state
    logits = model(
        encoder_outputs=(encoded[indices],),
        attention_mask=sources[indices] >= 0,
        decoder_input_ids=pad(targets[:, :-1].clamp(min=0), (1, 0), value=model.config.decoder_start_token_id),
        use_cache=False,
    ).logits
    return -cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="none").view_as(targets).sum(dim=1)
