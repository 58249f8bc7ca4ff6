"""Writes a Llama model as a float32 GGUF file. conda-forge's llama.cpp package has no converter."""

import json

import gguf


def write_gguf(path, model, tokenizer):
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    add_vocabulary(writer, tokenizer)
    tensor_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach().float().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp's rotary embedding pairs adjacent dimensions, and transformers' pairs the halves of a head.
            weight = weight.reshape(-1, 2, config.head_dim // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(tensor_names.get_name(name, try_suffixes=[".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def add_vocabulary(writer, tokenizer):
    """Add a byte-level BPE vocabulary with SmolLM's pre-tokenizer, or a SentencePiece one with byte fallback."""
    tokens = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    bpe = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    token_types = {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
    token_types |= {token.content: gguf.TokenType.CONTROL for token in tokenizer.added_tokens_decoder.values()}
    writer.add_token_list(tokens)
    writer.add_token_types([token_types.get(token, gguf.TokenType.NORMAL) for token in tokens])
    if bpe["byte_fallback"]:
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(token) for token in range(len(tokens))])  # earlier merges have lower ids
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_merges([" ".join(pair) for pair in bpe["merges"]])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(tokenizer.encode("a")[0] == tokenizer.bos_token_id)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)
