// llama.cpp loads an adapter only onto a model. This writes one, all zeros, with the request's sizes.
#pragma once

#include <filesystem>
#include <ggml-cpp.h>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>

inline void write_zero_base(const nlohmann::json & base, const std::filesystem::path & path) {
    const uint32_t vocab = base.at("vocab_size"), hidden = base.at("hidden_size");
    const uint32_t intermediate = base.at("intermediate_size"), layers = base.at("num_hidden_layers");
    const uint32_t heads = base.at("num_attention_heads"), kv_heads = base.at("num_key_value_heads");
    const uint32_t head_dim = base.at("head_dim");

    const gguf_context_ptr file(gguf_init_empty());
    gguf_set_val_str(file.get(), "general.architecture", "llama");
    gguf_set_val_str(file.get(), "tokenizer.ggml.model", "none");
    gguf_set_val_f32(file.get(), "llama.attention.layer_norm_rms_epsilon", 1e-5f);
    const std::pair<const char *, uint32_t> sizes[] = {
        {"llama.vocab_size", vocab},
        {"llama.context_length", 256},
        {"llama.embedding_length", hidden},
        {"llama.feed_forward_length", intermediate},
        {"llama.block_count", layers},
        {"llama.attention.head_count", heads},
        {"llama.attention.head_count_kv", kv_heads},
        {"llama.attention.key_length", head_dim},
        {"llama.attention.value_length", head_dim},
        {"llama.rope.dimension_count", head_dim},
    };
    for (const auto & [key, size] : sizes) {
        gguf_set_val_u32(file.get(), key, size);
    }

    const size_t tensor_count = 3 + 9 * size_t{layers};
    const ggml_context_ptr shapes(ggml_init({tensor_count * ggml_tensor_overhead(), nullptr, true}));
    size_t data_bytes = 0;
    const auto add = [&](const std::string & module, int64_t inputs, int64_t outputs) {
        ggml_tensor * tensor = ggml_new_tensor_2d(shapes.get(), GGML_TYPE_F32, inputs, outputs);
        gguf_add_tensor(file.get(), ggml_set_name(tensor, (module + ".weight").c_str()));
        data_bytes += GGML_PAD(ggml_nbytes(tensor), GGUF_DEFAULT_ALIGNMENT);
    };
    add("token_embd", hidden, vocab);
    add("output_norm", hidden, 1);
    if (!base.value("tie_word_embeddings", false)) {
        add("output", hidden, vocab);
    }
    for (uint32_t layer = 0; layer < layers; layer++) {
        const std::string block = "blk." + std::to_string(layer) + ".";
        add(block + "attn_norm", hidden, 1);
        add(block + "attn_q", hidden, heads * head_dim);
        add(block + "attn_k", hidden, kv_heads * head_dim);
        add(block + "attn_v", hidden, kv_heads * head_dim);
        add(block + "attn_output", heads * head_dim, hidden);
        add(block + "ffn_norm", hidden, 1);
        add(block + "ffn_gate", hidden, intermediate);
        add(block + "ffn_up", hidden, intermediate);
        add(block + "ffn_down", intermediate, hidden);
    }

    if (!gguf_write_to_file(file.get(), path.c_str(), /* only_meta */ true)) {
        throw std::runtime_error("cannot write " + path.string());
    }
    // The zeros are a hole in the file, so a base of real size takes no disk space.
    std::filesystem::resize_file(path, gguf_get_meta_size(file.get()) + data_bytes);
}
