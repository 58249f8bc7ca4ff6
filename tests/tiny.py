"""Tiny random models and tokenizers, and a slow reference implementation of scoring."""

import json
from functools import cache, partial

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
)

import bothways
from bothways.models.protocols import Request

BASE_CONFIG = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,  # large enough for a wrong mask or position to show
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": None,
}
_T5_CONFIG = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0}
_T5_CONFIG |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
_BART_CONFIG = {
    "d_model": 32,
    "init_std": 0.2,
    "max_position_embeddings": 256,
    "pad_token_id": 1,
    "decoder_start_token_id": 2,
}
_BART_CONFIG |= {
    f"{stack}_{name}": size
    for stack in ("encoder", "decoder")
    for name, size in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 48))
}
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_CORPUS = [
    "It was great. It was terrible. This is about the text, and the label is positive or negative.",
    "Review: the film was good, the food was bad, and shipping of the ship card took a day in New York City.",
    "Classify the text. Answer with one of these labels. Write a text. Category: Text: Label:",
]


def build_causal_model(family, seed=0, **settings):
    """A random model of a transformers family. A setting of ... omits that entry of BASE_CONFIG."""
    settings = {name: value for name, value in (BASE_CONFIG | settings).items() if value is not ...}
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **settings)).eval()


def build_encoder_decoder(family, seed=0, **settings):
    """A random model that is configured as T5 is, or as BART is."""
    sizes = _T5_CONFIG if family.endswith("t5") else _BART_CONFIG
    torch.manual_seed(seed)
    return AutoModelForSeq2SeqLM.from_config(
        AutoConfig.for_model(family, **{"vocab_size": 64, **sizes, **settings})
    ).eval()


