// shardcheck's protocol in front of llama.cpp's LoRA loader. Usage: worker [VERSION]
#include "observing.h"
#include "zero_base.h"

#include <cstdlib>
#include <iostream>

namespace fs = std::filesystem;
using nlohmann::json;

// What llama.cpp has logged as an error during this request.
static std::string errors;

static void log_line(ggml_log_level level, const char * text, void *) {
    if (level == GGML_LOG_LEVEL_ERROR) {
        errors += text;
    }
    if (level == GGML_LOG_LEVEL_ERROR || level == GGML_LOG_LEVEL_WARN) {
        std::cerr << text;
    }
}

static json reply(const std::string & status, std::string message) {
    message.erase(message.find_last_not_of(" \n") + 1);
    return {{"status", status}, {"message", message}};
}

static json load_adapter(const fs::path & input, const fs::path & output) {
    const json request = json::parse(std::ifstream(input / "request.json"));
    if (request.value("version", json(1)) != 1 || request.value("container", json()) != "gguf") {
        return reply("unsupported", "llama.cpp is given only a GGUF file, never the request");
    }
    fs::path base = output / "base.gguf";
    if (request.contains("base_file")) {
        base = input / request["base_file"].get<std::string>();
    } else if (request.value("/base/architecture"_json_pointer, json()) == "llama") {
        write_zero_base(request["base"], base);
    } else {
        return reply("unsupported", "needs a llama base to load the adapter onto");
    }
    const llama_model_ptr model = load_model(base);

    // This call alone can refuse. The model owns the adapter.
    const fs::path file = input / request.at("file").get<std::string>();
    llama_adapter_lora * adapter = llama_adapter_lora_init(model.get(), file.c_str());
    if (!adapter) {
        return reply("refused", errors);
    }

    Observed observed;
    const auto tokens = request.value("logits_after", std::vector<llama_token>{0});
    const Tensor logits = decode(model.get(), adapter, tokens, observed);
    if (!observed.foreign_type.empty()) {
        return reply("unsupported", "an answer cannot hold the type " + observed.foreign_type);
    }
    if (request.contains("logits_after")) {
        observed.tensors["logits"] = logits;
    }
    write_safetensors(observed.tensors, output / "result.safetensors");
    return {{"status", "ok"}};
}

static json answer(const std::string & line, const std::string & version) {
    errors.clear();
    try {
        const json message = json::parse(line);
        if (message.at("op") == "hello") {
            return {
                {"protocol", 1},
                {"name", "llama-cpp"},
                {"version", version},
                {"operations", json::array({"load_adapter"})},
                {"features", {"gguf", "float16", "bfloat16", "lora_embedding"}},
            };
        }
        if (message.at("op") != "load_adapter") {
            return reply("unsupported", "offers only load_adapter");
        }
        return load_adapter(message.at("input").get<std::string>(), message.at("output").get<std::string>());
    } catch (const std::exception & error) {
        return reply("error", error.what() + ("\n" + errors));
    }
}

int main(int count, char ** arguments) {
    // Otherwise an abort starts a debugger, which writes to the protocol's stream.
    setenv("GGML_NO_BACKTRACE", "1", 1);
    llama_log_set(log_line, nullptr);
    llama_backend_init();
    if (!ggml_backend_reg_count()) {
        ggml_backend_load_all();
    }
    for (std::string line; std::getline(std::cin, line);) {
        const json said = answer(line, count > 1 ? arguments[1] : "");
        // A damaged file can put any bytes into llama.cpp's messages.
        std::cout << said.dump(-1, ' ', false, json::error_handler_t::replace) << std::endl;
    }
}
