"""Models with the default classifier's shapes and random weights, and a tokenizer and texts for them."""

import json
import string

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from benchmarks.baselines import is_embedding_model
from benchmarks.harness import generate_labels
from bothways.models.libraries import silence_transformers

LABELS = ("business", "science", "sports", "world")
_PROMPT_WORDS = "This example is about Classify the text . Labels : , Text The best label for"
_SPECIAL_TOKENS = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "cls_token": "<s>"}
_KNOWN_WORD_COUNT, _WORD_COUNT = 4000, 10_000  # a rarer word is split into syllables
MIN_VOCABULARY_SIZE = 4224  # more than the tokenizer's
_MEDIAN_WORDS_PER_TEXT = 20

_DEBERTA = {"model_type": "deberta-v2", "vocab_size": 128_100, "id2label": {0: "entailment", 1: "not_entailment"}}
_DEBERTA |= {"relative_attention": True, "position_buckets": 256, "share_att_key": True, "norm_rel_ebd": "layer_norm"}
_DEBERTA |= {"pos_att_type": ["p2c", "c2p"], "position_biased_input": False}
_LLAMA = {"model_type": "llama", "vocab_size": 128_256, "num_key_value_heads": 2, "tie_word_embeddings": True}
_T5 = {"model_type": "t5", "vocab_size": 32_128, "feed_forward_proj": "gated-gelu", "decoder_start_token_id": 0}
_MINILM = {"model_type": "bert", "vocab_size": 30_522}
_MPNET = {"model_type": "mpnet", "vocab_size": 30_527, "max_position_embeddings": 514}
# By name: the auto class, the settings, the number of layers, the hidden size, and the feed-forward size.
SHAPES = {
    "Llama 1B": ("AutoModelForCausalLM", _LLAMA, 16, 2048, 8192),
    "Flan-T5 Base": ("AutoModelForSeq2SeqLM", _T5, 12, 768, 2048),
    "DeBERTa-v3 Base": ("AutoModelForSequenceClassification", _DEBERTA, 12, 768, 3072),
    "DeBERTa-v3 Large": ("AutoModelForSequenceClassification", _DEBERTA, 24, 1024, 4096),
    "MPNet Base": ("AutoModel", _MPNET, 12, 768, 3072),
    "MiniLM-L6": ("AutoModel", _MINILM, 6, 384, 1536),
}


def build_model(name, options):
    """Return a float32 model on --device, with at most --layers layers and a hidden size of at most --width."""
    class_name, settings, layer_count, full_width, inner_width = SHAPES[name]
    width = min(full_width, options.width)
    inner_width, layer_count = inner_width * width // full_width, min(layer_count, options.layers)
    head_count = max(2, width // (32 if settings is _MINILM else 64))
    if settings is _T5:
        sizes = {"d_model": width, "d_ff": inner_width, "num_layers": layer_count, "num_heads": head_count}
    else:
        sizes = {"hidden_size": width, "intermediate_size": inner_width, "num_hidden_layers": layer_count}
        sizes |= {"num_attention_heads": head_count, "pooler_hidden_size": width}
    sizes["vocab_size"] = max(MIN_VOCABULARY_SIZE, settings["vocab_size"] * width // full_width)
    torch.manual_seed(0)
    with torch.device(options.device):
        config = transformers.AutoConfig.for_model(**settings | sizes)
        return getattr(transformers, class_name).from_config(config).eval()


def build_tokenizer(*, is_seq2seq):
    """Return a SentencePiece-like tokenizer in which frequent words have low ids."""
    words = [*_PROMPT_WORDS.split(), *LABELS, *generate_labels(_KNOWN_WORD_COUNT)]
    pieces = [*_SPECIAL_TOKENS.values(), "▁", *string.printable.strip(), *(word[:2] for word in generate_labels(50))]
    pieces += [f"▁{word}" for word in words]
    backend = Tokenizer(models.Unigram([(piece, -10.0) for piece in pieces], unk_id=2))
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    backend.decoder = decoders.Metaspace()
    template = "$A </s>" if is_seq2seq else "<s> $A </s>"
    backend.post_processor = processors.TemplateProcessing(template, f"{template} $B </s>", [("</s>", 1), ("<s>", 3)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **_SPECIAL_TOKENS)


def save_model(model, directory):
    """Save it with its tokenizer. A bare encoder is saved as a sentence-transformers model with mean pooling."""
    with silence_transformers():
        model.save_pretrained(directory)
    build_tokenizer(is_seq2seq=model.config.is_encoder_decoder).save_pretrained(directory)
    if is_embedding_model(model):
        modules = [{"type": name, "path": name} for name in ("Transformer", "Pooling")]
        (directory / "modules.json").write_text(json.dumps(modules))
        (directory / "Pooling").mkdir()
        (directory / "Pooling" / "config.json").write_text(json.dumps({"pooling_mode": "mean"}))


def generate_texts(count, seed):
    """Word frequencies follow Zipf's law, and lengths are log-normal."""
    random, words = np.random.default_rng(seed), np.array(generate_labels(_WORD_COUNT))
    lengths = random.lognormal(np.log(_MEDIAN_WORDS_PER_TEXT), 0.5, count).clip(3, 100).astype(int)
    ranks = (_WORD_COUNT ** random.random(lengths.sum())).astype(int) - 1
    return [" ".join(text) for text in np.split(words[ranks], lengths.cumsum()[:-1])]