def build_byte_tokenizer(**settings):
    """Like GPT-2's: it can encode any text, and adds no start token."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=_SPECIAL_TOKENS, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(_CORPUS, trainer)
    settings = {"bos_token": _SPECIAL_TOKENS[0], "eos_token": _SPECIAL_TOKENS[0]} | settings
    return PreTrainedTokenizerFast(tokenizer_object=backend, **settings)


def build_sentencepiece_tokenizer(**settings):
    """Like Llama 2's, it adds a start token and a first space. Letters outside ASCII are unknown to it."""
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = decoders.Metaspace(prepend_scheme="first")
    alphabet = ["\n", *map(chr, range(33, 127))]
    trainer = trainers.BpeTrainer(
        special_tokens=["<unk>", "<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(_CORPUS, trainer)
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token="<unk>", bos_token="<s>", eos_token="</s>", **settings
    )


def build_t5_tokenizer():
    """Like T5's, it adds a first space and an end token, and reads a line break as a space. It knows only ASCII."""
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    backend.normalizer = normalizers.Replace("\n", " ")
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    backend.decoder = decoders.Metaspace()
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    alphabet = list(map(chr, range(33, 127)))
    trainer = trainers.BpeTrainer(special_tokens=[*special.values()], initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(_CORPUS, trainer)
    backend.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=backend, **special)


def build_bart_tokenizer():
    """Like BART's, it can encode any text, and puts it between a start and an end token."""
    tokenizer = build_byte_tokenizer(eos_token=_SPECIAL_TOKENS[2], pad_token=_SPECIAL_TOKENS[1])
    tokenizer.backend_tokenizer.post_processor = processors.RobertaProcessing(
        (_SPECIAL_TOKENS[2], 2), (_SPECIAL_TOKENS[0], 0)
    )
    return tokenizer


def build_language_model(tokenizer, **settings):
    return bothways.load(build_causal_model("llama", vocab_size=len(tokenizer), **settings), tokenizer=tokenizer)


def build_scripted_model(lm, score):
    """A model with the tokenizer of `lm`, whose total score is score(context, continuation), both given as text."""

    class ScriptedScorer:
        def score(self, requests, reuse=()):
            texts = [[decode(ids) for ids in request] for request in requests]
            return [
                np.full(len(continuation), score(*pair) / len(continuation))
                for pair, (_, continuation) in zip(texts, requests, strict=True)
            ]

    decode = cache(lm.encoder.decode)
    return bothways.LanguageModel(
        ScriptedScorer(), lambda: lm.encoder, name="scripted", context_length=256, vocabulary_size=10**6
    )


def record_requests(monkeypatch, lm):
    """Return a list to which every request that `lm` scores is appended."""
    recorded = []

    def score_and_record(method, requests, reuse=()):
        requests = [Request(*map(tuple, request)) for request in requests]
        recorded.extend(requests)
        return method(requests, reuse)

    for name in ("score", "score_greedy", "read"):
        monkeypatch.setattr(lm, name, partial(score_and_record, getattr(lm, name)))
    return recorded


def compute_reference_scores(model, context, continuation):
    """Return per-token log-probabilities from one unoptimized forward pass."""
    if model.config.is_encoder_decoder:
        source, target = (torch.tensor([ids], device=model.device) for ids in (context, continuation))
        decoder_input = torch.tensor([[model.config.decoder_start_token_id, *continuation[:-1]]], device=model.device)
        with torch.no_grad():
            logits = model(input_ids=source, decoder_input_ids=decoder_input, use_cache=False).logits
        return logits.float().log_softmax(dim=-1).gather(2, target[..., None]).flatten().cpu().numpy()
    tokens = torch.tensor([[*context, *continuation]], device=model.device)
    with torch.no_grad():
        logprobs = model(input_ids=tokens, use_cache=False).logits[0].float().log_softmax(dim=-1)
    return np.array([logprobs[len(context) - 1 + t, token].item() for t, token in enumerate(continuation)])


def record_row_counts(monkeypatch, owner, method):
    """Return a list to which the token or state count of each call to an engine method is appended."""
    counts, original = [], getattr(owner, method)

    def call_and_count(self, tensor, **options):
        counts.append(tensor.numel() if tensor.dtype == torch.long else len(tensor))
        return original(self, tensor, **options)

    monkeypatch.setattr(owner, method, call_and_count)
    return counts


def build_encoder(family, *, is_nli, seed=0, **settings):
    """A random NLI model, or a bare encoder. "deberta-v2" is configured as DeBERTa-v3 is."""
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3}
    sizes |= {"num_attention_heads": 4, "max_position_embeddings": 128, "initializer_range": 0.3, "pad_token_id": 0}
    if family == "deberta-v2":
        sizes |= {"relative_attention": True, "position_buckets": 16, "share_att_key": True, "pooler_hidden_size": 32}
        sizes |= {"pos_att_type": ["p2c", "c2p"], "position_biased_input": False, "norm_rel_ebd": "layer_norm"}
    if is_nli:
        names = dict(enumerate(["contradiction", "neutral", "entailment"]))
        sizes |= {"id2label": names, "label2id": {name: index for index, name in names.items()}}
    torch.manual_seed(seed)
    auto_class = AutoModelForSequenceClassification if is_nli else AutoModel
    return auto_class.from_config(AutoConfig.for_model(family, **sizes | settings)).eval()


def build_bert_tokenizer():
    """Like BERT's, it puts a separator after each text of a pair. It knows ASCII, and the words of the corpus."""
    backend = Tokenizer(models.BPE(unk_token="[UNK]"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    special = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
    alphabet = ["\n", *map(chr, range(33, 127))]
    trainer = trainers.BpeTrainer(special_tokens=[*special.values()], initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(_CORPUS, trainer)
    backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    names = ["input_ids", "token_type_ids", "attention_mask"]
    return PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=names, **special)


def save_encoder(directory, family, *, pooling=None, tokenizer=None, seed=0):
    """Save an NLI model or, with `pooling`, a sentence-transformers model."""
    tokenizer = tokenizer or build_bert_tokenizer()
    build_encoder(family, is_nli=not pooling, seed=seed, vocab_size=len(tokenizer)).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    if pooling:
        paths = {"Transformer": "", "Pooling": "1_Pooling"}
        modules = [{"type": f"sentence_transformers.models.{name}", "path": path} for name, path in paths.items()]
        (directory / "modules.json").write_text(json.dumps(modules))
        (directory / "1_Pooling").mkdir()
        (directory / "1_Pooling" / "config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    return directory
