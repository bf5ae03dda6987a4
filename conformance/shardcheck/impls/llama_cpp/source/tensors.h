// The answer's tensors, and the safetensors file that holds them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <vector>

struct Tensor {
    // As safetensors spells it.
    std::string dtype;
    std::vector<int64_t> shape;
    std::string bytes;
};

using Tensors = std::map<std::string, Tensor>;

inline void write_safetensors(const Tensors & tensors, const std::filesystem::path & path) {
    auto header = nlohmann::json::object();
    std::string data;
    for (const auto & [name, tensor] : tensors) {
        const size_t start = data.size();
        data += tensor.bytes;
        header[name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {start, data.size()}}};
    }
    const std::string text = header.dump();
    std::ofstream file(path, std::ios::binary);
    for (int byte = 0; byte < 8; byte++) {
        file.put(static_cast<char>(uint64_t{text.size()} >> 8 * byte));
    }
    if (!(file << text << data << std::flush)) {
        throw std::runtime_error("cannot write " + path.string());
    }
}
