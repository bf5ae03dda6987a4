// What llama.cpp loaded. It has no call that returns an adapter's weights, so this decodes some tokens and
// looks at the graph, where each module adds scale(mul_mat(B, f(A, x))). Nothing here reads the adapter's file.
#pragma once

#include "tensors.h"

#include <ggml-backend.h>
#include <llama-cpp.h>

struct Observed {
    Tensors tensors;
    // A type of ggml's that safetensors cannot hold, if one was met.
    std::string foreign_type;
};

inline void keep(Observed & observed, const std::string & name, const ggml_tensor * weight) {
    static const std::map<ggml_type, std::string> dtypes = {
        {GGML_TYPE_F32, "F32"}, {GGML_TYPE_F16, "F16"}, {GGML_TYPE_BF16, "BF16"}, {GGML_TYPE_F64, "F64"},
        {GGML_TYPE_I8, "I8"},   {GGML_TYPE_I16, "I16"}, {GGML_TYPE_I32, "I32"},   {GGML_TYPE_I64, "I64"},
    };
    if (!dtypes.count(weight->type)) {
        observed.foreign_type = ggml_type_name(weight->type);
        return;
    }
    // ggml forgets trailing sizes of 1, such as a rank of 1.
    const int dimensions = std::max(2, ggml_n_dims(weight));
    std::vector<int64_t> shape(weight->ne, weight->ne + dimensions);
    std::string bytes(ggml_nbytes(weight), '\0');
    ggml_backend_tensor_get(weight, bytes.data(), 0, bytes.size());
    observed.tensors[name] = {dtypes.at(weight->type), {shape.rbegin(), shape.rend()}, bytes};
}

// M, if the node's first operand is named M + suffix; otherwise empty.
inline std::string module_of(const ggml_tensor * node, const std::string & suffix) {
    const std::string name = node && node->src[0] ? node->src[0]->name : "";
    const size_t stem = name.size() - suffix.size();
    return name.size() > suffix.size() && name.substr(stem) == suffix ? name.substr(0, stem) : "";
}

// Called for each node before it is computed. Returning false asks for no second call after that.
inline bool watch(ggml_tensor * node, bool, void * user_data) {
    auto & observed = *static_cast<Observed *>(user_data);
    if (const auto module = module_of(node, ".weight.lora_a"); !module.empty()) {
        keep(observed, module + ".A", node->src[0]);
    }
    if (const auto module = module_of(node, ".weight.lora_b"); !module.empty()) {
        keep(observed, module + ".B", node->src[0]);
    }
    if (const auto module = module_of(node->src[0], ".weight.lora_b"); node->op == GGML_OP_SCALE && !module.empty()) {
        observed.tensors[module + ".scale"] = {"F32", {}, {reinterpret_cast<char *>(node->op_params), sizeof(float)}};
    }
    return false;
}

inline llama_model_ptr load_model(const std::filesystem::path & path) {
    static ggml_backend_dev_t no_accelerators[] = {nullptr};
    auto parameters = llama_model_default_params();
    parameters.devices = no_accelerators;
    llama_model_ptr model(llama_model_load_from_file(path.c_str(), parameters));
    if (!model) {
        throw std::runtime_error("the base model did not load");
    }
    return model;
}

// Returns the logits after the last token.
inline Tensor decode(llama_model * model, llama_adapter_lora * adapter, std::vector<llama_token> tokens,
                     Observed & observed) {
    auto parameters = llama_context_default_params();
    parameters.n_ctx = parameters.n_batch = parameters.n_ubatch = std::max<uint32_t>(32, tokens.size());
    parameters.n_threads = parameters.n_threads_batch = 1;
    // Attention in float32 throughout, so that logits can be compared closely.
    parameters.type_k = parameters.type_v = GGML_TYPE_F32;
    parameters.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    parameters.cb_eval = watch;
    parameters.cb_eval_user_data = &observed;
    const llama_context_ptr context(llama_init_from_model(model, parameters));
    float strength = 1;
    if (!context || llama_set_adapters_lora(context.get(), &adapter, 1, &strength) != 0 ||
        llama_decode(context.get(), llama_batch_get_one(tokens.data(), tokens.size())) != 0) {
        throw std::runtime_error("the adapter loaded, but decoding with it failed");
    }
    const int64_t vocab = llama_vocab_n_tokens(llama_model_get_vocab(model));
    const auto * logits = reinterpret_cast<const char *>(llama_get_logits_ith(context.get(), -1));
    return {"F32", {vocab}, {logits, vocab * sizeof(float)}};
}
