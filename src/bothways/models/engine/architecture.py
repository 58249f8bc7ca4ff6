"""Derives from a model's config its context length, and up to which length prefix sharing is exact."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from bothways.errors import InputError
from bothways.models.trie import UNLIMITED

_CONTEXT_LENGTH_FIELDS = ("max_position_embeddings", "max_seq_len", "max_target_positions", "context_length")
# Past these lengths the model's attention is sparse, and a trie mask would override that.
_SPARSE_ATTENTION_FIELDS = ("attention_chunk_size", "attention_window_size", "index_topk")
_MASKABLE_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention"}
# These bias or drop a token by its index in the input, and ignore position_ids.
_INDEX_DEPENDENT_FAMILIES = {"mpt", "bloom", "gpt_neo", "doge"}
# Other recurrent families, such as Mamba, discard their cached state when they get several new tokens.
_RESUMABLE_RECURRENT_FAMILIES = {"qwen3_next", "qwen3_5_text", "qwen3_5_moe_text", "olmo_hybrid"}
_RESUMABLE_RECURRENT_FAMILIES |= {"mamba2", "falcon_h1", "granitemoehybrid", "nemotron_h"}


class SlidingWindow(NamedTuple):
    """Sliding-window attention, which trie masks must reproduce."""

    size: int  # how many tokens a node attends to, including itself
    layer_types: frozenset[str]  # the model takes one mask per type; if empty, one mask for all layers


@dataclass(frozen=True)
class Architecture:
    context_length: int  # the length that the model was trained for
    max_length: int  # the longest input that it accepts
    max_trie_length: int  # the length up to which a packed trie is exact, or 0
    is_length_sensitive: bool  # a token's score depends on the length of the whole input
    sliding_window: SlidingWindow | None = None
    can_resume: bool = False  # the model can process several new tokens after its own cache

    @classmethod
    def from_config(cls, config: Any, nodes_per_pass: int) -> "Architecture":
        config = config.get_text_config()
        context_length = next(iter(_get_positive_fields(config, _CONTEXT_LENGTH_FIELDS)), UNLIMITED)
        sparse_limits = _get_positive_fields(config, _SPARSE_ATTENTION_FIELDS)
        ropes = _get_rope_parameters(config)
        has_dynamic_rope = any("dynamic" in rope["rope_type"] for rope in ropes)
        rope_limits = [rope["original_max_position_embeddings"] for rope in ropes if rope["rope_type"] == "longrope"]
        trie_limits = [context_length, *sparse_limits, *rope_limits]
        if getattr(config, "attn_temperature_tuning", False):
            trie_limits.append(config.floor_scale - nodes_per_pass - 1)
        layer_types = frozenset(getattr(config, "layer_types", None) or ())
        if (
            config.model_type in _INDEX_DEPENDENT_FAMILIES
            or getattr(config, "alibi", False)
            or layer_types - _MASKABLE_LAYER_TYPES
        ):
            trie_limits.append(0)
        window_sizes = set(_get_positive_fields(config, ("sliding_window",)))
        has_sliding_window = len(window_sizes) == 1 and (not layer_types or "sliding_attention" in layer_types)
        if not has_sliding_window:
            trie_limits += window_sizes
        is_length_sensitive = has_dynamic_rope or bool(rope_limits) or config.model_type == "doge"
        has_resumable_layers = (
            layer_types <= {*_MASKABLE_LAYER_TYPES, "conv"} or config.model_type in _RESUMABLE_RECURRENT_FAMILIES
        )
        # The cache evicts tokens as the config says, and the short self-check cannot show that the model agrees.
        cache_evicts = bool(window_sizes or sparse_limits) and "chunked_attention" not in layer_types
        return cls(
            context_length=context_length,
            max_length=UNLIMITED if has_dynamic_rope else context_length,
            max_trie_length=max(0, min(trie_limits)),
            is_length_sensitive=is_length_sensitive,
            sliding_window=SlidingWindow(min(window_sizes), layer_types) if has_sliding_window else None,
            can_resume=has_resumable_layers and not (cache_evicts or is_length_sensitive),
        )

    def validate_length(self, length: int) -> None:
        if length > self.max_length:
            raise InputError(
                f"The input has {length:,} tokens, but the model's context length is {self.max_length:,}. "
                "Shorten the text, or choose a model with a longer context."
            )


def _get_positive_fields(config: Any, names: tuple[str, ...]) -> list[int]:
    # If the layers differ, reading a field from the top-level config raises an error.
    layers = config.per_layer_config if getattr(config, "is_heterogeneous", False) else [config]
    values = (getattr(layer, name, None) for name in names for layer in layers)
    return [value for value in values if isinstance(value, int) and value > 0]


def _get_rope_parameters(config: Any) -> list[dict[str, Any]]:
    """Return one dict per rotary embedding. A model has a single one, or one per layer type."""
    parameters = getattr(config, "rope_parameters", None) or {}
    return [rope for rope in (parameters, *parameters.values()) if isinstance(rope, dict) and "rope_type" in rope]
