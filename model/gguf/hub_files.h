// Restates a GGUF file's header as the small files of a Hugging Face model.
#pragma once

#include "formats/gguf/file.h"

namespace lorafleet::model {

// `gguf` has the tensors of all shards. These throw InputError, naming what is not supported.
std::string config_of_gguf(const Gguf& gguf);
// By their names: the tokenizer's files, if it has one, and generation_config.json.
std::map<std::string, std::string> text_files_of_gguf(const Gguf& gguf);

}  // namespace lorafleet::model
