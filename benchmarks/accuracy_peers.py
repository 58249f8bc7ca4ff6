"""The usual alternatives to bothways. Each returns probabilities of shape (text_count, label_count)."""

import numpy as np
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from benchmarks.score_cache import get_cached_models
from bothways.models.protocols import EncoderInput
from bothways.training.loader import LoadArguments


def predict_with_nli(options, dataset):
    """What the zero-shot pipeline of transformers returns with its default template. Our engine computes it faster."""
    model = _load_model(options, options.nli_model)
    encoder, (first_end, second_start) = model.encoder, model.encoder.detect_pair_separator()
    hypotheses = [
        second_start + encoder.encode_initial(f"This example is {label}.") + encoder.closing_ids
        for label in dataset.labels
    ]

    def score_text(text):
        premise = encoder.start_ids + encoder.encode_initial(text)
        inputs = [EncoderInput(premise[: model.context_length - len(ids) - 1] + first_end, ids) for ids in hypotheses]
        if dataset.is_multi_label:
            return expit(model.score_entailment(inputs))
        return softmax(model.run(inputs)[:, model.entailment_index])

    return np.array(list(map(score_text, dataset.texts)))


def predict_with_embeddings(options, dataset, example_texts, example_labels):
    """Logistic regression on unit vectors. The default of alpha=1 underfits those."""
    model = _load_model(options, options.embedding_model)

    def embed_texts(texts):
        encoder = model.encoder
        sequences = (encoder.encode_initial(text)[: model.context_length - 2] for text in texts)
        return model.run([EncoderInput(encoder.start_ids + ids + encoder.closing_ids) for ids in sequences])

    regression = LogisticRegression(alpha=0.01, max_iter=1000).fit(embed_texts(example_texts), example_labels)
    return regression.predict_proba(embed_texts(dataset.texts))


def _load_model(options, name):
    arguments = LoadArguments(name, None, options.dtype)
    return get_cached_models(options.cache).get_or_load(arguments, deferred=True).executor.model
